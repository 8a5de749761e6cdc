//! Builds a graph, and beside it a reference that computes any one element in f64.

use std::cell::OnceCell;
use std::rc::Rc;

use half::{bf16, f16};
use vonnx_engine::Tensor;
use vonnx_ir::{Attribute, DType, DeclaredDim, Graph, HostTensor, Node, Value, ValueId};

/// A value of the graph, with what it should hold at each row-major position.
#[derive(Clone)]
pub struct Known {
    id: ValueId,
    pub shape: Vec<usize>,
    pub reference: Rc<dyn Fn(usize) -> f64>,
}

impl Known {
    /// Positions wrap around, which broadcasts along leading axes.
    pub fn at(&self, position: usize) -> f64 {
        (self.reference)(position % self.count())
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn sizes<const RANK: usize>(&self) -> [usize; RANK] {
        self.shape[..].try_into().expect("the case gives a tensor of this rank")
    }
}

/// An operator of ONNX's, or one of Microsoft's as `com.microsoft:Name`, with its attributes.
pub struct Op<'a>(pub &'a str, pub &'a [(&'a str, Attribute)]);

pub struct Model {
    pub dtype: DType,
    graph: Graph,
    pub inputs: Vec<Tensor>,
    pub multiply_adds: usize,
    /// The host reads a size that a kernel has computed.
    pub reads_a_size: bool,
}

impl Model {
    pub fn new(dtype: DType) -> Model {
        Model { dtype, graph: Graph::default(), inputs: Vec::new(), multiply_adds: 0, reads_a_size: false }
    }

    pub fn graph_of(&self, result: &Known) -> Graph {
        Graph { outputs: vec![result.id], ..self.graph.clone() }
    }

    /// Random numbers of at most `scale`, which is a power of two.
    pub fn input(&mut self, shape: &[usize], scale: f64) -> Known {
        let known = self.weight(shape, scale);
        self.fed(known)
    }

    /// Makes a constant an input.
    pub fn fed(&mut self, known: Known) -> Known {
        let value = &mut self.graph.values[known.id.0];
        self.inputs.extend(value.constant.take().map(Tensor::Host));
        self.graph.inputs.push(known.id);
        known
    }

    /// The same, as a constant. They have so few bits that the type holds them exactly.
    pub fn weight(&mut self, shape: &[usize], scale: f64) -> Known {
        let (seed, bits) = (self.graph.values.len(), if self.dtype == DType::F32 { 20 } else { 8 });
        let step = scale / f64::from(1 << bits);
        self.constant(self.dtype, shape, move |at| (2 * (noise(seed, at) >> (64 - bits)) + 1) as f64 * step - scale)
    }

    pub fn random_bytes(&mut self, shape: &[usize]) -> Known {
        let seed = self.graph.values.len();
        self.constant(DType::U8, shape, move |at| (noise(seed, at) >> 56) as f64)
    }

    pub fn constant(&mut self, dtype: DType, shape: &[usize], reference: impl Fn(usize) -> f64 + 'static) -> Known {
        let mut bytes = Vec::new();
        for value in (0..shape.iter().product()).map(&reference) {
            match dtype {
                DType::U8 => bytes.push(value as u8),
                DType::I32 | DType::U32 => bytes.extend_from_slice(&(value as i32).to_le_bytes()),
                DType::I64 => bytes.extend_from_slice(&(value as i64).to_le_bytes()),
                DType::F16 => bytes.extend_from_slice(&f16::from_f32(value as f32).to_le_bytes()),
                DType::BF16 => bytes.extend_from_slice(&bf16::from_f32(value as f32).to_le_bytes()),
                _ => bytes.extend_from_slice(&(value as f32).to_le_bytes()),
            }
        }
        let constant = HostTensor::new(dtype, shape.to_vec(), bytes.into()).expect("each element was written");
        let declared = shape.iter().copied().map(DeclaredDim::Fixed).collect();
        let id = self.value(Value {
            dtype: Some(dtype),
            shape: Some(declared),
            constant: Some(constant),
            ..Value::default()
        });
        Known { id, shape: shape.to_vec(), reference: Rc::new(reference) }
    }

    /// Adds a node, of whose outputs only the first is known.
    pub fn node(
        &mut self,
        Op(name, attributes): Op,
        inputs: &[&Known],
        shape: &[usize],
        reference: impl Fn(usize) -> f64 + 'static,
    ) -> Known {
        let (domain, op_type) = name.split_once(':').unwrap_or(("", name));
        let outputs = match op_type {
            "GroupQueryAttention" => 3,
            "TopK" | "LinearAttention" => 2,
            _ => 1,
        };
        let outputs: Vec<_> = (0..outputs).map(|_| self.value(Value::default())).collect();
        self.graph.nodes.push(Node {
            op_type: op_type.to_owned(),
            domain: domain.to_owned(),
            opset: if domain.is_empty() { 23 } else { 1 },
            inputs: inputs.iter().map(|input| Some(input.id)).collect(),
            outputs: outputs.iter().copied().map(Some).collect(),
            attributes: attributes.iter().map(|(name, value)| (name.to_string(), value.clone())).collect(),
            is_internal: op_type == "SampleToken",
            ..Node::default()
        });
        Known { id: outputs[0], shape: shape.to_vec(), reference: Rc::new(reference) }
    }

    fn value(&mut self, value: Value) -> ValueId {
        self.graph.add_value(Value { name: format!("value {}", self.graph.values.len()), ..value })
    }
}

/// Remembers a function of the numbers below `count`, such as a row's statistics.
pub fn remembered<T: Clone>(count: usize, function: impl Fn(usize) -> T) -> impl Fn(usize) -> T {
    let known = vec![OnceCell::new(); count];
    move |at| known[at].get_or_init(|| function(at)).clone()
}

/// SplitMix64, which gives any number of a sequence without those before it.
pub fn noise(seed: usize, at: usize) -> u64 {
    let mixed = (((seed as u64) << 40) + at as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb)
}

/// The index along each axis of a row-major position.
pub fn unravel<const RANK: usize>(mut position: usize, shape: [usize; RANK]) -> [usize; RANK] {
    let mut index = [0; RANK];
    for (place, size) in index.iter_mut().zip(shape).rev() {
        (*place, position) = (position % size, position / size);
    }
    index
}
