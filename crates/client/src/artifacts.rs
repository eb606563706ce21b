//! Files in the daemon's store, in chunks, so that neither process holds a large one in memory.

use std::io::{Read, Write};
use std::path::Path;

use bytes::Bytes;
use ptxfarm_proto::daemon as wire;
use tokio::runtime::Runtime;

use crate::{Daemon, Error};

const CHUNK_BYTES: u64 = 4 << 20;

/// Blocking access to files stored under keys of the caller's choice. Threads may share one.
///
/// A chunk is stored under its own digest, and a file under its key as the list of those.
pub struct Artifacts {
    daemon: Daemon,
    runtime: Runtime,
}

impl Artifacts {
    /// The files in `daemon`'s store.
    pub fn new(daemon: Daemon) -> Result<Self, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { daemon, runtime })
    }

    /// Writes the file stored under `key` to `path`. On a miss or any failure it returns false,
    /// and what is at `path` is of no use.
    pub fn get(&self, key: &blake3::Hash, path: &Path) -> bool {
        let get = async {
            let mut daemon = self.daemon.connect().await?;
            let mut fetch = async |key| {
                let artifact = daemon.get_artifact(wire::ArtifactKey { key }).await?;
                Ok::<_, Error>(artifact.into_inner().content)
            };
            let digests = fetch(named(b"file", key.as_bytes())).await?;
            let mut file = fs_err::File::create(path)?;
            for digest in digests.chunks(blake3::OUT_LEN) {
                file.write_all(&fetch(named(b"chunk", digest)).await?)?;
            }
            Ok::<_, Error>(())
        };
        self.runtime.block_on(get).is_ok()
    }

    /// Stores the file at `path` under `key`.
    pub fn put(&self, key: &blake3::Hash, path: &Path) -> Result<(), Error> {
        self.runtime.block_on(async {
            let mut daemon = self.daemon.connect().await?;
            let (mut file, mut digests) = (fs_err::File::open(path)?, Vec::new());
            loop {
                let mut chunk = Vec::with_capacity(CHUNK_BYTES as usize);
                if (&mut file).take(CHUNK_BYTES).read_to_end(&mut chunk)? == 0 {
                    break;
                }
                let digest = blake3::hash(&chunk);
                digests.extend(digest.as_bytes());
                let key = named(b"chunk", digest.as_bytes());
                daemon.put_artifact(wire::Artifact { key, content: chunk.into() }).await?;
            }
            let key = named(b"file", key.as_bytes());
            daemon.put_artifact(wire::Artifact { key, content: digests.into() }).await?;
            Ok(())
        })
    }
}

fn named(kind: &[u8], digest: &[u8]) -> Bytes {
    [kind, digest].concat().into()
}
