//! The lexer, the outline and `.file` directives.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ptxfarm_ptx::{ItemKind, Lexer, integer, lex, outline, pin_source_files, source_files};

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

#[track_caller]
fn check_tokens(ptx: &str, expected: &str) {
    let tokens: Vec<_> = lex(ptx.as_bytes()).code().map(|token| text(token.text)).collect();
    assert_eq!(tokens.join(" "), expected);
}

#[track_caller]
fn check_outline(ptx: &str, expected: &[&str]) {
    let items: Vec<_> = outline(ptx.as_bytes())
        .map(|item| {
            let name = item.name.map_or("-", |name| &ptx[name]);
            let body = item.body.map_or("-", |body| &ptx[body]);
            format!("{:?} {:?} {name} {body}", item.linkage, item.kind)
        })
        .collect();
    assert_eq!(items, expected);
}

#[test]
fn tokens() {
    check_tokens("@!%p1 ld.shared::cta.v2 [a+4];", "@ ! %p1 ld .shared::cta .v2 [ a + 4 ] ;");
    check_tokens("mov %tid.x,1.5e-3 /* } */ 0f3F80 // {", "mov %tid .x , 1.5e-3 0f3F80");
    check_tokens(r#".file 1"C:\"$L__BB0_1:5 % 2"#, r#".file 1 "C:\" $L__BB0_1 : 5 % 2"#);
    check_tokens("a /*/ b", "a /*/ b");
}

#[test]
fn integers() {
    let values =
        ["10", "0x1F", "0b11", "017", "0", "7U", "1.0", "0x"].map(|it| integer(it.as_ref()));
    assert_eq!(values, [Some(10), Some(31), Some(3), Some(15), Some(0), Some(7), None, None]);
}

#[test]
fn items() {
    check_outline(
        ".version 9.0 .target sm_90, debug .address_size 64 .file 1 \"}\", 2, 3",
        &[
            "Private Version 9.0 -",
            "Private Target sm_90 -",
            "Private AddressSize 64 -",
            "Private File 1 -",
        ],
    );
    check_outline(
        ".extern .func (.param .b32 r) f(.param .b32 p);
         .visible .entry k() .pragma \"x\"; { { /* } */ } \"}\" // }\n}
         .global .attribute(.managed) .u32 g[2] = {1, /* ; */ 2};
         .section .debug_str { a: .b8 0 }",
        &[
            "Extern Function f -",
            "Visible Kernel k { { /* } */ } \"}\" // }\n}",
            "Private Variable(Global) g  {1, /* ; */ 2}",
            "Private Section .debug_str { a: .b8 0 }",
        ],
    );
}

#[test]
fn junk_ends_at_the_next_item() {
    check_outline(
        "\u{feff}.version 9.0 what { .entry no } ever .entry k() {",
        &[
            "Private Unknown - -",
            "Private Version 9.0 -",
            "Private Unknown - -",
            "Private Unknown k -",
        ],
    );
}

#[test]
fn deep_nesting_needs_no_stack() {
    let ptx = format!(".entry k() {}{}", "{".repeat(1 << 20), "}".repeat(1 << 20));
    let kinds: Vec<_> = outline(ptx.as_bytes()).map(|item| item.kind).collect();
    assert_eq!(kinds, [ItemKind::Kernel]);
}

#[test]
fn only_files_without_a_time_are_pinned() {
    let ptx = br#".file 1 "a" .file 2 "b", 5, 1 .file 3 "c", 0,
        7 .file 4 "gone" .file 5 "a" // .file 6 "a""#;
    assert_eq!(source_files(ptx).into_iter().map(text).collect::<Vec<_>>(), ["a", "c", "gone"]);
    assert_eq!(
        text(&pin_source_files(ptx, |path| (path != b"gone").then_some((8, 9)))),
        ".file 1 \"a\", 8, 9 .file 2 \"b\", 5, 1 .file 3 \"c\", 8, 9\n \
         .file 4 \"gone\" .file 5 \"a\", 8, 9 // .file 6 \"a\""
    );
}

#[test]
fn directives_in_comments_hide_no_file_and_cost_linear_time() {
    let ptx = format!("// {}\n.file 1 \"a\"", ".file /*".repeat(200_000));
    assert_eq!(source_files(ptx.as_bytes()), [b"a"]);
}

fn soup() -> impl Strategy<Value = Vec<u8>> {
    let pieces = [
        ".entry", ".func", ".global", ".visible", ".file", ".target", ".pragma", "{", "}", "(",
        ")", ";", "=", ",", "\"", "//", "/*", "*/", "\n", " ", "k", "%", ".", "::", "1", "e-", "é",
    ];
    let piece = prop_oneof![
        9 => proptest::sample::select(pieces.to_vec()).prop_map(|it| it.as_bytes().to_vec()),
        1 => any::<u8>().prop_map(|byte| vec![byte]),
    ];
    proptest::collection::vec(piece, 0..120).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_lexer_loses_no_byte(ptx in soup()) {
        let joined: Vec<u8> = lex(&ptx).flat_map(|token| token.text).copied().collect();
        prop_assert_eq!(joined, ptx);
    }

    #[test]
    fn items_hold_all_the_code_and_end_between_tokens(ptx in soup()) {
        let from_items: Vec<_> =
            outline(&ptx).flat_map(|item| Lexer::within(&ptx, item.range).code()).collect();
        prop_assert_eq!(from_items, lex(&ptx).code().collect::<Vec<_>>());
    }

    #[test]
    fn pinning_moves_no_line(ptx in soup()) {
        let lines = |text: &[u8]| text.iter().filter(|&&byte| byte == b'\n').count();
        prop_assert_eq!(lines(&pin_source_files(&ptx, |_| Some((1, 2)))), lines(&ptx));
    }
}
