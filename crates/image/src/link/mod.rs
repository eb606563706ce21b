//! A link command, changed so that device code of any size fits.

mod command;
mod response;
mod script;

use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

pub(crate) use response::line as response_line;
pub use script::Script;

use self::command::LinkCommand;
use crate::Result;
use crate::sycl::{self, Hook};

/// How a program takes options for the linker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    /// gcc, clang, icpx and their like.
    Cc,
    /// nvcc.
    Nvcc,
    /// The linker itself.
    Ld,
}

/// Why a SYCL link keeps the limit on its wrapper's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unsplit {
    /// The command has `--offload-new-driver`.
    NewDriver,
    /// The compiler has no `clang-offload-wrapper`, or did not run it.
    NoWrapper,
    /// The command has `-fsycl-link`, whose output is one object.
    DeviceLinkOnly,
}

impl fmt::Display for Unsplit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cause, remedy) = match self {
            Self::NewDriver => (
                "this link uses the new offload driver, which wraps them inside clang-linker-wrapper",
                "compile and link with --no-offload-new-driver",
            ),
            Self::NoWrapper => (
                "this link does not run clang-offload-wrapper, so it may be using the new offload driver",
                "if so, compile and link with --no-offload-new-driver",
            ),
            Self::DeviceLinkOnly => (
                "-fsycl-link must put them all in one object",
                "leave the device link to the final link",
            ),
        };
        write!(f, "can't split SYCL images, which must stay under 2 GiB: {cause}; {remedy}")
    }
}

/// A link that is ready to run. Its temporary files last as long as it does.
#[derive(Debug)]
pub struct Link {
    words: Vec<OsString>,
    hook: Option<Hook>,
    unsplit: Option<Unsplit>,
}

impl Link {
    /// Adds `script` to `words`, a command and its arguments. For `-fsycl`, the driver is also made
    /// to run `stand_in` as [`sycl::WRAPPER`]; that program must call [`sycl::wrap`]. A command
    /// that makes no executable or shared library is left as it is.
    pub fn prepare(
        words: &[OsString],
        script: &Script,
        stand_in: &Path,
        settings: sycl::Settings,
    ) -> Result<Self> {
        let command = LinkCommand::parse(words)?;
        let mut link = Self { words: words.to_vec(), hook: None, unsplit: None };
        if !command.is_final_link() {
            link.unsplit = command.links_sycl_device_code_only().then_some(Unsplit::DeviceLinkOnly);
            return Ok(link);
        }
        command.check_linker()?;
        let mut flags = script.flags(command.driver)?;
        if command.uses_sycl() {
            if command.uses_new_offload_driver() {
                link.unsplit = Some(Unsplit::NewDriver);
            } else if let Some((wrapper, clang)) =
                command.tool(sycl::WRAPPER).zip(command.tool("clang"))
            {
                let hook = Hook::install(stand_in, wrapper, clang, settings)?;
                flags.extend(hook.flags());
                link.hook = Some(hook);
            } else {
                link.unsplit = Some(Unsplit::NoWrapper);
            }
        }
        // GNU ld takes an INSERT script only ahead of any script of the user's.
        let is_option = |word: &OsString| matches!(word.as_bytes().first(), Some(b'-' | b'@'));
        let first = words.iter().skip(1).position(is_option).map_or(words.len(), |index| index + 1);
        link.words.splice(first..first, flags);
        Ok(link)
    }

    /// The command to run.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        command
    }

    /// Once the command has ended: why its SYCL images went unsplit, if they did.
    pub fn unsplit(&self, succeeded: bool) -> Option<Unsplit> {
        let bypassed = succeeded && self.hook.as_ref().is_some_and(|hook| !hook.was_called());
        self.unsplit.or(bypassed.then_some(Unsplit::NoWrapper))
    }
}
