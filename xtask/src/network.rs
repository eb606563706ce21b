//! A secured farm across network namespaces, used by nvcc and by grpcurl. This needs root.

use std::ffi::OsStr;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ptxfarm_testkit::{Machine, Running, checked, eventually, nvcc, small_kernels, workspace};

use crate::tools;

const COORDINATOR: &str = "10.76.1.1";

/// A machine with a network of its own, which goes when this is dropped.
struct Host {
    machine: Machine,
    namespace: String,
}

impl Host {
    fn new(name: &str) -> Self {
        let namespace = format!("ptxfarm-{}-{name}", std::process::id());
        ip(&format!("netns add {namespace}"));
        ip(&format!("-n {namespace} link set lo up"));
        Self { machine: Machine::new(tools::ptxfarm()), namespace }
    }

    /// Plugs this host into `hub`, on subnet `n`. Returns whether the link has 20 ms of delay.
    fn cable_to(&self, hub: &Self, n: u8) -> bool {
        ip(&format!(
            "-n {} link add to{n} type veth peer name to{n} netns {}",
            hub.namespace, self.namespace
        ));
        for (end, host) in [(1, hub), (2, self)] {
            ip(&format!("-n {} address add 10.76.{n}.{end}/24 dev to{n}", host.namespace));
            ip(&format!("-n {} link set to{n} up", host.namespace));
        }
        ip(&format!("-n {} route add default via 10.76.{n}.1", self.namespace));
        let delay = format!("qdisc add dev to{n} root netem delay 20ms");
        self.command("tc").args(delay.split(' ')).output().is_ok_and(|tc| tc.status.success())
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.machine.command("ip");
        command.args(["netns", "exec", &self.namespace]).arg(program);
        command
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = Command::new("ip").args(["netns", "delete", &self.namespace]).status();
    }
}

fn ip(args: &str) {
    checked(Command::new("ip").args(args.split(' ')));
}

pub fn run() -> Result<()> {
    let ptxfarm = tools::ptxfarm();
    let [hub, first, second, mut client] =
        ["coordinator", "first", "second", "client"].map(Host::new);
    let delays = [(&first, 1), (&second, 2), (&client, 3)].map(|(host, n)| host.cable_to(&hub, n));
    println!(
        "Delay on each link: {}",
        if delays == [true; 3] { "20 ms" } else { "none; this kernel has no netem" }
    );

    hub.machine.stdout(&format!("init farm --host {COORDINATOR}"));
    let serve = |host: &Host, role: &str, more: &[&str]| {
        let config = hub.machine.path(format!("farm/{role}/{role}.toml"));
        Running::start(
            host.command(&ptxfarm)
                .args([role, "--config"])
                .arg(config)
                .args(more)
                .stderr(std::process::Stdio::null()),
        )
    };
    let _nodes = [
        serve(&hub, "coordinator", &[]),
        serve(&first, "worker", &["--name=first"]),
        serve(&second, "worker", &["--name=second"]),
    ];
    client.machine.set("PTXFARM_HOME", hub.machine.path("farm/client"));
    let status = || {
        client
            .command(&ptxfarm)
            .arg("status")
            .output()
            .map(|done| String::from_utf8_lossy(&done.stdout).into_owned())
    };
    eventually("both workers join", || status().is_ok_and(|text| text.contains("2 workers")));

    build(&client)?;
    grpcurl(&client, &hub.machine)?;
    print!("{}", status()?);
    client.machine.stdout("stop");
    Ok(())
}

fn build(client: &Host) -> Result<()> {
    let build = |extra: &[String]| {
        let mut nvcc = client.command(nvcc());
        nvcc.args(["-arch=sm_90", "-cubin"])
            .args(extra)
            .arg(workspace().join("examples/kernels.cu"));
        client.machine.answer(&mut nvcc, "kernels.cubin")
    };
    let (ours, plain) =
        (build(&[format!("--ptxas-prefix={}", tools::ptxfarm().display())]), build(&[]));
    let report = client.machine.reports().pop().context("nvcc did not call us")?;
    ensure!(ours == plain && report.remote == report.kernels, "{ours:?}, {plain:?}, {report:?}");
    println!(
        "nvcc over TLS: {} kernels compiled on workers, and the cubin is plain nvcc's.",
        report.remote
    );
    Ok(())
}

/// The commands of docs/api.md.
fn grpcurl(client: &Host, keys: &Machine) -> Result<()> {
    let tools = tools::from_conda("grpcurl", &["grpcurl", "jq"]).join("bin");
    let script = format!(
        r#"set -euo pipefail
        PATH={tools:?}:$PATH FARM={COORDINATOR}:7600 TOKEN=$(sed -n 's/^token = "\(.*\)"/\1/p' "$PTXFARM_HOME/config.toml")
        grpcurl -cacert {ca:?} "$FARM" list
        grpcurl -cacert {ca:?} "$FARM" grpc.health.v1.Health/Check | jq -e '.status == "SERVING"'
        jq -Rs '{{toolchain: "13.0", options: ["-arch=sm_90"], ptx_text: .}}' k.ptx |
          grpcurl -cacert {ca:?} -H "authorization: Bearer $TOKEN" -d @ "$FARM" ptxfarm.farm.v1.Farm/Compile |
          jq -r '.cubin // ""' | base64 -d > k.cubin"#,
        ca = keys.path("farm/client/ca.pem"),
    );
    client.machine.write("k.ptx", small_kernels(0..300));
    let ours = client.machine.answer(client.command("bash").args(["-c", &script]), "k.cubin");
    let real = client.machine.answer(&mut client.machine.real("-arch=sm_90 k.ptx"), "elf.o");
    ensure!(ours.status == Some(0) && ours.cubin == real.cubin, "{ours:?}");
    println!("grpcurl: reflection and health answer, and Compile gives ptxas's cubin.");
    Ok(())
}
