//! Where the device bytes are, and how near they come to each limit.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use object::read::elf::SectionHeader;
use object::{LittleEndian as LE, ReadRef, elf};
use ptxfarm_ptx::ItemKind;
use serde::Serialize;

use crate::fatbin::{Frame, Kind};
use crate::pack::SHF_X86_64_LARGE;
use crate::scan::{
    self, BUNDLE_PREFIX, FATBIN_SECTIONS, IMAGE_LIST_SECTION, Layout, Object, Section,
};
use crate::span::Span;
use crate::sycl::{MOST_IMAGES, TRANSLATION_UNIT_LIMIT};
use crate::{Error, Result};

/// How far a 32-bit relative address reaches.
const RELOCATION_REACH: u64 = 1 << 31;
/// PTX and compressed cubins must be in memory, twice, to be itemised. Larger ones are not.
const LARGEST_OPENED: u64 = 64 << 20;
/// The output section of DPC++'s own `-flink-huge-device-code`.
const HUGE_DEVICE_CODE_SECTION: &str = "OFFLOAD_DEVICE_CODE";

/// The device code in a set of files. Each list has its largest item first.
#[derive(Debug, Serialize)]
pub struct Sizes {
    /// All device code, as stored.
    pub device_bytes: u64,
    /// Stored bytes by file or archive member.
    pub objects: Vec<Share>,
    /// Stored bytes by target, such as `sm_90a`, `compute_90` or `sycl-spir64`.
    pub architectures: Vec<Share>,
    /// Uncompressed bytes by function and architecture, for cubins and PTX.
    pub kernels: Vec<Kernel>,
    /// Images in fatbins that `kernels` leaves out: too large to open, or neither cubin nor PTX.
    pub images_not_itemised: usize,
    /// The limits that apply, the nearest first.
    pub limits: Vec<Limit>,
}

/// The bytes that belong to one name.
#[derive(Debug, Serialize)]
pub struct Share {
    /// An object or an architecture.
    pub name: String,
    /// Its device bytes.
    pub bytes: u64,
}

/// One function's code, constants and metadata, summed over its copies.
#[derive(Debug, Serialize)]
pub struct Kernel {
    /// Its mangled name.
    pub name: String,
    /// The target of its image.
    pub architecture: String,
    /// The sizes of its sections, or the length of its PTX.
    pub bytes: u64,
}

/// A limit that a plain link runs into and `ptxfarm link` lifts.
#[derive(Debug, Serialize)]
pub struct Limit {
    /// Which limit.
    pub name: LimitName,
    /// The linked file that it applies to; `None` for all the unlinked objects together.
    pub file: Option<String>,
    /// The most there may be.
    pub most: u64,
    /// How much there is.
    pub used: u64,
    /// What is left: negative past the limit.
    pub room: i128,
}

/// The limits on device code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LimitName {
    /// Bytes from the first host section to the last, with any device code between them.
    RelocationReach,
    /// Bytes of one target's SYCL images, which clang compiles as one file.
    SyclWrapperBytes,
    /// SYCL images, which a descriptor counts in 16 bits.
    SyclImages,
}

/// Measures the device code in `files`.
pub fn measure(files: &[impl AsRef<Path>]) -> Result<Sizes> {
    let mut tally = Tally::default();
    for file in files {
        scan::visit_objects(file.as_ref(), &mut |object| tally.add_object(&object))?;
    }
    Ok(tally.finish())
}

#[derive(Default)]
struct Tally {
    objects: BTreeMap<String, u64>,
    architectures: BTreeMap<String, u64>,
    kernels: BTreeMap<(String, String), u64>,
    images_not_itemised: usize,
    links: BTreeMap<Option<String>, Usage>,
}

/// What one link holds that counts against a limit.
#[derive(Default)]
struct Usage {
    reach: u64,
    sycl_bytes: HashMap<String, u64>,
    sycl_images: u64,
}

impl Tally {
    fn add_object(&mut self, object: &Object<'_>) -> Result<()> {
        let bytes = match &object.layout {
            Layout::Fatbins => self.add_fatbins(object.name, object.span)?,
            Layout::Cubin => {
                let lazy = object.span.lazy();
                let frame =
                    Frame::of_cubin(&lazy).map_err(|why| Error::damaged(object.name, why))?;
                self.add_cubin(object.name, &frame.arch.to_string(), &lazy)?;
                add(&mut self.architectures, frame.arch.to_string(), object.span.len);
                object.span.len
            }
            Layout::Host { linked, sections } => self.add_host(object.name, *linked, sections)?,
        };
        if !matches!(object.layout, Layout::Host { .. }) {
            let reach = &mut self.links.entry(None).or_default().reach;
            *reach = reach.saturating_add(bytes);
        }
        if bytes > 0 {
            add(&mut self.objects, object.name.into(), bytes);
        }
        Ok(())
    }

    fn add_host(&mut self, name: &str, linked: bool, sections: &[Section<'_>]) -> Result<u64> {
        let mut bytes = 0;
        for (section, span) in sections.iter().filter_map(|s| Some((s, s.contents?))) {
            if FATBIN_SECTIONS.contains(&&*section.name) {
                bytes += self.add_fatbins(name, span)?;
            } else if let Some(target) = bundle_target(section) {
                add(&mut self.architectures, target.into(), span.len);
                bytes += span.len;
            }
        }
        self.links.entry(linked.then(|| name.into())).or_default().add(linked, sections);
        Ok(bytes)
    }

    fn add_fatbins(&mut self, object: &str, span: Span<'_>) -> Result<u64> {
        for fatbin in scan::fatbins(object, span) {
            for entry in fatbin?.entries() {
                let entry = entry?;
                let target = entry.header.target();
                match entry.header.kind {
                    Kind::Cubin if !entry.header.is_compressed() => {
                        self.add_cubin(object, &target, &entry.payload.lazy())?;
                    }
                    kind @ (Kind::Cubin | Kind::Ptx) => match entry.contents(LARGEST_OPENED)? {
                        Some(ptx) if kind == Kind::Ptx => self.add_ptx(&target, &ptx),
                        Some(cubin) => self.add_cubin(object, &target, &cubin[..])?,
                        None => self.images_not_itemised += 1,
                    },
                    _ => self.images_not_itemised += 1,
                }
                add(&mut self.architectures, target, entry.header.size);
            }
        }
        Ok(span.len)
    }

    /// A function owns `.text.NAME` and every other section whose name ends in `.NAME`.
    fn add_cubin<'a>(&mut self, object: &str, arch: &str, cubin: impl ReadRef<'a>) -> Result<()> {
        let sections = scan::named_sections(cubin)
            .ok_or_else(|| Error::damaged(object, format!("its {arch} cubin is corrupt")))?;
        let functions: HashSet<_> =
            sections.iter().filter_map(|(name, _)| name.strip_prefix(b".text.")).collect();
        for (name, section) in sections {
            let mut endings = memchr::memchr_iter(b'.', name).skip(1).map(|dot| &name[dot + 1..]);
            if let Some(function) = endings.find(|ending| functions.contains(ending))
                && let Some((_, size)) = section.file_range(LE)
            {
                add(
                    &mut self.kernels,
                    (String::from_utf8_lossy(function).into(), arch.into()),
                    size,
                );
            }
        }
        Ok(())
    }

    fn add_ptx(&mut self, arch: &str, ptx: &[u8]) {
        for item in ptxfarm_ptx::outline(ptx) {
            if let (ItemKind::Kernel | ItemKind::Function, Some(name), Some(_)) =
                (item.kind, item.name, item.body)
            {
                let name = String::from_utf8_lossy(&ptx[name]).into();
                add(&mut self.kernels, (name, arch.into()), item.range.len() as u64);
            }
        }
    }

    fn finish(self) -> Sizes {
        let share = |(name, bytes)| Share { name, bytes };
        let mut limits: Vec<_> =
            self.links.into_iter().flat_map(|(file, usage)| usage.limits(file)).collect();
        let fullness = |limit: &Limit| limit.used as f64 / limit.most as f64;
        limits.sort_by(|a, b| fullness(b).total_cmp(&fullness(a)));
        Sizes {
            device_bytes: self.objects.values().sum(),
            objects: largest_first(self.objects).map(share).collect(),
            architectures: largest_first(self.architectures).map(share).collect(),
            kernels: largest_first(self.kernels)
                .map(|((name, architecture), bytes)| Kernel { name, architecture, bytes })
                .collect(),
            images_not_itemised: self.images_not_itemised,
            limits,
        }
    }
}

impl Usage {
    fn add(&mut self, linked: bool, sections: &[Section<'_>]) {
        let loaded = || sections.iter().filter(|section| section.flags.contains(elf::SHF_ALLOC));
        let near = || loaded().filter(|section| !section.flags.contains(SHF_X86_64_LARGE));
        if linked {
            let host = || {
                near()
                    .filter(|s| !FATBIN_SECTIONS.contains(&&*s.name) && bundle_target(s).is_none())
            };
            let start = host().map(|section| section.address).min();
            let end = host().map(|section| section.address.saturating_add(section.size)).max();
            self.reach = end.unwrap_or(0) - start.unwrap_or(0);
        } else {
            self.reach = near().fold(self.reach, |sum, section| sum.saturating_add(section.size));
        }
        for (section, span) in loaded().filter_map(|s| Some((s, s.contents?))) {
            if section.name == IMAGE_LIST_SECTION {
                self.sycl_images += span.len / 16;
            } else if let Some(target) = bundle_target(section) {
                *self.sycl_bytes.entry(target.into()).or_default() += span.len;
            }
        }
    }

    fn limits(self, file: Option<String>) -> impl Iterator<Item = Limit> {
        let sycl_bytes = self.sycl_bytes.into_values().max().unwrap_or(0);
        [
            (LimitName::RelocationReach, RELOCATION_REACH, self.reach),
            (LimitName::SyclWrapperBytes, TRANSLATION_UNIT_LIMIT, sycl_bytes),
            (LimitName::SyclImages, MOST_IMAGES.into(), self.sycl_images),
        ]
        .into_iter()
        .filter(|(_, _, used)| *used > 0)
        .map(move |(name, most, used)| {
            let room = i128::from(most) - i128::from(used);
            Limit { name, file: file.clone(), most, used, room }
        })
    }
}

/// The target of a section of SYCL or OpenMP device code, such as `sycl-spir64`.
fn bundle_target<'a>(section: &'a Section<'_>) -> Option<&'a str> {
    match &*section.name {
        HUGE_DEVICE_CODE_SECTION => Some("offload"),
        name => name.strip_prefix(BUNDLE_PREFIX).filter(|target| !target.starts_with("host-")),
    }
}

fn add<K: Ord>(totals: &mut BTreeMap<K, u64>, key: K, bytes: u64) {
    let total = totals.entry(key).or_default();
    *total = total.saturating_add(bytes);
}

fn largest_first<K>(totals: BTreeMap<K, u64>) -> impl Iterator<Item = (K, u64)> {
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
    totals.into_iter()
}
