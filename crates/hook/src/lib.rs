//! The `libcuda.so.1` that `ptxfarm run --jit` puts in front of the real one.
//!
//! It defines the functions that take PTX, and depends on the real driver under another name, so
//! the dynamic linker finds every other symbol there: for programs that link the driver and for
//! those that `dlopen` it alike. Each function tries to load a cubin from `ptxfarm jit` and, if
//! anything is unknown or fails, makes the caller's own call untouched.
//!
//! The compiling is done in another process, so the program gains no thread, socket or signal
//! handler, and nothing that goes wrong there can take it down.

#![expect(unsafe_code, non_snake_case)]

mod compile;
mod driver;
mod image;
mod link;
mod load;
mod lookup;
mod options;
