//! What a link command asks for, read from its words and its response files.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{Driver, response};
use crate::{Error, Result};

const LAUNCHERS: [&str; 4] = ["ccache", "sccache", "distcc", "icecc"];

/// Options after which there is no final link.
const GCC_STOPS: &[&str] = &["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only", "--version", "--help"];
const PARTIAL_LINKS: &[&str] = &["-r", "-Ur", "--relocatable"];
#[rustfmt::skip]
const NVCC_STOPS: &[&str] = &[
    "-c", "--compile", "-dc", "--device-c", "-dw", "--device-w", "-dlink", "--device-link",
    "-E", "--preprocess", "-M", "-MM", "-cuda", "--cuda", "-cubin", "--cubin", "-ptx", "--ptx",
    "-fatbin", "--fatbin", "-lib", "--lib", "-r", "--relocatable-link", "-V", "--version", "--help",
];

/// A link command, taken apart just far enough.
pub(super) struct LinkCommand {
    pub driver: Driver,
    /// The compiler that chooses the linker: nvcc's host compiler, or else the driver.
    host_compiler: PathBuf,
    /// The options of the driver, and those that nvcc hands to its host compiler.
    options: Vec<OsString>,
    /// Whether the linker is told to leave its output relocatable.
    partial: bool,
}

impl LinkCommand {
    pub fn parse(words: &[OsString]) -> Result<Self> {
        let is_launcher = |word: &OsString| LAUNCHERS.contains(&&*file_name(word));
        let start = words.iter().position(|word| !is_launcher(word)).ok_or(Error::NoCommand)?;
        let driver = match &*file_name(&words[start]) {
            name if name.starts_with("nvcc") => Driver::Nvcc,
            name if name == "ld" || name.starts_with("ld.") || name.ends_with("-ld") => Driver::Ld,
            _ => Driver::Cc,
        };
        let host_compiler = match driver {
            Driver::Nvcc => std::env::var_os("NVCC_CCBIN").unwrap_or("g++".into()).into(),
            _ => words[start].clone().into(),
        };
        let mut command = Self { driver, host_compiler, options: Vec::new(), partial: false };
        command.read(&words[start + 1..]);
        if driver == Driver::Nvcc && command.host_compiler.is_dir() {
            command.host_compiler.push("gcc");
        }
        Ok(command)
    }

    fn read(&mut self, words: &[OsString]) {
        let mut pending: Vec<_> = words.iter().rev().map(|word| word.as_bytes().to_vec()).collect();
        let mut opened = HashSet::new();
        // A response file that can't be read is the driver's to complain of.
        let mut open = |path: &[u8]| match opened.insert(path.to_vec()) {
            true => response::split(&std::fs::read(OsStr::from_bytes(path)).unwrap_or_default()),
            false => Vec::new(),
        };
        let nvcc = self.driver == Driver::Nvcc;
        while let Some(word) = pending.pop() {
            let mut value = |names: &[&str]| value_of(names, &word, &mut pending);
            if let Some(path) = word.strip_prefix(b"@") {
                pending.extend(open(path).into_iter().rev());
            } else if let Some(flags) = (word.strip_prefix(b"-Wl,").map(<[u8]>::to_vec))
                .or_else(|| value(&["-Xlinker", "--linker-options"]))
            {
                let is_partial = |flag| PARTIAL_LINKS.iter().any(|p| p.as_bytes() == flag);
                self.partial |= flags.split(|byte| *byte == b',').any(is_partial);
            } else if nvcc && let Some(paths) = value(&["-optf", "--options-file"]) {
                pending.extend(paths.split(|byte| *byte == b',').flat_map(&mut open).rev());
            } else if nvcc && let Some(flags) = value(&["-Xcompiler", "--compiler-options"]) {
                pending.extend(flags.split(|byte| *byte == b',').flat_map(response::split).rev());
            } else if nvcc && let Some(path) = value(&["-ccbin", "--compiler-bindir"]) {
                self.host_compiler = OsString::from_vec(path).into();
            } else if word == b"-B" {
                self.options
                    .push(OsString::from_vec([word, pending.pop().unwrap_or_default()].concat()));
            } else if word == b"-o" || word.starts_with(b"-X") && !word.contains(&b'=') {
                pending.pop();
            } else if word.starts_with(b"-") {
                self.options.push(OsString::from_vec(word));
            }
        }
    }

    /// Whether it ends in an executable or a shared library.
    pub fn is_final_link(&self) -> bool {
        let stops = match self.driver {
            Driver::Cc => &[GCC_STOPS, PARTIAL_LINKS][..],
            Driver::Nvcc => &[NVCC_STOPS],
            Driver::Ld => &[PARTIAL_LINKS],
        };
        let stopped = stops.iter().copied().flatten().any(|stop| self.has(stop));
        !stopped && !self.partial && !self.links_sycl_device_code_only()
    }

    pub fn links_sycl_device_code_only(&self) -> bool {
        self.options.iter().any(|o| o == "-fsycl-link" || o.as_bytes().starts_with(b"-fsycl-link="))
    }

    pub fn uses_sycl(&self) -> bool {
        self.switch("-fsycl", "-fno-sycl").unwrap_or(file_name(&self.host_compiler) == "dpcpp")
    }

    pub fn uses_new_offload_driver(&self) -> bool {
        self.switch("--offload-new-driver", "--no-offload-new-driver") == Some(true)
    }

    fn has(&self, option: &str) -> bool {
        self.options.iter().any(|given| given == option)
    }

    /// Which of two opposite options comes last.
    fn switch(&self, on: &str, off: &str) -> Option<bool> {
        self.options.iter().rfind(|option| *option == on || *option == off).map(|last| last == on)
    }

    /// Refuses a linker that is known to lack `INSERT`. The driver itself says which one it runs,
    /// since that may be a default, a wrapper or an `ld` found through `-B`.
    pub fn check_linker(&self) -> Result<()> {
        let Ok(scratch) = tempfile::tempdir() else { return Ok(()) };
        let version = if self.driver == Driver::Ld { "--version" } else { "-Wl,--version" };
        // A driver that fails removes its output, which must not be the user's a.out.
        let output = scratch.path().join("a.out");
        let banner = self.ask(&[version.as_ref(), "-o".as_ref(), output.as_ref()]);
        let mut chosen = self.options.iter().filter_map(|o| o.to_str()?.strip_prefix("-fuse-ld="));
        match (banner.unwrap_or_default().as_slice(), chosen.next_back()) {
            (banner, _) if banner.starts_with(b"GNU gold") => Err(Error::UnfitLinker("gold")),
            (banner, _) if banner.starts_with(b"mold ") => Err(Error::UnfitLinker("mold")),
            ([], Some("gold")) => Err(Error::UnfitLinker("gold")),
            ([], Some("mold")) => Err(Error::UnfitLinker("mold")),
            _ => Ok(()),
        }
    }

    /// The program of that name that the driver would run.
    pub fn tool(&self, name: &str) -> Option<PathBuf> {
        let answer = self.ask(&[format!("-print-prog-name={name}").as_ref()])?;
        let path = Path::new(OsStr::from_bytes(answer.trim_ascii_end()));
        std::path::absolute(path).ok().filter(|path| path.is_file())
    }

    /// Runs the compiler with the options that choose its tools, and gives what it prints.
    fn ask(&self, question: &[&OsStr]) -> Option<Vec<u8>> {
        const CHOOSE_TOOLS: [&str; 5] =
            ["-B", "-fuse-ld=", "--ld-path=", "--target=", "--gcc-toolchain="];
        let chooses =
            |o: &&OsString| CHOOSE_TOOLS.iter().any(|c| o.as_bytes().starts_with(c.as_bytes()));
        let output = Command::new(&self.host_compiler)
            .args(self.options.iter().filter(chooses).filter(|_| self.driver != Driver::Ld))
            .args(question)
            .stdin(Stdio::null())
            .output();
        output.ok().map(|output| output.stdout)
    }
}

/// The value of the option `word` if it has one of `names`: after `=`, or the next word.
fn value_of(names: &[&str], word: &[u8], pending: &mut Vec<Vec<u8>>) -> Option<Vec<u8>> {
    names.iter().find_map(|name| match word.strip_prefix(name.as_bytes())? {
        [] => pending.pop(),
        [b'=', value @ ..] => Some(value.to_vec()),
        _ => None,
    })
}

fn file_name(path: impl AsRef<Path>) -> String {
    path.as_ref().file_name().unwrap_or_default().to_string_lossy().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> LinkCommand {
        LinkCommand::parse(&line.split(' ').map(OsString::from).collect::<Vec<_>>()).unwrap()
    }

    #[test]
    fn only_a_final_link_is_changed() {
        for (line, expected) in [
            ("g++ a.o -o app", true),
            ("ccache clang++ -shared a.o -Xlinker -E -Wl,-S -o -c", true),
            ("nvcc -rdc=true a.o -Xptxas -c -Xlinker=-E", true),
            ("ld.lld -E -S a.o", true),
            ("g++ -c a.cpp", false),
            ("gcc -r a.o", false),
            ("gcc -nostdlib -Wl,-z,now,-r a.o", false),
            ("/opt/cuda/bin/nvcc -dlink -shared a.o", false),
            ("icpx -fsycl -fsycl-link a.o", false),
            ("icpx -fsycl -fsycl-link-huge-device-code a.o", true),
        ] {
            assert_eq!(parse(line).is_final_link(), expected, "{line}");
        }
    }

    #[test]
    fn the_last_of_two_opposite_options_wins() {
        assert!(parse("icpx -fno-sycl -fsycl a.o").uses_sycl());
        assert!(!parse("icpx -fsycl -fno-sycl a.o").uses_sycl());
        assert!(parse("dpcpp a.o").uses_sycl());
        assert!(
            !parse("icpx --offload-new-driver --no-offload-new-driver").uses_new_offload_driver()
        );
    }

    #[test]
    fn response_files_nest_and_may_name_themselves() {
        let folder = tempfile::tempdir().unwrap();
        let [outer, inner] = ["outer", "inner"].map(|name| folder.path().join(name));
        std::fs::write(&outer, format!("a.o @{0} @{1} @{1}", inner.display(), outer.display()))
            .unwrap();
        std::fs::write(&inner, "-ccbin clang++\r\n-Xcompiler '-fPIC,-fuse-ld=lld'\r\n").unwrap();
        let command = parse(&format!("nvcc --options-file={}", outer.display()));
        assert_eq!(command.host_compiler, Path::new("clang++"));
        assert_eq!(command.options, ["-fPIC", "-fuse-ld=lld"]);
    }
}
