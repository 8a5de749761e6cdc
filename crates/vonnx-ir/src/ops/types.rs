//! Decides whether a node can run, and infers the types of its outputs.

use std::collections::HashSet;
use std::ops::Deref;

use super::{NEWEST_OPSET, find, minifloat};
use crate::builder::{Result, Stop};
use crate::{DType, Features, Graph, Node, ValueId};

/// Whether vonnx can run a node of `graph`, and if not, why. The types of the node's inputs must be known.
pub fn check(graph: &Graph, node: &Node, features: &Features) -> Result<(), String> {
    output_types(node, &|id| graph.value(id).dtype, features)
        .map(drop)
        .map_err(|stop| blame_type(graph, node).unwrap_or(stop.into_cause()))
}

/// Names a value of the node's whose type vonnx lacks.
fn blame_type(graph: &Graph, node: &Node) -> Option<String> {
    node.reads().chain(node.outputs.iter().flatten().copied()).find_map(|id| {
        let (name, what) = (&graph.value(id).name, graph.unsupported_values.get(&id)?);
        Some(format!("{name:?} is {what}, which vonnx does not compute in"))
    })
}

/// Fills in the type of every value that it can, and lists the nodes that cannot run, with the reasons.
///
/// A node that only follows one of those, and so has inputs of unknown type, is not listed.
pub fn infer_types(graph: &mut Graph, features: &Features) -> Vec<(String, String)> {
    let mut declined = Vec::new();
    let read: HashSet<ValueId> = graph.nodes.iter().flat_map(Node::reads).collect();
    for node in &graph.nodes {
        let is_untyped = node.reads().any(|id| graph.value(id).dtype.is_none());
        match output_types(node, &|id| graph.value(id).dtype, features) {
            Ok(dtypes) => outputs(node, dtypes).for_each(|(id, dtype)| graph.values[id.0].dtype = Some(dtype)),
            // The constant's readers are listed instead.
            Err(_) if matches!(node.outputs[..], [Some(id)] if read.contains(&id) && graph.unsupported_values.contains_key(&id)) =>
                {}
            Err(stop) => match blame_type(graph, node) {
                None if is_untyped && !declined.is_empty() && find(node).is_some() => {}
                cause => declined.push((node.describe(), cause.unwrap_or(stop.into_cause()))),
            },
        }
    }
    declined
}

fn outputs(node: &Node, dtypes: Vec<DType>) -> impl Iterator<Item = (ValueId, DType)> {
    node.outputs.iter().zip(dtypes).filter_map(|(id, dtype)| Some(((*id)?, dtype)))
}

fn output_types(node: &Node, dtype_of: &dyn Fn(ValueId) -> Option<DType>, features: &Features) -> Result<Vec<DType>> {
    let Some(operator) = find(node) else {
        let domain = if node.domain.is_empty() { String::new() } else { format!(" of domain {}", node.domain) };
        bail!("vonnx has no operator {}{domain}", node.op_type)
    };
    let (least, most) = operator.inputs.clone().into_inner();
    let (opset, since) = (node.opset, operator.since);
    let is_known = node.custom.is_some() || (since..=NEWEST_OPSET).contains(&opset);
    ensure!(is_known, "it is of opset {opset}; vonnx follows {since} to {NEWEST_OPSET}");
    ensure!(node.inputs.len() <= most, "it has {} inputs, but takes at most {most}", node.inputs.len());
    for index in 0..least {
        ensure!(node.inputs.get(index).is_some_and(Option::is_some), "it lacks input {index}");
    }
    let mut dtypes = Vec::with_capacity(node.inputs.len());
    for (index, input) in node.inputs.iter().enumerate() {
        let dtype = input.map(dtype_of);
        ensure!(dtype != Some(None), "input {index} is not a tensor of a type that vonnx computes in");
        dtypes.push(dtype.flatten());
    }
    let site = Site { node, dtypes, dtype_of, features };
    minifloat::check(node, site.dtypes.iter().flatten().copied())?;
    let results = (operator.types)(&site)?;
    minifloat::check(node, results.iter().copied())?;
    let has_f64 = site.dtypes.iter().flatten().chain(&results).any(|dtype| *dtype == DType::F64);
    ensure!(features.f64 || !has_f64, "it computes in float64, which this device lacks");
    for (index, output) in node.outputs.iter().enumerate() {
        let Some(output) = output else { continue };
        let Some(result) = results.get(index) else { bail!("vonnx does not compute its output {index}") };
        let declared = dtype_of(*output).unwrap_or(*result);
        ensure!(declared == *result, "output {index} is declared as {declared}, but would be {result}");
    }
    Ok(results)
}

/// A node and the types of its inputs.
pub(super) struct Site<'a> {
    pub node: &'a Node,
    pub dtypes: Vec<Option<DType>>,
    dtype_of: &'a dyn Fn(ValueId) -> Option<DType>,
    features: &'a Features,
}

impl Deref for Site<'_> {
    type Target = Node;

    fn deref(&self) -> &Node {
        self.node
    }
}

/// A set of element types.
#[derive(Clone, Copy)]
pub(super) struct Class(pub &'static str, pub fn(DType) -> bool);

pub(super) const EVERY: Class = Class("any type", |_| true);
pub(super) const NUMBER: Class =
    Class("a number of 8 bits or more", |dtype| (dtype.is_float() || dtype.is_integer()) && dtype.bits() >= 8);
pub(super) const INTEGER: Class = Class("an integer", DType::is_integer);
pub(super) const FLOAT: Class = Class("a float", DType::is_float);
pub(super) const SHORT_FLOAT: Class =
    Class("a float of at most 32 bits", |dtype| dtype.is_float() && dtype != DType::F64);
pub(super) const BOOL: Class = Class("bool", |dtype| dtype == DType::Bool);

impl Site<'_> {
    /// The type of a required input.
    pub fn dtype(&self, index: usize) -> DType {
        self.dtypes[index].expect("required inputs are checked first")
    }

    /// Requires each of these inputs that is present to be of the class.
    pub fn expect(&self, inputs: impl IntoIterator<Item = usize>, Class(name, contains): Class) -> Result<()> {
        for index in inputs.into_iter().take_while(|&index| index < self.dtypes.len()) {
            if let Some(dtype) = self.dtypes[index] {
                ensure!(contains(dtype), "input {index} is {dtype}, but must be {name}");
            }
        }
        Ok(())
    }

    /// The one type, of the class, that these inputs have. The first of them is required.
    pub fn same(&self, inputs: impl IntoIterator<Item = usize>, class: Class) -> Result<DType> {
        let mut inputs = inputs.into_iter().take_while(|&index| index < self.dtypes.len());
        let first = inputs.next().expect("the first input is required");
        self.expect([first], class)?;
        let dtype = self.dtype(first);
        for (index, other) in inputs.filter_map(|index| Some((index, self.dtypes[index]?))) {
            ensure!(other == dtype, "input {index} is {other}, but input {first} is {dtype}");
        }
        Ok(dtype)
    }

    /// The types of the outputs of a subgraph whose inputs have these types, if all its nodes can run.
    pub fn subgraph(&self, name: &str, inputs: &[DType]) -> Result<Vec<DType>> {
        let graph = super::call::required(self.graph(name)?, name)?;
        ensure!(
            graph.inputs.len() == inputs.len(),
            "its {name} takes {} inputs, not {}",
            graph.inputs.len(),
            inputs.len()
        );
        let mut dtypes: Vec<Option<DType>> = graph.values.iter().map(|value| value.dtype).collect();
        graph.inputs.iter().zip(inputs).for_each(|(id, dtype)| dtypes[id.0] = Some(*dtype));
        graph.captures.iter().for_each(|(inner, outer)| dtypes[inner.0] = (self.dtype_of)(*outer).or(dtypes[inner.0]));
        for node in &graph.nodes {
            match output_types(node, &|id| dtypes[id.0], self.features) {
                Ok(results) => outputs(node, results).for_each(|(id, dtype)| dtypes[id.0] = Some(dtype)),
                Err(stop) => bail!(
                    "in its {name}, {}: {}",
                    node.describe(),
                    blame_type(graph, node).unwrap_or(stop.into_cause())
                ),
            }
        }
        let results: Option<Vec<DType>> = graph.outputs.iter().map(|id| dtypes[id.0]).collect();
        results.ok_or_else(|| Stop::Invalid(format!("an output of its {name} is not a tensor that vonnx can hold")))
    }
}

// Rules for operators with one output, of the type that all inputs have.

pub(super) fn same_type(site: &Site) -> Result<Vec<DType>> {
    Ok(vec![site.same(0.., EVERY)?])
}

pub(super) fn numbers(site: &Site) -> Result<Vec<DType>> {
    Ok(vec![site.same(0.., NUMBER)?])
}

pub(super) fn floats(site: &Site) -> Result<Vec<DType>> {
    Ok(vec![site.same(0.., FLOAT)?])
}

pub(super) fn short_floats(site: &Site) -> Result<Vec<DType>> {
    Ok(vec![site.same(0.., SHORT_FLOAT)?])
}

/// The first input is data of any type, and the rest are integers that steer what happens to it.
pub(super) fn rearranged(site: &Site) -> Result<Vec<DType>> {
    site.expect(1.., INTEGER)?;
    Ok(vec![site.dtype(0)])
}
