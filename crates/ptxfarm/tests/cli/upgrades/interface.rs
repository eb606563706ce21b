//! All that other releases and users' scripts rely on, one promise a line.

use prost::Message;
use prost_types::field_descriptor_proto::Label;
use prost_types::{
    DescriptorProto, EnumDescriptorProto, FileDescriptorSet, ServiceDescriptorProto,
};
use ptxfarm_model::{Report, Route};
use ptxfarm_testkit::Machine;
use serde_json::{Value, json};

use crate::machine;
use crate::monitoring::{metrics, monitored_farm};

/// The help omits these, but installed shims and libraries of earlier releases run them.
const HIDDEN_COMMANDS: [&str; 3] = ["daemon", "jit", "shim"];

pub fn current() -> Vec<String> {
    let (mut lines, machine) = (Lines::default(), machine());
    lines.wire();
    lines.report();
    lines.metrics();
    lines.command(&machine, "");
    HIDDEN_COMMANDS.iter().for_each(|name| lines.command(&machine, &format!(" {name}")));
    lines.0.sort();
    lines.0
}

#[derive(Default)]
struct Lines(Vec<String>);

impl Lines {
    fn wire(&mut self) {
        for file in FileDescriptorSet::decode(ptxfarm_proto::DESCRIPTORS).unwrap().file {
            let package = file.package();
            file.service.iter().for_each(|service| self.service(package, service));
            file.message_type.iter().for_each(|message| self.message(package, message));
            file.enum_type.iter().for_each(|values| self.enumeration(package, values));
        }
    }

    fn service(&mut self, package: &str, service: &ServiceDescriptorProto) {
        let side = |streams, name: &str| {
            format!("{}{}", if streams { "stream " } else { "" }, name.trim_start_matches('.'))
        };
        for route in &service.method {
            let request = side(route.client_streaming(), route.input_type());
            let reply = side(route.server_streaming(), route.output_type());
            self.0.push(format!(
                "route {package}.{}/{}({request}) {reply}",
                service.name(),
                route.name()
            ));
        }
    }

    fn message(&mut self, scope: &str, message: &DescriptorProto) {
        let name = format!("{scope}.{}", message.name());
        self.0.push(format!("message {name}"));
        for field in &message.field {
            let presence = match field.oneof_index {
                _ if field.label() == Label::Repeated => "repeated ".into(),
                _ if field.proto3_optional() => "optional ".into(),
                Some(group) => format!("oneof({}) ", message.oneof_decl[group as usize].name()),
                None => String::new(),
            };
            let kind = match field.type_name().strip_prefix('.') {
                Some(named) => named.into(),
                None => format!("{:?}", field.r#type()).to_lowercase(),
            };
            self.0.push(format!(
                "message {name} {:2}: {presence}{kind} {}",
                field.number(),
                field.name()
            ));
        }
        message.nested_type.iter().for_each(|nested| self.message(&name, nested));
        message.enum_type.iter().for_each(|values| self.enumeration(&name, values));
    }

    fn enumeration(&mut self, scope: &str, values: &EnumDescriptorProto) {
        for value in &values.value {
            self.0.push(format!(
                "enum {scope}.{} {:2}: {}",
                values.name(),
                value.number(),
                value.name()
            ));
        }
    }

    fn report(&mut self) {
        let text = || Some(String::new());
        let report = Report {
            target: text(),
            reason: text(),
            farm: text(),
            bucket: text(),
            ..Report::default()
        };
        for (field, value) in json!(report).as_object().unwrap() {
            let kind = match value {
                Value::String(_) => "string",
                Value::Array(_) => "array",
                Value::Bool(_) => "boolean",
                Value::Number(number) if number.is_f64() => "number",
                Value::Number(_) => "integer",
                Value::Object(_) => "object",
                Value::Null => panic!("give `{field}` a value above, so that its type shows"),
            };
            self.0.push(format!("report {field}: {kind}"));
        }
        for route in [Route::Hit, Route::Split, Route::Whole, Route::Passthrough] {
            self.0.push(format!("report route = {}", json!(route)));
        }
    }

    /// Each series, with its label. Only the release's label may change.
    fn metrics(&mut self) {
        let text = metrics(&monitored_farm()).replace(ptxfarm_proto::RELEASE, "...");
        let samples = text.lines().filter(|line| !line.starts_with('#'));
        self.0.extend(samples.map(|line| format!("metric {}", line.rsplit_once(' ').unwrap().0)));
    }

    /// Reads the help of `ptxfarm PATH`, and of the commands under it.
    fn command(&mut self, machine: &Machine, path: &str) {
        self.0.push(format!("command ptxfarm{path}"));
        let help = machine.stdout(&format!("help{path}"));
        let commands = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        for line in commands.take_while(|line| !line.is_empty()) {
            // Deeper lines go on with the description above them.
            let name = line[2..].split(' ').next().unwrap();
            if !["", "help"].contains(&name) {
                self.command(machine, &format!("{path} {name}"));
            }
        }
        for line in
            help.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"))
        {
            let usage = line.trim().split("  ").next().unwrap();
            let value = if usage.contains('<') { " VALUE" } else { "" };
            let flags = usage.split([',', ' ', '[']).filter(|word| word.starts_with('-'));
            for flag in flags.filter(|flag| !["-h", "--help"].contains(flag)) {
                self.0.push(format!("command ptxfarm{path} {flag}{value}"));
            }
        }
    }
}
