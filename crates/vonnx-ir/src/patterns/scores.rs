//! What lies between `q k` and attention's softmax: any chain of scales, biases, masked fills and a tanh cap.

use super::look::Look;
use crate::DType;
use crate::builder::Builder;
use crate::miss::{Match, require};
use crate::primitive::{Function, Masking, View};

/// How many tensors a search looks at. Exporters put a few between the product and the softmax.
const MOST_VISITS: usize = 64;

/// A scale outside this range is applied to the queries, where the kernel's arithmetic does not depend on it.
const ORDINARY_SCALES: std::ops::Range<f64> = 1e-6..1e6;

pub(super) enum Transform {
    /// `Mul`, `Div`, `Add` or `Sub`, with this as the second operand.
    Apply(Function, View),
    Tanh,
    /// The scores become `value` where the condition is `when`.
    Fill {
        condition: View,
        when: bool,
        value: View,
    },
}

/// The queries, the transposed keys, and the transforms in the order in which they are taken.
pub(super) fn find(look: Look, scores: &View) -> Option<([View; 2], Vec<Transform>)> {
    search(look, scores, &mut 0)
}

fn search(look: Look, scores: &View, visits: &mut usize) -> Option<([View; 2], Vec<Transform>)> {
    *visits += 1;
    if let Some(factors) = look.factors(scores) {
        return Some((factors, Vec::new()));
    }
    let (function, x) = look.function(scores).filter(|_| *visits < MOST_VISITS)?;
    let apply = |at: usize| (at, Transform::Apply(function, x[1 - at].clone()));
    let fill = |at: usize| (at, Transform::Fill { condition: x[0].clone(), when: at == 2, value: x[3 - at].clone() });
    let choices = match function {
        Function::Add | Function::Mul => vec![apply(0), apply(1)],
        Function::Sub | Function::Div => vec![apply(0)],
        Function::Tanh => vec![(0, Transform::Tanh)],
        Function::Select => vec![fill(2), fill(1)],
        _ => return None,
    };
    choices.into_iter().find_map(|(at, transform)| {
        let (factors, mut transforms) = search(look, &x[at], visits)?;
        transforms.push(transform);
        Some((factors, transforms))
    })
}

impl Transform {
    pub fn tensors(&mut self) -> Vec<&mut View> {
        match self {
            Transform::Apply(_, operand) => vec![operand],
            Transform::Tanh => Vec::new(),
            Transform::Fill { condition, value, .. } => vec![condition, value],
        }
    }
}

/// `bias + cap * tanh(scale * q k / cap)`, but `bias` alone where `hidden` is true. That is what the kernel computes.
pub(super) struct Scores {
    pub query: View,
    pub scale: f64,
    pub cap: Option<f64>,
    bias: Option<View>,
    hidden: Option<View>,
    /// The bias is zero but where the scores are hidden, and is not zero there.
    only_fills: bool,
    /// If the only fill came last, after a bias, and has one value: that bias, and the value.
    before_fill: Option<(View, f64)>,
}

impl Scores {
    pub fn new(query: View, scale: f64) -> Scores {
        Scores { query, scale, cap: None, bias: None, hidden: None, only_fills: true, before_fill: None }
    }

    /// The transform's tensors are `[batch, heads, queries, keys]`.
    pub fn take(&mut self, b: &Builder, transform: Transform) -> Match<()> {
        match transform {
            Transform::Apply(function @ (Function::Mul | Function::Div), factor) => {
                self.multiply(b, function, &factor)?
            }
            // PyTorch exports `baddbmm` with a term of zeros.
            Transform::Apply(_, term) if b.uniform_value(&term) == Some(0.0) => {}
            Transform::Apply(function, term) => {
                (self.only_fills, self.before_fill) = (false, None);
                self.bias = Some(match &self.bias {
                    Some(bias) => b.binary(function, b.widen(bias), b.widen(&term))?,
                    None if function == Function::Sub => b.unary(Function::Neg, &term),
                    None => term,
                });
            }
            Transform::Tanh => {
                require(self.bias.is_none() && self.cap.is_none(), "a bias, a mask or a cap comes before a tanh")?;
                self.cap = Some(1.0);
            }
            // Exporters fold a mask that hides nothing to a constant, but keep its fill.
            Transform::Fill { condition, when, .. } if b.uniform_value(&condition) == Some(f64::from(!when)) => {}
            Transform::Fill { condition, when, value } => {
                self.only_fills &= b.uniform_value(&value).is_some_and(|value| value.abs() >= 1.0);
                self.before_fill = self.bias.clone().zip(b.uniform_value(&value)).filter(|_| self.hidden.is_none());
                let (value, kept) = match &self.bias {
                    Some(bias) => (b.widen(&value), b.widen(bias)),
                    None => (value.clone(), b.full(value.dtype, &[], 0)?),
                };
                self.bias =
                    Some(if when { b.select(&condition, value, kept) } else { b.select(&condition, kept, value) }?);
                let hidden = if when { condition } else { b.unary(Function::Not, &condition) };
                self.hidden = Some(self.hidden.take().map_or(Ok(hidden.clone()), |earlier| b.or(earlier, hidden))?);
            }
        }
        Ok(())
    }

    fn multiply(&mut self, b: &Builder, function: Function, factor: &View) -> Match<()> {
        if let Some(scale) = ordinary_scale(b, function, factor) {
            (self.scale, self.cap) = (self.scale * scale, self.cap.map(|cap| cap * scale));
        } else {
            let is_by_query = factor.layout.strides[3] == 0 && self.cap.is_none();
            require(is_by_query, "the scores are scaled by a tensor, for each key or after a tanh")?;
            let scaled =
                b.binary(function, b.widen(&self.query), b.widen(&b.unsqueeze(&factor.select(&[0, 1, 2]), 3)))?;
            self.query = b.narrow(&scaled, self.query.dtype);
        }
        self.only_fills &= self.bias.is_none();
        self.before_fill = None;
        self.bias = self.bias.take().map(|bias| b.binary(function, b.widen(&bias), b.widen(factor))).transpose()?;
        Ok(())
    }

    pub fn mask(&self, b: &Builder) -> Match<(Option<View>, Masking)> {
        require(self.bias.iter().all(|bias| bias.dtype != DType::F64), "a mask is of float64")?;
        Ok(match (&self.bias, &self.hidden, &self.before_fill) {
            (Some(bias), Some(_), _) if self.only_fills => (Some(bias.clone()), Masking::Replaces),
            (_, Some(hidden), Some((bias, fill))) => {
                (Some(b.filling_mask(bias, hidden)?), Masking::AddsOrFills((*fill as f32).to_bits()))
            }
            (Some(bias), Some(hidden), None) => (Some(b.mixed_mask(bias, hidden)?), Masking::AddsOrReplaces),
            (bias, ..) => (bias.clone(), Masking::Adds),
        })
    }
}

/// The constant by which a `Mul` or a `Div` multiplies, if the kernel can take it as its scale.
pub(super) fn ordinary_scale(b: &Builder, function: Function, operand: &View) -> Option<f64> {
    let value = b.uniform_value(operand).filter(|value| ORDINARY_SCALES.contains(value))?;
    [(Function::Mul, value), (Function::Div, 1.0 / value)]
        .into_iter()
        .find_map(|(own, scale)| (own == function).then_some(scale))
}
