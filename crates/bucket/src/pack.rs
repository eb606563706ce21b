//! A pack: a magic number, then blobs, each after a checksum that ties it to its key.

use bytes::Bytes;
use ptxfarm_store::{Key, Packed};

use crate::index::Place;
use crate::layout::Id;

const MAGIC: &[u8; 8] = b"ptxfpak1";

pub(crate) struct Pack {
    pub(crate) id: Id,
    pub(crate) bytes: Vec<u8>,
}

impl Pack {
    pub(crate) fn new(id: Id) -> Self {
        Self { id, bytes: MAGIC.into() }
    }

    /// Appends a blob. The caller keeps the pack under 4 GiB.
    pub(crate) fn push(&mut self, key: &Key, Packed(blob): &Packed) -> Place {
        let offset = self.bytes.len();
        self.bytes.extend_from_slice(checksum(key, blob).as_bytes());
        self.bytes.extend_from_slice(blob);
        Place { pack: self.id, offset: offset as u32, length: (self.bytes.len() - offset) as u32 }
    }
}

/// The blob in the bytes at a [`Place`], if it is intact and is the one for `key`.
pub(crate) fn open(key: &Key, entry: &[u8]) -> Option<Packed> {
    let (sum, blob) = entry.split_first_chunk()?;
    // A copy, since a slice would pin all that came in the same request.
    (checksum(key, blob) == *sum).then(|| Packed(Bytes::copy_from_slice(blob)))
}

fn checksum(key: &Key, blob: &[u8]) -> blake3::Hash {
    blake3::keyed_hash(key.as_bytes(), blob)
}

#[test]
fn a_pack_is_as_released_and_yields_a_blob_only_intact_and_for_its_key() {
    let (key, blob) = (Key::from([1; 32]), Packed(Bytes::from("frame")));
    let mut pack = Pack::new(Id(7));
    assert_eq!(pack.push(&key, &blob), Place { pack: Id(7), offset: 8, length: 37 });
    let sum = blake3::keyed_hash(&[1; 32], b"frame");
    assert_eq!(pack.bytes, [&b"ptxfpak1"[..], sum.as_bytes(), b"frame"].concat());

    let entry = Bytes::from(pack.bytes).slice(8..);
    assert_eq!(open(&key, &entry), Some(blob));
    assert_eq!(open(&Key::from([2; 32]), &entry), None);
    assert!((0..entry.len()).all(|length| open(&key, &entry.slice(..length)).is_none()));
}
