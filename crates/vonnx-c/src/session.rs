//! Loading and running models.

use std::ffi::{CString, c_char};

use vonnx::interop::{Buffer, Device};
use vonnx::{Dim, SessionOptions, Tensor};

use super::arguments::{Growing, array, element, required, text, write_struct};
use super::error::{Error, Out, Result, Status, guard, produce};
use super::tensor::code_of;
use crate::ffi::c_string;

struct Session {
    model: vonnx::Session,
    inputs: Vec<Value>,
    outputs: Vec<Value>,
}

/// What a [`ValueInfo`] points into.
struct Value {
    name: CString,
    dtype: i32,
    has_default: bool,
    shape: Option<Vec<i64>>,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct ValueInfo {
    name: *const c_char,
    dtype: i32,
    has_default: i32,
    rank: i64,
    shape: *const i64,
}

impl Value {
    fn new(declared: &vonnx::TensorInfo) -> Value {
        let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size as i64 } else { -1 };
        Value {
            name: c_string(&declared.name),
            dtype: declared.dtype.map_or(0, code_of),
            has_default: declared.has_default,
            shape: declared.shape.as_ref().map(|shape| shape.iter().map(size).collect()),
        }
    }

    fn info(&self) -> ValueInfo {
        let (rank, shape) =
            self.shape.as_ref().map_or((-1, std::ptr::null()), |dims| (dims.len() as i64, dims.as_ptr()));
        ValueInfo { name: self.name.as_ptr(), dtype: self.dtype, has_default: self.has_default.into(), rank, shape }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_session_new(
    model: *const c_char,
    options: Option<&SessionOptions>,
    session: Out<Session>,
) -> Status {
    produce(session, || {
        // SAFETY: the header's contract.
        let path = unsafe { text(model, "model") }?;
        let model = vonnx::Session::with_options(path, options.unwrap_or(&SessionOptions::new()))?;
        let [inputs, outputs] = [model.inputs(), model.outputs()].map(|list| list.iter().map(Value::new).collect());
        Ok(Session { model, inputs, outputs })
    })
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_session_input_count(session: Option<&Session>) -> usize {
    session.map_or(0, |session| session.inputs.len())
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_session_output_count(session: Option<&Session>) -> usize {
    session.map_or(0, |session| session.outputs.len())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_session_get_input(
    session: Option<&Session>,
    index: usize,
    info: *mut Growing<ValueInfo>,
) -> Status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        write_struct(info, "info", element(&required(session, "session")?.inputs, index, "input")?.info())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_session_get_output(
    session: Option<&Session>,
    index: usize,
    info: *mut Growing<ValueInfo>,
) -> Status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        write_struct(info, "info", element(&required(session, "session")?.outputs, index, "output")?.info())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_session_run(
    session: Option<&Session>,
    input_names: *const *const c_char,
    inputs: *const Option<&Tensor>,
    input_count: usize,
    outputs: *mut Option<Box<Tensor>>,
    output_count: usize,
) -> Status {
    // SAFETY: the header's contract.
    unsafe { deliver(session, outputs, output_count, |model| Ok(model.run(named(input_names, inputs, input_count)?)?)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_session_run_on_device(
    session: Option<&Session>,
    input_names: *const *const c_char,
    inputs: *const Option<&Tensor>,
    input_count: usize,
    places: *const Option<&Buffer>,
    outputs: *mut Option<Box<Tensor>>,
    output_count: usize,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        deliver(session, outputs, output_count, |model| {
            let places = array(places, if places.is_null() { 0 } else { output_count }, "places")?;
            let places =
                model.outputs().iter().zip(places).filter_map(|(output, &place)| Some((&*output.name, place?)));
            Ok(model.run_into(named(input_names, inputs, input_count)?, places)?)
        })
    }
}

/// # Safety
/// Both arrays are NULL or have `count` elements, and each name is NULL or a C string.
unsafe fn named(
    names: *const *const c_char,
    tensors: *const Option<&Tensor>,
    count: usize,
) -> Result<Vec<(&str, &Tensor)>> {
    // SAFETY: the caller's promise.
    unsafe {
        let pairs = array(names, count, "input_names")?.iter().zip(array(tensors, count, "inputs")?);
        pairs.map(|(&name, &tensor)| Ok((text(name, "an input's name")?, required(tensor, "an input")?))).collect()
    }
}

/// Guards a run, and fills `outputs` with its results or else with NULL.
///
/// # Safety
/// `outputs` is NULL or has room for `count` pointers.
unsafe fn deliver(
    session: Option<&Session>,
    outputs: *mut Option<Box<Tensor>>,
    count: usize,
    run: impl FnOnce(&vonnx::Session) -> Result<Vec<Tensor>>,
) -> Status {
    let mut results = Vec::new();
    let status = guard(|| {
        let session = required(session, "session")?;
        if count != session.outputs.len() {
            let expected = session.outputs.len();
            return Err(Error::invalid(format!("output_count is {count}, but the model has {expected} outputs")));
        }
        required((count == 0 || !outputs.is_null()).then_some(()), "outputs")?;
        results = run(&session.model)?;
        Ok(())
    });
    // Written last, since a caller may pass one array as both the inputs and the outputs.
    let mut results = results.into_iter().map(Box::new);
    for index in 0..if outputs.is_null() { 0 } else { count } {
        // SAFETY: the caller's promise.
        unsafe { outputs.add(index).write(results.next()) };
    }
    status
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_session_copy(session: Option<&Session>, tensor: Option<&Tensor>, copy: Out<Tensor>) -> Status {
    produce(copy, || Ok(required(session, "session")?.model.copy(required(tensor, "tensor")?)?))
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_session_get_device(session: Option<&Session>, device: Out<Device>) -> Status {
    produce(device, || Ok(required(session, "session")?.model.vulkan_device()))
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_session_free(session: Option<Box<Session>>) {
    super::free(session);
}
