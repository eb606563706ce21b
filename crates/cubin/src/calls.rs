//! The order in which ptxas compiles relocatable code.

use std::cmp::Reverse;

/// Where a function stands in the text. Only the order of the numbers matters.
#[derive(Clone, Copy, Debug, Default)]
pub struct Place {
    /// Whether it has no linking directive.
    pub is_private: bool,
    /// That of its first declaration.
    pub declared: usize,
    /// That of its body.
    pub defined: usize,
}

/// The functions in compile order. Each one's `callees` are in the order of its text.
///
/// ptxas starts on the private functions and then on the others, each from the last declared to
/// the first. Before any function it compiles its callees, from the last to the first.
///
/// Its own routines have no `place`. Each counts as declared after the first body that needs it,
/// so one that nobody calls is left out.
pub(crate) fn compile_order(
    callees: &[Vec<usize>],
    place: impl Fn(usize) -> Option<Place>,
) -> Vec<usize> {
    let mut turns: Vec<_> = (0..callees.len())
        .map(|function| place(function).map(|it| (it.is_private, it.declared, 0)))
        .collect();
    for (caller, callees) in callees.iter().enumerate() {
        let Some(Place { defined, .. }) = place(caller) else { continue };
        for (number, &routine) in (1..).zip(callees).filter(|&(_, &it)| place(it).is_none()) {
            let turn = (false, defined, number);
            turns[routine] = Some(turns[routine].map_or(turn, |other| other.min(turn)));
        }
    }
    let mut roots: Vec<_> = (0..callees.len()).filter(|&it| turns[it].is_some()).collect();
    roots.sort_by_key(|&function| Reverse(turns[function]));
    walk(callees, &roots)
}

/// For each of `targets`, the functions that reach it, itself included.
pub(crate) fn users(
    callees: &[Vec<usize>],
    targets: impl Iterator<Item = usize>,
) -> impl Iterator<Item = (usize, Vec<usize>)> {
    let mut callers = vec![Vec::new(); callees.len()];
    for (caller, callees) in callees.iter().enumerate() {
        callees.iter().for_each(|&callee| callers[callee].push(caller));
    }
    targets.map(move |target| (target, walk(&callers, &[target])))
}

/// Goes depth first from each root in turn, along each node's last edge first. Returns the nodes in
/// the order in which they were left.
fn walk(edges: &[Vec<usize>], roots: &[usize]) -> Vec<usize> {
    let mut entered = vec![false; edges.len()];
    let (mut order, mut path) = (Vec::new(), Vec::new());
    for &root in roots {
        if !std::mem::replace(&mut entered[root], true) {
            path.push((root, edges[root].iter()));
        }
        while let Some((node, waiting)) = path.last_mut() {
            match waiting.rfind(|&&next| !entered[next]) {
                Some(&next) => {
                    entered[next] = true;
                    path.push((next, edges[next].iter()));
                }
                None => {
                    order.push(*node);
                    path.pop();
                }
            }
        }
    }
    order
}
