//! The manifests, applied to a real API server on loopback. It has no node, so no pod runs.

use std::fs::File;

use anyhow::{Result, ensure};
use ptxfarm_testkit::{Machine, Running, eventually, free_ports};
use serde_json::Value;

use super::{parses, run_tool, strings, tool};

const TOKEN: &str = "dummy-token";

pub fn check(machine: &Machine) -> Result<&'static str> {
    machine.stdout("init kubernetes/farm --host farm.example.com,ptxfarm");
    let kustomization = "kubernetes/kustomization.yaml";
    machine.write(
        kustomization,
        machine.read(kustomization).replace("# - gpu-worker", "- gpu-worker"),
    );

    let [port, etcd_ports @ ..] = free_ports::<3>();
    let mut servers = start_servers(machine, port, etcd_ports)?;
    machine.write("kubeconfig", "");
    let kubectl = |args: &str| {
        let access = format!(
            "--kubeconfig=kubeconfig --cache-dir=cache --server=https://127.0.0.1:{port} \
             --certificate-authority=kubernetes/farm/admin/ca.pem --token={TOKEN}"
        );
        run_tool(machine, tool("kubectl"), &format!("{access} {args}"))
    };
    eventually("the API server is ready", || {
        assert!(!servers.iter_mut().any(Running::has_exited), "{}", machine.read("servers.log"));
        kubectl("get --raw /readyz").is_ok()
    });

    // A pod that breaks the namespace's `restricted` standard draws a warning.
    kubectl("apply --validate=strict --warnings-as-errors -k kubernetes")?;
    let [sets, _] = kubectl("get -n ptxfarm statefulsets,deployments -o json")?;
    let sets: Value = serde_json::from_str(&sets)?;
    let sets = sets["items"].as_array().cloned().unwrap_or_default();
    ensure!(sets.len() == 3, "expected a coordinator and two kinds of worker");
    for set in sets {
        let pod = &set["spec"]["template"]["spec"];
        let lists = [&pod["initContainers"], &pod["containers"]];
        for container in lists.into_iter().filter_map(Value::as_array).flatten() {
            parses(machine, strings(&container["args"]));
        }
        let secret = pod["volumes"][0]["secret"]["secretName"].as_str().unwrap_or("none");
        kubectl(&format!("get -n ptxfarm secret {secret}"))?;
    }
    Ok("an API server admits everything, under the `restricted` pod standard")
}

/// The farm's certificate names 127.0.0.1, so the API server borrows it.
fn start_servers(machine: &Machine, port: u16, etcd_ports: [u16; 2]) -> Result<[Running; 2]> {
    let [clients, peers] = etcd_ports.map(|port| format!("http://127.0.0.1:{port}"));
    let keys = "kubernetes/farm/coordinator";
    machine.write("tokens.csv", format!("{TOKEN},admin,admin,system:masters\n"));
    let etcd = format!(
        "--data-dir=etcd --listen-client-urls={clients} --advertise-client-urls={clients} \
         --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} \
         --initial-cluster=default={peers}"
    );
    let api = format!(
        "--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port} \
         --endpoint-reconciler-type=none --etcd-servers={clients} --token-auth-file=tokens.csv \
         --authorization-mode=RBAC --service-cluster-ip-range=10.0.0.0/24 \
         --tls-cert-file={keys}/certificate.pem --tls-private-key-file={keys}/key.pem \
         --service-account-key-file={keys}/certificate.pem \
         --service-account-signing-key-file={keys}/key.pem \
         --service-account-issuer=https://127.0.0.1:{port}"
    );
    let log = File::create(machine.path("servers.log"))?;
    let start = |name: &str, args: String| {
        let mut command = machine.command(tool(name));
        anyhow::Ok(Running::start(command.args(args.split_whitespace()).stderr(log.try_clone()?)))
    };
    Ok([start("etcd", etcd)?, start("kube-apiserver", api)?])
}
