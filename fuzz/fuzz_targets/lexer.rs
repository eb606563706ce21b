//! Tokens tile any input, items hold all of its code, and pinning moves no line.

#![no_main]

use bstr::ByteSlice;
use ptxfarm_ptx::{Lexer, checksum, lex, outline, pin_source_files};

libfuzzer_sys::fuzz_target!(|ptx: &[u8]| {
    let mut end = 0;
    for token in lex(ptx) {
        assert!(token.start == end && !token.text.is_empty() && token.text == &ptx[token.range()]);
        end = token.end();
    }
    assert_eq!(end, ptx.len());

    assert!(
        outline(ptx).flat_map(|item| Lexer::within(ptx, item.range).code()).eq(lex(ptx).code())
    );

    if let Some(pinned) = pin_source_files(ptx, |_| Some((1, 2))) {
        assert_eq!(pinned.find_iter("\n").count(), ptx.find_iter("\n").count());
        assert_eq!(checksum(&pinned), checksum(ptx));
    }
});
