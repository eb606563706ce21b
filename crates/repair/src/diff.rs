//! A unified diff. A draft knows where its lines came from, so no search is needed, and the time
//! stays linear however many lines change.

use std::ops::Range;

use crate::draft::Draft;

const CONTEXT: usize = 3;

/// A line with its mark: `' '`, `'-'` or `'+'`.
type Marked<'a> = (u8, &'a [u8]);

/// The hunks that turn `original` into `draft`.
pub(crate) fn hunks(original: &[u8], draft: &Draft) -> Vec<u8> {
    let lines = mark(original, draft);
    let mut diff = Vec::new();
    let (mut old_line, mut new_line, mut printed) = (1, 1, 0);
    for span in spans(&lines) {
        let unchanged = span.start - printed;
        printed = span.end;
        let hunk = &lines[span];
        let [old, new] = [(b'+', &mut old_line), (b'-', &mut new_line)].map(|(absent, next)| {
            let (first, count) =
                (*next + unchanged, hunk.iter().filter(|it| it.0 != absent).count());
            *next = first + count;
            format!("{},{count}", first - usize::from(count == 0))
        });
        diff.extend_from_slice(format!("@@ -{old} +{new} @@\n").as_bytes());
        for &(mark, line) in hunk {
            diff.push(mark);
            diff.extend_from_slice(line);
            if !line.ends_with(b"\n") {
                diff.extend_from_slice(b"\n\\ No newline at end of file\n");
            }
        }
    }
    diff
}

fn mark<'a>(original: &'a [u8], draft: &'a Draft) -> Vec<Marked<'a>> {
    let mut marked = Vec::new();
    let mut new = draft.lines().peekable();
    for (old, number) in original.split_inclusive(|&byte| byte == b'\n').zip(1..) {
        let first = marked.len();
        while let Some((line, _)) = new.next_if(|&(_, origin)| origin == number) {
            marked.push((b'+', line));
        }
        match marked[first..].iter_mut().find(|(_, line)| *line == old) {
            Some((mark, _)) => *mark = b' ',
            None => marked.insert(first, (b'-', old)),
        }
    }
    marked.extend(new.map(|(line, _)| (b'+', line)));
    // People expect a block of old lines and then a block of new ones.
    for block in marked.split_mut(|&(mark, _)| mark == b' ') {
        block.sort_by_key(|&(mark, _)| mark == b'+');
    }
    marked
}

/// The runs of changed lines, with their context.
fn spans(lines: &[Marked<'_>]) -> Vec<Range<usize>> {
    let mut spans: Vec<Range<usize>> = Vec::new();
    for changed in (0..lines.len()).filter(|&index| lines[index].0 != b' ') {
        let span = changed.saturating_sub(CONTEXT)..lines.len().min(changed + 1 + CONTEXT);
        match spans.last_mut() {
            Some(last) if span.start <= last.end => last.end = span.end,
            _ => spans.push(span),
        }
    }
    spans
}
