//! A one-node Slurm from Debian's packages, with all of its files in one temporary folder.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use ptxfarm_testkit::{Machine, Running, checked, eventually};

const PACKAGES: &str = "slurmctld slurmd slurm-client munge iproute2";

/// Its daemons are killed when it is dropped.
pub struct Cluster {
    _daemons: [Running; 3],
    /// Where jobs are submitted, and where their logs go.
    pub machine: Machine,
}

/// The packages start services of their own, so installing them is left to the user.
pub fn check_installed() -> Result<()> {
    let programs = ["sbin/slurmctld", "sbin/slurmd", "sbin/munged", "bin/sbatch"];
    ensure!(
        programs.iter().all(|program| Path::new("/usr").join(program).exists()),
        "this needs Slurm; run `apt-get install --no-install-recommends {PACKAGES}`"
    );
    Ok(())
}

impl Cluster {
    /// Starts a node that claims to have this many cores. Its jobs find `ptxfarm` on their PATH.
    pub fn start(machine: Machine, cores: usize) -> Self {
        let bin = machine.program().with_file_name("");
        let path = format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", bin.display());
        let conf = machine.write("slurm.conf", configuration(&machine.path(""), cores));
        let machine = machine.with("SLURM_CONF", conf).with("PATH", path);
        let start = |line: &str| {
            let mut words = line.split(' ');
            let mut command = machine.command(words.next().unwrap_or_default());
            Running::start(command.args(words).stdout(Stdio::null()).stderr(Stdio::null()))
        };

        checked(machine.command("mungekey").arg("--keyfile=munge.key"));
        let munge = start(
            "munged --foreground --force --key-file=munge.key --socket=munge.socket \
             --pid-file=munge.pid --seed-file=munge.seed",
        );
        eventually("munged listens", || machine.path("munge.socket").exists());
        let cluster = Self {
            _daemons: [start("slurmd -D -N node"), start("slurmctld -D -i"), munge],
            machine,
        };
        eventually("the node is up", || cluster.run("sinfo", &["-h", "-o%t"]) == "idle");
        cluster
    }

    /// The output of one of Slurm's commands, which has to succeed.
    pub fn run(&self, program: &str, args: &[&str]) -> String {
        let output = checked(self.machine.command(program).args(args));
        String::from_utf8_lossy(&output.stdout).trim().into()
    }
}

fn configuration(folder: &Path, cores: usize) -> String {
    let host = checked(Command::new("uname").arg("-n")).stdout;
    let host = String::from_utf8_lossy(&host);
    let (host, folder) = (host.trim().split('.').next().unwrap_or_default(), folder.display());
    format!(
        "ClusterName=ptxfarm
SlurmctldHost={host}(127.0.0.1)
AuthInfo=socket={folder}munge.socket
StateSaveLocation={folder}state
SlurmdSpoolDir={folder}spool
SlurmctldPidFile={folder}slurmctld.pid
SlurmdPidFile={folder}slurmd.pid
SlurmctldLogFile={folder}slurmctld.log
SlurmdLogFile={folder}slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
NodeName=node NodeAddr=127.0.0.1 CPUs={cores} RealMemory=16000
PartitionName=spare Nodes=node Default=YES PriorityTier=1
PartitionName=urgent Nodes=node PriorityTier=2
"
    )
}
