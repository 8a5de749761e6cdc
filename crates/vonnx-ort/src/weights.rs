//! Reaches a partition's weights without copying them on the host.

use std::path::PathBuf;

use vonnx_ir::{DeclaredDim, HostTensor, Value, import};

use crate::Result;
use crate::loan::{self, Lender};
use crate::ort::ExternalData;
use crate::ort::sys::{OrtGraph, OrtValueInfo};

pub struct Weights {
    /// `None` for a model that was loaded from memory.
    model: Option<PathBuf>,
    lender: Lender,
}

impl Weights {
    /// # Safety
    /// Large tensors point into `graph`. None may be read once it is gone: see [`Weights::are_returned`].
    pub unsafe fn borrow(graph: &OrtGraph) -> Result<Weights> {
        Ok(Weights { model: graph.model_path()?, lender: Lender::default() })
    }

    /// Whether every tensor that pointed into ORT's memory has been dropped.
    pub fn are_returned(&self) -> bool {
        self.lender.is_repaid()
    }

    pub fn load(&self, info: &OrtValueInfo, declared: &Value) -> Result<HostTensor> {
        if let Some(tensor) = info.external_data()?.and_then(|external| self.map(&external, declared)) {
            return Ok(tensor);
        }
        // SAFETY: the promise made to `borrow`.
        info.initializer()?.to_host(|bytes| unsafe { self.lender.lend(bytes) })
    }

    /// Maps external data, which ORT might read into memory. Anything unusual is left to ORT to load or refuse.
    fn map(&self, external: &ExternalData, declared: &Value) -> Option<HostTensor> {
        let model = self.model.as_ref().filter(|_| external.len > loan::COPIED_BYTES)?;
        let shape = declared.shape.as_ref()?.iter().map(DeclaredDim::fixed).collect::<Option<_>>()?;
        let (location, offset) = (external.path.to_str()?, u64::try_from(external.offset).ok()?);
        let bytes = import::map_external_data(model, location, offset, Some(external.len as u64)).ok()?;
        HostTensor::new(declared.dtype?, shape, bytes).ok()
    }
}
