//! Why a module is compiled whole.

use ptxfarm_ptx::Irregular;

/// Splitting would not be exact, or could not be shown to be. `Display` gives the reason.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct Unsplittable(#[from] Reason);

impl Unsplittable {
    /// If not empty, a merge would succeed with fresh parts for these units, from any batches.
    pub fn recompile(&self) -> &[usize] {
        match &self.0 {
            Reason::Cubin(ptxfarm_cubin::Error::Undetermined(units)) => units,
            _ => &[],
        }
    }
}

pub(crate) type Result<T> = std::result::Result<T, Reason>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Reason {
    #[error("the option {0} is not known to be safe to split under")]
    Option(String),
    #[error("the target is not a real GPU from sm_70 on")]
    Target,
    #[error("the module {0}")]
    Module(&'static str),
    #[error("{0} {1}")]
    Name(String, &'static str),
    #[error("{0} {1}")]
    Item(String, Irregular),
    #[error(transparent)]
    Cubin(#[from] ptxfarm_cubin::Error),
    #[error("ptxas printed a message that cannot be traced to one kernel: {0}")]
    Message(String),
    #[error("ptxas's output does not follow the known rules: {0}")]
    Surprise(String),
    #[error("a cached part is damaged")]
    Damaged,
}
