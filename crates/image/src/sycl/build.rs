//! One shard, from rows of the table to an object.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::call::Call;
use super::hook::Plan;
use super::splice::{Placeholder, Splice};
use super::table::{Columns, Row};
use super::{Cache, TRANSLATION_UNIT_LIMIT};
use crate::shard::Shard;
use crate::{Error, Result};

pub(super) struct Builder<'a> {
    plan: &'a Plan,
    call: &'a Call,
    columns: &'a Columns,
    cache: &'a dyn Cache,
    folder: &'a Path,
    /// Has absorbed what all the shards' keys share: the tools, their options and the titles.
    key: blake3::Hasher,
}

pub(super) struct Built {
    pub object: PathBuf,
    pub cached: bool,
    /// Whether the images went through clang.
    pub plain: bool,
}

impl<'a> Builder<'a> {
    pub fn new(
        plan: &'a Plan,
        call: &'a Call,
        columns: &'a Columns,
        cache: &'a dyn Cache,
        folder: &'a Path,
    ) -> Result<Self> {
        let mut key = blake3::Hasher::new_derive_key("ptxfarm SYCL shard 1");
        // Hashing clang itself would take longer than building a shard.
        for tool in [&plan.wrapper, &plan.clang] {
            let file = fs_err::metadata(tool)?;
            let stamp = (tool, file.len(), file.mtime(), file.mtime_nsec());
            key.update(format!("{stamp:?}").as_bytes());
        }
        for option in &call.options {
            key.update(option.as_bytes()).update(&[0]);
        }
        key.update(columns.title_line().as_bytes());
        Ok(Self { plan, call, columns, cache, folder, key })
    }

    pub fn build(&self, shard: &Shard<'_, Row>) -> Result<Built> {
        let rows = shard.items;
        let object = self.folder.join(format!("shard{}.o", shard.label));
        // The wrapper does the compressing, so then it must see the real images.
        if !self.call.compress {
            let placeholders: Vec<_> =
                rows.iter().enumerate().map(|(n, row)| Placeholder::new(n, &row.code)).collect();
            let cached = self.fetch_or_compile(rows, Some(&placeholders), &object)?;
            let mut file = fs_err::OpenOptions::new().read(true).write(true).open(&object)?;
            match Splice::plan(&file, &placeholders)? {
                Ok(splice) => {
                    splice.apply(&mut file)?;
                    return Ok(Built { object, cached, plain: false });
                }
                Err(why) if rows[0].code.len > TRANSLATION_UNIT_LIMIT => {
                    return Err(Error::ImageTooLarge { image: rows[0].code.path.clone(), why });
                }
                Err(_) => {}
            }
        }
        let cached = self.fetch_or_compile(rows, None, &object)?;
        Ok(Built { object, cached, plain: true })
    }

    /// Leaves at `object` what the real tools make of `rows`, and says whether the cache had it.
    fn fetch_or_compile(
        &self,
        rows: &[Row],
        placeholders: Option<&[Placeholder<'_>]>,
        object: &Path,
    ) -> Result<bool> {
        let mut key = self.key.clone();
        key.update(&[placeholders.is_some().into()]);
        for row in rows {
            key.update(row.digest.as_bytes());
        }
        let key = key.finalize();
        if self.cache.get(&key, object) {
            return Ok(true);
        }
        self.compile(rows, placeholders, object)?;
        self.cache.put(&key, object);
        Ok(false)
    }

    fn compile(
        &self,
        rows: &[Row],
        placeholders: Option<&[Placeholder<'_>]>,
        object: &Path,
    ) -> Result<()> {
        let scratch = tempfile::tempdir_in(self.folder)?;
        let mut text = self.columns.title_line();
        for (index, row) in rows.iter().enumerate() {
            let mut code = row.code.path.clone();
            if let Some(placeholders) = placeholders {
                code = scratch.path().join(index.to_string());
                fs_err::write(&code, placeholders[index].bytes)?;
            }
            text += &self.columns.row_line(row, &code);
        }
        let [table, bitcode] = ["images.table", "wrapper.bc"].map(|name| scratch.path().join(name));
        fs_err::write(&table, text)?;

        let mut wrapper = Command::new(&self.plan.wrapper);
        run(wrapper.arg(joined("-o=", &bitcode)).args(&self.call.options).arg(table))?;
        let mut clang = Command::new(&self.plan.clang);
        clang.args(self.call.host.iter().map(|host| joined("--target=", host)));
        // Position-independent code suits every kind of output.
        run(clang.args(["-fPIC", "-c", "-o"]).arg(object).arg(bitcode))
    }
}

fn joined(option: &str, value: impl AsRef<std::ffi::OsStr>) -> OsString {
    [option.as_ref(), value.as_ref()].into_iter().collect()
}

fn run(command: &mut Command) -> Result<()> {
    let (status, said) = match command.stdin(Stdio::null()).output() {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => (output.status.to_string(), output.stderr),
        Err(error) => (error.to_string(), Vec::new()),
    };
    let said = String::from_utf8_lossy(&said).trim_end().into();
    Err(Error::Tool { tool: command.get_program().into(), status, said })
}
