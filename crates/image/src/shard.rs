//! Cutting a set of images into shards that stay put when one image changes.
//!
//! Filling shards in order would let one image that grows push others into the next shard, and so
//! on to the last. Instead the bits of a hash of each image's *identity* choose its shard: a set
//! that is over budget is halved by the next bit. A change to an image's contents then touches its
//! own shard alone, unless it tips that shard over or under the budget.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::Result;

/// The most that one shard may hold. A single image may exceed it, and gets a shard to itself.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    pub bytes: u64,
    pub images: usize,
}

pub(crate) trait Item {
    /// Stays the same when the contents change.
    fn identity(&self) -> &blake3::Hash;
    fn bytes(&self) -> u64;
}

pub(crate) struct Shard<'a, T> {
    /// The halves taken on the way here, such as `0110`; empty when one shard holds everything.
    pub label: String,
    pub items: &'a [T],
}

/// Sorts `items` and cuts them into shards.
pub(crate) fn cut<T: Item>(items: &mut [T], budget: Budget) -> Vec<Shard<'_, T>> {
    items.sort_by_key(|item| *item.identity().as_bytes());
    let mut shards = Vec::new();
    let mut pending = vec![Shard { label: String::new(), items }];
    while let Some(Shard { label, items }) = pending.pop() {
        let [first, .., last] = items else {
            shards.extend((!items.is_empty()).then_some(Shard { label, items }));
            continue;
        };
        if items.len() <= budget.images && items.iter().map(T::bytes).sum::<u64>() <= budget.bytes {
            shards.push(Shard { label, items });
            continue;
        }
        let bit = label.len();
        let (zeros, ones) = items.split_at(if first.identity() == last.identity() {
            items.len() / 2
        } else {
            items.partition_point(|item| item.identity().as_bytes()[bit / 8] << (bit % 8) < 0x80)
        });
        pending.push(Shard { label: format!("{label}1"), items: ones });
        pending.push(Shard { label: format!("{label}0"), items: zeros });
    }
    shards
}

/// Maps `items` in order on up to `jobs` threads, and stops at the first error.
pub(crate) fn in_parallel<T: Sync, U: Send>(
    items: &[T],
    jobs: NonZeroUsize,
    work: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let (next, failed) = (AtomicUsize::new(0), AtomicBool::new(false));
    let take_turns = || {
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        (turns.take_while(|&index| index < items.len() && !failed.load(Relaxed)))
            .map(|index| (index, work(&items[index]).inspect_err(|_| failed.store(true, Relaxed))))
            .collect::<Vec<_>>()
    };
    let mut results: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..jobs.get().min(items.len())).map(|_| scope.spawn(take_turns)).collect();
        (threads.into_iter())
            .flat_map(|thread| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
            .collect()
    });
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    impl Item for (blake3::Hash, u64) {
        fn identity(&self) -> &blake3::Hash {
            &self.0
        }

        fn bytes(&self) -> u64 {
            self.1
        }
    }

    fn images(count: u64) -> Vec<(blake3::Hash, u64)> {
        (0..count).map(|n| (blake3::hash(&n.to_le_bytes()), 1 + n * 7919 % 100)).collect()
    }

    #[test]
    fn every_image_lands_once_in_a_shard_within_budget() {
        let twins = vec![(blake3::hash(b"same"), 40); 100];
        let giant = vec![(blake3::hash(b"giant"), 5000)];
        let mut all = [images(3000), twins, giant].concat();
        let shards = cut(&mut all, Budget { bytes: 1000, images: 16 });
        assert_eq!(shards.iter().map(|shard| shard.items.len()).sum::<usize>(), 3101);
        assert_eq!(shards.iter().map(|s| &s.label).collect::<BTreeSet<_>>().len(), shards.len());
        for Shard { items, .. } in shards {
            let bytes: u64 = items.iter().map(Item::bytes).sum();
            assert!(items.len() == 1 || (2..=16).contains(&items.len()) && bytes <= 1000);
        }
    }

    #[test]
    fn an_image_that_grows_disturbs_no_other_shard() {
        let shards = |mut images: Vec<_>| -> BTreeSet<_> {
            (cut(&mut images, Budget { bytes: 2000, images: 1000 }).iter())
                .map(|shard| format!("{} {:?}", shard.label, shard.items))
                .collect()
        };
        let before = shards(images(300));
        for grown in (0..300).step_by(17) {
            let mut images = images(300);
            images[grown].1 += 700;
            assert_eq!(before.difference(&shards(images)).count(), 1);
        }
    }
}
