//! Cubins and fatbins as linkable objects, written without a compiler.
//!
//! A pack named `kernels` is these files in one folder:
//!
//! | File | Holds |
//! |---|---|
//! | `kernels.h` | the look-up function; the same whatever is packed |
//! | `kernels.index.o` | names and architectures, sorted, each with its image's symbols |
//! | `kernels.shard*.o` | the images, each as a fatbin so that `size` can read them |
//! | `kernels.rsp` | the objects' paths, for `cc @kernels.rsp` |

mod elf;
mod input;
mod objects;
mod output;

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub(crate) use elf::SHF_X86_64_LARGE;
pub use input::Input;

use self::input::Image;
use self::objects::{Row, Stored};
use self::output::{Folder, Output};
use crate::shard::{self, Budget};
use crate::{Error, Result, link};

/// Where and how to pack.
#[derive(Clone, Debug)]
pub struct Options {
    /// A C identifier that begins each file's and each symbol's name.
    pub name: String,
    /// The folder to write to; it is made if need be, and may hold other files.
    pub folder: PathBuf,
    /// The most image bytes in one shard.
    pub shard_bytes: u64,
    /// Threads that hash and copy.
    pub jobs: NonZeroUsize,
}

/// What [`pack`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packed {
    /// The inputs.
    pub images: usize,
    /// Those of them that differ, and are stored.
    pub distinct: usize,
    /// Their bytes.
    pub bytes: u64,
    /// The shards that hold them.
    pub shards: usize,
    /// Those shards that were not already up to date.
    pub written: usize,
}

/// Bounds a shard's symbol table, which is built in memory.
const IMAGES_PER_SHARD: usize = 1 << 16;

/// Writes the pack, leaving alone each file that is up to date. After an error the folder holds
/// what it held before.
pub fn pack(inputs: &[Input], options: &Options) -> Result<Packed> {
    let Options { name, jobs, .. } = options;
    let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !is_word || !name.starts_with(|first: char| !first.is_ascii_digit()) {
        return Err(Error::BadPackName(name.clone()));
    }
    let machine = elf::Machine::host().ok_or(Error::UnsupportedHost)?;
    let images = shard::in_parallel(inputs, *jobs, Image::read)?;
    let (rows, mut stored) = catalogue(&images)?;
    if rows.is_empty() {
        return Err(Error::NothingToPack);
    }
    let (distinct, bytes) = (stored.len(), stored.iter().map(|s| s.image.file.len).sum());

    let folder = Folder::lock(&options.folder, name)?;
    let budget = Budget { bytes: options.shard_bytes, images: IMAGES_PER_SHARD };
    let shards = shard::cut(&mut stored, budget);
    let mut outputs: Vec<_> = shards.iter().map(|s| objects::shard(machine, name, s)).collect();
    outputs.push(objects::index(machine, name, &rows));
    let list = (outputs.iter())
        .flat_map(|output| link::response_line(folder.path_of(output).as_os_str().as_bytes()));
    outputs.push(Output::plain(format!("{name}.rsp"), list.collect()));
    let header = include_str!("header.h").replace("PACK", name);
    outputs.push(Output::plain(format!("{name}.h"), header.into()));

    let written = folder.replace(&outputs, *jobs)?;
    let written = written[..shards.len()].iter().filter(|written| **written).count();
    Ok(Packed { images: inputs.len(), distinct, bytes, shards: shards.len(), written })
}

/// The index in look-up order, and each distinct image. The first row that leads to an image
/// gives it its identity, so the result does not depend on the order of the inputs.
fn catalogue<'a>(images: &'a [Image]) -> Result<(Vec<Row<'a>>, Vec<Stored<'a>>)> {
    let mut by_name = BTreeMap::new();
    for image in images {
        for arch in &image.targets {
            let first: &Image = by_name.entry((&*image.name, &**arch)).or_insert(image);
            if first.file.digest != image.file.digest {
                return Err(Error::Ambiguous {
                    name: image.name.clone(),
                    arch: arch.clone(),
                    first: first.file.path.clone(),
                    second: image.file.path.clone(),
                });
            }
        }
    }
    let mut by_digest = HashMap::new();
    let rows = by_name.into_iter().map(|((name, arch), image)| {
        let stored = by_digest.entry(image.file.digest).or_insert_with(|| Stored {
            identity: blake3::hash(format!("{name}\0{arch}").as_bytes()),
            image,
        });
        Row { name, arch, identity: stored.identity }
    });
    Ok((rows.collect(), by_digest.into_values().collect()))
}
