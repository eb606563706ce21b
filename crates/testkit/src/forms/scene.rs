//! A module in which some forms stand among kernels and variables that are not theirs.

use std::fmt::{self, Display, Formatter};

use super::{Example, INPUTS};
use crate::Setting;

/// Ends each line that an example has written. Its index follows.
pub(super) const MARK: &str = " // example ";

const VARIABLES: &str = "\
.extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 values);
.const .align 4 .u32 table[8] = {7, 8};
.visible .global .align 4 .u32 counter;
.global .align 1 .b8 message[4] = {37, 100};
.shared .align 4 .b8 tile[64];
.func (.param .b32 result) divide(.param .b32 value)
{
.reg .b32 %r<2>; ld.param.b32 %r0, [value]; ld.const.u32 %r1, [table];
div.rn.f32 %r0, %r0, %r1; st.param.b32 [result], %r0; ret;
}
";

/// The code of each neighbour. `%r0` is its running value, and `%rd0` that as an offset.
const NEIGHBOURS: [&str; 6] = [
    "mov.u64 %rd1, table; add.u64 %rd1, %rd1, %rd0; ld.const.u32 %r0, [%rd1];",
    "atom.global.add.u32 %r0, [counter], %r0; ld.u32 %r0, [%rd0];",
    "st.shared.u32 [tile], %r0; bar.sync 0; ld.shared.u32 %r0, [tile+4];",
    ".param .b32 x; .param .b32 y; st.param.b32 [x], %r0; call (y), divide, (x); ld.param.b32 %r0, [y];",
    ".param .b64 x; .param .b32 y; cvta.global.u64 %rd1, message; st.param.b64 [x], %rd1; \
     call (y), vprintf, (x, x);",
    "",
];

/// What holds the examples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Holder {
    Kernel,
    /// One that a kernel calls.
    Function,
    /// One whose address a kernel takes. ptxas gives it the full calling convention.
    TakenFunction,
}

impl Display for Holder {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Kernel => "kernel",
            Self::Function => "function",
            Self::TakenFunction => "taken function",
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Scene<'a> {
    pub setting: Setting,
    pub examples: &'a [&'a Example],
    pub holder: Holder,
    /// How many holders there are.
    pub copies: usize,
    /// How many kernels reach a holder that is a function.
    pub callers: usize,
    pub has_neighbours: bool,
    /// Further declarations, which nothing names.
    pub strangers: &'a str,
}

impl Display for Scene<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "{}{}", self.setting.header(), self.strangers)?;
        let neighbours: Vec<_> =
            NEIGHBOURS.iter().enumerate().filter(|_| self.has_neighbours).collect();
        out.write_str(if self.has_neighbours { VARIABLES } else { "" })?;
        // Some come before the examples and some after, since ptxas may carry state either way.
        let (before, after) = neighbours.split_at(neighbours.len() / 2);
        for (copy, neighbours) in [before, after].into_iter().enumerate() {
            for (index, code) in neighbours {
                writeln!(out, ".visible .entry neighbour{index}(.param .u64 out)\n{{")?;
                self.locate(out, 1 + index)?;
                writeln!(
                    out,
                    ".reg .b32 %r0; .reg .b64 %rd<3>; ld.param.u64 %rd2, [out]; mov.u32 %r0, %tid.x;\n\
                     cvt.u64.u32 %rd0, %r0;\n{code}\n\
                     st.global.u32 [%rd2], %r0; ret;\n}}"
                )?;
            }
            if copy < self.copies {
                self.write_holders(out, copy)?;
            }
        }
        out.write_str(if self.setting.mode.has_line_info() {
            ".file 1 \"a.cu\", 1, 1\n"
        } else {
            ""
        })
    }
}

impl Scene<'_> {
    fn write_holders(&self, out: &mut Formatter, copy: usize) -> fmt::Result {
        let numbered = self.examples.iter().copied().enumerate();
        let (own, shared): (Vec<_>, Vec<_>) = numbered.partition(|(_, it)| it.needs_own_kernel());
        let holders = own.chunks(1).chain([&shared[..]]).filter(|held| !held.is_empty());
        holders.into_iter().try_for_each(|held| self.write_holder(out, copy, held))
    }

    fn write_holder(
        &self,
        out: &mut Formatter,
        copy: usize,
        held: &[(usize, &Example)],
    ) -> fmt::Result {
        let lines = |out: &mut Formatter, start, part: fn(&Example) -> &str| {
            write_lines(out, copy, held.iter(), start, part)
        };
        let name = format!("holder{copy}_{}", held[0].0);
        lines(out, "", |it| &it.items)?;
        lines(out, "", |it| &it.kind)?;
        let kind = match self.holder {
            Holder::Kernel if held[0].1.kind.is_empty() => ".visible .entry",
            Holder::Kernel => "",
            Holder::Function | Holder::TakenFunction => ".func",
        };
        writeln!(out, "{kind} {name}(.param .u64 out")?;
        lines(out, ", ", |it| &it.parameter)?;
        writeln!(out, ")")?;
        lines(out, "", |it| &it.directives)?;
        writeln!(out, "{{")?;
        self.locate(out, 10)?;
        writeln!(out, ".reg .b64 %out; ld.param.u64 %out, [out]; {INPUTS}")?;
        self.locate(out, 11)?;
        lines(out, "", |it| &it.code)?;
        writeln!(out, "ret;\n}}")?;
        for caller in (0..self.callers).filter(|_| self.holder != Holder::Kernel) {
            writeln!(out, ".visible .entry calls{caller}_{name}(.param .u64 out)\n{{")?;
            writeln!(out, ".reg .b64 %out; ld.param.u64 %out, [out]; {INPUTS}")?;
            // ptxas compiles this one last. It may read freed memory, which other code then fills.
            if self.holder == Holder::Function && caller + 1 < self.callers {
                write_lines(out, copy, held.iter().rev(), "", |it| &it.code)?;
            }
            let call = match self.holder {
                Holder::TakenFunction => format!(
                    ".reg .b64 %to; mov.u64 %to, {name}; selp.b64 %to, %to, %b1, %e0; \
                     shape: .callprototype _ (.param .u64 _); call %to, (put), shape;"
                ),
                _ => format!("call {name}, (put);"),
            };
            writeln!(out, ".param .u64 put; st.param.u64 [put], %out; {call} ret;\n}}")?;
        }
        Ok(())
    }

    fn locate(&self, out: &mut Formatter, line: usize) -> fmt::Result {
        if self.setting.mode.has_line_info() { writeln!(out, ".loc 1 {line} 1") } else { Ok(()) }
    }
}

/// One part of each example, on a line that says whose it is.
fn write_lines<'a>(
    out: &mut Formatter,
    copy: usize,
    examples: impl Iterator<Item = &'a (usize, &'a Example)>,
    start: &str,
    part: fn(&Example) -> &str,
) -> fmt::Result {
    examples.filter(|(_, it)| !part(it).is_empty()).try_for_each(|(index, it)| {
        let text = part(it).replace('#', &format!("name{copy}_{index}"));
        writeln!(out, "{start}{text}{MARK}{index}")
    })
}
