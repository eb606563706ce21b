//! The two kinds of object in a pack.

use std::collections::HashMap;

use object::elf::{SHF_ALLOC, SHF_WRITE};

use super::elf::{DataObject, Machine, Pointer, Symbol};
use super::input::Image;
use super::output::{Output, Placed};
use crate::scan::PACKED_SECTION;
use crate::shard::{Item, Shard};

/// A distinct image.
pub(super) struct Stored<'a> {
    pub identity: blake3::Hash,
    pub image: &'a Image,
}

impl Item for Stored<'_> {
    fn identity(&self) -> &blake3::Hash {
        &self.identity
    }

    fn bytes(&self) -> u64 {
        self.image.file.len
    }
}

/// One answer to a look-up.
pub(super) struct Row<'a> {
    pub name: &'a str,
    pub arch: &'a str,
    pub identity: blake3::Hash,
}

/// The symbols at an image's two ends. With no size in it, the index survives a changed image.
fn symbol_names(pack: &str, identity: &blake3::Hash) -> [String; 2] {
    ["begin", "end"].map(|end| format!("{pack}.{}.{end}", &identity.to_hex()[..32]))
}

pub(super) fn shard<'a>(machine: Machine, pack: &str, shard: &Shard<'_, Stored<'a>>) -> Output<'a> {
    let (mut symbols, mut images) = (Vec::new(), Vec::new());
    let mut contents = blake3::Hasher::new();
    let mut size = 0;
    for Stored { identity, image } in shard.items {
        let begin = (size + image.frame.len() as u64).next_multiple_of(DataObject::ALIGN);
        let end = begin + image.file.len;
        let [first, last] = symbol_names(pack, identity);
        symbols.push(Symbol { name: first, place: Some(begin..end), exported: false });
        symbols.push(Symbol { name: last, place: Some(end..end), exported: false });
        images.push(Placed { offset: begin, image });
        contents.update(image.file.digest.as_bytes());
        size = end.next_multiple_of(8);
    }
    let object = DataObject {
        machine,
        // So that the head of the file differs whenever an image does.
        source: format!("{pack}-{}", contents.finalize()),
        section: PACKED_SECTION,
        flags: SHF_ALLOC | machine.large,
        size,
        symbols,
        pointers: Vec::new(),
    };
    Output {
        name: format!("{pack}.shard{}.o", shard.label),
        head: object.head(),
        images,
        tail: size,
    }
}

/// `PACK_count`, then `PACK_images` as `header.h` declares it, then the strings.
pub(super) fn index(machine: Machine, pack: &str, rows: &[Row<'_>]) -> Output<'static> {
    const TABLE: u64 = 16;
    const ROW: u64 = 32;
    let table = TABLE..TABLE + ROW * rows.len() as u64;
    let mut data = (rows.len() as u64).to_le_bytes().to_vec();
    data.resize(table.end as usize, 0);
    let mut symbols = vec![
        Symbol { name: format!("{pack}_count"), place: Some(0..8), exported: true },
        Symbol { name: format!("{pack}_images"), place: Some(table.clone()), exported: true },
    ];
    let mut pointers = Vec::new();
    let mut imported = HashMap::new();
    for (row, at) in rows.iter().zip(table.step_by(ROW as usize)) {
        for (text, at) in [(row.name, at), (row.arch, at + 8)] {
            pointers.push((at, Pointer::Offset(data.len() as u64)));
            data.extend(text.bytes().chain([0]));
        }
        let begin = *imported.entry(row.identity).or_insert_with(|| {
            let names = symbol_names(pack, &row.identity);
            symbols.extend(names.map(|name| Symbol { name, place: None, exported: false }));
            symbols.len() - 2
        });
        pointers.extend([(at + 16, Pointer::Symbol(begin)), (at + 24, Pointer::Symbol(begin + 1))]);
    }
    let object = DataObject {
        machine,
        source: pack.into(),
        section: ".data.rel.ro",
        flags: SHF_ALLOC | SHF_WRITE,
        size: data.len() as u64,
        symbols,
        pointers,
    };
    Output::plain(format!("{pack}.index.o"), [object.head(), data].concat())
}
