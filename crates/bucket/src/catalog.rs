//! This process's copy of one area's index files, and the merging that keeps them few.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::RwLock;
use ptxfarm_store::Key;
use tokio::sync::Mutex;
use tokio::task::block_in_place;

use crate::Error;
use crate::connect::REQUESTS_AT_ONCE;
use crate::index::{Index, Place};
use crate::layout::{Area, Id};

/// A listing serves for this long, so that a large build does not make one for each module.
const LISTING_LIFE: Duration = Duration::from_secs(1);
/// With more index files than this, a writer merges at least half of them.
const MAX_FILES: usize = 16;
/// Every reader holds the index in memory, at 24 bytes a key.
const MAX_KEYS_PER_FILE: usize = 4_000_000;
/// How often to list again because somebody merged the files that were being read.
const MAX_LISTINGS: usize = 3;

pub(crate) struct Catalog {
    pub(crate) area: Area,
    objects: Arc<dyn ObjectStore>,
    files: RwLock<HashMap<Path, Index>>,
    /// When the last listing began, and how it went.
    listing: Mutex<Option<(Instant, Result<(), Error>)>>,
}

impl Catalog {
    pub(crate) fn new(objects: Arc<dyn ObjectStore>, area: Area) -> Arc<Self> {
        Arc::new(Self { area, objects, files: RwLock::default(), listing: Mutex::default() })
    }

    /// Where the newest blob for `key` is.
    pub(crate) fn place(&self, key: &Key) -> Option<Place> {
        self.files.read().values().filter_map(|index| index.place(key)).max()
    }

    /// Catches up with other writers. The work goes on if the caller stops waiting, so a large
    /// index arrives in the end.
    pub(crate) async fn refresh(self: &Arc<Self>) -> Result<(), Error> {
        let (catalog, asked) = (self.clone(), Instant::now());
        let refreshing = tokio::spawn(async move {
            let mut listing = catalog.listing.lock().await;
            match &*listing {
                Some((began, result)) if asked < *began + LISTING_LIFE => result.clone(),
                _ => listing.insert((Instant::now(), catalog.load().await)).1.clone(),
            }
        });
        refreshing.await.map_err(|error| Error::Request(error.to_string()))?
    }

    async fn load(&self) -> Result<(), Error> {
        for _ in 0..MAX_LISTINGS {
            let listing = self.objects.list(Some(&self.area.index_folder()));
            let listed: HashSet<Path> =
                listing.map_ok(|object| object.location).try_collect().await?;
            let mut new = listed.clone();
            new.retain(|path| !self.files.read().contains_key(path));
            let fetching = stream::iter(new).map(|path| self.fetch(path));
            match fetching.buffer_unordered(REQUESTS_AT_ONCE).try_collect::<()>().await {
                Ok(()) => {
                    self.files.write().retain(|path, _| listed.contains(path));
                    break;
                }
                Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    async fn fetch(&self, path: Path) -> object_store::Result<()> {
        let index = Index(self.objects.get(&path).await?.bytes().await?);
        self.files.write().insert(path, index);
        Ok(())
    }

    /// Writes `index` as a new file, and returns its name.
    pub(crate) async fn publish(&self, index: Index) -> Result<Path, Error> {
        let path = self.area.index(Id::now());
        self.objects.put(&path, index.0.clone().into()).await?;
        self.files.write().insert(path.clone(), index);
        Ok(path)
    }

    pub(crate) async fn withdraw(&self, path: Path) -> Result<(), Error> {
        match self.objects.delete(&path).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => return Err(error.into()),
        }
        self.files.write().remove(&path);
        Ok(())
    }

    /// Merges the smaller files, if there are too many. Their keys are in the new file before they
    /// go, so two writers that do this at once only leave duplicates for the next merge.
    pub(crate) async fn tidy(self: &Arc<Self>) -> Result<(), Error> {
        self.refresh().await?;
        let mut files = Vec::from_iter(self.files.read().clone());
        if files.len() <= MAX_FILES {
            return Ok(());
        }
        // A large file is rewritten only once the smaller ones together have caught up with it.
        files.sort_by_key(|(_, index)| index.len());
        let (mut keys, mut left) = (0, files.len());
        files.retain(|(_, index)| {
            let is_taken = left > MAX_FILES / 2 || index.len() <= keys;
            if is_taken {
                (keys, left) = (keys + index.len(), left - 1);
            }
            is_taken
        });
        let (paths, indexes): (Vec<_>, Vec<_>) = files.into_iter().unzip();
        self.publish(block_in_place(|| Index::merged(&indexes, MAX_KEYS_PER_FILE))).await?;
        let withdrawing = stream::iter(paths).map(|path| self.withdraw(path));
        withdrawing.buffer_unordered(REQUESTS_AT_ONCE).try_collect().await
    }
}
