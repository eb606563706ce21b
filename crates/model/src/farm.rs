//! How a call reaches a farm, and its standing there.

use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

/// A call's place in a farm's queue. The lesser goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    /// A running program waits for it.
    Jit,
    /// Anything else.
    #[default]
    Build,
}

/// A farm, and the means to be let in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FarmAddress {
    /// Its coordinators, to be tried in this order.
    pub urls: Vec<String>,
    /// The credential.
    pub token: Option<Secret>,
    /// The certificate to trust, as PEM. Unset: the system's.
    pub authority: Option<String>,
}

impl FarmAddress {
    /// The farm at `urls`, which has commas between them; or nothing if there are none.
    pub fn new(urls: &str, token: Option<Secret>, authority: Option<String>) -> Option<Self> {
        let urls = urls.split(',').map(str::trim).filter(|url| !url.is_empty());
        let urls: Vec<_> = urls.map(String::from).collect();
        (!urls.is_empty()).then_some(Self { urls, token, authority })
    }
}

/// Text that must not reach a log.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
pub struct Secret(String);

impl Secret {
    /// The text itself.
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl FromStr for Secret {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(text.into()))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("<secret>")
    }
}
