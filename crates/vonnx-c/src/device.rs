//! Shared devices, their queues, and the caller's buffers.

use std::ffi::c_void;

use vonnx::Tensor;
use vonnx::interop::{Buffer, Device, DeviceHandles};

use super::arguments::{Growing, array, read_struct, required, write_struct};
use super::error::{Error, Out, Status, guard, produce};
use super::tensor::dtype_of;

#[repr(C)]
#[derive(Clone, Copy)]
struct Handles {
    get_instance_proc_addr: *const c_void,
    instance: *mut c_void,
    api_version: u32,
    queue_family: u32,
    physical_device: *mut c_void,
    device: *mut c_void,
    queue: *mut c_void,
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_device_open(id: i32, device: Out<Device>) -> Status {
    produce(device, || match id {
        ..-1 => Err(Error::invalid(format!("the id is {id}, but must be a device's or -1"))),
        _ => Ok(Device::open(usize::try_from(id).ok())?),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_device_from_handles(
    handles: *const Growing<Handles>,
    create_info: *const c_void,
    device: Out<Device>,
) -> Status {
    produce(device, || {
        // SAFETY: the header's contract.
        let given = unsafe { read_struct(handles, "handles") }?;
        let handles = DeviceHandles {
            get_instance_proc_addr: given.get_instance_proc_addr,
            instance: given.instance as u64,
            api_version: given.api_version,
            physical_device: given.physical_device as u64,
            device: given.device as u64,
            queue_family: given.queue_family,
            queue: given.queue as u64,
        };
        // SAFETY: the header's contract.
        Ok(unsafe { Device::from_handles(&handles, create_info) }?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_device_get_handles(device: Option<&Device>, handles: *mut Growing<Handles>) -> Status {
    guard(|| {
        let own = required(device, "device")?.handles();
        let found = Handles {
            get_instance_proc_addr: own.get_instance_proc_addr,
            instance: own.instance as _,
            api_version: own.api_version,
            queue_family: own.queue_family,
            physical_device: own.physical_device as _,
            device: own.device as _,
            queue: own.queue as _,
        };
        // SAFETY: the header's contract.
        unsafe { write_struct(handles, "handles", found) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_device_with_queue(
    device: Option<&Device>,
    work: Option<unsafe extern "C" fn(*mut c_void, *mut c_void)>,
    context: *mut c_void,
) -> Status {
    guard(|| {
        let (device, work) = (required(device, "device")?, required(work, "work")?);
        // SAFETY: the header's contract.
        Ok(device.with_queue(|queue| unsafe { work(context, queue as _) })?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_device_free(device: Option<Box<Device>>) {
    super::free(device);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_buffer_wrap(
    device: Option<&Device>,
    vk_buffer: u64,
    offset: u64,
    bytes: u64,
    buffer: Out<Buffer>,
) -> Status {
    // SAFETY: the header's contract.
    produce(buffer, || Ok(unsafe { required(device, "device")?.wrap_buffer(vk_buffer, offset, bytes) }?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_buffer_as_tensor(
    buffer: Option<&Buffer>,
    dtype: i32,
    shape: *const usize,
    rank: usize,
    tensor: Out<Tensor>,
) -> Status {
    produce(tensor, || {
        // SAFETY: the header's contract.
        let shape = unsafe { array(shape, rank, "shape") }?;
        Ok(required(buffer, "buffer")?.tensor(dtype_of(dtype)?, shape)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_buffer_write(buffer: Option<&Buffer>, tensor: Option<&Tensor>) -> Status {
    guard(|| Ok(required(buffer, "buffer")?.write(required(tensor, "tensor")?)?))
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_buffer_free(buffer: Option<Box<Buffer>>) {
    super::free(buffer);
}
