//! What is particular to relocatable code, where each function has sections of its own.
//!
//! ptxas compiles callees first, and a caller's code depends on the registers that they use. Its
//! own routines are functions too, which the PTX does not show.

use std::collections::{BTreeSet, HashMap};

use super::{Cutter, Function, Owner};
use crate::calls::{self, users};
use crate::catalog::{Class, ROUTINE_FUNCTION};
use crate::elf::{Elf, RawSection, string, u32_at};
use crate::piece::{Call, Content, Piece};
use crate::{Error, Result, unfamiliar};

/// The functions in the order of their code, each with its index in `given` unless it is a routine.
pub(super) fn compile_order<'a>(
    elf: &Elf<'a>,
    given: &[Function<'a>],
) -> Result<Vec<(Function<'a>, Option<usize>)>> {
    let mut indexes: HashMap<_, _> = given.iter().map(|function| function.name).zip(0..).collect();
    let names = elf.sections.iter().filter_map(|section| section.name.strip_prefix(".text."));
    let functions = names.map(|name| match indexes.remove(name) {
        Some(index) => Ok((given[index].clone(), Some(index))),
        None if name.starts_with(ROUTINE_FUNCTION) => {
            Ok((Function { name, ..Function::default() }, None))
        }
        None => unfamiliar(format!("function {name}")),
    });
    let functions = functions.collect::<Result<_>>()?;
    indexes.keys().min().map_or(Ok(functions), |name| unfamiliar(format!("lack of {name}")))
}

/// Each given function's piece, followed by those of the routines that it needs.
pub(super) fn with_routines(
    mut pieces: Vec<Piece<'static>>,
    given: &[Option<usize>],
    callees: &[Vec<Owner>],
) -> Vec<Vec<Piece<'static>>> {
    let mut groups = vec![Vec::new(); given.iter().flatten().count()];
    for (owner, index) in given.iter().enumerate().filter_map(|(owner, it)| Some((owner, (*it)?))) {
        groups[index].push(std::mem::take(&mut pieces[owner]));
        let routines = callees[owner].iter().filter(|&&callee| given[callee].is_none());
        let routines: BTreeSet<_> = routines.collect();
        groups[index].extend(routines.into_iter().map(|&routine| pieces[routine].clone()));
    }
    groups
}

impl<'a> Cutter<'a> {
    /// Notes in each piece what it calls, and which code its callees had.
    pub(super) fn record_calls(&mut self) -> Result<()> {
        // A function's early frame size shows only in where the next one starts.
        if self.functions.last().is_some_and(|last| last.key.is_some()) {
            return unfamiliar("last function, which is no stub");
        }
        self.record_limits()?;
        let turns = calls::turns(self.layout, &self.callees, |owner| self.functions[owner].place);
        let order = calls::compile_order(&self.callees, &turns);
        if !order.into_iter().eq(0..self.functions.len()) {
            return unfamiliar("order of functions");
        }
        for (section, &(role, owner)) in self.elf.sections.iter().zip(&self.roles) {
            if role.class != Class::Code || role.is_twin {
                continue;
            }
            let mut digest = blake3::Hasher::new();
            digest.update(section.data);
            for &callee in &self.callees[owner] {
                let code = (callee < owner).then(|| self.pieces[callee].piece.code);
                let name = self.pieces[owner].name(self.functions[callee].name);
                digest.update(&code.unwrap_or_default());
                self.pieces[owner].piece.calls.push(Call { name, code });
            }
            digest.finalize_xof().fill(&mut self.pieces[owner].piece.code);
        }
        Ok(())
    }

    /// A routine obeys the lowest register limit of the kernels that reach it. No key can say so,
    /// since the PTX does not show who needs which routine.
    fn record_limits(&mut self) -> Result<()> {
        let functions = self.functions;
        self.pieces.iter_mut().zip(functions).for_each(|(it, own)| it.piece.limit = own.limit);
        let routines = (0..functions.len()).filter(|&owner| functions[owner].place.is_none());
        for (routine, users) in users(&self.callees, routines) {
            let name = functions[routine].name;
            // ptxas compiles the inner one apart from its callers, at a place not worked out.
            if !self.callees[routine].is_empty() {
                return unfamiliar(format!("call in {name}"));
            }
            let limits: BTreeSet<_> = users.iter().filter_map(|&it| functions[it].limit).collect();
            for (user, &limit) in
                users.iter().flat_map(|&it| limits.iter().map(move |limit| (it, limit)))
            {
                let name = self.pieces[user].name(name);
                self.pieces[user].piece.routine_limits.push((name, limit));
            }
        }
        Ok(())
    }

    /// Moves the rows of symbol and signature to the symbols, wherever there is a copy.
    pub(super) fn attach_prototypes(&mut self, raw: &RawSection<'a>) -> Result<Content<'static>> {
        let strings = self.elf.section(".strtab").ok_or(Error::Malformed)?.data;
        let rows = raw
            .data
            .chunks(8)
            .map(|row| Ok((self.symbol(u32_at(row, 0)?)?.0, string(strings, u32_at(row, 4)?)?)));
        let prototypes = rows.collect::<Result<HashMap<_, _>>>()?;
        for builder in &mut self.pieces {
            for index in 0..builder.piece.symbols.len() {
                let name = builder.piece.text(builder.piece.symbols[index].entry.name);
                let prototype = prototypes.get(name).map(|prototype| builder.name(prototype));
                builder.piece.symbols[index].prototype = prototype;
            }
        }
        Ok(Content::Prototypes)
    }
}
