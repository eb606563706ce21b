//! The wrapper's command line.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// A call that wraps one table of SYCL images.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Call {
    pub table: PathBuf,
    pub output: PathBuf,
    pub host: Option<OsString>,
    pub target: String,
    pub compress: bool,
    /// All but the table and the output: the same for every shard.
    pub options: Vec<OsString>,
}

impl Call {
    /// Accepts only options that are known to mean the same for a part of the table as for all of
    /// it. The error is the first other argument, or `None` if the call is not about SYCL tables.
    pub fn parse(arguments: &[OsString]) -> Result<Self, Option<OsString>> {
        let has = |name: &str, value: &str| {
            arguments.iter().any(|argument| option(argument) == Some((name, value.as_ref())))
        };
        if !has("kind", "sycl") || !has("batch", "") {
            return Err(None);
        }
        let mut call = Self::default();
        let (mut table, mut output) = (None, None);
        let mut rest = arguments.iter();
        while let Some(argument) = rest.next() {
            match option(argument) {
                Some(("o", value)) => {
                    output = if value.is_empty() {
                        rest.next().map(Into::into)
                    } else {
                        Some(value.into())
                    };
                    continue;
                }
                None if table.is_none() && !argument.as_bytes().starts_with(b"@") => {
                    table = Some(argument.into());
                    continue;
                }
                // An option after the table would not apply to it.
                _ if table.is_some() => return Err(Some(argument.clone())),
                Some(("host", value)) => call.host = Some(value.into()),
                Some(("target", value)) => call.target = value.to_string_lossy().into(),
                Some(("offload-compress", _)) => call.compress = true,
                Some(("kind", value)) if value == "sycl" => {}
                Some(("batch" | "format" | "compile-opts" | "link-opts", _)) => {}
                Some(("offload-compression-level" | "offload-compression-threshold", _)) => {}
                _ => return Err(Some(argument.clone())),
            }
            call.options.push(argument.clone());
        }
        (call.table, call.output) = table.zip(output).ok_or(None)?;
        Ok(call)
    }

    /// Textual IR, which clang takes in place of bitcode. It warns of a module without a triple.
    pub fn empty_module(&self) -> String {
        self.host.iter().map(|host| format!("target triple = \"{}\"\n", host.display())).collect()
    }
}

/// `-name`, `--name` or either with `=value`.
fn option(argument: &OsStr) -> Option<(&str, &OsStr)> {
    let text = argument.as_bytes().strip_prefix(b"-")?;
    let mut parts = text.strip_prefix(b"-").unwrap_or(text).splitn(2, |byte| *byte == b'=');
    let name = str::from_utf8(parts.next()?).unwrap_or_default();
    Some((name, OsStr::from_bytes(parts.next().unwrap_or_default())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Call, Option<OsString>> {
        Call::parse(&line.split(' ').map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn reads_the_call_that_icpx_makes() {
        let options = "-host=x86_64-unknown-linux-gnu -offload-compress -compile-opts=-a=b \
                       -target=spir64 -kind=sycl -batch";
        let expected = Call {
            table: "a.table".into(),
            output: "w.bc".into(),
            host: Some("x86_64-unknown-linux-gnu".into()),
            target: "spir64".into(),
            compress: true,
            options: options.split(' ').map(Into::into).collect(),
        };
        assert_eq!(parse(&format!("-o=w.bc {options} a.table")), Ok(expected));
    }

    #[test]
    fn declines_what_may_not_split() {
        for (line, unknown) in [
            ("-o w.bc -kind=openmp -batch a.table", None),
            ("-o w.bc -kind=sycl a.spv", None),
            ("-o w.bc -kind=sycl --desc-name=x -batch a.table", Some("--desc-name=x")),
            ("-o w.bc -kind=sycl -batch a.table b.table", Some("b.table")),
            ("-o w.bc -kind=sycl -batch a.table -target=spir64", Some("-target=spir64")),
        ] {
            assert_eq!(parse(line), Err(unknown.map(Into::into)), "{line}");
        }
    }
}
