//! Function pointers in a whole program.
//!
//! A kernel that takes an address or calls through one gets a copy of every function whose address
//! is taken anywhere. An address is then an index into a table of those copies.

use foldhash::HashMap;
use ptxfarm_ptx::{ItemKind, Linkage};

use crate::error::{Reason, Result};
use crate::module::{EntryId, Module, SymbolId};
use crate::reach::Reach;

#[derive(Default)]
pub(crate) struct Pointers {
    /// The functions whose address is taken, in the order in which ptxas numbers them.
    pub taken: Vec<SymbolId>,
    /// Those functions, and the tables: the variables that start out with such an address. Each
    /// comes with the entry in which ptxas first meets it.
    met_in: HashMap<SymbolId, EntryId>,
}

impl Pointers {
    pub fn read(module: &Module) -> Result<Self> {
        let is_function = |&id: &SymbolId| !module.symbols[id].is_variable();
        if !module.entries.iter().any(|entry| entry.mentions.iter().any(is_function)) {
            return Ok(Self::default());
        }
        let mut pointers = Self::default();
        for (id, entry) in definitions_as_met(module) {
            for &named in &module.entries[entry].mentions {
                pointers.meet(module, named, entry)?;
                if module.symbols[id].is_variable() && pointers.is_table(module, named) {
                    return module.symbols[id].refuse("points at a table of functions");
                }
            }
        }
        Ok(pointers)
    }

    fn meet(&mut self, module: &Module, id: SymbolId, entry: EntryId) -> Result<()> {
        let symbol = &module.symbols[id];
        if self.met_in.contains_key(&id) {
            return Ok(());
        } else if symbol.kind == ItemKind::Kernel || symbol.is_extern() {
            return symbol.refuse("has its address taken");
        } else if symbol.is_variable() {
            let initialiser = &module.entries[symbol.entries[0]].mentions;
            for &function in initialiser.iter().filter(|&&it| !module.symbols[it].is_variable()) {
                self.meet(module, function, entry)?;
                self.met_in.insert(id, entry);
            }
        } else {
            self.taken.push(id);
            self.met_in.insert(id, entry);
        }
        Ok(())
    }

    fn is_table(&self, module: &Module, id: SymbolId) -> bool {
        module.symbols[id].is_variable() && self.met_in.contains_key(&id)
    }

    /// Whether a kernel that calls all of `reach` gets copies of the taken functions.
    pub fn are_used_by(&self, module: &Module, reach: &Reach) -> Result<bool> {
        let mut shared_table = None;
        for &id in reach.entries.iter().filter(|_| !self.taken.is_empty()) {
            let entry = &module.entries[id];
            for (&named, &first) in
                entry.mentions.iter().filter_map(|it| self.met_in.get_key_value(it))
            {
                if first == id || !self.is_table(module, named) {
                    return Ok(true);
                }
                shared_table = Some(named);
            }
            if entry.calls_indirectly {
                return Ok(true);
            }
        }
        // Whether a table counts for its later users depends on the first one's instruction.
        shared_table.map_or(Ok(false), |table| {
            module.symbols[table].refuse("is a table of functions that several kernels name")
        })
    }

    /// Puts kernels that come last declared first in compile order.
    pub fn arrange(&self, module: &Module, kernels: Vec<Reach>) -> Result<Vec<Reach>> {
        if self.taken.is_empty() {
            return Ok(kernels);
        } else if kernels.len() < 2 {
            return Err(Reason::Module("has function pointers and fewer than two kernels"));
        }
        let mut kernels = shuffle(kernels);
        kernels.sort_by_key(|kernel| !kernel.uses_pointers);
        // How it is called would then depend on whether the first kernel calls it too.
        let mut symbols = kernels.iter().flat_map(|kernel| &kernel.symbols);
        let is_taken =
            |&&it: &&SymbolId| self.met_in.contains_key(&it) && !self.is_table(module, it);
        match symbols.find(is_taken).filter(|_| !kernels[0].uses_pointers) {
            Some(&called) => module.symbols[called]
                .refuse("is called directly, and has its address taken where no kernel uses it"),
            None => Ok(kernels),
        }
    }
}

/// What ptxas's unstable sort does to kernels that compare equal.
pub(crate) fn shuffle<T>(items: Vec<T>) -> Vec<T> {
    if items.len() < 2 {
        return items;
    }
    let mut halves = [Vec::new(), Vec::new()];
    items.into_iter().rev().enumerate().for_each(|(index, item)| halves[index % 2].push(item));
    halves.into_iter().rev().flat_map(shuffle).collect()
}

/// The definitions in the order in which ptxas looks for addresses in them: depth first along
/// calls, the last call first.
fn definitions_as_met(module: &Module) -> impl Iterator<Item = (SymbolId, EntryId)> {
    let mut waiting: Vec<_> = (0..module.symbols.len()).collect();
    waiting.sort_by_key(|&id| {
        (module.symbols[id].linkage == Linkage::Private, module.symbols[id].is_variable())
    });
    waiting.reverse();
    let mut is_entered = vec![false; module.symbols.len()];
    std::iter::from_fn(move || {
        loop {
            let id = waiting.pop()?;
            if let Some(entry) = module.symbols[id].definition
                && !std::mem::replace(&mut is_entered[id], true)
            {
                waiting.extend(&module.entries[entry].calls);
                return Some((id, entry));
            }
        }
    })
}
