//! What a custom operator's callbacks may ask and answer.

use std::any::Any;
use std::ffi::{CString, c_char, c_void};
use std::ptr::null;

use vonnx::interop::{self, Attribute, Node};
use vonnx::{DType, Tensor};

use super::arguments::{Growing, array, element, required, text, write_struct};
use super::error::{Error, Result, Status, guard};
use super::operator::{Foreign, Release};
use super::tensor::{TensorInfo, dtype_of};
use crate::ffi::c_string;

/// Which callback is running.
pub enum Phase<'a> {
    Types(&'a mut [Option<DType>]),
    Shapes(&'a mut [Option<Vec<usize>>]),
    Record(&'a interop::Call<'a>),
}

pub struct Call<'a> {
    node: Node<'a>,
    inputs: Vec<TensorInfo>,
    phase: Phase<'a>,
    /// What the callback has been given pointers into.
    lent: Vec<Box<dyn Any>>,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct CallInfo {
    node_name: *const c_char,
    opset: i64,
    input_count: usize,
    output_count: usize,
    command_buffer: *mut c_void,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct AttributeInfo {
    kind: i32,
    count: usize,
    floats: *const f32,
    ints: *const i64,
    strings: *const *const c_char,
    tensor: *const Tensor,
}

impl<'a> Call<'a> {
    pub fn new(node: Node<'a>, inputs: Vec<TensorInfo>, phase: Phase<'a>) -> Call<'a> {
        Call { node, inputs, phase, lent: Vec::new() }
    }

    fn lend<T: 'static>(&mut self, elements: Vec<T>) -> *const T {
        let first = elements.as_ptr();
        self.lent.push(Box::new(elements));
        first
    }

    fn lend_text(&mut self, text: &str) -> *const c_char {
        self.lend(CString::into_bytes_with_nul(c_string(text))).cast()
    }

    fn lend_texts(&mut self, texts: &[impl AsRef<str>]) -> *const *const c_char {
        let pointers = texts.iter().map(|text| self.lend_text(text.as_ref())).collect();
        self.lend(pointers)
    }

    fn attribute(&mut self, name: &str) -> AttributeInfo {
        let of =
            |kind, count| AttributeInfo { kind, count, floats: null(), ints: null(), strings: null(), tensor: null() };
        match self.node.attribute(name) {
            None => of(0, 0),
            Some(Attribute::Float(value)) => AttributeInfo { floats: self.lend(vec![value]), ..of(1, 1) },
            Some(Attribute::Int(value)) => AttributeInfo { ints: self.lend(vec![value]), ..of(2, 1) },
            Some(Attribute::String(text)) => AttributeInfo { strings: self.lend_texts(&[text]), ..of(3, 1) },
            Some(Attribute::Tensor(tensor)) => AttributeInfo { tensor: self.lend(vec![tensor]), ..of(4, 1) },
            Some(Attribute::Floats(values)) => AttributeInfo { floats: values.as_ptr(), ..of(6, values.len()) },
            Some(Attribute::Ints(values)) => AttributeInfo { ints: values.as_ptr(), ..of(7, values.len()) },
            Some(Attribute::Strings(texts)) => AttributeInfo { strings: self.lend_texts(texts), ..of(8, texts.len()) },
            Some(_) => of(-1, 0),
        }
    }

    fn recording(&self) -> Result<&'a interop::Call<'a>> {
        if let Phase::Record(call) = self.phase { Ok(call) } else { Err(only_in("record")) }
    }
}

fn only_in(callback: &str) -> Error {
    Error::invalid(format!("only the callback {callback} may call this"))
}

fn answer<T>(answers: &mut [Option<T>], index: usize, value: T) -> Result<()> {
    element(answers, index, "output")?;
    answers[index] = Some(value);
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_call_get_info(call: Option<&mut Call>, info: *mut Growing<CallInfo>) -> Status {
    guard(|| {
        let call = required(call, "call")?;
        let found = CallInfo {
            node_name: call.lend_text(call.node.name()),
            opset: call.node.opset(),
            input_count: call.inputs.len(),
            output_count: call.node.output_count(),
            command_buffer: call.recording().map_or(0, |recording| recording.command_buffer) as _,
        };
        // SAFETY: the header's contract.
        unsafe { write_struct(info, "info", found) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_call_get_attribute(
    call: Option<&mut Call>,
    name: *const c_char,
    attribute: *mut Growing<AttributeInfo>,
) -> Status {
    // SAFETY: the header's contract.
    guard(|| unsafe { write_struct(attribute, "attribute", required(call, "call")?.attribute(text(name, "name")?)) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_call_get_input(call: Option<&Call>, index: usize, info: *mut Growing<TensorInfo>) -> Status {
    // SAFETY: the header's contract.
    guard(|| unsafe { write_struct(info, "info", *element(&required(call, "call")?.inputs, index, "input")?) })
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_call_set_output_type(call: Option<&mut Call>, index: usize, dtype: i32) -> Status {
    guard(|| match &mut required(call, "call")?.phase {
        Phase::Types(dtypes) => answer(dtypes, index, dtype_of(dtype)?),
        _ => Err(only_in("output_types")),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_call_set_output_shape(
    call: Option<&mut Call>,
    index: usize,
    shape: *const usize,
    rank: usize,
) -> Status {
    guard(|| match &mut required(call, "call")?.phase {
        // SAFETY: the header's contract.
        Phase::Shapes(shapes) => answer(shapes, index, unsafe { array(shape, rank, "shape") }?.to_vec()),
        _ => Err(only_in("output_shapes")),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_call_get_output(
    call: Option<&Call>,
    index: usize,
    info: *mut Growing<TensorInfo>,
) -> Status {
    guard(|| {
        let call = required(call, "call")?.recording()?;
        let output = element(call.outputs, index, "output")?;
        let found = TensorInfo::new(output.dtype, &output.shape, call.output_buffers.get(index));
        // SAFETY: the header's contract.
        unsafe { write_struct(info, "info", found) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_call_keep(call: Option<&Call>, release: Option<Release>, resource: *mut c_void) -> Status {
    guard(|| {
        let (call, release) = (required(call, "call")?.recording()?, required(release, "release")?);
        call.keep(Foreign { pointer: resource, release: Some(release) });
        Ok(())
    })
}
