//! Writes small ONNX models, with only the fields that these tests need.

use std::path::PathBuf;

use prost::encoding::{bytes, int64};
use tempfile::TempDir;

#[derive(Default)]
struct Fields(Vec<u8>);

impl Fields {
    fn bytes(mut self, tag: u32, value: impl AsRef<[u8]>) -> Self {
        bytes::encode(tag, &value.as_ref().to_vec(), &mut self.0);
        self
    }

    fn int(mut self, tag: u32, value: i64) -> Self {
        int64::encode(tag, &value, &mut self.0);
        self
    }

    fn message(self, tag: u32, message: Fields) -> Self {
        self.bytes(tag, message.0)
    }
}

/// A `ValueInfoProto` of float32[batch, 3], or of float32[3].
fn value(name: &str, batched: bool) -> Fields {
    let shape =
        if batched { Fields::default().message(1, Fields::default().bytes(2, "batch")) } else { Fields::default() };
    let tensor = Fields::default().int(1, 1).message(2, shape.message(1, Fields::default().int(1, 3)));
    Fields::default().bytes(1, name).message(2, Fields::default().message(1, tensor))
}

const BIAS: [f32; 3] = [10., 20., 30.];

pub struct Model {
    pub path: PathBuf,
    _folder: TempDir,
}

/// `y = op(x, bias)`, where the input `bias` is [10, 20, 30] unless it is given.
pub fn binary(op: &str) -> Model {
    with_bias(op, Fields::default().bytes(9, bytemuck::cast_slice(&BIAS)))
}

/// The same sum, with its bias in a file beside it.
pub fn external_sum() -> Model {
    let location = Fields::default().bytes(1, "location").bytes(2, "bias.bin");
    let model = with_bias("Add", Fields::default().message(13, location).int(14, 1));
    std::fs::write(model.path.with_file_name("bias.bin"), bytemuck::cast_slice(&BIAS)).unwrap();
    model
}

fn with_bias(op: &str, data: Fields) -> Model {
    let node = Fields::default().bytes(1, "x").bytes(1, "bias").bytes(2, "y").bytes(3, "only").bytes(4, op);
    let bias = data.int(1, 3).int(2, 1).bytes(8, "bias");
    let graph = Fields::default().message(1, node).bytes(2, "binary").message(5, bias);
    let graph = graph.message(11, value("x", true)).message(11, value("bias", false)).message(12, value("y", true));
    let model = Fields::default().int(1, 9).message(7, graph).message(8, Fields::default().int(2, 18));

    let folder = TempDir::new().unwrap();
    let path = folder.path().join("model.onnx");
    std::fs::write(&path, model.0).unwrap();
    Model { path, _folder: folder }
}
