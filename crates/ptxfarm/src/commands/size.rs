//! `ptxfarm size`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::Result;
use bytesize::ByteSize;
use ptxfarm_image::size::{Limit, LimitName, Share, Sizes, measure};
use ptxfarm_ptx::demangled;

use crate::display::{count, inert, table};

#[derive(clap::Args)]
pub struct Args {
    /// Objects, archives, libraries, executables, fatbins or cubins
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The most rows in each table; 0 shows all
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
    /// Print everything as one JSON object
    #[arg(long, conflicts_with = "top")]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let sizes = measure(&args.files)?;
    let mut out = BufWriter::new(io::stdout().lock());
    if args.json {
        serde_json::to_writer(&mut out, &sizes).map_err(io::Error::from)?;
        writeln!(out)?;
    } else {
        print(&mut out, &sizes, if args.top == 0 { usize::MAX } else { args.top })?;
    }
    Ok(out.flush()?)
}

fn print(out: &mut impl Write, sizes: &Sizes, top: usize) -> io::Result<()> {
    writeln!(out, "{} of device code", bytes(sizes.device_bytes))?;
    let share = |share: &Share| [bytes(share.bytes), inert(&share.name)];
    print_table(out, ["STORED", "OBJECT"], sizes.objects.iter().map(share), top)?;
    print_table(out, ["STORED", "ARCHITECTURE"], sizes.architectures.iter().map(share), top)?;
    let kernels = (sizes.kernels.iter())
        .map(|k| [bytes(k.bytes), k.architecture.clone(), inert(&demangled(&k.name))]);
    print_table(out, ["UNPACKED", "ARCHITECTURE", "KERNEL"], kernels, top)?;
    if sizes.images_not_itemised > 0 {
        let images = count(sizes.images_not_itemised as u64, "image");
        writeln!(out, " Not itemised: {images}, too large to open or neither cubin nor PTX")?;
    }
    print_table(out, ["ROOM", "USED", "LIMIT", "FILE"], sizes.limits.iter().map(limit_row), top)?;
    if sizes.limits.iter().any(|limit| limit.room < 0) {
        writeln!(out, "\nPast a limit, link with `ptxfarm link -- COMMAND`.")?;
    }
    Ok(())
}

fn print_table<const N: usize>(
    out: &mut impl Write,
    header: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
    top: usize,
) -> io::Result<()> {
    let total = rows.len();
    if total > 0 {
        writeln!(out, "\n{}", table(header).add_rows(rows.take(top)).trim_fmt())?;
    }
    if total > top {
        writeln!(out, " and {} more (--top 0 shows all)", total - top)?;
    }
    Ok(())
}

fn limit_row(limit: &Limit) -> [String; 4] {
    let (name, amount): (_, fn(u64) -> String) = match limit.name {
        LimitName::RelocationReach => ("reach of host relocations", bytes),
        LimitName::SyclWrapperBytes => ("SYCL wrapper's size", bytes),
        LimitName::SyclImages => ("SYCL images", |images| images.to_string()),
    };
    let distance = amount(limit.most.abs_diff(limit.used));
    [
        if limit.room < 0 { format!("{distance} over") } else { distance },
        amount(limit.used),
        format!("{name} ({})", amount(limit.most)),
        limit.file.as_deref().map_or("all objects, linked plainly".into(), inert),
    ]
}

fn bytes(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}
