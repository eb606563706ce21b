//! Says where two cubins differ.

use crate::elf::{Elf, SectionHeader};

/// Describes the first difference between two files, or gives `None` if they are the same.
///
/// Names and contents come before headers, since one changed size moves every later offset.
pub fn first_difference(a: &[u8], b: &[u8]) -> Option<String> {
    if a == b {
        return None;
    }
    let by_section = Elf::read(a).ok().zip(Elf::read(b).ok()).and_then(|(a, b)| sections(&a, &b));
    by_section.or_else(|| Some(format!("the file: {}", bytes(a, b)?)))
}

fn sections(a: &Elf<'_>, b: &Elf<'_>) -> Option<String> {
    let pairs = || a.sections.iter().zip(&b.sections);
    if let Some((index, (a, b))) = pairs().enumerate().find(|(_, (a, b))| a.name != b.name) {
        return Some(format!("section {index} is {} against {}", a.name, b.name));
    }
    if a.sections.len() != b.sections.len() {
        return Some(format!("{} sections against {}", a.sections.len(), b.sections.len()));
    }
    let code = pairs().filter(|(a, _)| a.name.starts_with(".text."));
    code.chain(pairs())
        .find_map(|(a, b)| Some(format!("section {}: {}", a.name, bytes(a.data, b.data)?)))
        .or_else(|| {
            pairs().find_map(|(a, b)| {
                let mut fields = fields(&a.header).into_iter().zip(fields(&b.header));
                let ((field, ours), (_, theirs)) = fields.find(|(a, b)| a != b)?;
                Some(format!("section {}: {field} is {ours:#x} against {theirs:#x}", a.name))
            })
        })
}

fn fields(header: &SectionHeader) -> [(&'static str, u64); 10] {
    [
        ("sh_name", header.name.into()),
        ("sh_type", header.kind.into()),
        ("sh_flags", header.flags),
        ("sh_addr", header.address),
        ("sh_size", header.size),
        ("sh_link", header.link.into()),
        ("sh_info", header.info.into()),
        ("sh_addralign", header.align),
        ("sh_entsize", header.entry_size),
        ("sh_offset", header.offset),
    ]
}

fn bytes(a: &[u8], b: &[u8]) -> Option<String> {
    if a == b {
        return None;
    }
    let at = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let excerpt = |data: &[u8]| data[at..data.len().min(at + 32)].escape_ascii().to_string();
    Some(format!(
        "from byte {at:#x}, \"{}\" against \"{}\" ({} and {} bytes in all)",
        excerpt(a),
        excerpt(b),
        a.len(),
        b.len()
    ))
}
