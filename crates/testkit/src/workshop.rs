//! A machine on which to run build commands as a user would type them.

use std::ops::Deref;
use std::path::Path;

use crate::{Machine, cuobjdump, nvcc, workspace};

/// Runs lines of bash with ptxfarm, nvcc and cuobjdump on the path, `$LARGE` naming `tests/large`,
/// `$CUDA` the toolkit, and `$TMPDIR` the folder `tmp`.
pub struct Workshop(Machine);

impl Workshop {
    /// A cold machine with this `ptxfarm`.
    pub fn new(program: impl AsRef<Path>) -> Self {
        let tools = [program.as_ref(), &nvcc(), &cuobjdump()].map(|tool| tool.with_file_name(""));
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let path = std::env::join_paths(tools.into_iter().chain(std::env::split_paths(&inherited)));
        let machine = Machine::new(program.as_ref());
        let tmp = machine.path("tmp");
        std::fs::create_dir(&tmp).expect("a folder");
        Self(
            (machine.with("TMPDIR", tmp).with("LC_ALL", "C"))
                .with("PATH", path.expect("folders without colons"))
                .with("LARGE", workspace().join("tests/large"))
                .with("CUDA", nvcc().ancestors().nth(2).expect("a toolkit")),
        )
    }

    /// What `script` prints on both streams. Each of its commands must succeed.
    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        self.run(script, true)
    }

    /// What `script` prints on both streams. It must fail.
    #[track_caller]
    pub fn fails(&self, script: &str) -> String {
        self.run(script, false)
    }

    #[track_caller]
    fn run(&self, script: &str, succeeds: bool) -> String {
        let mut bash = self.command("bash");
        bash.args(["-euo", "pipefail", "-c", &format!("exec 2>&1; {script}")]);
        let output = bash.output().expect("bash");
        let said = String::from_utf8_lossy(&output.stdout).into_owned();
        assert!(output.status.success() == succeeds, "{} from `{script}`:\n{said}", output.status);
        said
    }
}

impl Deref for Workshop {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.0
    }
}
