//! An index file: a magic number, then sorted records that are searched where they lie.

use std::ops::Range;

use bytes::Bytes;
use ptxfarm_store::Key;

use crate::layout::Id;

const MAGIC: &[u8; 8] = b"ptxfidx1";
/// Of a key, only this much is in a record. The pack's checksum covers the rest.
const TAG_BYTES: usize = 8;

/// A key's tag and its [`Place`], big-endian, so that of one key's records the newest sorts last.
type Record = [u8; 24];

/// Where a blob is. The later written is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub(crate) pack: Id,
    pub(crate) offset: u32,
    pub(crate) length: u32,
}

impl Place {
    pub(crate) fn range(self) -> Range<u64> {
        self.offset.into()..u64::from(self.offset) + u64::from(self.length)
    }

    fn of(record: &Record) -> Self {
        let bits = u128::from_be_bytes(*record.last_chunk().expect("a record ends with a place"));
        Self { pack: Id((bits >> 64) as u64), offset: (bits >> 32) as u32, length: bits as u32 }
    }

    fn record(self, key: &Key) -> Record {
        let Self { pack: Id(pack), offset, length } = self;
        let bits = u128::from(pack) << 64 | u128::from(offset) << 32 | u128::from(length);
        let mut record = Record::default();
        record[..TAG_BYTES].copy_from_slice(tag(key.as_bytes()));
        record[TAG_BYTES..].copy_from_slice(&bits.to_be_bytes());
        record
    }
}

/// An index file's bytes. One that is damaged leads to misses, never to a wrong blob.
#[derive(Clone, Debug, Default)]
pub(crate) struct Index(pub(crate) Bytes);

impl Index {
    pub(crate) fn new(places: impl IntoIterator<Item = (Key, Place)>) -> Self {
        let records = places.into_iter().map(|(key, place)| place.record(&key));
        Self::of(records.collect(), usize::MAX)
    }

    /// All of `indexes` in one, less the oldest records past `limit`.
    pub(crate) fn merged<'a>(indexes: impl IntoIterator<Item = &'a Self>, limit: usize) -> Self {
        Self::of(indexes.into_iter().flat_map(Self::records).copied().collect(), limit)
    }

    fn of(mut records: Vec<Record>, limit: usize) -> Self {
        records.sort();
        records.dedup_by(|newer, kept| {
            let is_same_key = tag(newer) == tag(kept);
            if is_same_key {
                *kept = *newer;
            }
            is_same_key
        });
        if let Some(excess) = records.len().checked_sub(limit) {
            let mut places: Vec<_> = records.iter().map(Place::of).collect();
            let oldest_kept = *places.select_nth_unstable(excess).1;
            records.retain(|record| Place::of(record) >= oldest_kept);
        }
        Self([MAGIC, records.as_flattened()].concat().into())
    }

    pub(crate) fn place(&self, key: &Key) -> Option<Place> {
        let (records, wanted) = (self.records(), tag(key.as_bytes()));
        let found = records.binary_search_by(|record| tag(record).cmp(wanted)).ok()?;
        Some(Place::of(&records[found]))
    }

    pub(crate) fn len(&self) -> usize {
        self.records().len()
    }

    fn records(&self) -> &[Record] {
        self.0.strip_prefix(MAGIC).map_or(&[], |records| records.as_chunks().0)
    }
}

fn tag(key_or_record: &[u8]) -> &[u8] {
    &key_or_record[..TAG_BYTES]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn index(entries: &[(u8, u64)]) -> Index {
        let place = |pack| Place { pack: Id(pack), offset: 8, length: 0x102 };
        Index::new(entries.iter().map(|&(key, pack)| (Key::from([key; 32]), place(pack))))
    }

    fn packs(index: &Index) -> [Option<u64>; 4] {
        [1, 2, 3, 4].map(|key| Some(index.place(&Key::from([key; 32]))?.pack.0))
    }

    #[test]
    fn an_index_is_as_released() {
        let released = b"ptxfidx1AAAAAAAA\0\0\0\0\0\0\0\x07\0\0\0\x08\0\0\x01\x02";
        assert_eq!(index(&[(b'A', 7)]).0, &released[..]);
    }

    #[test]
    fn a_merge_keeps_the_newest() {
        let parts = [index(&[(3, 30), (1, 10), (2, 25)]), index(&[(2, 20), (1, 40)])];
        assert_eq!(packs(&Index::merged(&parts, 3)), [Some(40), Some(25), Some(30), None]);
        assert_eq!(packs(&Index::merged(&parts, 2)), [Some(40), None, Some(30), None]);
    }

    #[test]
    fn a_file_that_is_cut_short_or_foreign_has_fewer_keys() {
        let whole = index(&[(1, 10), (2, 20)]).0;
        assert_eq!(packs(&Index(whole.slice(..40))), [Some(10), None, None, None]);
        assert_eq!(packs(&Index(whole.slice(1..))), [None; 4]);
    }
}
