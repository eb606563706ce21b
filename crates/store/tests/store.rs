//! The store keeps what it is given, within its limit, and turns damage into misses.

use std::path::Path;

use ptxfarm_store::{Cache, Error, Key, MIN_LIMIT, Packed, Store, Verification};
use ptxfarm_testkit::Damage;

fn key(number: usize) -> Key {
    blake3::hash(&number.to_le_bytes())
}

/// Bytes that do not compress.
fn blob(number: usize, size: usize) -> Packed {
    let mut bytes = vec![0; size];
    blake3::Hasher::new().update(key(number).as_bytes()).finalize_xof().fill(&mut bytes);
    Packed::new(&bytes)
}

fn filled(folder: &Path, sizes: &[usize]) -> Store {
    let store = Store::open(folder, MIN_LIMIT).unwrap();
    for (number, &size) in sizes.iter().enumerate() {
        store.put(&key(number), &blob(number, size)).unwrap();
    }
    store.flush().unwrap();
    store
}

#[test]
fn blobs_of_any_size_survive_reopening() {
    let (folder, sizes) = (tempfile::tempdir().unwrap(), [0, 100, 16_000, 17_000, 1 << 20]);
    let store = filled(folder.path(), &sizes);
    assert!(matches!(Store::open(folder.path(), MIN_LIMIT), Err(Error::Locked(_))));
    drop(store);

    let store = Store::open(folder.path(), MIN_LIMIT).unwrap();
    for (number, size) in sizes.into_iter().enumerate() {
        assert_eq!(store.get(&key(number)), Some(blob(number, size)));
    }
    assert_eq!(store.stats().entries, 5);
    store.clear().unwrap();
    assert_eq!((store.get(&key(1)), store.get(&key(4)), store.stats().entries), (None, None, 0));
}

#[test]
fn the_least_recently_used_go_and_the_disk_stays_within_the_limit() {
    let folder = tempfile::tempdir().unwrap();
    let store = filled(folder.path(), &[3_000, 3_000, 90_000]);
    let last = 1_600;
    for number in 3..=last {
        store.put(&key(number), &blob(number, [900, 5_000, 14_000, 85_000][number % 4])).unwrap();
        assert!(store.get(&key(0)).is_some() && store.get(&key(2)).is_some());
        if number % 50 == 0 {
            store.flush().unwrap();
            assert!(store.stats().disk_bytes <= MIN_LIMIT * 5 / 4, "{:?}", store.stats());
        }
    }
    assert_eq!(store.get(&key(1)), None);
    assert!((last - 100..=last).all(|number| store.get(&key(number)).is_some()));
}

#[test]
fn a_damaged_or_swapped_file_is_a_miss() {
    let folder = tempfile::tempdir().unwrap();
    let store = filled(folder.path(), &[50_000; 3]);
    let file = |number| folder.path().join("v1/blobs").join(key(number).to_string());
    std::fs::write(file(0), b"cut").unwrap();
    std::fs::copy(file(2), file(1)).unwrap();

    assert_eq!((store.get(&key(0)), store.get(&key(1))), (None, None));
    assert_eq!(store.verify().unwrap(), Verification { checked: 3, dropped: 2 });
    assert_eq!(store.verify().unwrap(), Verification { checked: 1, dropped: 0 });
}

#[test]
fn a_damaged_index_gives_no_wrong_blob_and_takes_new_ones() {
    for damage in Damage::ALL {
        let folder = tempfile::tempdir().unwrap();
        drop(filled(folder.path(), &[2_000; 100]));
        damage.inflict(folder.path());

        let store = Store::open(folder.path(), MIN_LIMIT).unwrap();
        assert!((0..100).all(|n| store.get(&key(n)).is_none_or(|got| got == blob(n, 2_000))));
        store.put(&key(500), &blob(500, 10)).unwrap();
        assert_eq!(store.get(&key(500)), Some(blob(500, 10)));
    }
}

#[test]
fn a_cache_answers_at_once_and_settles_on_the_last_write() {
    let folder = tempfile::tempdir().unwrap();
    let cache = Cache::new(filled(folder.path(), &[]));
    for round in 0..100_u8 {
        cache.put(key(0), vec![round].into());
        assert_eq!(cache.get(&key(0)).unwrap(), [round][..]);
    }
    assert_eq!(cache.settled().unwrap().get(&key(0)), Some(Packed::new(&[99])));
    assert_eq!(cache.get(&key(0)).unwrap(), [99][..]);
    cache.settled().unwrap().remove(&key(0)).unwrap();
    assert_eq!(cache.get(&key(0)), None);
}

#[test]
fn a_frame_past_the_limit_is_not_unpacked() {
    let packed = Packed::new(&[0; 1000]);
    assert!(packed.unpack(999).is_err());
    assert_eq!(packed.unpack(1000).unwrap().len(), 1000);
}
