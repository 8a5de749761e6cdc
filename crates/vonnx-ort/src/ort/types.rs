//! Reading the types that ORT has inferred.

use std::ptr::null;

use vonnx_ir::{DType, DeclaredDim, Value};

use super::sys::{self, OrtTensorTypeAndShapeInfo, OrtTypeInfo, OrtValueInfo};
use super::text;
use crate::Result;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Tensor,
    OptionalTensor,
    /// It may be optional too.
    Sequence,
}

#[derive(Default)]
pub struct Declaration {
    /// A sequence or an optional has the type of its elements, and no shape.
    pub value: Value,
    pub kind: Kind,
    /// Describes an element type that vonnx lacks.
    pub unsupported: Option<String>,
}

impl OrtValueInfo {
    /// The name, and the type and shape as far as ORT has inferred them.
    pub fn declaration(&self) -> Result<Declaration> {
        let mut found = Declaration::default();
        found.value.name = self.name()?;
        // SAFETY: type information is null or lives as long as the value. ORT fails the query for an untyped value.
        if let Some(info) = unsafe { get!(GetValueInfoTypeInfo(self)).ok().and_then(|info| info.as_ref()) } {
            info.describe(&mut found)?;
        }
        Ok(found)
    }
}

impl OrtTypeInfo {
    fn describe(&self, found: &mut Declaration) -> Result<()> {
        // SAFETY: each cast follows the type's kind, and lives as long as `self`. An inner type is ours to release.
        unsafe {
            let inner = match get!(GetOnnxTypeFromTypeInfo(self))? {
                sys::ONNX_TYPE_TENSOR => {
                    let Some(tensor) = get!(CastTypeInfoToTensorInfo(self))?.as_ref() else { return Ok(()) };
                    let code = super::value::onnx_code(get!(GetTensorElementType(tensor))?);
                    (found.value.dtype, found.unsupported) = (DType::from_onnx(code), DType::unsupported_tensor(code));
                    found.value.shape = tensor.declared_shape()?.filter(|_| found.kind == Kind::Tensor);
                    return Ok(());
                }
                sys::ONNX_TYPE_OPTIONAL => {
                    found.kind = Kind::OptionalTensor;
                    get!(GetOptionalContainedTypeInfo(get!(CastTypeInfoToOptionalTypeInfo(self))?))?
                }
                sys::ONNX_TYPE_SEQUENCE => {
                    found.kind = Kind::Sequence;
                    get!(GetSequenceElementType(get!(CastTypeInfoToSequenceTypeInfo(self))?))?
                }
                _ => return Ok(()),
            };
            let described = inner.as_ref().map_or(Ok(()), |inner| inner.describe(found));
            function!(ReleaseTypeInfo)(inner);
            described
        }
    }
}

impl OrtTensorTypeAndShapeInfo {
    fn declared_shape(&self) -> Result<Option<Vec<DeclaredDim>>> {
        // SAFETY: both arrays have the tensor's rank, and the names live as long as `self`.
        unsafe {
            if !function!(TensorTypeAndShape_HasShape)(self) {
                return Ok(None);
            }
            let rank = get!(GetDimensionsCount(self))?;
            let (mut sizes, mut names) = (vec![0; rank], vec![null(); rank]);
            call!(GetDimensions(self, sizes.as_mut_ptr(), rank))?;
            call!(GetSymbolicDimensions(self, names.as_mut_ptr(), rank))?;
            let dims = sizes.into_iter().zip(names).map(|(size, name)| match (usize::try_from(size), text(name)) {
                (Ok(size), _) => DeclaredDim::Fixed(size),
                (_, name) if name.is_empty() => DeclaredDim::Unknown,
                (_, name) => DeclaredDim::Named(name),
            });
            Ok(Some(dims.collect()))
        }
    }
}
