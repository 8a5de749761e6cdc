//! Describes Vulkan's adapters to ORT.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use vonnx_gpu::{AdapterInfo, AdapterKind};

use crate::name::Name;
use crate::ort::sys::{self, OrtEpDevice, OrtEpFactory, OrtHardwareDevice, OrtKeyValuePairs, OrtMemoryInfo};
use crate::ort::{Pairs, c_string};
use crate::{Result, dxgi};

/// Python's `"gpu"` device, as in `bind_output(name, "gpu")`, means vendor 0.
pub const MEMORY_VENDOR_ID: u32 = 0;

// What ORT borrows for each adapter. Never released, because sessions and tensors may outlive the registration.
static HARDWARE: Mutex<BTreeMap<usize, &OrtHardwareDevice>> = Mutex::new(BTreeMap::new());
static MEMORY: Mutex<BTreeMap<usize, &OrtMemoryInfo>> = Mutex::new(BTreeMap::new());

/// The usable adapters. The default comes first, since ORT takes the first when no `device_id` is given.
pub fn usable() -> Result<Vec<AdapterInfo>> {
    let mut adapters = vonnx_gpu::adapters()?;
    let default = vonnx_gpu::default_adapter(&adapters)?;
    adapters.retain(|adapter| adapter.capabilities.is_ok());
    adapters.sort_by_key(|adapter| adapter.index != default);
    Ok(adapters)
}

/// Makes an `OrtEpDevice`, which the caller owns.
pub fn describe(
    factory: &'static OrtEpFactory,
    name: Name,
    adapter: &AdapterInfo,
    is_default: bool,
    dxgi: &dxgi::Adapters,
) -> Result<*mut OrtEpDevice> {
    let (hardware, memory) = (hardware(adapter)?, describe_memory(name.memory_id(adapter.index))?);
    let tier = adapter.capabilities.as_ref().map(|capabilities| capabilities.tier.to_string()).unwrap_or_default();
    let mut metadata = vec![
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
    ];
    let identity = dxgi::Identity { luid: adapter.luid, pci: (adapter.vendor_id, adapter.device_id) };
    metadata.extend(dxgi.number_of(identity).map(|number| ("dxgi_adapter", number.to_string())));
    let metadata = Pairs::new(&metadata);
    // SAFETY: ORT copies the map, and never writes to the factory. The rest is static.
    unsafe {
        let factory = std::ptr::from_ref(factory).cast_mut();
        let device = get!(ep.CreateEpDevice(factory, hardware, metadata.as_ptr(), std::ptr::null()))?;
        call!(ep.EpDevice_AddAllocatorInfo(device, memory)).inspect_err(|_| function!(ep.ReleaseEpDevice)(device))?;
        Ok(device)
    }
}

/// The device that a session was given.
pub struct Selection {
    pub name: Name,
    pub adapter: usize,
    pub is_default: bool,
}

impl Selection {
    /// Reads back what [`describe`] wrote.
    pub fn from_metadata(name: Name, metadata: &OrtKeyValuePairs) -> Result<Selection> {
        let entries: BTreeMap<_, _> = metadata.entries().into_iter().collect();
        let adapter = entries.get("device_id").and_then(|index| index.parse().ok());
        Ok(Selection {
            name,
            adapter: adapter.ok_or_else(|| error!("the device belongs to another execution provider"))?,
            is_default: entries.get("default").is_some_and(|flag| flag == "1"),
        })
    }
}

/// How ORT knows the memory of an adapter that has been described to it.
pub fn memory_info(adapter: usize) -> Option<&'static OrtMemoryInfo> {
    MEMORY.lock().get(&adapter).copied()
}

fn describe_memory(id: usize) -> Result<&'static OrtMemoryInfo> {
    let mut known = MEMORY.lock();
    if let Some(&memory) = known.get(&id) {
        return Ok(memory);
    }
    // With an alignment other than 0, ORT would take this for another device than Python's "gpu".
    // SAFETY: ORT copies the string, and returns an object that is never released.
    let memory = unsafe {
        &*get!(CreateMemoryInfo_V2(
            c"Vulkan".as_ptr(),
            sys::OrtMemoryInfoDeviceType_GPU,
            MEMORY_VENDOR_ID,
            id as i32,
            sys::OrtDeviceMemoryType_DEFAULT,
            0,
            sys::OrtDeviceAllocator
        ))?
    };
    known.insert(id, memory);
    Ok(memory)
}

fn hardware(adapter: &AdapterInfo) -> Result<&'static OrtHardwareDevice> {
    let mut known = HARDWARE.lock();
    if let Some(&hardware) = known.get(&adapter.index) {
        return Ok(hardware);
    }
    // ORT's own search for GPUs finds none in most containers, so the hardware is described here.
    let discrete = u8::from(adapter.kind == AdapterKind::Discrete);
    let metadata = Pairs::new(&[("Description", adapter.name.clone()), ("Discrete", discrete.to_string())]);
    let is_software = adapter.kind == AdapterKind::Software;
    let vendor = c_string(vendor_name(adapter.vendor_id));
    // SAFETY: ORT copies the string and the map, and returns an object that is never released.
    let hardware = unsafe {
        &*get!(ep.CreateHardwareDevice(
            if is_software { sys::OrtHardwareDeviceType_CPU } else { sys::OrtHardwareDeviceType_GPU },
            adapter.vendor_id,
            adapter.device_id,
            vendor.as_ptr(),
            metadata.as_ptr()
        ))?
    };
    known.insert(adapter.index, hardware);
    Ok(hardware)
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
