//! Writes compiled models for `ModelCompiler` and `ep.context_enable`, and says which ones this release can read.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString, c_char};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::LazyLock;

use parking_lot::Mutex;
use tempfile::NamedTempFile;
use vonnx_ir::import::compiled::{self, FORMAT, Record};
use vonnx_ir::{DType, Graph, Value, ValueId};

use crate::Result;
use crate::ort::sys::*;
use crate::ort::{self, NewNode, tables};

/// A smaller weight is not worth an initializer of its own.
const LEAST_SHARED_BYTES: usize = 1024;
const COMPATIBILITY_PREFIX: &str = "vonnx;format=";

/// What a session's options say about compiled models.
#[derive(Default)]
pub struct Compiling {
    pub is_on: bool,
    pub embeds: bool,
    pub is_weightless: bool,
    /// Where the compiled model is to go, or where one that is loaded from memory came from.
    pub path: Option<PathBuf>,
    /// See [`Claim::captured`](crate::capability::Claim::captured).
    pub captured: Mutex<BTreeMap<String, bool>>,
}

impl Compiling {
    /// Whether the compiled model holds the weights as initializers. ORT copies an attribute several times as it
    /// loads a model, so weights that were embedded in one would make it start slower than the original.
    pub fn leaves_weights_to_ort(&self) -> bool {
        self.is_on && (self.embeds || self.is_weightless)
    }

    /// `source` is the path of the model, if it has one. With no path at all, everything is embedded.
    pub fn writer(&self, source: Option<&Path>) -> Result<Writer> {
        let captured = std::mem::take(&mut *self.captured.lock());
        // It would crash, or write a model that does not load.
        if let Some(name) = captured.keys().next().filter(|_| tables().version < (1, 32)) {
            return Err(error!(
                "compiling this model needs ONNX Runtime 1.32, as the body of a node on the CPU reads {name:?}"
            ));
        }
        let beside_source = || Some(with_suffix(source?, "_ctx.onnx"));
        let file = self.path.clone().or_else(beside_source).filter(|_| !self.embeds).map(|model| {
            let path = with_suffix(&model, "_vulkan.bin");
            let folder = path.parent().unwrap_or(Path::new(""));
            let temporary = tempfile::Builder::new().prefix(".vonnx-").make_in(folder, |at| File::create_new(at));
            temporary.map_err(|cause| unwritable(&path, cause)).map(|temporary| (path, temporary))
        });
        let to_keep = captured.into_iter().filter_map(|(name, is_constant)| is_constant.then_some(name)).collect();
        Ok(Writer { file: file.transpose()?, to_keep, leaves_weights: self.leaves_weights_to_ort() })
    }
}

/// Stores the partitions of a model. The file appears whole, or not at all.
pub struct Writer {
    file: Option<(PathBuf, NamedTempFile)>,
    /// ORT loses an initializer that only bodies read as it writes the model, so the first node names these too.
    to_keep: BTreeSet<String>,
    leaves_weights: bool,
}

impl Writer {
    /// Stores a partition, and makes the node that stands for it.
    pub fn add(&mut self, mut graph: Graph, fused: &OrtNode) -> Result<NewNode> {
        if self.leaves_weights {
            let offered = fused.input_names()?;
            for (index, value) in graph.values.iter_mut().enumerate() {
                let is_large = value.constant.as_ref().is_some_and(|known| known.data().len() >= LEAST_SHARED_BYTES);
                if is_large && value.dtype.is_some_and(may_be_argument) && offered.contains(&value.name) {
                    value.constant = None;
                    graph.inputs.push(ValueId(index));
                }
            }
        }
        graph.inputs.iter().for_each(|&id| _ = self.to_keep.remove(&graph.value(id).name));
        for name in std::mem::take(&mut self.to_keep) {
            let own = graph.values.iter().position(|value| value.name == name).map(ValueId);
            let id = own.unwrap_or_else(|| graph.add_value(Value { name, ..Value::default() }));
            graph.values[id.0].constant = None;
            graph.inputs.push(id);
        }
        let record = Record::new(&graph);
        if let Some((path, file)) = &mut self.file {
            let mut buffered = BufWriter::new(file);
            record.write_to(&mut buffered).and_then(|()| buffered.flush()).map_err(|cause| unwritable(path, cause))?;
        }
        let file = self.file.as_ref().and_then(|(path, _)| path.file_name()).map(|name| name.to_string_lossy());
        let names = |ids: &[ValueId]| ids.iter().map(|&id| graph.value(id).name.as_str()).collect::<Vec<_>>();
        let (inputs, outputs) = (names(&graph.inputs), names(&graph.outputs));
        let attributes = compiled::attributes(&record, file.as_deref());
        // ORT finds the fused node's replacement by its name.
        NewNode::new(compiled::OP_TYPE, compiled::DOMAIN, &fused.name()?, &inputs, &outputs, &attributes)
    }

    pub fn finish(self) -> Result<()> {
        let Some((path, file)) = self.file else { return Ok(()) };
        file.persist(&path).map(drop).map_err(|failure| unwritable(&path, failure.error))
    }
}

/// Whether ORT's schema lets an EPContext node read or write this type.
pub fn may_be_argument(dtype: DType) -> bool {
    use DType::*;
    matches!(dtype, Bool | I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64 | F16 | BF16 | F32 | F64)
}

fn with_suffix(model: &Path, suffix: &str) -> PathBuf {
    model.with_file_name(format!("{}{suffix}", model.file_stem().unwrap_or_default().to_string_lossy()))
}

fn unwritable(path: &Path, cause: std::io::Error) -> crate::Error {
    error!("cannot write {}: {cause}", path.display())
}

pub extern "C" fn compatibility(_: *mut OrtEp, _: *const OrtGraph) -> *const c_char {
    static TEXT: LazyLock<CString> = LazyLock::new(|| {
        ort::c_string(&format!("{COMPATIBILITY_PREFIX}{FORMAT};release={}", env!("CARGO_PKG_VERSION")))
    });
    TEXT.as_ptr()
}

/// The format alone decides, as nothing that is stored depends on a device.
pub unsafe extern "C" fn validate_compatibility(
    _: *mut OrtEpFactory,
    _: *const *const OrtHardwareDevice,
    _: usize,
    info: *const c_char,
    verdict: *mut OrtCompiledModelCompatibility,
) -> *mut OrtStatus {
    // SAFETY: ORT passes a string.
    let info = unsafe { CStr::from_ptr(info) }.to_string_lossy();
    let format = info.strip_prefix(COMPATIBILITY_PREFIX).map(|rest| rest.split(';').next()?.parse().ok());
    let found = match format {
        None => OrtCompiledModelCompatibility_EP_NOT_APPLICABLE,
        Some(Some(1..=FORMAT)) => OrtCompiledModelCompatibility_EP_SUPPORTED_OPTIMAL,
        Some(_) => OrtCompiledModelCompatibility_EP_UNSUPPORTED,
    };
    // SAFETY: ORT passes a place for the verdict.
    unsafe { verdict.write(found) };
    null_mut()
}
