//! The linker script that moves device code behind everything else.
//!
//! Host code reaches its data by 32-bit offsets, and a linker puts `.nv_fatbin` between the two.
//! Device code itself is reached only through 64-bit pointers, so it can go last. The small
//! sections that hold those pointers, `.nvFatBinSegment` and `.tgtimg`, must stay where they are.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::Driver;
use crate::scan::{BUNDLE_PREFIX, FATBIN_SECTIONS};
use crate::{Error, Result};

const SYCL_TARGETS: [&str; 5] = ["spir64", "spir64_gen", "spir64_x86_64", "nvptx64", "amdgcn"];

/// The script, in a file.
#[derive(Clone, Debug)]
pub struct Script(PathBuf);

impl Script {
    /// Puts the script in `folder` unless it is there. Its name follows its contents, so flags
    /// that a build system has recorded stay good.
    pub fn install(folder: &Path) -> Result<Self> {
        let text = text();
        let name = format!("device-last-{}.ld", &blake3::hash(text.as_bytes()).to_hex()[..8]);
        let path = std::path::absolute(folder.join(name))?;
        if !std::fs::read(&path).is_ok_and(|found| found == text.as_bytes()) {
            fs_err::create_dir_all(folder)?;
            let readable = std::fs::Permissions::from_mode(0o644);
            let mut file = tempfile::Builder::new().permissions(readable).tempfile_in(folder)?;
            file.write_all(text.as_bytes())?;
            file.persist(&path).map_err(|error| error.error)?;
        }
        Ok(Self(path))
    }

    /// The arguments that make `driver` link with it.
    pub fn flags(&self, driver: Driver) -> Result<Vec<OsString>> {
        let path = self.0.as_os_str().as_bytes();
        let script = [b"--script=", path].concat();
        let is_plain =
            |b: &u8| !b.is_ascii() || b.is_ascii_alphanumeric() || b"/._-+@=".contains(b);
        let holds_only = |extra: &[u8]| path.iter().all(|b| is_plain(b) || extra.contains(b));
        let flags = match driver {
            Driver::Ld => vec![script],
            Driver::Cc if path.contains(&b',') => vec![b"-Xlinker".into(), script],
            Driver::Cc => vec![[b"-Wl,", &script[..]].concat()],
            Driver::Nvcc if holds_only(b"") => vec![[b"-Xlinker=", &script[..]].concat()],
            // nvcc pastes the value into a shell command, and garbles any more quoting than this.
            Driver::Nvcc if holds_only(b" ,()") => {
                vec![[b"-Xlinker=\"", &script[..], b"\""].concat()]
            }
            Driver::Nvcc => return Err(Error::PathTooOddForNvcc(self.0.clone())),
        };
        Ok(flags.into_iter().map(OsString::from_vec).collect())
    }
}

fn text() -> String {
    // Each section keeps its name, by which cuobjdump and other tools find it.
    let named = (FATBIN_SECTIONS.map(String::from).into_iter())
        .chain(SYCL_TARGETS.map(|target| format!("{BUNDLE_PREFIX}sycl-{target}")))
        .map(|name| (name.clone(), name));
    let others = (format!("{BUNDLE_PREFIX}other"), format!("{BUNDLE_PREFIX}*"));
    let sections: String = (named.chain([others]))
        .map(|(output, input)| {
            format!("  {output} : ALIGN(CONSTANT(MAXPAGESIZE)) {{ *({input}) }}\n")
        })
        .collect();
    format!(
        "/* Written by ptxfarm: device code goes last, where no host relocation spans it. */\n\
         SECTIONS {{\n{sections}}} INSERT AFTER .bss;\n"
    )
}
