//! Describes Vulkan's adapters to ORT.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use vonnx_gpu::{AdapterInfo, AdapterKind};

use crate::Result;
use crate::ort::sys::{self, OrtEpDevice, OrtEpFactory, OrtHardwareDevice, OrtKeyValuePairs, OrtMemoryInfo};
use crate::ort::{Pairs, c_string};

/// Python's `"gpu"` device, as in `bind_output(name, "gpu")`, means vendor 0.
pub const MEMORY_VENDOR_ID: u32 = 0;

/// What ORT borrows for each adapter. Never released, because sessions and tensors may outlive the registration.
#[derive(Clone, Copy)]
struct Handles {
    hardware: &'static OrtHardwareDevice,
    memory: &'static OrtMemoryInfo,
}

static HANDLES: Mutex<BTreeMap<usize, Handles>> = Mutex::new(BTreeMap::new());

/// The usable adapters. The default comes first, since ORT takes the first when no `device_id` is given.
pub fn usable() -> Result<Vec<AdapterInfo>> {
    let mut adapters = vonnx_gpu::adapters()?;
    let default = vonnx_gpu::default_adapter(&adapters)?;
    adapters.retain(|adapter| adapter.capabilities.is_ok());
    adapters.sort_by_key(|adapter| adapter.index != default);
    Ok(adapters)
}

/// Makes an `OrtEpDevice`, which the caller owns.
pub fn describe(factory: &'static OrtEpFactory, adapter: &AdapterInfo, is_default: bool) -> Result<*mut OrtEpDevice> {
    let handles = handles(adapter)?;
    let tier = adapter.capabilities.as_ref().map(|capabilities| capabilities.tier.to_string()).unwrap_or_default();
    let metadata = Pairs::new(&[
        ("device_id", adapter.index.to_string()),
        // Where ORT's Python package looks for a provider's `device_id` option, whatever the provider. It would also
        // find it among the device's default options, but would then warn that the program overwrites one.
        ("cuda_device_id", adapter.index.to_string()),
        ("name", adapter.name.clone()),
        ("kind", adapter.kind.to_string()),
        ("driver", adapter.driver.clone()),
        ("memory", adapter.memory.to_string()),
        ("tier", tier),
        ("default", u8::from(is_default).to_string()),
    ]);
    // SAFETY: ORT copies the map, and never writes to the factory. The rest is static.
    unsafe {
        let factory = std::ptr::from_ref(factory).cast_mut();
        let device = get!(ep.CreateEpDevice(factory, handles.hardware, metadata.as_ptr(), std::ptr::null()))?;
        call!(ep.EpDevice_AddAllocatorInfo(device, handles.memory))
            .inspect_err(|_| function!(ep.ReleaseEpDevice)(device))?;
        Ok(device)
    }
}

/// The device that a session was given.
pub struct Selection {
    pub adapter: usize,
    pub is_default: bool,
}

impl Selection {
    /// Reads back what [`describe`] wrote.
    pub fn from_metadata(metadata: &OrtKeyValuePairs) -> Result<Selection> {
        let entries: BTreeMap<_, _> = metadata.entries().into_iter().collect();
        let adapter = entries.get("device_id").and_then(|index| index.parse().ok());
        Ok(Selection {
            adapter: adapter.ok_or_else(|| error!("the device belongs to another execution provider"))?,
            is_default: entries.get("default").is_some_and(|flag| flag == "1"),
        })
    }
}

/// How ORT knows the memory of an adapter that has been described to it.
pub fn memory_info(adapter: usize) -> Option<&'static OrtMemoryInfo> {
    HANDLES.lock().get(&adapter).map(|handles| handles.memory)
}

fn handles(adapter: &AdapterInfo) -> Result<Handles> {
    let mut known = HANDLES.lock();
    if let Some(&handles) = known.get(&adapter.index) {
        return Ok(handles);
    }
    // ORT's own search for GPUs finds none in most containers, so the hardware is described here.
    let discrete = u8::from(adapter.kind == AdapterKind::Discrete);
    let metadata = Pairs::new(&[("Description", adapter.name.clone()), ("Discrete", discrete.to_string())]);
    let is_software = adapter.kind == AdapterKind::Software;
    let vendor = c_string(vendor_name(adapter.vendor_id));
    // SAFETY: ORT copies the strings and the map, and returns objects that are never released.
    let handles = unsafe {
        let hardware = get!(ep.CreateHardwareDevice(
            if is_software { sys::OrtHardwareDeviceType_CPU } else { sys::OrtHardwareDeviceType_GPU },
            adapter.vendor_id,
            adapter.device_id,
            vendor.as_ptr(),
            metadata.as_ptr()
        ))?;
        // With an alignment other than 0, ORT would take this for another device than Python's "gpu".
        let memory = get!(CreateMemoryInfo_V2(
            c"Vulkan".as_ptr(),
            sys::OrtMemoryInfoDeviceType_GPU,
            MEMORY_VENDOR_ID,
            adapter.index as i32,
            sys::OrtDeviceMemoryType_DEFAULT,
            0,
            sys::OrtDeviceAllocator
        ))?;
        Handles { hardware: &*hardware, memory: &*memory }
    };
    known.insert(adapter.index, handles);
    Ok(handles)
}

fn vendor_name(id: u32) -> &'static str {
    match id {
        0x1002 => "AMD",
        0x106b => "Apple",
        0x10de => "NVIDIA",
        0x13b5 => "Arm",
        0x5143 => "Qualcomm",
        0x8086 => "Intel",
        0x10005 => "Mesa",
        _ => "unknown",
    }
}
