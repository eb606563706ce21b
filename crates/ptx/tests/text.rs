//! The lexer, the outline and `.file` directives.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ptxfarm_ptx::{
    ItemKind, Lexer, checksum, integer, lex, outline, pin_source_files, source_files,
    steer_checksum,
};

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
    let ptx = br#".file 1 "a"
        .file 2 "b", 5, 1
        .file 3 "c", 0, 7
        .file 4 "gone"
        .file 5 "a" // .file 6 "a""#;
    assert_eq!(source_files(ptx).into_iter().map(text).collect::<Vec<_>>(), ["a", "c", "gone"]);
    let pinned = pin_source_files(ptx, |path| (path != b"gone").then_some((8, 9))).unwrap();
    check_tokens(
        text(&pinned),
        r#".file 1 "a" , 8 , 9 .file 2 "b" , 5 , 1 .file 3 "c" , 8 , 9 .file 4 "gone" .file 5 "a" , 8 , 9"#,
    );
}

#[test]
fn a_directive_that_ptxas_would_copy_into_the_cubin_is_not_pinned() {
    for ptx in [".address_size 64 .file 1 \"a\"", ".file 1\n\"a\"", ".file 1 \"a\",\n0"] {
        assert_eq!(pin_source_files(ptx.as_bytes(), |_| Some((8, 9))), None, "{ptx}");
    }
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
    fn pinning_moves_no_line_and_keeps_the_checksum(rest in soup()) {
        let ptx = [b".file 1 \"a\"\n.entry", &rest[..]].concat();
        let pinned = pin_source_files(&ptx, |path| (path == b"a").then_some((1, 2))).unwrap();
        let lines = |text: &[u8]| text.iter().filter(|&&byte| byte == b'\n').count();
        prop_assert_eq!((lines(&pinned), checksum(&pinned)), (lines(&ptx), checksum(&ptx)));
    }

    #[test]
    fn a_comment_can_give_a_text_any_checksum(mut ptx in soup(), other in soup()) {
        let rest = ptx.clone();
        steer_checksum(&mut ptx, 0, checksum(&other));
        prop_assert_eq!(checksum(&ptx), checksum(&other));
        let comment = lex(&ptx).next().unwrap();
        prop_assert!(comment.is_trivia() && comment.text.iter().all(u8::is_ascii_graphic));
        prop_assert_eq!(&ptx[comment.end()..], rest);
    }
}
