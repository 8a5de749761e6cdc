//! A tensor between the stage that made it and those that read it.

use std::sync::Arc;

use super::{Element, Layout, Op};
use crate::DType;
use crate::symbolic::Dim;

/// All that tracing knows of such a tensor. It has symbols of its own, so it says nothing of how it came about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Form {
    /// The weight or the literal that it looks into. `None` stands for the contents of its slot.
    pub(crate) constant: Option<Op>,
    pub(crate) dtype: DType,
    /// Of what it looks into.
    pub(crate) count: Dim,
    pub(crate) layout: Layout,
}

/// A [`Form`] in one run.
#[derive(Clone, Debug)]
pub struct Carried {
    pub(crate) form: Arc<Form>,
    pub(crate) symbols: Vec<i64>,
    /// One for each symbol.
    pub(crate) sources: Vec<Source>,
    /// Of the elements that it looks into, unless they are constant.
    pub(crate) memory: Option<Source>,
}

/// Where in a run something first appeared, with the number of the stage. What has one source is the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    Symbol { stage: usize, index: usize },
    Given { stage: usize, slot: usize },
    Export { stage: usize, index: usize },
}

impl Form {
    pub(crate) fn renamed(&self, rename: &mut dyn FnMut(usize) -> usize) -> Form {
        let mut each = |dims: &[Dim]| dims.iter().map(|dim| dim.renamed(rename)).collect();
        let (shape, strides) = (each(&self.layout.shape), each(&self.layout.strides));
        let (offset, count) = (self.layout.offset.renamed(rename), self.count.renamed(rename));
        let element = |element: &Element| match element {
            Element::Int(dim) => Element::Int(dim.renamed(rename)),
            Element::Float(_) => element.clone(),
        };
        let constant = match &self.constant {
            Some(Op::Literal(elements)) => Some(Op::Literal(elements.iter().map(element).collect())),
            other => other.clone(),
        };
        Form { constant, dtype: self.dtype, count, layout: Layout::new(shape, strides, offset) }
    }
}

impl Carried {
    /// The count, the offset, and then each axis' size and stride.
    pub(crate) fn placement(&self) -> impl Iterator<Item = i64> {
        let Form { count, layout, .. } = &*self.form;
        let axes = layout.shape.iter().zip(&layout.strides).flat_map(|(size, stride)| [size, stride]);
        [count, &layout.offset].into_iter().chain(axes).map(|dim| dim.eval(&self.symbols))
    }
}
