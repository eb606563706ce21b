#![allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout;
impl Layout {
    pub fn all() -> impl Iterator<Item = Layout> {
        [Layout].into_iter()
    }
    pub fn name(self) -> &'static str {
        "x"
    }
    pub fn named(_: &str) -> Option<Layout> {
        None
    }
}
pub struct Setting {
    pub layout: Layout,
    pub options: Vec<String>,
}
#[derive(Debug, thiserror::Error)]
#[error("no")]
pub struct Unsplittable;
impl Unsplittable {
    pub fn recompile(&self) -> &[usize] {
        &[]
    }
}
pub fn admits(_: &[String]) -> Result<(), Unsplittable> {
    Err(Unsplittable)
}
pub fn probes(_: &[String], _: &[u8]) -> Vec<Vec<u8>> {
    vec![]
}
pub struct Plan;
pub struct Unit {
    pub key: blake3::Hash,
    pub name: String,
    pub is_kernel: bool,
    pub weight: u64,
    pub body: blake3::Hash,
    pub callees: blake3::Hash,
    pub globals: blake3::Hash,
}
impl Plan {
    pub fn new(_: bytes::Bytes, _: Setting) -> Result<Plan, Unsplittable> {
        Err(Unsplittable)
    }
    pub fn units(&self) -> &[Unit] {
        &[]
    }
    pub fn witnesses(&self) -> Vec<usize> {
        vec![]
    }
    pub fn overhead(&self) -> u64 {
        0
    }
    pub fn batch(&self, _: &[usize]) -> Vec<u8> {
        vec![]
    }
    pub fn merge(&self, _: &[bytes::Bytes]) -> Result<Merged, Unsplittable> {
        Err(Unsplittable)
    }
}
pub struct Merged {
    pub cubin: Vec<u8>,
    pub log: Vec<u8>,
}
pub fn harvest(_: bytes::Bytes, _: Setting, _: &[u8], _: &[u8]) -> Result<Vec<Part>, Unsplittable> {
    Err(Unsplittable)
}
pub struct Part {
    pub key: blake3::Hash,
    pub blob: Vec<u8>,
}
