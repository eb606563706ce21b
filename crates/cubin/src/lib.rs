#![allow(missing_docs)]
pub fn first_difference(_: &[u8], _: &[u8]) -> Option<String> {
    None
}
