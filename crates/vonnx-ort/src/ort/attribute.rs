//! Reading a node's attributes.

use std::ptr::null_mut;

use bytes::Bytes;
use vonnx_ir::Attribute;

use super::sys::{self, OrtOpAttr, OrtOpAttrType};
use super::text;
use crate::Result;

impl OrtOpAttr {
    pub fn name(&self) -> Result<String> {
        // SAFETY: the name lives as long as the attribute.
        unsafe { Ok(text(get!(OpAttr_GetName(self))?)) }
    }

    /// A subgraph comes out as `Unsupported`: ORT hands those over through the node.
    pub fn value(&self) -> Attribute {
        self.read().unwrap_or_else(|error| Attribute::Unsupported(error.to_string()))
    }

    fn read(&self) -> Result<Attribute> {
        // SAFETY: a plain query.
        let kind = unsafe { get!(OpAttr_GetType(self)) }?;
        let missing = || error!("a number without a value");
        let string = |bytes: &[u8]| String::from_utf8_lossy(bytes.strip_suffix(&[0]).unwrap_or(bytes)).into_owned();
        Ok(match kind {
            sys::ORT_OP_ATTR_INT => Attribute::Int(self.items(kind)?.pop().ok_or_else(missing)?),
            sys::ORT_OP_ATTR_INTS => Attribute::Ints(self.items(kind)?),
            sys::ORT_OP_ATTR_FLOAT => Attribute::Float(self.items(kind)?.pop().ok_or_else(missing)?),
            sys::ORT_OP_ATTR_FLOATS => Attribute::Floats(self.items(kind)?),
            sys::ORT_OP_ATTR_STRING => Attribute::String(string(&self.items(kind)?)),
            sys::ORT_OP_ATTR_STRINGS => {
                Attribute::Strings(self.items::<u8>(kind)?.split_inclusive(|&byte| byte == 0).map(string).collect())
            }
            sys::ORT_OP_ATTR_TENSOR => self.tensor()?,
            _ => return Err(error!("a kind of attribute that vonnx cannot read")),
        })
    }

    /// `T` is a number type.
    fn items<T: Clone + Default>(&self, kind: OrtOpAttrType) -> Result<Vec<T>> {
        let mut bytes = 0;
        // SAFETY: ORT writes no more than the length given. The first call fails by design, reporting the size.
        unsafe {
            let _ = call!(ReadOpAttr(self, kind, null_mut(), 0, &mut bytes));
            let mut items = vec![T::default(); bytes / size_of::<T>()];
            if !items.is_empty() {
                call!(ReadOpAttr(self, kind, items.as_mut_ptr().cast(), size_of_val(&items[..]), &mut bytes))?;
            }
            Ok(items)
        }
    }

    fn tensor(&self) -> Result<Attribute> {
        // SAFETY: the value is null or ours to release, and its bytes are copied first.
        unsafe {
            let value = get!(OpAttr_GetTensorAttributeAsOrtValue(self))?;
            let tensor = value.as_ref().ok_or_else(|| error!("an empty tensor"))?.to_host(Bytes::copy_from_slice);
            function!(ReleaseValue)(value);
            tensor.map(Attribute::Tensor)
        }
    }
}
