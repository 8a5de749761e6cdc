//! Reading ORT's graphs, nodes and values.

use std::collections::HashSet;
use std::path::PathBuf;
use std::ptr::null;

use super::sys::{OrtGraph, OrtNode, OrtOpAttr, OrtValue, OrtValueInfo};
use super::{path, text};
use crate::Result;

/// The items of a list that ORT gives by a count and a filling call. `None` is an item left out.
macro_rules! list {
    ($object:expr, $count:ident, $fill:ident) => {
        // SAFETY: the array has the length that ORT asks for, and the items live as long as their owner.
        unsafe {
            let mut items = vec![null(); get!($count($object))?];
            if !items.is_empty() {
                call!($fill($object, items.as_mut_ptr(), items.len()))?;
            }
            items.into_iter().map(|item: *const _| item.as_ref())
        }
    };
}

macro_rules! string {
    ($object:expr, $getter:ident) => {
        // SAFETY: the string is null or lives as long as its owner.
        unsafe { get!($getter($object)).map(|pointer| text(pointer)) }
    };
}

impl OrtGraph {
    pub fn name(&self) -> Result<String> {
        string!(self, Graph_GetName)
    }

    /// `None` for a model that was loaded from memory.
    pub fn model_path(&self) -> Result<Option<PathBuf>> {
        // SAFETY: the path is a string that lives as long as the graph.
        let path = unsafe { path(get!(Graph_GetModelPath(self))?) };
        Ok(Some(path).filter(|path| !path.as_os_str().is_empty()))
    }

    /// In topological order.
    pub fn nodes(&self) -> Result<Vec<&OrtNode>> {
        Ok(list!(self, Graph_GetNumNodes, Graph_GetNodes).flatten().collect())
    }

    pub fn inputs(&self) -> Result<Vec<&OrtValueInfo>> {
        Ok(list!(self, Graph_GetNumInputs, Graph_GetInputs).flatten().collect())
    }

    pub fn outputs(&self) -> Result<Vec<&OrtValueInfo>> {
        Ok(list!(self, Graph_GetNumOutputs, Graph_GetOutputs).flatten().collect())
    }

    /// The graph's own, without those of the graphs around it.
    pub fn initializers(&self) -> Result<Vec<&OrtValueInfo>> {
        Ok(list!(self, Graph_GetNumInitializers, Graph_GetInitializers).flatten().collect())
    }

    /// The names of its own initializers that no input can override.
    pub fn constant_names(&self) -> Result<HashSet<String>> {
        let mut names = HashSet::new();
        for initializer in self.initializers()? {
            if initializer.is_constant()? {
                names.insert(initializer.name()?);
            }
        }
        Ok(names)
    }

    /// The If, Loop or Scan whose body this is.
    pub fn parent(&self) -> Result<Option<&OrtNode>> {
        // SAFETY: the node is null or lives as long as the graph.
        unsafe { Ok(get!(Graph_GetParentNode(self))?.as_ref()) }
    }
}

impl OrtNode {
    pub fn name(&self) -> Result<String> {
        string!(self, Node_GetName)
    }

    pub fn op_type(&self) -> Result<String> {
        string!(self, Node_GetOperatorType)
    }

    pub fn domain(&self) -> Result<String> {
        string!(self, Node_GetDomain)
    }

    /// The provider that has already taken the node, or nothing.
    pub fn provider(&self) -> Result<String> {
        string!(self, Node_GetEpName)
    }

    pub fn since_version(&self) -> Result<i64> {
        // SAFETY: a plain query.
        unsafe { get!(Node_GetSinceVersion(self)) }.map(i64::from)
    }

    pub fn inputs(&self) -> Result<Vec<Option<&OrtValueInfo>>> {
        Ok(list!(self, Node_GetNumInputs, Node_GetInputs).collect())
    }

    pub fn input_names(&self) -> Result<HashSet<String>> {
        self.inputs()?.into_iter().flatten().map(OrtValueInfo::name).collect()
    }

    pub fn outputs(&self) -> Result<Vec<Option<&OrtValueInfo>>> {
        Ok(list!(self, Node_GetNumOutputs, Node_GetOutputs).collect())
    }

    pub fn attributes(&self) -> Result<Vec<&OrtOpAttr>> {
        Ok(list!(self, Node_GetNumAttributes, Node_GetAttributes).flatten().collect())
    }

    /// Each subgraph, with the name of its attribute.
    pub fn subgraphs(&self) -> Result<Vec<(String, &OrtGraph)>> {
        // SAFETY: both arrays have the length that ORT asks for, and their items live as long as the node.
        unsafe {
            let count = get!(Node_GetNumSubgraphs(self))?;
            let (mut graphs, mut names) = (vec![null(); count], vec![null(); count]);
            if count > 0 {
                call!(Node_GetSubgraphs(self, graphs.as_mut_ptr(), count, names.as_mut_ptr()))?;
            }
            Ok(names.into_iter().zip(graphs).map(|(name, graph)| (text(name), &*graph)).collect())
        }
    }
}

/// Where a model says that an initializer's bytes are.
pub struct ExternalData {
    /// Relative to the model's folder.
    pub path: PathBuf,
    pub offset: i64,
    pub len: usize,
}

impl OrtValueInfo {
    pub fn name(&self) -> Result<String> {
        string!(self, GetValueInfoName)
    }

    /// Whether this is an initializer that no input can override.
    pub fn is_constant(&self) -> Result<bool> {
        // SAFETY: a plain query.
        unsafe { get!(ValueInfo_IsConstantInitializer(self)) }
    }

    /// An initializer's contents. ORT loads external data to answer.
    pub fn initializer(&self) -> Result<&OrtValue> {
        // SAFETY: the tensor is null or lives as long as the graph.
        let value = unsafe { get!(ValueInfo_GetInitializerValue(self))?.as_ref() };
        value.ok_or_else(|| error!("ONNX Runtime holds no contents for it"))
    }

    pub fn external_data(&self) -> Result<Option<ExternalData>> {
        // SAFETY: the record is null or ours to release, and its path is copied first.
        unsafe {
            let info = get!(ValueInfo_GetExternalInitializerInfo(self))?;
            if info.is_null() {
                return Ok(None);
            }
            let data = ExternalData {
                path: path(function!(ExternalInitializerInfo_GetFilePath)(info)),
                offset: function!(ExternalInitializerInfo_GetFileOffset)(info),
                len: function!(ExternalInitializerInfo_GetByteSize)(info),
            };
            function!(ReleaseExternalInitializerInfo)(info);
            Ok(Some(data))
        }
    }
}
