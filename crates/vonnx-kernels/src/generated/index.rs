//! Positions in a primitive, kept as sums so that most divisions cancel and neighbouring loads merge.
//!
//! A thread may compute four neighbouring elements, its lanes, each by scalar code of its own. Where their positions
//! are `base + lane` with `base` a multiple of 4, their loads come out as one.

use vonnx_ir::primitive::Layout;
use vonnx_ir::symbolic::Dim;

use super::emitter::Emitter;
use super::fields::Field;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Index {
    terms: Vec<Term>,
    offset: Dim,
}

/// `(name + lane) * stride`, where `name + lane` is below `extent`. With a lane, `name` is a multiple of 4.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Term {
    name: String,
    lane: Option<usize>,
    extent: Dim,
    stride: Dim,
}

impl Index {
    pub fn variable(name: &str, lane: Option<usize>, extent: &Dim) -> Index {
        let term = Term { name: name.to_owned(), lane, extent: extent.clone(), stride: Dim::ONE };
        Index { terms: vec![term], offset: Dim::ZERO }
    }

    pub fn has_offset(&self) -> bool {
        self.offset != 0
    }

    /// `self + other * stride`.
    pub fn plus(mut self, other: Index, stride: &Dim) -> Index {
        if *stride != 0 {
            self.offset = self.offset + other.offset * stride;
            self.terms.extend(other.terms.into_iter().map(|term| Term { stride: term.stride * stride, ..term }));
        }
        self
    }

    /// The parts `high` and `low` of `high * divisor + low`, taking as much into `high` as divides evenly.
    fn split(&self, divisor: &Dim) -> (Index, Index) {
        let carried = match (self.offset.fixed(), divisor.fixed()) {
            (Some(_), Some(1..)) => self.offset.floor_div(divisor),
            _ => self.offset.exact_div(divisor).unwrap_or(Dim::ZERO),
        };
        let mut low = Index { terms: Vec::new(), offset: &self.offset - &carried * divisor };
        let mut high = Index { terms: Vec::new(), offset: carried };
        for term in &self.terms {
            match term.stride.exact_div(divisor) {
                Some(stride) => high.terms.push(Term { stride, ..term.clone() }),
                None => low.terms.push(term.clone()),
            }
        }
        (high, low)
    }

    /// The largest `unit` that divides `divisor`, with `high` and `low` of `high * unit + low`, where `low` is within it.
    fn split_within(&self, divisor: &Dim) -> Option<(Dim, Index, Index)> {
        let units = self.terms.iter().map(|term| &term.stride);
        let units = units.filter(|&unit| *unit != 1 && unit.is_never_negative() && divisor.exact_div(unit).is_some());
        let splits = units.map(|unit| (unit, self.split(unit)));
        let splits = splits.filter(|(unit, (high, low))| high.is_never_negative() && low.is_always_within(unit));
        splits.min_by_key(|(_, (high, _))| high.terms.len()).map(|(unit, (high, low))| (unit.clone(), high, low))
    }

    fn is_never_negative(&self) -> bool {
        self.offset.is_never_negative() && self.terms.iter().all(|term| term.stride.is_never_negative())
    }

    /// Its bound, if it is never negative.
    fn greatest(&self) -> Dim {
        self.terms.iter().fold(self.offset.clone(), |sum, term| sum + (&term.extent - 1) * &term.stride)
    }

    fn is_always_within(&self, size: &Dim) -> bool {
        self.is_never_negative() && (size - 1 - self.greatest()).is_never_negative()
    }
}

impl Emitter<'_> {
    pub fn index_type(&self) -> &'static str {
        if self.options.wide { "uint64_t" } else { "uint" }
    }

    /// A size in the index type. Negative strides wrap, and so do the sums that they are in.
    pub fn size(&mut self, dim: &Dim) -> String {
        let misdivides = self.options.wide && self.request.source.target.profile().workarounds.misdivides_by_constants;
        self.number(dim, self.options.bakes_sizes && !misdivides)
    }

    fn number(&mut self, dim: &Dim, may_bake: bool) -> String {
        match (dim.fixed().filter(|&value| may_bake || value == 0), self.options.wide) {
            (Some(value), false) => format!("{}u", value as u32),
            (Some(value), true) => format!("{}ul", value as u64),
            (None, false) => self.interface.field(Field::Uint(dim.clone())),
            (None, true) => self.interface.field(Field::Uint64(dim.clone())),
        }
    }

    /// A variable that holds the index.
    pub fn position(&mut self, index: &Index) -> String {
        let mut addends = Vec::new();
        for Term { name, lane, stride, .. } in &index.terms {
            let variable = lane.filter(|&lane| lane > 0).map_or(name.clone(), |lane| format!("({name} + {lane}u)"));
            addends.push(if *stride == 1 { variable } else { format!("{variable} * {}", self.size(stride)) });
        }
        if index.offset != 0 || addends.is_empty() {
            // As an argument it lets the parts of a concatenation, or of a split, share a shader.
            addends.push(self.number(&index.offset, false));
        }
        self.bind(self.index_type(), addends.join(" + "))
    }

    /// The index as a multiple of 4 and a lane, if it is that and `also` is a multiple of 4.
    pub fn split_lane(&mut self, index: &Index, also: &Dim) -> Option<(Index, usize)> {
        let at = index.terms.iter().position(|term| term.lane.is_some() && term.stride == 1)?;
        let mut base = index.clone();
        let lane = base.terms[at].lane.take()?;
        let others = base.terms.iter().enumerate().filter(|(other, _)| *other != at).map(|(_, term)| term);
        if others.clone().any(|term| term.lane.is_some() && term.name == base.terms[at].name) {
            return None;
        }
        let sizes: Vec<&Dim> = others.map(|term| &term.stride).chain([&base.offset, also]).collect();
        self.assume_multiples(&sizes).then_some((base, lane))
    }

    /// Whether the sizes may be multiples of 4. If so, the code is used only when they are.
    pub fn assume_multiples(&mut self, sizes: &[&Dim]) -> bool {
        let unproven: Vec<Dim> =
            sizes.iter().filter(|size| size.exact_div(&4.into()).is_none()).map(|size| (*size).clone()).collect();
        if unproven.iter().any(|size| size.fixed().is_some()) {
            return false;
        }
        for size in unproven {
            if !self.interface.multiples.contains(&size) {
                self.interface.multiples.push(size);
            }
        }
        true
    }

    /// Where a layout puts the element at a row-major position.
    pub fn locate(&mut self, layout: &Layout, position: &Index) -> Index {
        let runs = layout.runs();
        let mut located = Index { terms: Vec::new(), offset: layout.offset.clone() };
        let (mut position, mut inner) = (position.clone(), Dim::ONE);
        for (axis, (size, stride)) in runs.iter().enumerate().rev() {
            // Without the axes that cancel, the lanes of a row kernel may share their divisions.
            let (high, low) = position.split(&inner);
            if low.is_always_within(&inner) {
                (position, inner) = (high, Dim::ONE);
            }
            if *stride != 0 {
                let extent = runs[..=axis].iter().fold(Dim::ONE, |extent, (size, _)| extent * size);
                let quotient = self.divide(&position, &inner, &extent);
                located = located.plus(if axis == 0 { quotient } else { self.remainder(&quotient, size) }, stride);
            }
            inner = inner * size;
        }
        located
    }

    /// `index / divisor`, which is known to be below `extent`.
    pub fn divide(&mut self, index: &Index, divisor: &Dim, extent: &Dim) -> Index {
        let (high, low) = index.split(divisor);
        if low.is_always_within(divisor) {
            return high;
        }
        // Leaving a column out keeps the quotient the same in all of its row.
        if let Some((unit, high, _)) = index.split_within(divisor) {
            return self.divide(&high, &divisor.floor_div(&unit), extent);
        }
        // Dividing only the low part keeps a column's quotient the same in every row.
        let low_extent = (low.greatest() + 1).exact_div(divisor).filter(|_| low.is_never_negative());
        let (whole, rest, extent) = match &low_extent {
            Some(low_extent) => (Some(high), &low, low_extent),
            None => (None, index, extent),
        };
        let dividend = self.split_lane(rest, divisor).map_or(rest.clone(), |(base, _)| base);
        let dividend = self.position(&dividend);
        let quotient = Index::variable(&self.quotient(&dividend, divisor), None, extent);
        whole.into_iter().fold(quotient, |quotient, whole| quotient.plus(whole, &Dim::ONE))
    }

    fn remainder(&mut self, index: &Index, size: &Dim) -> Index {
        let (_, low) = index.split(size);
        if low.is_always_within(size) {
            return low;
        }
        let dividend = if low.is_never_negative() { &low } else { index };
        if let Some((unit, high, low)) = dividend.split_within(size) {
            return low.plus(self.remainder(&high, &size.floor_div(&unit)), &unit);
        }
        let (dividend, lane) =
            self.split_lane(dividend, size).map_or((dividend.clone(), None), |(base, lane)| (base, Some(lane)));
        let dividend = self.position(&dividend);
        Index::variable(&self.modulo(&dividend, size), lane, size)
    }

    /// `dividend / divisor` in the index type. No GPU has an instruction for it.
    pub fn quotient(&mut self, dividend: &str, divisor: &Dim) -> String {
        // Code for an empty tensor never runs, but a compiler refuses to divide by a constant 0.
        let divisor = if *divisor == 0 { &Dim::ONE } else { divisor };
        let quotient = match self.options.wide || (self.options.bakes_sizes && divisor.fixed().is_some()) {
            true => format!("{dividend} / {}", self.size(divisor)),
            false => {
                format!("e_index_quotient({dividend}, {})", self.interface.field(Field::Reciprocal(divisor.clone())))
            }
        };
        self.bind(self.index_type(), quotient)
    }

    pub fn modulo(&mut self, dividend: &str, divisor: &Dim) -> String {
        let rest = format!("{dividend} - {} * {}", self.quotient(dividend, divisor), self.size(divisor));
        self.bind(self.index_type(), rest)
    }
}
