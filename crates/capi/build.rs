//! Names the library, so that programs record that name and not the path that they linked.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libptxfarm.so");
    println!("cargo::rerun-if-changed=build.rs");
}
