//! The metrics, the status page and the logs.

use std::fs::File;
use std::process::Command;

use ptxfarm_proto::farm::{CallRecord, KernelCost, Report};
use ptxfarm_testkit::{Browser, Farm, checked, curl, eventually, small_kernels, workspace};
use serde_json::Value;

use crate::commands::error_of;
use crate::daemon::{HOLD_AT_K77, assert_right, held, start_compiling};
use crate::farm::{connection, staged_client};
use crate::{PTXFARM, machine};

const MARKUP: &str = "<img/src=x/onerror=document.title=1>";

pub fn monitored_farm() -> Farm {
    Farm::start(PTXFARM, "http = \"127.0.0.1:0\"")
}

pub fn metrics(farm: &Farm) -> String {
    let (status, text) = curl(&format!("{}/metrics", farm.http_url()), &[]);
    assert_eq!(status, 200, "{text}");
    text
}

#[track_caller]
pub fn metric(farm: &Farm, name: &str) -> f64 {
    let (text, start) = (metrics(farm), format!("ptxfarm_{name} "));
    text.lines().find_map(|line| line.strip_prefix(&start)).expect(name).parse().unwrap()
}

fn promtool() -> Command {
    let mut command = Command::new("promtool");
    command.current_dir(workspace().join("deploy/prometheus"));
    command
}

fn check_with_promtool(farm: &Farm) {
    let file = farm.coordinator.machine.write("metrics", metrics(farm));
    checked(promtool().args(["check", "metrics"]).stdin(File::open(file).unwrap()));
}

#[test]
fn metrics_count_what_the_farm_does() {
    let farm = monitored_farm();
    let client = staged_client(&farm, HOLD_AT_K77);
    let worker = farm.machine().with_staged_ptxas_of(&client);
    let worker = farm.worker_on(worker, "a", "slots = 1\nsandbox = false");
    client.agrees_on(small_kernels(0..3));
    client.agrees_on(small_kernels(0..3));

    let first = start_compiling(&client, "first", &small_kernels([77]));
    held(&client, 1);
    let second = start_compiling(&client, "second", &small_kernels([78]));
    eventually("a job waits", || metric(&farm, "queued_jobs") == 1.0);
    for gauge in ["running_jobs", "slots", "workers", "unconfined_workers"] {
        assert_eq!(metric(&farm, gauge), 1.0, "{gauge}");
    }
    assert!(metric(&farm, "queue_wait_seconds") > 0.0);
    client.write("go", "");
    assert_right(&client, "first", first);
    assert_right(&client, "second", second);

    assert_eq!(metric(&farm, "builds_refused_total"), 0.0);
    drop(worker);
    assert!(client.agrees_on(small_kernels([79])).farm.is_some());
    eventually("every call is told", || farm.status()["totals"]["calls"] == 5);
    let expected = [
        ("queued_jobs", 0),
        ("builds_refused_total", 1),
        ("fallbacks_total", 1),
        ("calls_total{route=\"hit\"}", 1),
        ("calls_total{route=\"split\"}", 4),
        ("kernels_total{source=\"cache\"}", 3),
        ("kernels_total{source=\"worker\"}", 5),
        ("kernels_total{source=\"client\"}", 1),
    ];
    assert_eq!(expected.map(|(name, _)| (name, metric(&farm, name) as u32)), expected);
    check_with_promtool(&farm);
}

#[test]
fn metrics_give_the_stores_size_and_its_failures() {
    let farm = Farm::start(PTXFARM, "http = \"127.0.0.1:0\"\ncache_size = \"100 MiB\"");
    assert_eq!(metric(&farm, "store_limit_bytes"), f64::from(100 << 20));
    eventually("the store is measured", || metric(&farm, "store_bytes") > 0.0);
    let (empty, _worker) = (metric(&farm, "store_bytes"), farm.worker("a"));
    let client = farm.machine().with("PTXFARM_MODE", "whole");
    client.agrees_on(small_kernels([0]));
    eventually("the store grows", || metric(&farm, "store_bytes") > empty);
    assert_eq!(metric(&farm, "store_failures_total"), 0.0);

    // A result this large is a file, which now has no folder to go in.
    std::fs::remove_dir_all(farm.coordinator.machine.path("home/coordinator/results/v1/blobs"))
        .unwrap();
    assert_eq!(client.agrees_on(small_kernels(0..500)).remote, 500);
    assert_eq!(metric(&farm, "store_failures_total"), 1.0);
}

#[test]
fn the_example_alerts_fire_and_use_only_documented_metrics() {
    checked(promtool().args(["check", "config", "--syntax-only", "prometheus.yml"]));
    checked(promtool().args(["test", "rules", "alerts.test.yml"]));

    let read = |path| std::fs::read_to_string(workspace().join(path)).unwrap();
    let names = |text: String| -> std::collections::BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '_');
        words.filter(|word| word.starts_with("ptxfarm_")).map(String::from).collect()
    };
    let served = names(metrics(&monitored_farm()));
    assert_eq!(names(read("docs/monitoring.md")), served);
    assert!(names(read("deploy/prometheus/alerts.yml")).is_subset(&served));
}

#[tokio::test]
async fn what_clients_tell_adds_no_series_and_spoils_no_total() {
    let farm = monitored_farm();
    let series = metrics(&farm).lines().count();
    // Each step refers twice to the one before it, which doubles the demangled name.
    let steps = (0..36).map(|step| char::from_digit(step, 36).unwrap().to_ascii_uppercase());
    let doubling: String = steps.map(|step| format!("S_IS{step}_S{step}_E")).collect();
    let doubling = format!("_Z1f1AIiE{doubling}");
    for (number, seconds) in [f64::NAN, f64::INFINITY, -1.0, 1e300].into_iter().enumerate() {
        let report = Report {
            route: 99,
            reason: Some("é".repeat(1 << 20)),
            kernels: u64::MAX,
            repairs: vec![format!("rule\"}} {number}\n"); 1000],
            saved_seconds: seconds,
            ..Report::default()
        };
        let costliest = vec![KernelCost { name: doubling.clone(), seconds }];
        let record = CallRecord { report: Some(report), costliest };
        connection(&farm, None).farm().tell(record).await.unwrap();
    }
    assert_eq!(metrics(&farm).lines().count(), series);
    assert_eq!(metric(&farm, "saved_seconds_total"), 0.0);
    assert_eq!(metric(&farm, "kernels_total{source=\"cache\"}"), 0.0);
    assert!(metric(&farm, "repairs_total{rule=\"other\"}") > 0.0);
    check_with_promtool(&farm);
    let (_, data) = curl(&format!("{}/page.json", farm.http_url()), &[]);
    assert!(data.contains(&doubling) && data.len() < 20_000, "{} bytes", data.len());
}

#[test]
fn the_page_shows_the_farm_and_treats_names_as_text() {
    let mut farm = monitored_farm();
    let browser = Browser::open(&farm.http_url());
    browser.sees("#nodes", "No worker has joined");

    let gpus = farm.machine().with_gpus("NVIDIA H100:90;NVIDIA H100:90");
    let (_worker, client) = (farm.worker_on(gpus, MARKUP, "slots = 2"), farm.machine());
    let ptx = small_kernels([0]).replace("k0", "_Z5scaleIfEvPT_");
    for _ in 0..3 {
        client.agrees_on(&ptx);
    }
    client.write("marked.ptx", format!("\u{feff}{ptx}"));
    client.stdout("ptxas -arch=sm_90 marked.ptx");
    client.with("PTXFARM_MODE", "whole").agrees_on(small_kernels([1]));
    let report = Report { input: MARKUP.into(), reason: Some(MARKUP.into()), ..Report::default() };
    let costliest = vec![KernelCost { name: MARKUP.into(), seconds: 180.0 }];
    let record = CallRecord { report: Some(report), costliest };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(async { connection(&farm, None).farm().tell(record).await.unwrap() });

    browser.sees("#tiles", "60%\nof 5 kernels in 6 calls");
    browser.sees("#nodes", "2 × NVIDIA H100 (sm_90)");
    browser.sees("#kernels", "void scale<float>(float*)");
    browser.sees("#kernels", "3 min");
    browser.sees("#unsplit", "the mode is `whole`");
    browser.sees("#repairs", "non_ascii\t1");
    for part in ["#nodes", "#kernels", "#unsplit"] {
        browser.sees(part, MARKUP);
    }
    assert_eq!(browser.evaluate("document.querySelectorAll('main img').length"), 0);
    for line in ["#queue .slots .line", "#hits .line"] {
        let height = format!("document.querySelector('{line}').getBBox().y");
        let is_above_the_axis = |y: f64| y > 0.0 && y < 130.0;
        eventually(line, || browser.evaluate(&height).as_f64().is_some_and(is_above_the_axis));
    }
    assert_eq!(browser.console(), [] as [Value; 0]);

    farm.coordinator.kill();
    browser.sees("#state", "no answer");
}

#[test]
fn the_page_and_the_metrics_need_a_clients_or_an_admins_token() {
    let host = machine();
    host.stdout("init keys --host 127.0.0.1");
    let args = "coordinator --config keys/coordinator/coordinator.toml --http 127.0.0.1:0";
    let farm = Farm::start_on(host, args);
    let (keys, url) = (&farm.coordinator.machine, farm.http_url());
    assert!(url.starts_with("https://"));
    let token = |file| keys.read(&format!("keys/{file}")).split('"').nth(3).unwrap().to_owned();
    let [client, admin, worker] =
        ["client/config.toml", "admin/config.toml", "worker/worker.toml"].map(token);
    let authority = keys.path("keys/client/ca.pem");
    let status = |path: &str, token: &str| {
        let options = ["--cacert", authority.to_str().unwrap(), "--oauth2-bearer", token];
        curl(&format!("{url}{path}"), &options[..if token.is_empty() { 2 } else { 4 }]).0
    };
    for path in ["/", "/metrics", "/page.json"] {
        let statuses = ["", "wrong", &worker, &client, &admin].map(|token| status(path, token));
        assert_eq!(statuses, [401, 401, 403, 200, 200], "{path}");
        assert_eq!(status(&format!("{path}?token={client}"), ""), 401);
    }
    assert_eq!(status("/healthz", ""), 200);

    let browser = Browser::open(&url);
    browser.sees("#sign-in", "needs a client or admin token");
    browser.enter("#token", &worker);
    browser.sees("#refusal", "needs the client role");
    browser.enter("#token", &client);
    browser.sees("#nodes", "No worker has joined");
    browser.reload();
    browser.sees("#nodes", "No worker has joined");
    assert_eq!(browser.evaluate("location.href"), format!("{url}/"));
    assert!(!keys.read("node.log").contains(&client));
}

#[test]
fn without_tokens_the_port_is_for_this_machine_and_only_to_read() {
    let refusal = error_of(&machine(), "coordinator --listen 127.0.0.1:0 --http 0.0.0.0:0");
    assert!(refusal.contains("0.0.0.0:0 without both TLS and tokens"), "{refusal}");
    let farm = monitored_farm();
    let status = |options: &[&str]| curl(&format!("{}/page.json", farm.http_url()), options).0;
    let hosts = ["Host: localhost:1", "Host: [::1]:1", "Host: rebound.example"];
    assert_eq!(hosts.map(|host| status(&["--header", host])), [200, 200, 421]);
    assert_eq!(status(&["--request", "POST"]), 405);
}

#[test]
fn one_id_follows_a_call_through_every_log() {
    let json = "PTXFARM_LOG_FORMAT";
    let host = machine().with(json, "json").with("PTXFARM_LOG", "debug");
    let farm = Farm::start_on(host, "coordinator");
    let worker = farm.worker_on(farm.machine().with(json, "json"), "a", "");
    let client = farm.machine().with(json, "json").with("USER", "");
    let id = client.agrees_on(small_kernels(0..2)).id;

    let messages = |log: String| -> Vec<Value> {
        let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).expect(line));
        lines.filter(|line| line["call"] == id).map(|line| line["message"].clone()).collect()
    };
    let daemon_log = client.read(&format!("home/logs/{}.log", ptxfarm_home::host()));
    assert_eq!(messages(daemon_log), ["answered"]);
    assert_eq!(messages(farm.coordinator.machine.read("node.log"))[..2], ["build", "assigned"]);
    assert_eq!(messages(worker.machine.read("node.log"))[0], "job ended");
    let nameless = format!(r#""client":"{}@"#, rustix::process::geteuid().as_raw());
    assert!(farm.coordinator.machine.read("node.log").contains(&nameless));
}

#[test]
fn the_daemons_log_has_a_level_and_a_limit() {
    let log = format!("home/logs/{}.log", ptxfarm_home::host());
    let quiet = machine().with("PTXFARM_LOG", "warn");
    quiet.daemon_pid();
    assert_eq!(quiet.read(&log), "");

    let misspelt = machine().with("PTXFARM_LOG", "loud");
    misspelt.write(&log, vec![b'\n'; 5 << 20]);
    misspelt.daemon_pid();
    let text = misspelt.read(&log);
    assert!(
        text.contains("PTXFARM_LOG should be") && text.contains("started") && text.len() < 1000
    );
    assert_eq!(misspelt.read(&format!("{log}.old")).len(), 5 << 20);
}
