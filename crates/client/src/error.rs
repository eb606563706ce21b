use std::io;

use tonic::Code;

/// Why the daemon gave no answer. None of these says anything about the module.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The daemon could not be started, or went away.
    #[error("the daemon is unavailable: {0}")]
    Unavailable(String),
    /// The daemon is of an earlier release, and leaves once its work is done.
    #[error("{0}")]
    Outdated(String),
    /// The program named as ptxas is ptxfarm, or a script that calls it.
    #[error("{0}")]
    LeadsBack(String),
    /// The daemon would not do it.
    #[error("{0}")]
    Declined(String),
    /// A file could not be read or written.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<tonic::Status> for Error {
    fn from(status: tonic::Status) -> Self {
        let message = status.message().into();
        match status.code() {
            Code::FailedPrecondition => Self::Outdated(message),
            Code::AlreadyExists => Self::LeadsBack(message),
            Code::Aborted | Code::InvalidArgument | Code::NotFound | Code::ResourceExhausted => {
                Self::Declined(message)
            }
            _ => Self::Unavailable(message),
        }
    }
}
