//! The definitions of ONNX's operators.
//!
//! Each has a rule that accepts or declines a node by its attributes and types, and a function that lowers it.
//! The support query and the table in the docs come from the same definitions.

mod activation;
mod arithmetic;
mod attention;
mod bit_packing;
mod bitsandbytes;
mod block_quantized;
mod blocks;
mod call;
pub(crate) mod causal_conv;
mod control;
mod convolution;
mod cumulative;
mod decoder_masked;
mod einsum;
pub(crate) mod experts;
mod fused_layers;
mod fused_vision;
mod gated;
pub(crate) mod group_query;
mod heads;
mod indexing;
mod integer_products;
pub(crate) mod internal;
mod linear;
pub(crate) mod linear_attention;
mod logic;
mod minifloat;
mod multi_head;
mod ngrams;
mod normalization;
mod optionals;
mod padding;
mod pooling;
mod quantize;
mod quantized_cache;
mod quantized_layers;
mod random;
mod recurrent;
mod reduction;
mod regions;
mod resize;
mod retired;
pub(crate) mod rotary;
mod sampling;
pub(crate) mod scan;
mod scatter;
mod selection;
pub(crate) mod sequences;
mod shape;
mod signal;
pub(crate) mod sliding;
mod softmax;
mod taps;
mod transcendental;
mod transposed;
mod types;
mod windowed_cache;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

pub(crate) use call::Call;
pub use sequences::SequenceStep;
pub use types::{check, infer_types};

use crate::builder::{Builder, Result};
use crate::primitive::View;
use crate::{DType, Node};

/// What every file of definitions uses.
mod prelude {
    pub(crate) use super::call::Call;
    pub(super) use super::types::*;
    pub(super) use super::{ANY, MICROSOFT, Operator, operator};
    pub(crate) use crate::builder::{Builder, Result};
    pub(crate) use crate::primitive::{Function, Reduction, View};
    pub(crate) use crate::symbolic::{Dim, product};
    pub(crate) use crate::{DType, Node};
}

const FAMILIES: &[&[Operator]] = &[
    activation::OPERATORS,
    arithmetic::OPERATORS,
    attention::OPERATORS,
    bit_packing::OPERATORS,
    bitsandbytes::OPERATORS,
    block_quantized::OPERATORS,
    blocks::OPERATORS,
    causal_conv::OPERATORS,
    control::OPERATORS,
    convolution::OPERATORS,
    cumulative::OPERATORS,
    decoder_masked::OPERATORS,
    einsum::OPERATORS,
    experts::OPERATORS,
    fused_layers::OPERATORS,
    fused_vision::OPERATORS,
    gated::OPERATORS,
    group_query::OPERATORS,
    indexing::OPERATORS,
    integer_products::OPERATORS,
    linear::OPERATORS,
    linear_attention::OPERATORS,
    logic::OPERATORS,
    multi_head::OPERATORS,
    ngrams::OPERATORS,
    normalization::OPERATORS,
    optionals::OPERATORS,
    padding::OPERATORS,
    pooling::OPERATORS,
    quantize::OPERATORS,
    quantized_layers::OPERATORS,
    random::OPERATORS,
    recurrent::OPERATORS,
    reduction::OPERATORS,
    regions::OPERATORS,
    resize::OPERATORS,
    retired::OPERATORS,
    rotary::OPERATORS,
    sampling::OPERATORS,
    scatter::OPERATORS,
    selection::OPERATORS,
    sequences::OPERATORS,
    shape::OPERATORS,
    signal::OPERATORS,
    softmax::OPERATORS,
    transcendental::OPERATORS,
    transposed::OPERATORS,
];

/// A newer operator set may change what a node means, so its nodes are declined.
pub const NEWEST_OPSET: i64 = 29;

/// The domain of ONNX Runtime's own operators.
const MICROSOFT: &str = "com.microsoft";

/// No limit on the number of inputs.
const ANY: usize = usize::MAX;

/// The axes of a weight that a product sums over and those that it keeps, each outermost first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MatrixAxes {
    pub summed: Vec<usize>,
    pub kept: Vec<usize>,
}

/// A weight as a matrix, once some of its axes are split and some reversed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arrangement {
    pub shape: Vec<usize>,
    pub reversed: Vec<usize>,
    pub axes: MatrixAxes,
}

type TypeRule = fn(&types::Site) -> Result<Vec<DType>>;
type Lowering = fn(&Builder, &Call) -> Result<Vec<View>>;
type MatrixRule = fn(&Node, usize) -> Option<MatrixAxes>;
type ArrangementRule = fn(&Node, &[usize]) -> Option<Arrangement>;

#[derive(Debug)]
pub struct Operator {
    pub domain: &'static str,
    pub name: &'static str,
    /// The oldest version that the definition follows.
    pub since: i64,
    /// What it declines, for the docs.
    pub limits: &'static str,
    /// The inputs before the range's start are required.
    inputs: RangeInclusive<usize>,
    types: TypeRule,
    pub(crate) lower: Lowering,
    /// For the input with this index, how a weight of a given rank is read as a matrix.
    pub(crate) matrix: Option<(usize, MatrixRule)>,
    /// Goes before that rule, for the shapes that it knows better.
    arranged: Option<ArrangementRule>,
    /// If the matrix has 8 bits, the input that is its zero point.
    pub(crate) zero_point: Option<usize>,
    /// Its inputs and outputs may be [containers](crate::container).
    pub(crate) takes_containers: bool,
}

/// `types` gives a type, and `lower` a tensor, for each output up to the last that the node asks for.
const fn operator(name: &'static str, inputs: RangeInclusive<usize>, types: TypeRule, lower: Lowering) -> Operator {
    Operator {
        domain: "",
        name,
        since: 1,
        limits: "",
        inputs,
        types,
        lower,
        matrix: None,
        arranged: None,
        zero_point: None,
        takes_containers: false,
    }
}

impl Operator {
    const fn domain(self, domain: &'static str) -> Operator {
        Operator { domain, ..self }
    }

    const fn since(self, since: i64) -> Operator {
        Operator { since, ..self }
    }

    const fn limits(self, limits: &'static str) -> Operator {
        Operator { limits, ..self }
    }

    const fn matrix(self, input: usize, rule: MatrixRule) -> Operator {
        Operator { matrix: Some((input, rule)), ..self }
    }

    const fn arranged(self, rule: ArrangementRule) -> Operator {
        Operator { arranged: Some(rule), ..self }
    }

    const fn zero_point(self, input: usize) -> Operator {
        Operator { zero_point: Some(input), ..self }
    }

    const fn on_containers(self) -> Operator {
        Operator { takes_containers: true, ..self }
    }

    /// How it reads a weight of this shape as its matrix.
    pub(crate) fn arrangement(&self, node: &Node, shape: &[usize]) -> Option<Arrangement> {
        self.arranged.and_then(|rule| rule(node, shape)).or_else(|| {
            Some(Arrangement { axes: self.matrix?.1(node, shape.len())?, shape: shape.to_vec(), reversed: Vec::new() })
        })
    }
}

pub fn operators() -> impl Iterator<Item = &'static Operator> {
    FAMILIES.iter().copied().flatten()
}

pub(crate) fn find(node: &Node) -> Option<&'static Operator> {
    if node.custom.is_some() {
        return Some(&control::CUSTOM);
    }
    if let Some(own) = internal::OPERATORS.iter().find(|own| node.is_internal && own.name == node.op_type) {
        return Some(own);
    }
    static BY_NAME: LazyLock<HashMap<&str, Vec<&Operator>>> = LazyLock::new(|| {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        operators().for_each(|operator| by_name.entry(operator.name).or_default().push(operator));
        by_name
    });
    BY_NAME.get(node.op_type.as_str())?.iter().copied().find(|operator| operator.domain == node.domain)
}
