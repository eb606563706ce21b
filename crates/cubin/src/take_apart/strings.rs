//! Gives each stretch of the string tables to its owner.
//!
//! A table starts with the strings that ptxas made while compiling, many of which name sections
//! that it then dropped. Those are kept as they are. The rest are names in use that were not there
//! yet, and the merge adds them by that rule.

use std::collections::{HashMap, HashSet};

use super::{Cutter, Function, Owner, stage_in};
use crate::catalog::{
    COMPATIBILITY, CONSTANTS, Class, PARAMETERS, Role, SHARED_BASE, SPECIAL_REGISTERS, Stage,
};
use crate::piece::Text;
use crate::{Error, Result, unfamiliar};

/// The first string made after the last function, and those with which the early strings can end.
const TRAILER_START: &str = ".debug_frame";
const TRAILER_ENDS: [&str; 3] = [".rela.debug_frame", ".nv.prototype", ".nv.rel.action"];

impl<'a> Cutter<'a> {
    pub(super) fn cut_strings(&mut self) -> Result<()> {
        if self.has_tidy_strings() {
            return Ok(());
        }
        let of_frame: HashSet<_> = self.pieces[self.frame()].names.keys().copied().collect();
        for (table, name) in [".shstrtab", ".strtab"].into_iter().enumerate() {
            let data = self.elf.section(name).ok_or(Error::Malformed)?.data;
            self.cut_table(table, &early_strings(data)?, &of_frame)?;
        }
        Ok(())
    }

    fn cut_table(
        &mut self,
        table: usize,
        strings: &[(&'a str, usize)],
        of_frame: &HashSet<&str>,
    ) -> Result<()> {
        let functions = self.functions.iter().flat_map(|it| it.externs.iter().chain([&it.name]));
        let functions: HashSet<_> = functions.collect();
        let late_table = self.roles.iter().any(|(role, _)| role.stage == Stage::AddressTable);
        let mut first_uses = HashMap::new();
        // How many functions have begun, or `None` once the trailer has.
        let mut begun = Some(0);
        let mut trailer = Stage::Trailer;
        for &(text, mut padding) in strings {
            if self.shared_base_erased && padding > SHARED_BASE.len() {
                padding -= SHARED_BASE.len() + 1;
                first_uses.insert(SHARED_BASE, 0);
            }
            let next = begun.and_then(|begun| self.functions.get(begun));
            if next.is_some_and(|next| text.strip_prefix(".text.") == Some(next.name)) {
                begun = begun.map(|begun| begun + 1);
            } else if text == TRAILER_START {
                begun = None;
            }
            let (owner, stage) = match begun {
                // Signatures, which go with their symbols.
                Some(_) if text.starts_with('#') => continue,
                _ if text == SHARED_BASE || functions.contains(&text) => {
                    first_uses.insert(text, padding);
                    continue;
                }
                None if let Some(owner) = self.late_owner(text) => (owner, Stage::Late),
                None => {
                    trailer = Role::of(text).map_or(trailer, |role| role.stage.max(trailer));
                    (self.frame(), trailer)
                }
                Some(0) => (self.frame(), Stage::Preamble),
                _ if late_table
                    && Role::of(text).is_some_and(|it| it.stage == Stage::AddressTable) =>
                {
                    (self.frame(), Stage::AddressTable)
                }
                Some(1) if text == COMPATIBILITY => (self.frame(), Stage::Compatibility),
                Some(1) if of_frame.contains(text) => (self.frame(), Stage::Variables),
                _ if matches!(text, CONSTANTS | PARAMETERS | SPECIAL_REGISTERS) => continue,
                Some(begun) => (begun - 1, self.stage_of(&self.functions[begun - 1], text)?),
            };
            self.add_string(owner, table, text, stage, padding)?;
            if table == 1
                && let Some(follower) = self.follower(owner, text)
            {
                self.add_string(owner, table, follower, stage, 0)?;
            }
        }
        for owner in 0..self.frame() {
            let piece = &self.pieces[owner].piece;
            let used = piece.symbols.iter().filter_map(|symbol| {
                Some((first_uses.get_key_value(piece.text(symbol.entry.name))?, symbol.stage))
            });
            for ((text, &padding), stage) in used.collect::<Vec<_>>() {
                self.add_string(owner, table, text, stage, padding)?;
                if stage == Stage::Head {
                    self.pieces[owner].piece.strings[table].rotate_right(1);
                }
            }
        }
        Ok(())
    }

    fn late_owner(&self, text: &str) -> Option<Owner> {
        let owner = *self.owners.get(Role::of(text)?.function?)?;
        self.functions[owner].uses_pointers.then_some(owner)
    }

    /// The string that would come after `text` if its function were the first.
    fn follower(&self, owner: Owner, text: &str) -> Option<&'static str> {
        let is_relocatable = self.elf.identity.is_relocatable();
        match Role::of(text).filter(|role| role.function.is_some())?.class {
            _ if !self.layout.names_constant_banks && !is_relocatable => None,
            Class::Constants if !is_relocatable => Some(CONSTANTS),
            Class::Parameters if self.pieces[owner].has_parameters => Some(PARAMETERS),
            Class::Parameters => Some(SPECIAL_REGISTERS),
            _ => None,
        }
    }

    /// The stage of a string made while compiling a function, if it is surely that function's.
    fn stage_of(&self, function: &Function<'_>, text: &str) -> Result<Stage> {
        let is_constant =
            text.strip_prefix(function.name).is_some_and(|it| it.starts_with(".const_opt."));
        match Role::of(text) {
            Some(role) if role.function == Some(function.name) => {
                Ok(stage_in(self.elf, function, role))
            }
            // Copies of callees and of shared variables.
            None if text.starts_with('$') || is_constant => Ok(Stage::Tail),
            _ => unfamiliar(format!("string {text}")),
        }
    }

    fn add_string(
        &mut self,
        owner: Owner,
        table: usize,
        text: &'a str,
        stage: Stage,
        padding: usize,
    ) -> Result<()> {
        let padding = u8::try_from(padding).map_err(|_| Error::Malformed)?;
        let name = self.pieces[owner].name(text);
        let strings = &mut self.pieces[owner].piece.strings[table];
        // ptxas 12.9 makes some of a function's relocations and constants before its attributes.
        if stage == Stage::Attributes {
            strings.iter_mut().for_each(|earlier| earlier.stage = earlier.stage.min(stage));
        }
        strings.push(Text { name, stage, padding });
        Ok(())
    }
}

/// The strings up to the end of the trailer, each with the count of spare NULs after it.
fn early_strings(table: &[u8]) -> Result<Vec<(&str, usize)>> {
    let table = str::from_utf8(table).map_err(|_| Error::Malformed)?;
    let mut strings: Vec<(&str, usize)> = Vec::new();
    for text in table.split_terminator('\0') {
        match strings.last_mut() {
            Some((_, padding)) if text.is_empty() => *padding += 1,
            _ => strings.push((text, 0)),
        }
    }
    let last = strings.iter().rposition(|(text, _)| TRAILER_ENDS.contains(text));
    strings.truncate(last.ok_or(Error::Malformed)? + 1);
    Ok(strings)
}
