//! Decisions about symbolic sizes.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::Dim;

/// A fact about sizes that a trace relied on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Guard {
    Equal(Dim, Dim),
    Unequal(Dim, Dim),
    AtMost(Dim, Dim),
    Above(Dim, Dim),
    /// If the first is 0, so is the second.
    EmptyOnlyWith(Dim, Dim),
}

impl Guard {
    pub fn holds(&self, symbols: &[i64]) -> bool {
        match self {
            Guard::Equal(a, b) => a.eval(symbols) == b.eval(symbols),
            Guard::Unequal(a, b) => a.eval(symbols) != b.eval(symbols),
            Guard::AtMost(a, b) => a.eval(symbols) <= b.eval(symbols),
            Guard::Above(a, b) => a.eval(symbols) > b.eval(symbols),
            Guard::EmptyOnlyWith(a, b) => a.eval(symbols) != 0 || b.eval(symbols) == 0,
        }
    }
}

/// Answers questions about sizes from the run at hand, and keeps a guard for each answer that could have differed.
#[derive(Debug, Default)]
pub struct Shapes {
    hints: RefCell<Vec<i64>>,
    guards: RefCell<BTreeSet<Guard>>,
    /// For each recent guard, whether its question was answered with yes.
    answers: RefCell<Vec<bool>>,
}

impl Shapes {
    pub(crate) fn add_symbol(&self, hint: i64) -> Dim {
        let mut hints = self.hints.borrow_mut();
        hints.push(hint);
        Dim::symbol(hints.len() - 1)
    }

    pub(crate) fn guard(&self, guard: Guard) {
        let answer = matches!(guard, Guard::Equal(..) | Guard::AtMost(..));
        self.answers.borrow_mut().extend(self.guards.borrow_mut().insert(guard).then_some(answer));
    }

    /// The answers that have needed a new guard since the last call.
    pub(crate) fn take_answers(&self) -> Vec<bool> {
        self.answers.take()
    }

    pub(crate) fn into_guards(self) -> Vec<Guard> {
        self.guards.into_inner().into_iter().collect()
    }

    /// The value in this run, with no guard: for messages, and for choices that are right either way.
    pub fn hint(&self, dim: &Dim) -> i64 {
        dim.eval(&self.hints.borrow())
    }

    pub(crate) fn with_hinted_symbols<T>(&self, evaluate: impl FnOnce(&[i64]) -> T) -> T {
        evaluate(&self.hints.borrow())
    }

    pub fn hints(&self, dims: &[Dim]) -> Vec<i64> {
        dims.iter().map(|dim| self.hint(dim)).collect()
    }

    /// Like [`hint`](Self::hint), but a size that merely happens to be 0 or 1 does not look so.
    pub(crate) fn typical(&self, dim: &Dim) -> i64 {
        dim.fixed().unwrap_or_else(|| dim.eval(&self.typical_symbols()))
    }

    pub(crate) fn typical_symbols(&self) -> Vec<i64> {
        self.hints.borrow().iter().map(|&hint| hint.max(2)).collect()
    }

    /// The value in this run. Any other value needs a trace of its own, so prefer to stay symbolic.
    pub fn specialize(&self, dim: &Dim) -> i64 {
        let value = self.hint(dim);
        self.equal(dim, value);
        value
    }

    pub fn equal(&self, a: impl Into<Dim>, b: impl Into<Dim>) -> bool {
        let (a, b) = (a.into(), b.into());
        if a == b {
            return true;
        }
        let answer = self.hint(&a) == self.hint(&b);
        if answer {
            self.guard(Guard::Equal(a, b));
        } else if !is_always_above(&a, &b) && !is_always_above(&b, &a) {
            self.guard(Guard::Unequal(a, b));
        }
        answer
    }

    /// Whether `source` is 0 though `result` is not. An empty result is never computed, so it needs no trace of its own.
    pub fn is_empty_alone(&self, source: &Dim, result: &Dim) -> bool {
        if self.hint(source) == 0 && self.hint(result) != 0 {
            return self.equal(source, 0) && !self.equal(result, 0);
        }
        if !is_always_above(source, &Dim::ZERO) && *result != 0 {
            self.guard(Guard::EmptyOnlyWith(source.clone(), result.clone()));
        }
        false
    }

    pub fn equal_shapes(&self, a: &[Dim], b: &[Dim]) -> bool {
        a.len() == b.len() && a.iter().zip(b).all(|(a, b)| self.equal(a, b))
    }

    pub fn at_most(&self, a: impl Into<Dim>, b: impl Into<Dim>) -> bool {
        let (a, b) = (a.into(), b.into());
        let answer = self.hint(&a) <= self.hint(&b);
        if answer && !(&b - &a).is_never_negative() {
            self.guard(Guard::AtMost(a, b));
        } else if !answer && !is_always_above(&a, &b) {
            self.guard(Guard::Above(a, b));
        }
        answer
    }

    pub fn below(&self, a: impl Into<Dim>, b: impl Into<Dim>) -> bool {
        !self.at_most(b, a)
    }

    pub fn smaller(&self, a: impl Into<Dim>, b: impl Into<Dim>) -> Dim {
        let (a, b) = (a.into(), b.into());
        if proven_order(&a, &b).unwrap_or_else(|| self.prefers_first(&a, &b, Shapes::at_most)) { a } else { b }
    }

    pub fn larger(&self, a: impl Into<Dim>, b: impl Into<Dim>) -> Dim {
        let (a, b) = (a.into(), b.into());
        let by_hints = || self.prefers_first(&a, &b, |shapes, a: Dim, b| shapes.at_most(b, a));
        if proven_order(&b, &a).unwrap_or_else(by_hints) { a } else { b }
    }

    /// On a tie, the symbolic one wins, as it is the likelier to be right at other sizes.
    fn prefers_first(&self, a: &Dim, b: &Dim, wins: fn(&Shapes, Dim, Dim) -> bool) -> bool {
        if a.fixed().is_some() && b.fixed().is_none() {
            return !wins(self, b.clone(), a.clone());
        }
        wins(self, a.clone(), b.clone())
    }

    /// `a / b`, rounded down, or `None` unless `b` is positive.
    pub fn floor_div(&self, a: impl Into<Dim>, b: impl Into<Dim>) -> Option<Dim> {
        let (a, b) = (a.into(), b.into());
        self.below(0, &b).then(|| match b.fixed().is_some() || self.at_most(0, &a) {
            true => a.floor_div(&b),
            false => -&(&b - 1 - &a).floor_div(&b),
        })
    }

    /// `a / b`, rounded up, or `None` unless `b` is positive.
    pub fn ceil_div(&self, a: impl Into<Dim>, b: impl Into<Dim>) -> Option<Dim> {
        let b = b.into();
        self.floor_div(a.into() - 1, b).map(|quotient| quotient + 1)
    }
}

/// Whether `a` can stand for the smaller of the two at all sizes, or `b` can, if their forms show it.
fn proven_order(a: &Dim, b: &Dim) -> Option<bool> {
    if (b - a).is_never_negative() { Some(true) } else { (a - b).is_never_negative().then_some(false) }
}

fn is_always_above(a: &Dim, b: &Dim) -> bool {
    (a - b - 1).is_never_negative()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_answers_that_could_differ_are_guarded() {
        let shapes = Shapes::default();
        let length = shapes.add_symbol(7);
        assert!(!shapes.equal(&length, -1) && shapes.at_most(&length, &length + 1));
        assert_eq!((shapes.smaller(0, &length), shapes.larger(0, &length)), (Dim::ZERO, length.clone()));
        assert_eq!(shapes.smaller(512, &length), length);
        assert_eq!(shapes.into_guards(), [Guard::AtMost(length, 512.into())]);
    }
}
