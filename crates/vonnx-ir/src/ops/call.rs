//! A node's attributes and inputs, as definitions read them.

use std::collections::BTreeSet;
use std::ops::Deref;

use crate::builder::{Builder, Result};
use crate::primitive::View;
use crate::symbolic::Dim;
use crate::{Attribute, DType, HostTensor, Node};

macro_rules! getter {
    ($name:ident, $variant:ident, $type:ty, $kind:literal) => {
        pub(crate) fn $name(&self, name: &str) -> Result<Option<&$type>> {
            match self.attributes.get(name) {
                None => Ok(None),
                Some(Attribute::$variant(value)) => Ok(Some(value)),
                Some(Attribute::Unsupported(what)) => bail!("its attribute {name} is {what}"),
                Some(_) => bail!("its attribute {name} must be {}", $kind),
            }
        }
    };
}

impl Node {
    getter!(optional_int, Int, i64, "an integer");
    getter!(optional_float, Float, f32, "a float");
    getter!(optional_string, String, str, "a string");
    getter!(ints, Ints, [i64], "a list of integers");
    getter!(floats, Floats, [f32], "a list of floats");
    getter!(tensor, Tensor, HostTensor, "a tensor");
    getter!(graph, Graph, crate::Graph, "a graph");

    pub(crate) fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.optional_int(name)?.copied().unwrap_or(default))
    }

    pub(crate) fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    pub(crate) fn float(&self, name: &str, default: f32) -> Result<f64> {
        Ok(self.optional_float(name)?.copied().unwrap_or(default).into())
    }

    /// One of `choices`, of which the first is the default.
    pub(crate) fn choice(&self, name: &str, choices: &[&'static str]) -> Result<&'static str> {
        let given = self.optional_string(name)?.unwrap_or(choices[0]);
        match choices.iter().find(|choice| **choice == given) {
            Some(choice) => Ok(choice),
            None => bail!("its {name} is {given:?}, but must be one of {}", choices.join(", ")),
        }
    }

    /// An attribute that names an element type.
    pub(crate) fn dtype_attribute(&self, name: &str) -> Result<Option<DType>> {
        match self.optional_int(name)?.map(|&code| (code, DType::from_onnx(code))) {
            Some((code, None)) => bail!(
                "its attribute {name} asks for {}, which vonnx does not compute in",
                DType::unsupported_name(code)
            ),
            found => Ok(found.and_then(|(_, dtype)| dtype)),
        }
    }
}

pub(super) fn required<T>(attribute: Option<T>, name: &str) -> Result<T> {
    match attribute {
        Some(value) => Ok(value),
        None => bail!("it lacks the attribute {name}"),
    }
}

/// A node and its inputs, whose number and types have been checked.
pub(crate) struct Call<'a> {
    pub node: &'a Node,
    pub views: Vec<Option<View>>,
}

impl Deref for Call<'_> {
    type Target = Node;

    fn deref(&self) -> &Node {
        self.node
    }
}

impl Call<'_> {
    /// An input that the definition requires.
    pub fn input(&self, index: usize) -> &View {
        self.optional(index).expect("required inputs are checked when the model is loaded")
    }

    /// An input of at least this rank.
    pub fn input_of_rank(&self, index: usize, least: usize) -> Result<&View> {
        let input = self.input(index);
        ensure!(input.rank() >= least, "input {index} has rank {}, but needs at least {least}", input.rank());
        Ok(input)
    }

    pub fn optional(&self, index: usize) -> Option<&View> {
        self.views.get(index)?.as_ref()
    }

    /// A call of another node, whose inputs are those with these indices.
    pub fn rearranged<'n>(&self, node: &'n Node, inputs: &[usize]) -> Call<'n> {
        Call { node, views: inputs.iter().map(|&index| self.optional(index).cloned()).collect() }
    }

    pub fn all_inputs(&self) -> Vec<View> {
        self.views.iter().flatten().cloned().collect()
    }

    /// An attribute that names an axis of the first input.
    pub fn axis(&self, name: &str, default: i64) -> Result<usize> {
        axis(self.int(name, default)?, self.input(0).rank())
    }

    /// Sizes that older operator sets give as an attribute and newer ones as an input.
    pub fn dims_or_input(&self, builder: &Builder, name: &str, index: usize) -> Result<Option<Vec<Dim>>> {
        match self.optional(index) {
            Some(input) => builder.read_dims(input).map(Some),
            None => Ok(self.ints(name)?.map(|ints| ints.iter().map(|&int| int.into()).collect())),
        }
    }

    /// The same for axes and the like, which cannot stay symbolic.
    pub fn ints_or_input(&self, builder: &Builder, name: &str, index: usize) -> Result<Option<Vec<i64>>> {
        let dims = self.dims_or_input(builder, name, index)?;
        Ok(dims.map(|dims| dims.iter().map(|dim| builder.specialize(dim)).collect()))
    }
}

/// An axis that may count from the end.
pub(super) fn axis(axis: i64, rank: usize) -> Result<usize> {
    let rank = rank as i64;
    ensure!((-rank..rank).contains(&axis), "axis {axis} is out of range for rank {rank}");
    Ok(axis.rem_euclid(rank) as usize)
}

/// Axes that may count from the end, in ascending order. One that is named twice counts once.
pub(super) fn axis_set(given: &[i64], rank: usize) -> Result<Vec<usize>> {
    let set: BTreeSet<usize> = given.iter().map(|&one| axis(one, rank)).collect::<Result<_>>()?;
    Ok(set.into_iter().collect())
}

/// Distinct axes that may count from the end, for an operator that pairs each with a value or a place.
pub(super) fn axes(given: &[i64], rank: usize) -> Result<Vec<usize>> {
    let axes = given.iter().map(|&one| axis(one, rank)).collect::<Result<Vec<_>>>()?;
    ensure!((0..axes.len()).all(|at| !axes[..at].contains(&axes[at])), "the axes {given:?} name one twice");
    Ok(axes)
}
