//! Picks kernels to compile alone.
//!
//! A few bytes of a cubin say whether *any* kernel has some property, and a batch shows only that
//! one of its kernels has. Edit another kernel of that batch, and nothing proves that the module
//! still has the property. A kernel that shows it in a batch of its own goes on proving it. The
//! text is only a hint at who that may be: a wrong guess costs time, never exactness.

use memchr::memmem::Finder;

use crate::plan::Plan;
use crate::reach::Reach;

/// The targets on which a property varies, and instructions that usually give it.
const HINTS: &[(std::ops::Range<u32>, &[&str])] = &[
    (90..u32::MAX, &["tex.", "tld4.", "suld.", "sust.", "setmaxnreg.", "tcgen05."]),
    (90..u32::MAX, &["cp.async.bulk.tensor."]),
    (90..u32::MAX, &["tensormap."]),
    (90..91, &["wgmma.mma_async."]),
    (100..101, &["fma.rn.f64", "add.f64", "mul.f64", "div.rn.f64", ".s32.s8.s8."]),
    (100..120, &[".kind::i8"]),
    (120..u32::MAX, &["add.s64"]),
];

impl Plan {
    /// A few cheap kernels, each of which should get a batch with no other kernel in it.
    ///
    /// Without that, a later merge is likelier to ask to [`recompile`](crate::Unsplittable::recompile).
    /// This searches the text, so call it only when there are several kernels to compile.
    pub fn witnesses(&self) -> Vec<usize> {
        let mut by_weight: Vec<_> = (0..self.roots.len()).collect();
        by_weight.sort_by_key(|&unit| self.units()[unit].weight);
        let lightest = |has: &mut dyn FnMut(&Reach) -> bool| {
            by_weight.iter().copied().find(|&unit| has(self.reach(unit)))
        };

        let mut witnesses = Vec::new();
        if (90..100).contains(&self.mode.sm) {
            witnesses.extend(lightest(&mut |kernel| kernel.names_shared(&self.module)));
        }
        for (_, needles) in HINTS.iter().filter(|(targets, _)| targets.contains(&self.mode.sm)) {
            let finders: Vec<_> = needles.iter().map(Finder::new).collect();
            let mut searched = vec![false; self.module.entries.len()];
            witnesses.extend(lightest(&mut |kernel| {
                let new = kernel
                    .entries
                    .iter()
                    .filter(|&&it| !std::mem::replace(&mut searched[it], true));
                new.map(|&entry| self.module.text(entry))
                    .any(|text| finders.iter().any(|finder| finder.find(text).is_some()))
            }));
        }
        witnesses.sort_unstable();
        witnesses.dedup();
        witnesses
    }
}
