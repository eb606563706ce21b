//! After a wrong merge, a toolchain is not split for until its folder of evidence is deleted.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use ptxfarm_toolchain::{Output, Toolchain};

use crate::Request;

pub(crate) struct Evidence<'a> {
    pub(crate) request: &'a Request,
    pub(crate) ptx: &'a [u8],
    pub(crate) merged: &'a Output,
    pub(crate) whole: &'a Output,
    pub(crate) difference: String,
}

#[derive(Default)]
struct Case {
    /// What no caller has been told yet.
    news: Option<String>,
    /// The disk took no evidence, so only this daemon's memory upholds the quarantine.
    unrecorded: bool,
}

pub(crate) struct Quarantine {
    root: PathBuf,
    cases: Mutex<HashMap<blake3::Hash, Case>>,
}

impl Quarantine {
    pub(crate) fn new(root: PathBuf) -> Self {
        Self { root, cases: Mutex::default() }
    }

    /// Why nothing is merged for `toolchain`, if it is in quarantine.
    pub(crate) fn reason(&self, toolchain: &Toolchain) -> Option<String> {
        let unrecorded = self.cases.lock().get(&toolchain.id).is_some_and(|case| case.unrecorded);
        (unrecorded || self.folder(toolchain).exists()).then(|| self.wording(toolchain))
    }

    /// Puts the toolchain in quarantine, and returns the reason.
    pub(crate) fn impose(&self, evidence: &Evidence) -> String {
        let Request { toolchain, call, .. } = evidence.request;
        let folder = self.folder(toolchain).join(&blake3::hash(evidence.ptx).to_hex()[..16]);
        let unrecorded = evidence.save(&folder).is_err();
        let news = format!(
            "ptxfarm: error: MISMATCH: the merged cubin of {:?} is not what ptxas {} writes ({}). \
             Modules for this ptxas are now compiled whole. Rebuild what it has built, and please \
             report this with the files in {}",
            call.label,
            toolchain.version,
            evidence.difference,
            folder.display()
        );
        tracing::error!("{news}");
        self.cases.lock().insert(toolchain.id, Case { news: Some(news), unrecorded });
        self.wording(toolchain)
    }

    /// The announcement of a mismatch, for the first caller since.
    pub(crate) fn take_news(&self, toolchain: &Toolchain) -> Option<String> {
        self.cases.lock().get_mut(&toolchain.id)?.news.take()
    }

    fn folder(&self, toolchain: &Toolchain) -> PathBuf {
        self.root.join(format!("{}-{}", toolchain.version, &toolchain.id.to_hex()[..16]))
    }

    fn wording(&self, toolchain: &Toolchain) -> String {
        format!("verification found a mismatch; see {}", self.folder(toolchain).display())
    }
}

impl Evidence<'_> {
    fn save(&self, folder: &Path) -> io::Result<()> {
        fs_err::create_dir_all(folder)?;
        let summary =
            format!("ptxas {} module.ptx\n{}\n", self.request.call.options, self.difference);
        fs_err::write(folder.join("mismatch.txt"), summary)?;
        fs_err::write(folder.join("module.ptx"), self.ptx)?;
        for (name, output) in [("merged", self.merged), ("whole", self.whole)] {
            let path = folder.join(name);
            fs_err::write(path.with_extension("cubin"), output.cubin.clone().unwrap_or_default())?;
            fs_err::write(path.with_extension("log"), output.log_naming(b"module.ptx"))?;
        }
        Ok(())
    }
}
