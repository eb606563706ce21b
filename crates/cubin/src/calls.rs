//! The order in which ptxas compiles relocatable code.

use std::cmp::Reverse;

use crate::Layout;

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

impl Place {
    pub(crate) fn turn(self) -> Turn {
        Turn(Reverse((self.is_private, self.declared, 0)))
    }
}

/// When ptxas starts on a function: on the private ones before the others, and each kind from the
/// last declared to the first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Turn(Reverse<(bool, usize, usize)>);

/// Each function's turn. Its `callees` are in the order of its text.
///
/// ptxas's own routines have no `place`. In most layouts each counts as declared after the first
/// body that needs it. One that nobody calls has no turn.
pub(crate) fn turns(
    layout: Layout,
    callees: &[Vec<usize>],
    place: impl Fn(usize) -> Option<Place>,
) -> Vec<Option<Turn>> {
    let mut turns: Vec<_> = (0..callees.len()).map(|it| place(it).map(Place::turn)).collect();
    for (caller, callees) in callees.iter().enumerate() {
        let Some(Place { defined, .. }) = place(caller) else { continue };
        for (number, &routine) in (1..).zip(callees).filter(|&(_, &it)| place(it).is_none()) {
            let defined = if layout.routines_declared_first { 0 } else { defined };
            turns[routine] = turns[routine].max(Some(Turn(Reverse((false, defined, number)))));
        }
    }
    turns
}

/// The functions in compile order: each in its turn, but after its callees, from the last to the first.
pub(crate) fn compile_order(callees: &[Vec<usize>], turns: &[Option<Turn>]) -> Vec<usize> {
    let mut roots: Vec<_> = (0..callees.len()).filter(|&it| turns[it].is_some()).collect();
    roots.sort_by_key(|&function| turns[function]);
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
