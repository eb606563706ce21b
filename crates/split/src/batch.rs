//! Writes the module that ptxas compiles for some of the units.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use ptxfarm_ptx::{ItemKind, Lexer, Space, TokenKind};

use crate::module::{EntryId, SymbolId};
use crate::plan::{Couplings, Plan, Reach};
use crate::relocatable::{Limits, directives};

/// Starts the name of a stub: a kernel that only makes a batch's [`Couplings`] the module's.
pub(crate) const STUB_PREFIX: &str = "__ptxfarm_stub";
/// Gives relocatable code a table of prototypes.
const VISIBLE_STUB: &str = ".visible .func __ptxfarm_stub() { ret; }";
/// One of these is declared first in relocatable code, and so compiled last.
const LAST_KERNEL: &str = ".visible .entry __ptxfarm_stub_last() { ret; }";
const LAST_FUNCTION: &str = ".visible .func __ptxfarm_stub_last() { ret; }";
/// Starts a batch whose residue is not the module's, and so not worth keeping.
pub(crate) const WITHOUT_RESIDUE: &[u8] = b"// Kernels only.\n";

impl Plan {
    /// An ordinary module that holds these units, to be compiled with the plan's options.
    pub fn batch(&self, units: &[usize]) -> Vec<u8> {
        let units: BTreeSet<_> = units.iter().copied().collect();
        let has_residue = units.contains(&self.roots.len());
        let kernels: Vec<_> = units.iter().filter_map(|&unit| self.roots.get(unit)).collect();
        let stubs = match self.mode.relocatable {
            true => self.relocatable_stubs(&kernels, has_residue),
            false => self.stubs(&kernels, has_residue),
        };

        let mut entries = self.common.clone();
        entries.extend(units.iter().flat_map(|&unit| &self.reach(unit).entries));
        entries.extend(self.line_info.strings.filter(|_| has_residue));
        if !stubs.is_empty() {
            entries
                .extend(self.couplings.externs().flat_map(|it| &self.module.symbols[it].entries));
        }
        entries.sort_unstable();
        entries.dedup();

        let mut batch = Vec::with_capacity(self.size(&entries) as usize + entries.len() + 4096);
        if !has_residue {
            batch.extend(WITHOUT_RESIDUE);
        }
        for (index, &entry) in entries.iter().enumerate() {
            let gap = entries
                .get(index + 1)
                .map_or(1, |&next| self.line_info.gap(&self.module, entry, next));
            batch.extend(self.module.text(entry));
            batch.extend(b" ".iter().chain(std::iter::repeat_n(&b'\n', gap)));
            if self.mode.relocatable
                && self.module.entries[entry].item.kind == ItemKind::AddressSize
            {
                let last = if self.couplings.has_kernel { LAST_KERNEL } else { LAST_FUNCTION };
                batch.extend(last.bytes().chain(*b"\n"));
            }
        }
        stubs.iter().rev().for_each(|stub| batch.extend(stub.as_bytes()));
        if !has_residue {
            self.write_inlined_names(&entries, &mut batch);
        }
        batch
    }

    /// The stubs that a batch of `kernels` needs, in compile order.
    fn stubs(&self, kernels: &[&Reach], has_residue: bool) -> Vec<String> {
        let (module, wanted) = (&self.module, &self.couplings);
        let own = Couplings::of(module, self.layout, self.mode, kernels.iter().copied());
        let needs_table = has_residue
            || own.externs().next().is_some()
            || kernels.iter().any(|kernel| kernel.names(module, Space::Global));
        let has_table = own.leading_externs == wanted.leading_externs
            && own.trailing_externs == wanted.trailing_externs;
        if !kernels.is_empty()
            && (has_table || !needs_table)
            && own.has_locations == wanted.has_locations
            // Inlined code may be dead, and a stub's is not.
 && !(wanted.has_inlining && has_residue)
        {
            return Vec::new();
        }
        let mut labels = module.entries.iter().flat_map(|entry| &entry.locations.labels);
        let label = (has_residue && wanted.has_inlining).then(|| labels.next()).flatten();
        let label = label.map(|label| &module.ptx[label.clone()]);
        let file = wanted.has_locations.then_some(self.line_info.some_file);
        let calls =
            [&wanted.leading_externs[..]].into_iter().chain(wanted.trailing_externs.chunks(1));
        let named = calls.zip(0..).map(|(calls, number)| (format!("{STUB_PREFIX}{number}"), calls));
        named.map(|(name, calls)| self.stub(&name, "", calls, file, label) + "\n").collect()
    }

    /// Stubs that put the batch's private functions under the limits of the absent kernels.
    fn relocatable_stubs(&self, roots: &[&Reach], has_residue: bool) -> Vec<String> {
        let own = Limits::of(&self.module, self.mode, roots.iter().copied());
        let functions: BTreeSet<_> = roots.iter().flat_map(|root| &root.symbols).copied().collect();
        let mut absent = BTreeMap::<_, Vec<_>>::new();
        for function in functions {
            let present: BTreeSet<_> = own.on(function).collect();
            for limits in self.limits.on(function).filter(|limits| !present.contains(limits)) {
                absent.entry(limits).or_default().push(function);
            }
        }
        let stubs = absent.iter().zip(0..).map(|((limits, calls), number)| {
            self.stub(&format!("{STUB_PREFIX}{number}"), limits, calls, None, None)
        });
        let visible =
            (has_residue && self.couplings.has_prototypes).then(|| VISIBLE_STUB.to_owned());
        stubs.chain(visible).map(|stub| stub + "\n").collect()
    }

    /// Whether a kernel is exactly a stub, and so adds nothing of its own to the module.
    pub(crate) fn is_stub(&self, kernel: &Reach) -> bool {
        let Some(definition) = self.module.symbols[kernel.root].definition else { return false };
        let (name, locations) =
            (self.name(kernel.root), &self.module.entries[definition].locations);
        name.starts_with(STUB_PREFIX) && {
            let (calls, limits) =
                (&self.module.entries[definition].uses, directives(&self.module, kernel.root));
            // A whole program's kernel would hold a copy of any other callee.
            let is_call = |&symbol: &SymbolId| match &self.module.symbols[symbol] {
                symbol if self.mode.relocatable => !symbol.is_variable(),
                symbol => symbol.is_extern(),
            };
            let file = locations.places.first().map(|place| place.file);
            let label = locations.labels.first().map(|label| &self.module.ptx[label.clone()]);
            let text = self.module.text(definition);
            calls.iter().all(is_call)
                && (text == self.stub(name, &limits, calls, file, label).as_bytes()
                    || [VISIBLE_STUB, LAST_KERNEL, LAST_FUNCTION]
                        .map(str::as_bytes)
                        .contains(&text))
        }
    }

    fn stub(
        &self,
        name: &str,
        limits: &str,
        calls: &[SymbolId],
        file: Option<u32>,
        label: Option<&[u8]>,
    ) -> String {
        let mut stub = format!(".entry {name}()\n{limits}{{\n");
        if let Some(file) = file {
            _ = writeln!(stub, ".loc {file} 1 1");
            if let Some(label) = label.map(<[u8]>::escape_ascii) {
                // ptxas 11.8 crashes on a kernel that is nothing but an inlined return.
                let origin = format!("function_name {label}, inlined_at {file} 1 1");
                _ = writeln!(
                    stub,
                    "membar.gl;\n.loc {file} 2 1, {origin}\nmembar.gl;\n.loc {file} 3 1"
                );
            }
        }
        calls.iter().for_each(|&callee| self.write_call(callee, &mut stub));
        stub + "ret;\n}"
    }

    /// Writes a call whose arguments are copies of the prototype's parameters.
    fn write_call(&self, callee: SymbolId, to: &mut String) {
        let item = &self.module.entries[self.module.symbols[callee].entries[0]].item;
        let name_start = item.name.as_ref().map_or(0, |name| name.start);
        let (mut results, mut arguments) = (Vec::new(), Vec::new());
        let mut in_parameter = false;
        to.push_str("{\n");
        let header = item.range.start..item.body.as_ref().map_or(item.range.end, |body| body.start);
        for token in Lexer::within(&self.module.ptx, header).code() {
            in_parameter |= token.is(".param") || token.is(".reg");
            match token.kind {
                _ if !in_parameter => {}
                TokenKind::Punct(b',' | b')') => {
                    in_parameter = false;
                    to.push_str(";\n");
                }
                TokenKind::Word => {
                    let name = format!("{STUB_PREFIX}_{}", results.len() + arguments.len());
                    to.push_str(&name);
                    if token.start < name_start { &mut results } else { &mut arguments }.push(name);
                }
                _ => _ = write!(to, "{} ", token.text.escape_ascii()),
            }
        }
        let results =
            if results.is_empty() { String::new() } else { format!("({}), ", results.join(", ")) };
        _ = writeln!(
            to,
            "call.uni {results}{}, ({});\n}}",
            self.name(callee),
            arguments.join(", ")
        );
    }

    /// Writes a `.debug_str` with only the labels that `entries` need. Parts do not hold its text.
    fn write_inlined_names(&self, entries: &[EntryId], batch: &mut Vec<u8>) {
        let labels = entries.iter().flat_map(|&entry| &self.module.entries[entry].locations.labels);
        let labels: BTreeSet<_> = labels.map(|label| &self.module.ptx[label.clone()]).collect();
        if !labels.is_empty() {
            batch.extend(b".section .debug_str\n{\n");
            for label in labels {
                batch.extend(label.iter().chain(b":\n.b8 102,0\n"));
            }
            batch.extend(b"}\n");
        }
    }
}
