//! Adds inputs, constants and nodes to a graph, and makes the small tensors that go into it.

use half::{bf16, f16};
use vonnx_ir::{Attribute, DType, Graph, HostTensor, Node, Value, ValueId};

const OPSET: i64 = 21;

pub trait Extend {
    fn input(&mut self, name: &str, dtype: DType) -> ValueId;
    fn constant(&mut self, tensor: HostTensor) -> ValueId;
    fn node_with(&mut self, operator: &str, inputs: &[ValueId], attribute: Option<(&str, Attribute)>) -> ValueId;

    fn node(&mut self, operator: &str, inputs: &[ValueId]) -> ValueId {
        self.node_with(operator, inputs, None)
    }

    fn cast(&mut self, input: ValueId, dtype: DType) -> ValueId {
        self.node_with("Cast", &[input], Some(("to", Attribute::Int(dtype as i64))))
    }

    /// `input[index]`.
    fn row(&mut self, input: ValueId, index: i64) -> ValueId {
        let index = self.constant(numbers(DType::I64, vec![], [index as f64]));
        self.node("Gather", &[input, index])
    }
}

impl Extend for Graph {
    fn input(&mut self, name: &str, dtype: DType) -> ValueId {
        let id = self.add_value(Value { name: name.into(), dtype: Some(dtype), ..Value::default() });
        self.inputs.push(id);
        id
    }

    fn constant(&mut self, tensor: HostTensor) -> ValueId {
        self.add_value(Value { dtype: Some(tensor.dtype()), constant: Some(tensor), ..Value::default() })
    }

    fn node_with(&mut self, operator: &str, inputs: &[ValueId], attribute: Option<(&str, Attribute)>) -> ValueId {
        let output = self.add_value(Value::default());
        self.nodes.push(Node {
            op_type: operator.into(),
            opset: OPSET,
            inputs: inputs.iter().copied().map(Some).collect(),
            outputs: vec![Some(output)],
            attributes: attribute.map(|(name, value)| (name.to_owned(), value)).into_iter().collect(),
            ..Node::default()
        });
        output
    }
}

pub fn floats(shape: Vec<usize>, values: &[f32]) -> HostTensor {
    HostTensor::new(DType::F32, shape, bytemuck::cast_slice(values).to_vec().into()).expect("the values fill the shape")
}

/// A tensor of any float type, or of an integer type of 8 bits or more, which takes the nearest whole numbers.
pub fn numbers(dtype: DType, shape: Vec<usize>, values: impl IntoIterator<Item = f64>) -> HostTensor {
    let bits = |value: f64| match dtype {
        DType::F16 => f16::from_f64(value).to_bits().into(),
        DType::BF16 => bf16::from_f64(value).to_bits().into(),
        DType::F32 => (value as f32).to_bits().into(),
        DType::F64 => value.to_bits(),
        _ => value.round() as i64 as u64,
    };
    let bytes = values.into_iter().flat_map(|value| bits(value).to_le_bytes().into_iter().take(dtype.bits() / 8));
    HostTensor::new(dtype, shape, bytes.collect()).expect("the values fill the shape")
}
