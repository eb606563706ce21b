//! The notices that have to travel with the crates that are linked in.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use ptxfarm_testkit::checked;
use serde_json::Value;

use crate::tools::cargo;

/// Each distinct licence text, under the names of the crates that carry it.
pub fn of_dependencies() -> Result<String> {
    let stdout = |args: &str| String::from_utf8(checked(cargo().args(args.split(' '))).stdout);
    let tree =
        stdout("tree -p ptxfarm -p ptxfarm-capi --edges normal,no-proc-macro --prefix none")?;
    let linked: BTreeSet<_> = tree.lines().map(|line| line.trim_end_matches(" (*)")).collect();
    let metadata: Value = serde_json::from_str(&stdout("metadata --format-version 1")?)?;

    let mut crates_by_text = BTreeMap::<String, Vec<String>>::new();
    for package in metadata["packages"].as_array().context("cargo's metadata")? {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        let name = format!("{} v{}", field("name"), field("version"));
        if linked.contains(&*name) {
            let mut texts = notices_in(&Path::new(field("manifest_path")).with_file_name(""))?;
            texts.extend(texts.is_empty().then(|| field("license").into()));
            texts
                .into_iter()
                .for_each(|text| crates_by_text.entry(text).or_default().push(name.clone()));
        }
    }
    let section =
        |(text, crates): (String, Vec<String>)| format!("== {}\n\n{text}\n\n", crates.join(", "));
    Ok(crates_by_text.into_iter().map(section).collect())
}

fn notices_in(folder: &Path) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for entry in fs_err::read_dir(folder)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
        if path.is_file()
            && ["LICEN", "COPYING", "NOTICE"].iter().any(|start| name.starts_with(start))
        {
            texts.push(String::from_utf8_lossy(&fs_err::read(path)?).trim().into());
        }
    }
    Ok(texts)
}
