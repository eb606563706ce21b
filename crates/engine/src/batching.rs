//! Grouping units into runs of ptxas: few enough to pay for its start, and enough to share out.

/// Weights are bytes of PTX. Starting ptxas costs about as much as 15 kB, and a kernel this much
/// besides its text.
const WEIGHT_PER_UNIT: u64 = 700;
/// The smallest batch lies in this range, at about a quarter of one slot's share.
const SMALLEST: (u64, u64) = (30_000, 150_000);
/// ptxas slows down as a module grows, and a cancelled or failed batch is lost whole.
const MAX_WEIGHT: u64 = 2_000_000;
const MAX_UNITS: usize = 400;

/// Units to compile together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    /// Positions in the demand's keys.
    pub units: Vec<usize>,
    /// Their estimated cost, in bytes of PTX.
    pub weight: u64,
}

/// Groups `(unit, weight)` pairs for `slots` processes, the longest units first. Batches shrink
/// towards the end, so that the slots finish together even though weights are only estimates.
/// `overhead` is the text that every batch repeats; it never adds up to more than the units do.
pub fn batches(mut units: Vec<(usize, u64)>, overhead: u64, slots: usize) -> Vec<Batch> {
    units.sort_by_key(|&(_, weight)| std::cmp::Reverse(weight));
    let slots = slots.max(1) as u64;
    let mut remaining: u64 = units.iter().map(|(_, weight)| weight + WEIGHT_PER_UNIT).sum();
    let smallest = (remaining / (4 * slots)).clamp(SMALLEST.0, SMALLEST.1).max(overhead);

    let mut batches = Vec::new();
    let mut units = units.into_iter().peekable();
    while units.peek().is_some() {
        let target = (remaining / (3 * slots)).min(MAX_WEIGHT).max(smallest);
        let mut batch = Batch { units: Vec::new(), weight: 0 };
        // A remnant too small to be worth a start of its own joins the last batch.
        let has_room = |batch: &Batch, remaining: u64| {
            let crowded = batch.units.len() >= MAX_UNITS && batch.weight >= smallest;
            (batch.weight < target && !crowded) || remaining < SMALLEST.0 / 2
        };
        while let Some((unit, weight)) = units.next_if(|_| has_room(&batch, remaining)) {
            batch.units.push(unit);
            batch.weight += weight + WEIGHT_PER_UNIT;
            remaining -= weight + WEIGHT_PER_UNIT;
        }
        batches.push(batch);
    }
    batches
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(weights: &[u64], overhead: u64, slots: usize) -> Vec<Vec<usize>> {
        let units = weights.iter().copied().enumerate().collect();
        batches(units, overhead, slots).into_iter().map(|batch| batch.units).collect()
    }

    #[test]
    fn long_kernels_go_first_and_alone_and_small_ones_together() {
        assert_eq!(
            group(&[9_000, 900_000, 8_000, 2_000_000], 0, 2),
            [vec![3], vec![1], vec![0, 2]]
        );
    }

    #[test]
    fn a_small_module_is_one_run() {
        assert_eq!(group(&[5_000, 100], 0, 64), [[0, 1]]);
    }

    #[test]
    fn repeated_text_stays_linear() {
        let batches = group(&[300; 50_000], 5_000_000, 1_000);
        assert_eq!(batches.len(), 10);
        assert_eq!(batches.concat().len(), 50_000);
    }
}
