//! Einsum, as a chain of matrix products.

use std::collections::BTreeMap;

use super::call::required;
use super::prelude::*;
use crate::builder::Coordinate;

pub(super) const OPERATORS: &[Operator] =
    &[operator("Einsum", 1..=ANY, |site| Equation::parse(site).and(numbers(site)), einsum)];

/// The name of an axis. The order is that of an implicit output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// One of the axes that the ellipsis stands for.
    Broadcast(usize),
    Letter(char),
}

/// The letters of one operand, and how many of them come before its ellipsis.
struct Term {
    letters: Vec<char>,
    ellipsis: Option<usize>,
}

struct Equation {
    inputs: Vec<Term>,
    output: Term,
}

impl Term {
    fn parse(text: &str) -> Result<Term> {
        let letters: Vec<char> = text.replacen("...", "", 1).chars().collect();
        ensure!(letters.iter().all(char::is_ascii_alphabetic), "its equation has the malformed term {text:?}");
        Ok(Term { letters, ellipsis: text.find("...") })
    }

    /// The ellipsis stands for these broadcast axes.
    fn labels(&self, broadcast: std::ops::Range<usize>) -> Vec<Label> {
        let mut labels: Vec<Label> = self.letters.iter().copied().map(Label::Letter).collect();
        if let Some(at) = self.ellipsis {
            labels.splice(at..at, broadcast.map(Label::Broadcast));
        }
        labels
    }
}

impl Equation {
    fn parse(node: &Node) -> Result<Equation> {
        let text = required(node.optional_string("equation")?, "equation")?.replace(' ', "");
        let (left, right) = text.split_once("->").map_or((&text[..], None), |(left, right)| (left, Some(right)));
        let inputs = left.split(',').map(Term::parse).collect::<Result<Vec<_>>>()?;
        let given = node.inputs.iter().flatten().count();
        ensure!(inputs.len() == given, "its equation {text:?} has {} terms for {given} inputs", inputs.len());
        let uses = |letter: char| left.matches(letter).count();
        let output = match right {
            Some(right) => Term::parse(right)?,
            None => {
                Term { letters: ('A'..='Z').chain('a'..='z').filter(|&c| uses(c) == 1).collect(), ellipsis: Some(0) }
            }
        };
        for (index, &letter) in output.letters.iter().enumerate() {
            let is_valid = uses(letter) > 0 && !output.letters[..index].contains(&letter);
            ensure!(is_valid, "the output of its equation {text:?} repeats {letter}, or has it from no input");
        }
        Ok(Equation { inputs, output })
    }
}

/// A tensor whose axes have distinct labels. It is broadcast along the labels that it lacks.
struct Factor {
    view: View,
    labels: Vec<Label>,
}

type Sizes = BTreeMap<Label, Dim>;

fn shape_of(labels: &[Label], sizes: &Sizes) -> Vec<Dim> {
    labels.iter().map(|label| sizes[label].clone()).collect()
}

impl Factor {
    /// Drops the axes that broadcast, and takes the diagonal of those that share a label.
    fn new(b: &Builder, x: &View, labels: &[Label], sizes: &Sizes) -> Result<Factor> {
        let (broadcast, real): (Vec<usize>, Vec<usize>) =
            (0..x.rank()).partition(|&axis| !b.equal(&x.shape()[axis], &sizes[&labels[axis]]));
        let mut distinct = Vec::new();
        let coordinate = |axis: usize| {
            Coordinate::Axis(distinct.iter().position(|&label| label == labels[axis]).unwrap_or_else(|| {
                distinct.push(labels[axis]);
                distinct.len() - 1
            }))
        };
        let coordinates: Vec<_> = real.into_iter().map(coordinate).collect();
        let view = b.take(&b.squeeze(x, &broadcast)?, &shape_of(&distinct, sizes), &coordinates)?;
        Ok(Factor { view, labels: distinct })
    }

    /// Sums over the axes that are not needed.
    fn keep(self, b: &Builder, is_needed: impl Fn(&Label) -> bool) -> Result<Factor> {
        let summed: Vec<usize> = (0..self.labels.len()).filter(|&axis| !is_needed(&self.labels[axis])).collect();
        if summed.is_empty() {
            return Ok(self);
        }
        let sum = b.narrow(&b.sum(&b.widen(&self.view), &summed)?, self.view.dtype());
        Ok(Factor { view: b.squeeze(&sum, &summed)?, labels: self.labels.into_iter().filter(is_needed).collect() })
    }

    /// With an axis for each of `order`, which includes all its labels.
    fn arranged(&self, b: &Builder, order: &[Label]) -> Result<View> {
        let places = order.iter().map(|wanted| self.labels.iter().position(|label| label == wanted));
        let view = b.permute(&self.view, &places.clone().flatten().collect::<Vec<_>>())?;
        let missing = places.enumerate().filter(|(_, place)| place.is_none());
        Ok(missing.fold(view, |view, (axis, _)| b.unsqueeze(&view, axis)))
    }

    fn times(&self, b: &Builder, other: &Factor, sizes: &Sizes, is_needed: impl Fn(&Label) -> bool) -> Result<Factor> {
        let (shared, rows): (Vec<Label>, Vec<Label>) = self.labels.iter().partition(|own| other.labels.contains(own));
        let (batch, summed): (Vec<Label>, Vec<Label>) = shared.iter().partition(|label| is_needed(label));
        let columns: Vec<Label> = other.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
        let labels = [&batch[..], &rows, &columns].concat();
        if summed.is_empty() {
            return Ok(Factor { view: b.mul(self.arranged(b, &labels)?, other.arranged(b, &labels)?)?, labels });
        }
        let matrices = |factor: &Factor, down: &[Label], across: &[Label]| {
            let mut shape = shape_of(&batch, sizes);
            shape.extend([down, across].map(|labels| product(&shape_of(labels, sizes))));
            b.reshape(&factor.arranged(b, &[&batch, down, across].concat())?, &shape)
        };
        let result = b.matmul(&matrices(self, &rows, &summed)?, &matrices(other, &summed, &columns)?)?;
        Ok(Factor { view: b.reshape(&result, &shape_of(&labels, sizes))?, labels })
    }
}

fn einsum(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (equation, mut inputs, dtype) = (Equation::parse(call)?, call.all_inputs(), call.input(0).dtype());
    // Partial results are stored, and may overflow 16 bits where the whole does not.
    if inputs.len() > 2 {
        inputs.iter_mut().for_each(|x| *x = b.widen(x));
    }
    let mut extras = Vec::new();
    for (index, (term, x)) in equation.inputs.iter().zip(&inputs).enumerate() {
        let extra = x.rank().checked_sub(term.letters.len()).filter(|&extra| extra == 0 || term.ellipsis.is_some());
        let Some(extra) = extra else { bail!("input {index} has rank {}, which does not fit its term", x.rank()) };
        extras.push(extra);
    }
    let most = extras.iter().copied().max().unwrap_or(0);
    let labels: Vec<_> = equation.inputs.iter().zip(extras).map(|(term, own)| term.labels(most - own..most)).collect();
    let mut sizes = Sizes::new();
    for (label, size) in labels.iter().zip(&inputs).flat_map(|(labels, x)| labels.iter().zip(x.shape())) {
        let known = sizes.get(label).unwrap_or(size).clone();
        sizes.insert(*label, b.broadcast_shape(&[&[known], std::slice::from_ref(size)])?.remove(0));
    }
    let factors = inputs.iter().zip(&labels).map(|(x, labels)| Factor::new(b, x, labels, &sizes));
    let (mut rest, output) = (factors.collect::<Result<Vec<_>>>()?, equation.output.labels(0..most));

    let mut result = rest.remove(0);
    while !rest.is_empty() {
        // Any order is right. Taking the factor that adds the least avoids needless outer products.
        let growth = |factor: &Factor| {
            let unshared = |a: &Factor, other: &Factor| {
                b.typical(&product(a.labels.iter().filter(|own| !other.labels.contains(own)).map(|own| &sizes[own])))
            };
            unshared(factor, &result).saturating_mul(unshared(&result, factor))
        };
        let next = rest.remove((0..rest.len()).min_by_key(|&index| growth(&rest[index])).expect("there is a factor"));
        let is_needed = |label: &Label| output.contains(label) || rest.iter().any(|later| later.labels.contains(label));
        let left = result.keep(b, |label| is_needed(label) || next.labels.contains(label))?;
        let right = next.keep(b, |label| is_needed(label) || left.labels.contains(label))?;
        result = left.times(b, &right, &sizes, is_needed)?;
    }
    let result = result.keep(b, |label| output.contains(label))?.arranged(b, &output)?;
    Ok(vec![b.narrow(&b.expand(&result, &shape_of(&output, &sizes))?, dtype)])
}
