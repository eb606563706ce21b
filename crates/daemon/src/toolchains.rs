//! The toolchains that callers have named, each hashed once.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use ptxfarm_toolchain::{Fingerprint, IdentifyError, Toolchain};
use tokio::sync::OnceCell;
use tokio::task::block_in_place;
use tonic::Status;

type Identity = Arc<OnceCell<Arc<Toolchain>>>;

#[derive(Default)]
pub(crate) struct Toolchains(Mutex<HashMap<(PathBuf, Fingerprint), Identity>>);

impl Toolchains {
    /// The toolchain at `path`, if it is the file that the caller sees there. In a sandbox or a
    /// container it may not be.
    pub(crate) async fn at(
        &self,
        path: &Path,
        seen: Fingerprint,
    ) -> Result<Arc<Toolchain>, Status> {
        let identity = self.0.lock().entry((path.into(), seen)).or_default().clone();
        let identify = async || match block_in_place(|| Toolchain::identify(path)) {
            Ok(toolchain) if toolchain.fingerprint == seen => Ok(Arc::new(toolchain)),
            Ok(_) => Err(Status::aborted("the daemon sees another ptxas than its caller does")),
            Err(error @ IdentifyError::LeadsBack(_)) => {
                Err(Status::already_exists(error.to_string()))
            }
            Err(error) => Err(Status::aborted(error.to_string())),
        };
        identity.get_or_try_init(identify).await.cloned()
    }
}
