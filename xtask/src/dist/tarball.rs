//! A tree to unpack over a prefix such as /usr/local.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use ptxfarm_testkit::{checked, workspace};

use super::{VERSION, copy_into, write};
use crate::tools;

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/ptxfarm"),
    ("fish", "share/fish/vendor_completions.d/ptxfarm.fish"),
    ("zsh", "share/zsh/site-functions/_ptxfarm"),
];
const DOCUMENTS: [&str; 7] =
    ["LICENSE", "README.md", "config", "deploy", "docs", "examples", "proto"];

pub fn build(staging: &Path, folder: &Path, licences: &str) -> Result<PathBuf> {
    let name = format!("ptxfarm-{VERSION}-{ARCH}-linux");
    let root = staging.join(&name);
    copy_into(&root.join("bin"), &tools::ptxfarm())?;
    copy_into(&root.join("lib"), &tools::c_library())?;
    copy_into(&root, &workspace().join("crates/capi/include"))?;
    write(&root.join("lib/pkgconfig/ptxfarm.pc"), pkg_config())?;

    let ptxfarm = || Command::new(tools::ptxfarm());
    checked(ptxfarm().arg("man").arg(root.join("share/man/man1")));
    for (shell, path) in COMPLETIONS {
        write(&root.join(path), checked(ptxfarm().args(["completions", shell])).stdout)?;
    }
    let documents = root.join("share/doc/ptxfarm");
    for name in DOCUMENTS {
        copy_into(&documents, &workspace().join(name))?;
    }
    write(&documents.join("THIRD-PARTY-LICENSES"), licences)?;

    let tarball = folder.join(format!("{name}.tar.gz"));
    let mut tar = Command::new("tar");
    tar.args(["--sort=name", "--owner=0", "--group=0", "--mode=go-w,a+rX", "-czf"]).arg(&tarball);
    checked(tar.arg("-C").arg(staging).arg(name));
    Ok(tarball)
}

fn pkg_config() -> String {
    format!(
        "prefix=${{pcfiledir}}/../..\n\n\
         Name: ptxfarm\n\
         Description: Compile PTX once per kernel, across processes and machines\n\
         Version: {VERSION}\n\
         Cflags: -I${{prefix}}/include\n\
         Libs: -L${{prefix}}/lib -lptxfarm\n"
    )
}
