//! Function pointers in a whole program.
//!
//! A kernel that takes an address or calls through one gets a copy of every function whose address
//! is taken anywhere. An address is then an index into a table of those copies.

use ptxfarm_ptx::{ItemKind, Linkage};

use crate::error::{Reason, Result};
use crate::module::{Module, SymbolId};
use crate::reach::Reach;

pub(crate) struct Pointers {
    /// The functions whose address is taken, in the order in which ptxas numbers them.
    pub taken: Vec<SymbolId>,
    /// By symbol: whether it is such a function, or a variable that starts out with an address.
    gives_address: Vec<bool>,
}

impl Pointers {
    pub fn read(module: &Module) -> Result<Self> {
        let mut gives_address = vec![false; module.symbols.len()];
        for (id, symbol) in module.symbols.iter().enumerate() {
            for &named in symbol.entries.iter().flat_map(|&it| &module.entries[it].mentions) {
                match &module.symbols[named] {
                    named if named.is_variable() => {}
                    named if named.kind == ItemKind::Kernel || named.is_extern() => {
                        return named.refuse("has its address taken");
                    }
                    _ => {
                        gives_address[named] = true;
                        gives_address[id] |= symbol.is_variable();
                    }
                }
            }
        }
        let taken = if gives_address.contains(&true) { by_number(module) } else { Vec::new() };
        Ok(Self { taken, gives_address })
    }

    /// Whether a kernel that calls all of `reach` gets copies of the taken functions.
    pub fn are_used_by(&self, module: &Module, reach: &Reach) -> bool {
        let mut entries = reach.entries.iter().map(|&entry| &module.entries[entry]);
        !self.taken.is_empty()
            && entries.any(|entry| {
                entry.calls_indirectly || entry.mentions.iter().any(|&it| self.gives_address[it])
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
            |&&it: &&SymbolId| self.gives_address[it] && !module.symbols[it].is_variable();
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

/// The taken functions as ptxas first meets them, going depth first along calls, last call first.
fn by_number(module: &Module) -> Vec<SymbolId> {
    let mut waiting: Vec<_> = (0..module.symbols.len()).collect();
    waiting.sort_by_key(|&id| {
        (module.symbols[id].linkage == Linkage::Private, module.symbols[id].is_variable())
    });
    waiting.reverse();

    let definition = |id: SymbolId| module.symbols[id].definition.map(|it| &module.entries[it]);
    let mut is_entered = vec![false; module.symbols.len()];
    let (mut is_numbered, mut taken) = (is_entered.clone(), Vec::new());
    while let Some(id) = waiting.pop() {
        let Some(entry) = definition(id) else { continue };
        if std::mem::replace(&mut is_entered[id], true) {
            continue;
        }
        for named in &entry.mentions {
            // In code, a variable stands for its initialiser.
            let is_table =
                module.symbols[*named].is_variable() && !module.symbols[id].is_variable();
            let addresses = match definition(*named) {
                Some(_) if is_table && std::mem::replace(&mut is_entered[*named], true) => &[],
                Some(table) if is_table => &table.mentions[..],
                _ => std::slice::from_ref(named),
            };
            let functions = addresses.iter().filter(|&&it| !module.symbols[it].is_variable());
            taken.extend(functions.filter(|&&it| !std::mem::replace(&mut is_numbered[it], true)));
        }
        waiting.extend(&entry.calls);
    }
    taken
}
