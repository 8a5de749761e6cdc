//! Walks over every symbol in an expression.

use super::dim::{Atom, Dim, Term};

impl Dim {
    /// How many terms and factors it has at all depths, which is what evaluating, hashing or comparing it costs.
    pub(crate) fn complexity(&self) -> usize {
        let atom = |atom: &Atom| match atom {
            Atom::Symbol(_) => 1,
            Atom::Quotient(a, b) | Atom::Product(a, b) => 1 + a.complexity() + b.complexity(),
        };
        self.symbolic_terms().iter().map(|term| 1 + term.atoms.iter().map(atom).sum::<usize>()).sum()
    }

    /// The same expression over other symbols.
    pub(crate) fn renamed(&self, rename: &mut dyn FnMut(usize) -> usize) -> Dim {
        if self.fixed().is_some() {
            return self.clone();
        }
        let term = |term: &Term| {
            let atom = |atom: &Atom| match atom {
                Atom::Symbol(index) => Atom::Symbol(rename(*index)),
                Atom::Quotient(a, b) => Atom::Quotient(a.renamed(rename), b.renamed(rename)),
                Atom::Product(a, b) => Atom::product(a.renamed(rename), b.renamed(rename)),
            };
            let mut atoms: Vec<Atom> = term.atoms.iter().map(atom).collect();
            atoms.sort();
            Term { atoms, coefficient: term.coefficient }
        };
        Dim::from_terms(self.symbolic_terms().iter().map(term).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::symbolic::product;

    #[test]
    fn renaming_gives_the_form_that_the_new_symbols_would_have() {
        let of = |a: usize, b: usize| (Dim::symbol(a) * Dim::symbol(b) + Dim::symbol(a)).floor_div(&3.into()) - 1;
        assert_eq!(of(0, 1).renamed(&mut |index| [5, 2][index]), of(5, 2));
        assert_eq!(of(0, 1).renamed(&mut |_| 4), of(4, 4));
    }

    #[test]
    fn a_product_of_many_sums_stays_small_and_keeps_its_value_and_sign() {
        for shift in [1, -1] {
            let sums: Vec<Dim> = (0..32).map(|index| Dim::symbol(index) + shift).collect();
            let (all, mut values) = (product(&sums), [2; 32]);
            values[0] = 0;
            assert!(all.complexity() < 10_000);
            assert_eq!(all.eval(&values), shift * (2 + shift).pow(31));
            assert_eq!(all.floor_div(&2.into()).eval(&values), all.eval(&values).div_euclid(2));
            assert_eq!([all.is_never_negative(), all.floor_div(&2.into()).is_never_negative()], [shift > 0; 2]);
        }
    }
}
