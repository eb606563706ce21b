//! Every section and special symbol that the merger knows, and where each belongs.

use serde::{Deserialize, Serialize};

/// Sections sort by class first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Class {
    /// Where the second instruction set's code goes unless the strings are tidy.
    Leading,
    Tables,
    Debug,
    Metadata,
    Relocations,
    Constants,
    Code,
    Data,
    Zeroed,
    /// Kernel parameters from sm_90 on. Before, they are among the constants.
    Parameters,
    /// Where the second symbol table goes unless the strings are tidy.
    Trailing,
}

/// When ptxas creates a section, symbol or string. That orders them within a class or table.
///
/// Each function has a head, first uses and a tail. The module's variables come in the middle of
/// the first function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Stage {
    Preamble,
    Head,
    Variables,
    /// This and the next two are made for the first function that needs them. The address table is
    /// among the variables if there are globals, or if the first function calls an extern.
    AddressTable,
    SharedBase,
    Extern,
    /// The attributes of a function that is no kernel.
    Attributes,
    Constants,
    /// Where ptxas 12.9 makes `.nv.compat`, in the first function.
    Compatibility,
    /// The symbol of a function that is called before it is compiled.
    Forward,
    Tail,
    Trailer,
    /// The relocations of a kernel's table of copies. Only the first kernel's come before the next.
    Late,
    FrameRelocations,
    Closing,
}

impl Stage {
    /// Whether every piece that needs such a symbol has a copy.
    pub fn is_first_use(self) -> bool {
        matches!(self, Self::SharedBase | Self::Extern | Self::Forward)
    }
}

/// What a section holds, as far as moving it is concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    /// Bytes that refer to nothing by index.
    Opaque,
    SectionNames,
    SymbolNames,
    Symbols,
    /// Machine code: opaque, with a symbol in `sh_info`.
    Code,
    Attributes,
    CallGraph,
    Prototypes,
    CallFrames,
    SourceLines,
    PtxLines,
    PtxText,
}

/// Marks the sections of the second instruction set that sm_100 and later carry.
const TWIN: &str = ".nv.merc";
const TWIN_CODE: &str = ".nv.capmerc";

/// In relocatable code, a dot and a checksum follow.
const PTX_TEXT: &str = ".nv_debug_ptx_txt";

pub(crate) const ADDRESS_TABLE_RELOCATIONS: [&str; 2] = [".rel.nv.constant4", ".rela.nv.constant4"];
pub(crate) const COMPATIBILITY: &str = ".nv.compat";
/// Where static shared memory starts. The first function to name a shared variable makes it.
pub(crate) const SHARED_BASE: &str = ".nv.reservedSmem.cap";
/// The symbols that ptxas makes along with the variables.
pub(crate) const RESERVED_SYMBOLS: [&str; 11] = [
    ".nv.reservedSmem.offset0",
    "__nv_reservedSMEM_gb10b_war_var",
    "__nv_reservedSMEM_offset_0_alias",
    "__UDT",
    "__UDT_CANONICAL",
    "__UDT_END",
    "__UDT_OFFSET",
    "__UFT",
    "__UFT_CANONICAL",
    "__UFT_END",
    "__UFT_OFFSET",
];
/// The variables that one release or another adds to a module that allocates tensor memory.
pub const TENSOR_MEMORY_VARIABLES: [&str; 6] = [
    "__nv_reservedSMEM_allocation_mask",
    "__nv_reservedSMEM_allocation_phase",
    "__nv_reservedSMEM_devtool_atexit_pc",
    "__nv_reservedSMEM_tcgen05_partition",
    "__nv_reservedSMEM_tmem_allocation_pipeline_mbarrier",
    "__nv_reservedSMEM_tmem_allocation_pipeline_mbarrier_parity",
];
/// Names for what is in a kernel's constant banks. Many kernels can each have such a symbol.
pub(crate) const CONSTANTS: &str = "__ocg_const";
pub(crate) const PARAMETERS: &str = "_param";
pub(crate) const SPECIAL_REGISTERS: &str = "_SREG";
/// Starts the name of one of ptxas's own routines in relocatable code.
pub(crate) const ROUTINE_FUNCTION: &str = "__cuda_";
/// Starts the name of a copy of one of ptxas's own routines. A module-wide count follows.
pub(crate) const ROUTINE: &str = "$__internal_";

use {Class as C, Format as F, Stage as S};

const MODULE_SECTIONS: &[(&str, Class, Stage, Format)] = &[
    ("", C::Leading, S::Preamble, F::Opaque),
    (".shstrtab", C::Tables, S::Preamble, F::SectionNames),
    (".strtab", C::Tables, S::Preamble, F::SymbolNames),
    (".symtab", C::Tables, S::Preamble, F::Symbols),
    (".debug_frame", C::Debug, S::Trailer, F::CallFrames),
    (".debug_line", C::Debug, S::Trailer, F::SourceLines),
    (".debug_str", C::Debug, S::Trailer, F::Opaque),
    (".nv_debug_line_sass", C::Debug, S::Trailer, F::PtxLines),
    (PTX_TEXT, C::Debug, S::Trailer, F::PtxText),
    (".note.nv.tkinfo", C::Metadata, S::Preamble, F::Opaque),
    (".note.nv.cuinfo", C::Metadata, S::Preamble, F::Opaque),
    (".note.nv.cuver", C::Metadata, S::Preamble, F::Opaque),
    (".nv.info", C::Metadata, S::Preamble, F::Attributes),
    (COMPATIBILITY, C::Metadata, S::Preamble, F::Opaque),
    (".nv.callgraph", C::Metadata, S::Closing, F::CallGraph),
    (".nv.prototype", C::Metadata, S::Closing, F::Prototypes),
    (".nv.rel.action", C::Metadata, S::Closing, F::Opaque),
    (".nv.constant3", C::Constants, S::Variables, F::Opaque),
    (".nv.constant.user", C::Constants, S::Variables, F::Opaque),
    (".nv.constant4", C::Constants, S::AddressTable, F::Opaque),
    (".nv.constant.pic", C::Constants, S::AddressTable, F::Opaque),
    (".nv.global.init", C::Data, S::Variables, F::Opaque),
    (".nv.global", C::Zeroed, S::Variables, F::Opaque),
    (".nv_debug.shared", C::Zeroed, S::Variables, F::Opaque),
    (".nv.shared.reserved.0", C::Zeroed, S::Variables, F::Opaque),
];

/// These prefixes are followed by a function's name.
const FUNCTION_SECTIONS: &[(&str, Class, Stage, Format)] = &[
    (".text.", C::Code, S::Head, F::Code),
    (".nv.info.", C::Metadata, S::Head, F::Attributes),
    (".nv.shared.", C::Zeroed, S::Head, F::Opaque),
    (".nv.constant0.", C::Parameters, S::Tail, F::Opaque),
    (".nv.constant2.", C::Constants, S::Constants, F::Opaque),
    (".nv.constant.optimizer.", C::Constants, S::Constants, F::Opaque),
];

/// What a section's name says about it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Role<'a> {
    pub function: Option<&'a str>,
    pub is_twin: bool,
    pub class: Class,
    pub stage: Stage,
    /// Of a relocation section, the format of the section that it applies to.
    pub format: Format,
}

impl<'a> Role<'a> {
    pub fn of(name: &'a str) -> Option<Self> {
        let twin = name.strip_prefix(TWIN).or_else(|| name.strip_prefix(TWIN_CODE));
        let name = twin.unwrap_or(name);
        let target = name.strip_prefix(".rela").or_else(|| name.strip_prefix(".rel"));
        let name = target.unwrap_or(name);
        let name = if name.starts_with(PTX_TEXT) { PTX_TEXT } else { name };
        let (function, &(_, class, stage, format)) =
            match MODULE_SECTIONS.iter().find(|known| known.0 == name) {
                Some(known) => (None, known),
                None => FUNCTION_SECTIONS
                    .iter()
                    .find_map(|known| Some((Some(name.strip_prefix(known.0)?), known)))?,
            };
        let (class, stage) = match (target, function) {
            (None, _) => (class, stage),
            (Some(_), Some(_)) => (C::Relocations, S::Tail),
            (Some(_), None) if format == F::CallFrames => (C::Relocations, S::FrameRelocations),
            (Some(_), None) => (C::Relocations, S::Trailer),
        };
        Some(Self { function, is_twin: twin.is_some(), class, stage, format })
    }
}
