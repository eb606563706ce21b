//! Notes in each piece what its batch showed of the properties of a whole module.

use bytes::Buf;

use super::{Cutter, Owner};
use crate::Result;
use crate::attributes::{INDIRECT_BRANCHES, records};
use crate::catalog::{COMPATIBILITY, Class, Format, SHARED_BASE, Stage};
use crate::claims::{Claim, Group, Property};
use crate::elf::STT_FUNC;

impl Cutter<'_> {
    pub(super) fn record_properties(&mut self, leftovers: Option<blake3::Hash>) -> Result<()> {
        let identity = self.elf.identity;
        let mut constants = blake3::Hasher::new();
        constants.update(&identity.start).update(&identity.flags.to_le_bytes()[..3]);
        let mut values = Vec::new();
        let compatibility = self.elf.section(COMPATIBILITY).map_or(&[][..], |it| it.data);
        for record in records(compatibility)? {
            let mut value = &compatibility[record.value.clone()];
            match Property::of_attribute(record.attribute) {
                Some(Property::Constants) => _ = constants.update(&compatibility[record.range]),
                Some(property) if value.len() <= 8 => {
                    values.push((property, value.get_uint_le(value.len())));
                }
                _ => return record.unfamiliar(),
            }
        }
        values.push((Property::Constants, (&constants.finalize().as_bytes()[..]).get_u64_le()));

        // Some properties are noted while parsing, so a function that nobody calls can cause them.
        let keys: Vec<_> = self.functions.iter().map(|it| it.key).chain([leftovers]).collect();
        let group = Some(Group::of(keys.iter().flatten()));
        for (builder, key) in self.pieces.iter_mut().zip(keys) {
            if key.is_some() {
                let claims =
                    values.iter().map(|&(property, value)| Claim { property, value, group });
                builder.piece.claims.extend(claims);
            }
        }
        self.record_shared_base()
    }

    /// A live use leaves a relocation section behind, if only an empty one.
    fn record_shared_base(&mut self) -> Result<()> {
        let mut relocates = vec![false; self.pieces.len()];
        let mut branches = relocates.clone();
        for (section, &(role, owner)) in self.elf.sections.iter().zip(&self.roles) {
            match (role.class, role.format) {
                (Class::Relocations, Format::Code) => relocates[owner] = true,
                (Class::Metadata, Format::Attributes) => {
                    let records = records(section.data)?;
                    branches[owner] |= records.iter().any(|it| it.attribute == INDIRECT_BRANCHES);
                }
                _ => {}
            }
        }
        let users: Vec<_> = (0..self.frame()).filter(|&it| self.uses_shared_base(it)).collect();
        let key = |owner: Owner| self.functions[owner].key.iter();
        let suspects = users.iter().filter(|&&owner| relocates[owner]);
        let suspects = Group::of(suspects.flat_map(|&owner| key(owner)));
        for owner in users {
            let is_certain = !branches[owner] && !self.has_other_relocations(owner);
            let group = if is_certain { Group::of(key(owner)) } else { suspects };
            self.pieces[owner].piece.claims.push(Claim {
                property: Property::SharedBaseErased,
                value: self.shared_base_erased.into(),
                group: relocates[owner].then_some(group),
            });
        }
        Ok(())
    }

    fn uses_shared_base(&self, owner: Owner) -> bool {
        self.pieces[owner].names.contains_key(SHARED_BASE)
    }

    /// Whether variables or calls could be why a function has a relocation section.
    fn has_other_relocations(&self, owner: Owner) -> bool {
        let symbols = &self.pieces[owner].piece.symbols;
        self.functions[owner].names_variables
            || symbols.iter().any(|it| it.stage != Stage::Head && it.entry.info & 0xf == STT_FUNC)
    }
}
