//! Blobs as they are stored and sent.

use std::cell::RefCell;
use std::io;

use bytes::Bytes;
use zstd::bulk::{Compressor, Decompressor};

const LEVEL: i32 = 1;

// A context costs more to make than a small kernel does to compress.
thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> =
        RefCell::new(compressor().expect("zstd has these settings"));
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

fn compressor() -> io::Result<Compressor<'static>> {
    let mut compressor = Compressor::new(LEVEL)?;
    compressor.include_checksum(true)?;
    Ok(compressor)
}

/// One zstd frame that states its content's size and checksum.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packed(pub Bytes);

impl Packed {
    /// Compresses `blob`.
    pub fn new(blob: &[u8]) -> Self {
        let frame = COMPRESSOR.with_borrow_mut(|zstd| zstd.compress(blob));
        let mut frame = frame.expect("the buffer is as large as zstd asks");
        frame.shrink_to_fit();
        Self(frame.into())
    }

    /// The blob, unless the frame is damaged or holds more than `limit` bytes.
    pub fn unpack(&self, limit: u64) -> io::Result<Bytes> {
        let size = zstd::zstd_safe::get_frame_content_size(&self.0).ok().flatten();
        let size = size.filter(|&size| size <= limit).ok_or(io::ErrorKind::InvalidData)?;
        Ok(DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(&self.0, size as usize))?.into())
    }
}
