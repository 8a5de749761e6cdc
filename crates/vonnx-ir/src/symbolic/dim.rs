//! Integer polynomials over symbols.

use std::cmp::Ordering;
use std::fmt;
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

/// An integer expression in a canonical form, so that `==` proves equality. Symbols are never negative.
///
/// Arithmetic saturates, so a size that overflows is refused later as too large.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Dim(Form);

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Form {
    Fixed(i64),
    /// Ascending by [`monomial_order`], with no zero coefficient.
    Sum(Arc<[Term]>),
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Term {
    /// Sorted.
    pub atoms: Vec<Atom>,
    pub coefficient: i64,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Atom {
    Symbol(usize),
    /// Rounded down. The divisor is positive, and unless it is fixed, the dividend is not negative.
    Quotient(Dim, Dim),
    /// Two factors that would pass [`LONGEST_PRODUCT`] if they were multiplied out.
    Product(Dim, Dim),
}

/// The [complexity](Dim::complexity) up to which products are multiplied out. Each factor that is a sum doubles it.
const LONGEST_PRODUCT: usize = 4096;

impl Atom {
    pub fn product(a: Dim, b: Dim) -> Atom {
        if a <= b { Atom::Product(a, b) } else { Atom::Product(b, a) }
    }

    fn is_never_negative(&self) -> bool {
        match self {
            Atom::Symbol(_) => true,
            Atom::Quotient(a, b) => b.fixed().is_none() || a.is_never_negative(),
            Atom::Product(a, b) => a.is_never_negative() && b.is_never_negative(),
        }
    }
}

/// By degree first, which long division needs.
fn monomial_order(a: &Term, b: &Term) -> Ordering {
    (a.atoms.len(), &a.atoms).cmp(&(b.atoms.len(), &b.atoms))
}

impl Dim {
    pub const ZERO: Dim = Dim(Form::Fixed(0));
    pub const ONE: Dim = Dim(Form::Fixed(1));

    pub fn symbol(index: usize) -> Dim {
        Dim::atom(Atom::Symbol(index))
    }

    pub fn fixed(&self) -> Option<i64> {
        match self.0 {
            Form::Fixed(value) => Some(value),
            Form::Sum(_) => None,
        }
    }

    pub fn as_symbol(&self) -> Option<usize> {
        let Form::Sum(terms) = &self.0 else { return None };
        match &terms[..] {
            [Term { atoms, coefficient: 1 }] => match atoms[..] {
                [Atom::Symbol(index)] => Some(index),
                _ => None,
            },
            _ => None,
        }
    }

    /// The value, given each symbol's.
    #[inline]
    pub fn eval(&self, symbols: &[i64]) -> i64 {
        match &self.0 {
            Form::Fixed(value) => *value,
            Form::Sum(terms) => Dim::eval_sum(terms, symbols),
        }
    }

    fn eval_sum(terms: &[Term], symbols: &[i64]) -> i64 {
        // Each run checks and sizes hundreds of plain products.
        let times = |value: i64, atom: &Atom| match atom {
            Atom::Symbol(index) => value.checked_mul(symbols[*index]),
            _ => None,
        };
        if let [only] = terms
            && let Some(value) = only.atoms.iter().try_fold(only.coefficient, times)
        {
            return value;
        }
        let atom = |atom: &Atom| match atom {
            Atom::Symbol(index) => symbols[*index],
            Atom::Quotient(a, b) => a.eval(symbols).checked_div_euclid(b.eval(symbols)).unwrap_or(0),
            Atom::Product(a, b) => a.eval(symbols).saturating_mul(b.eval(symbols)),
        };
        let term = |term: &Term| term.atoms.iter().map(atom).fold(term.coefficient.into(), saturating_times);
        let sum = terms.iter().map(term).fold(0i128, i128::saturating_add);
        sum.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// Whether the form alone shows that it is never negative.
    pub fn is_never_negative(&self) -> bool {
        match &self.0 {
            Form::Fixed(value) => *value >= 0,
            Form::Sum(terms) => {
                terms.iter().all(|term| term.coefficient >= 0 && term.atoms.iter().all(Atom::is_never_negative))
            }
        }
    }

    /// The largest magnitude among its coefficients.
    pub fn magnitude(&self) -> u64 {
        self.terms().iter().map(|term| term.coefficient.unsigned_abs()).max().unwrap_or(0)
    }

    /// The quotient, if the form alone shows that there is no remainder.
    pub fn exact_div(&self, divisor: &Dim) -> Option<Dim> {
        if let (Some(a), Some(b)) = (self.fixed(), divisor.fixed()) {
            return (a.checked_rem(b)? == 0).then(|| Dim::from(a / b));
        }
        let lead = divisor.terms().pop()?;
        let (mut rest, mut quotient) = (self.clone(), Dim::ZERO);
        while let Some(mut top) = rest.terms().pop() {
            if top.coefficient.checked_rem(lead.coefficient)? != 0 {
                return None;
            }
            top.coefficient /= lead.coefficient;
            for atom in &lead.atoms {
                let position = top.atoms.iter().position(|other| other == atom)?;
                top.atoms.remove(position);
            }
            let step = Dim::from_terms(vec![top]);
            rest = rest - step.multiplied_out(divisor);
            quotient = quotient + step;
        }
        Some(quotient)
    }

    /// The quotient, rounded down. `divisor` must be positive and, unless it is fixed, `self` must not be negative.
    pub fn floor_div(&self, divisor: &Dim) -> Dim {
        let Some(divisor) = divisor.fixed() else {
            return self.exact_div(divisor).unwrap_or_else(|| Dim::atom(Atom::Quotient(self.clone(), divisor.clone())));
        };
        let each = |part: fn(i64, i64) -> i64| {
            let scaled = |term: Term| Term { coefficient: part(term.coefficient, divisor), ..term };
            Dim::from_terms(self.terms().into_iter().map(scaled).collect())
        };
        let (whole, rest) = (each(i64::div_euclid), each(i64::rem_euclid));
        if rest.fixed().is_some() { whole } else { whole + Dim::atom(Atom::Quotient(rest, divisor.into())) }
    }

    fn atom(atom: Atom) -> Dim {
        Dim::from_terms(vec![Term { atoms: vec![atom], coefficient: 1 }])
    }

    /// None if it is fixed.
    pub(super) fn symbolic_terms(&self) -> &[Term] {
        if let Form::Sum(terms) = &self.0 { terms } else { &[] }
    }

    fn terms(&self) -> Vec<Term> {
        match &self.0 {
            Form::Fixed(0) => Vec::new(),
            Form::Fixed(value) => vec![Term { atoms: Vec::new(), coefficient: *value }],
            Form::Sum(terms) => terms.to_vec(),
        }
    }

    pub(super) fn from_terms(mut terms: Vec<Term>) -> Dim {
        terms.sort_by(monomial_order);
        terms.dedup_by(|next, kept| {
            let alike = next.atoms == kept.atoms;
            if alike {
                kept.coefficient = kept.coefficient.saturating_add(next.coefficient);
            }
            alike
        });
        terms.retain(|term| term.coefficient != 0);
        match &terms[..] {
            [] => Dim::ZERO,
            [only] if only.atoms.is_empty() => only.coefficient.into(),
            _ => Dim(Form::Sum(terms.into())),
        }
    }

    fn plus(&self, other: &Dim) -> Dim {
        match (self.fixed(), other.fixed()) {
            (Some(a), Some(b)) => a.saturating_add(b).into(),
            (Some(0), _) => other.clone(),
            (_, Some(0)) => self.clone(),
            _ => Dim::from_terms([self.terms(), other.terms()].concat()),
        }
    }

    fn minus(&self, other: &Dim) -> Dim {
        match (self.fixed(), other.fixed()) {
            (Some(a), Some(b)) => a.saturating_sub(b).into(),
            _ => self.plus(&-other),
        }
    }

    fn times(&self, other: &Dim) -> Dim {
        match (self.fixed(), other.fixed()) {
            (Some(a), Some(b)) => return a.saturating_mul(b).into(),
            (Some(1), _) => return other.clone(),
            (_, Some(1)) => return self.clone(),
            _ => {}
        }
        let [own, others] = [self, other].map(|dim| dim.symbolic_terms().len());
        let repeats_factors = own > 0 && others > 0 && own + others > 2;
        if repeats_factors && own * other.complexity() + others * self.complexity() > LONGEST_PRODUCT {
            return Dim::atom(Atom::product(self.clone(), other.clone()));
        }
        self.multiplied_out(other)
    }

    fn multiplied_out(&self, other: &Dim) -> Dim {
        let (mut terms, others) = (Vec::new(), other.terms());
        for a in self.terms() {
            for b in &others {
                let mut atoms = [&a.atoms[..], &b.atoms[..]].concat();
                atoms.sort();
                terms.push(Term { atoms, coefficient: a.coefficient.saturating_mul(b.coefficient) });
            }
        }
        Dim::from_terms(terms)
    }
}

fn saturating_times(product: i128, factor: i64) -> i128 {
    product.saturating_mul(factor.into())
}

/// The product of some dimensions, which is 1 for none.
pub fn product<'a>(dims: impl IntoIterator<Item = &'a Dim>) -> Dim {
    dims.into_iter().fold(Dim::ONE, |product, dim| product * dim)
}

impl From<i64> for Dim {
    fn from(value: i64) -> Dim {
        Dim(Form::Fixed(value))
    }
}

impl From<&Dim> for Dim {
    fn from(dim: &Dim) -> Dim {
        dim.clone()
    }
}

impl PartialEq<i64> for Dim {
    fn eq(&self, value: &i64) -> bool {
        self.fixed() == Some(*value)
    }
}

macro_rules! operator {
    ($trait:ident, $method:ident, $body:ident) => {
        impl<T: Into<Dim>> $trait<T> for &Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                self.$body(&other.into())
            }
        }

        impl<T: Into<Dim>> $trait<T> for Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                self.$body(&other.into())
            }
        }
    };
}

operator!(Add, add, plus);
operator!(Sub, sub, minus);
operator!(Mul, mul, times);

impl Neg for &Dim {
    type Output = Dim;
    fn neg(self) -> Dim {
        self.times(&Dim::from(-1))
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = match &self.0 {
            Form::Fixed(value) => return write!(f, "{value}"),
            Form::Sum(terms) => terms,
        };
        for (position, Term { atoms, coefficient }) in terms.iter().rev().enumerate() {
            let sign = if *coefficient < 0 { "-" } else { ["", "+"][usize::from(position > 0)] };
            let number = (atoms.is_empty() || coefficient.unsigned_abs() != 1).then(|| coefficient.unsigned_abs());
            let atoms = atoms.iter().map(|atom| match atom {
                Atom::Symbol(index) => format!("s{index}"),
                Atom::Quotient(a, b) => format!("div({a}, {b})"),
                Atom::Product(a, b) => format!("({a})*({b})"),
            });
            let factors: Vec<String> = number.iter().map(u64::to_string).chain(atoms).collect();
            write!(f, "{sign}{}", factors.join("*"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_expressions_have_one_form() {
        let (a, b) = (Dim::symbol(0), Dim::symbol(1));
        assert_eq!((&a + 1) * (&b - 2), &b * &a - 2 + &b - &a * 2);
        assert_eq!(&a - &a, 0);
    }

    #[test]
    fn exact_division_undoes_a_product_and_refuses_a_remainder() {
        let (a, b) = (Dim::symbol(0) + 1, Dim::symbol(1) * 3 + Dim::symbol(0));
        assert_eq!((&a * &b * 4).exact_div(&(&a * 2)), Some(&b * 2));
        assert_eq!((&a * &b + 1).exact_div(&a), None);
        assert_eq!(a.exact_div(&Dim::ZERO), None);
    }

    #[test]
    fn floor_division_rounds_down_at_every_value() {
        for (scale, shift, divisor) in [(1, -1, 2), (-3, 7, 4), (6, -9, 3), (5, 0, 7)] {
            let quotient = (Dim::symbol(0) * scale + shift).floor_div(&divisor.into());
            for value in 0..20 {
                assert_eq!(quotient.eval(&[value]), (value * scale + shift).div_euclid(divisor));
            }
        }
    }

    #[test]
    fn overflow_saturates() {
        let cube = product(&[Dim::symbol(0), Dim::symbol(0), Dim::symbol(0)]);
        assert_eq!(cube.eval(&[1 << 50]), i64::MAX);
    }
}
