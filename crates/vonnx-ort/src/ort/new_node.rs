//! Making a node for ORT.

use std::ffi::{CString, c_char, c_int};

use vonnx_ir::Attribute;

use super::c_string;
use super::sys::{self, OrtNode, OrtOpAttr};
use crate::Result;

/// ORT takes it over, and releases it.
pub struct NewNode(pub *mut OrtNode);

struct NewAttribute(*mut OrtOpAttr);

impl NewNode {
    /// Attributes may be integers or strings.
    pub fn new(
        op_type: &str,
        domain: &str,
        name: &str,
        inputs: &[&str],
        outputs: &[&str],
        attributes: &[(&str, Attribute)],
    ) -> Result<NewNode> {
        let attributes = attributes.iter().map(|(name, value)| NewAttribute::new(name, value));
        let attributes = attributes.collect::<Result<Vec<_>>>()?;
        let mut raw: Vec<_> = attributes.iter().map(|attribute| attribute.0).collect();
        let owned = [inputs, outputs].map(|names| names.iter().map(|name| c_string(name)).collect::<Vec<CString>>());
        let [inputs, outputs] =
            owned.each_ref().map(|names| Vec::<*const c_char>::from_iter(names.iter().map(|name| name.as_ptr())));
        let [op_type, domain, name] = [op_type, domain, name].map(c_string);
        // SAFETY: each array has the length given, and ORT copies the strings and the attributes.
        let node = unsafe {
            get!(editor.CreateNode(
                op_type.as_ptr(),
                domain.as_ptr(),
                name.as_ptr(),
                inputs.as_ptr(),
                inputs.len(),
                outputs.as_ptr(),
                outputs.len(),
                raw.as_mut_ptr(),
                raw.len()
            ))
        };
        // ORT clears the entries of the attributes that it has released itself.
        attributes
            .into_iter()
            .zip(raw)
            .filter(|(_, left)| left.is_null())
            .for_each(|(taken, _)| std::mem::forget(taken));
        node.map(NewNode)
    }
}

impl NewAttribute {
    fn new(name: &str, value: &Attribute) -> Result<NewAttribute> {
        let (data, len, kind) = match value {
            Attribute::Int(int) => (std::ptr::from_ref(int).cast(), 1, sys::ORT_OP_ATTR_INT),
            Attribute::String(text) => (text.as_ptr().cast(), text.len(), sys::ORT_OP_ATTR_STRING),
            _ => unreachable!("the plugin makes no other kind"),
        };
        let len = c_int::try_from(len).map_err(|_| error!("more than 2 GiB cannot be embedded in a model"))?;
        // SAFETY: the data is one integer or `len` bytes, which ORT copies.
        unsafe { get!(CreateOpAttr(c_string(name).as_ptr(), data, len, kind)) }.map(NewAttribute)
    }
}

impl Drop for NewAttribute {
    fn drop(&mut self) {
        // SAFETY: the attribute is ours.
        unsafe { function!(ReleaseOpAttr)(self.0) }
    }
}
