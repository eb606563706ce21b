//! Kernels' names as their authors wrote them.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, Symbol};

/// Back-references let a short name stand for an exponentially long one.
const MAX_BYTES: usize = 64 << 10;

/// A kernel's name as its C++ or Rust source has it; failing that, the name itself.
pub fn demangled(name: &str) -> String {
    let rust = || {
        let symbol = rustc_demangle::try_demangle(name).ok()?;
        Bounded::text(|out| write!(out, "{symbol:#}"))
    };
    let cpp = || {
        let symbol = Symbol::new(name).ok()?;
        Bounded::text(|out| symbol.structured_demangle(out, &DemangleOptions::new()))
    };
    // A plain C name such as `f` would read as the C++ type `float`.
    name.starts_with('_').then(|| rust().or_else(cpp)).flatten().unwrap_or_else(|| name.into())
}

struct Bounded(String);

impl Bounded {
    fn text(write: impl FnOnce(&mut Self) -> fmt::Result) -> Option<String> {
        let mut out = Self(String::new());
        write(&mut out).ok().map(|()| out.0)
    }
}

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_BYTES { Err(fmt::Error) } else { self.0.write_str(text) }
    }
}
