//! The order in which ptxas compiles relocatable code.

/// Visits each root in turn, and before any function those of its callees that are new.
///
/// `callees` is asked once for each function, as it is entered, and is told which have been so far.
/// Returns the functions in the order in which they were left.
pub(crate) fn walk(
    count: usize,
    roots: impl Iterator<Item = usize>,
    mut callees: impl FnMut(usize, &[bool]) -> Vec<usize>,
) -> Vec<usize> {
    let mut entered = vec![false; count];
    let mut order = Vec::with_capacity(count);
    let mut path = vec![(None, roots.collect::<Vec<_>>().into_iter())];
    while let Some((function, waiting)) = path.last_mut() {
        match waiting.find(|&next| !entered[next]) {
            Some(next) => {
                entered[next] = true;
                path.push((Some(next), callees(next, &entered).into_iter()));
            }
            None => {
                order.extend(*function);
                path.pop();
            }
        }
    }
    order
}

/// For each function, its earliest caller in the text.
///
/// ptxas turns to a function's routines before its other callees: first to those that it is the
/// earliest to need, then to the rest, each from the last in its text to the first.
pub(crate) fn first_users(
    callees: &[Vec<usize>],
    position: impl Fn(usize) -> Option<usize>,
) -> Vec<usize> {
    let mut first = vec![(usize::MAX, usize::MAX); callees.len()];
    for (caller, callees) in callees.iter().enumerate() {
        let user = (position(caller).unwrap_or(usize::MAX), caller);
        callees.iter().for_each(|&callee| first[callee] = first[callee].min(user));
    }
    first.into_iter().map(|(_, caller)| caller).collect()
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
    targets.map(move |target| {
        (target, walk(callers.len(), [target].into_iter(), |callee, _| callers[callee].clone()))
    })
}
