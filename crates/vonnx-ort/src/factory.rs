//! The plugin's entry points, and the factory through which ORT makes everything else.

use std::ffi::{CStr, c_char};
use std::ptr::null_mut;
use std::sync::LazyLock;

use vonnx_gpu::AdapterKind;

use crate::devices::{self, Selection};
use crate::logging::Logger;
use crate::memory::{self, Allocator, Owner};
use crate::name::Name;
use crate::ort::sys::*;
use crate::ort::{self, guard, guard_or};
use crate::{compiling, dxgi, importer, provider};

const VERSION: &CStr = match CStr::from_bytes_with_nul(concat!(env!("CARGO_PKG_VERSION"), "\0").as_bytes()) {
    Ok(version) => version,
    Err(_) => unreachable!(),
};

/// Static and stateless: ORT calls it to release sessions and tensors even after unregistering.
#[repr(C)]
struct Factory {
    base: OrtEpFactory,
    name: Name,
}

static FACTORY: LazyLock<Factory> = LazyLock::new(|| factory(Name::Vulkan, vendor));
static WEBGPU_FACTORY: LazyLock<Factory> = LazyLock::new(|| factory(Name::WebGpu, vendor));

/// Serves software devices. Every policy of ORT's for choosing a device ends with the first one of the type CPU, and
/// the only ones that it does not rank above its own far faster provider are those with that provider's vendor.
static SOFTWARE_FACTORY: LazyLock<Factory> = LazyLock::new(|| factory(Name::Vulkan, vendor_of_cpu_provider));

fn factory(name: Name, vendor: extern "C" fn(*const OrtEpFactory) -> *const c_char) -> Factory {
    let base = OrtEpFactory {
        ort_version_supported: ORT_API_VERSION,
        GetName: Some(get_name),
        GetVendor: Some(vendor),
        GetVendorId: Some(vendor_id),
        GetVersion: Some(version),
        GetSupportedDevices: Some(supported_devices),
        CreateEp: Some(create_provider),
        ReleaseEp: Some(provider::release),
        CreateAllocator: Some(create_allocator),
        ReleaseAllocator: Some(release_allocator),
        CreateDataTransfer: Some(create_data_transfer),
        ValidateCompiledModelCompatibilityInfo: Some(compiling::validate_compatibility),
        IsStreamAware: Some(is_stream_aware),
        CreateSyncStreamForDevice: Some(importer::create_stream),
        CreateExternalResourceImporterForDevice: Some(create_importer),
        ..Default::default()
    };
    Factory { base, name }
}

/// # Safety
/// The arguments are as ORT's `CreateEpApiFactoriesFn` describes.
#[unsafe(no_mangle)]
unsafe extern "C" fn CreateEpFactories(
    registered_name: *const c_char,
    base: *const OrtApiBase,
    _logger: *const OrtLogger,
    factories: *mut *mut OrtEpFactory,
    capacity: usize,
    count: *mut usize,
) -> *mut OrtStatus {
    // SAFETY: ORT passes a string, its own entry table, a place for the count, and room for `capacity` factories.
    guard_or(null_mut(), || unsafe {
        count.write(0);
        let status = ort::connect(&*base);
        if status.is_null() && capacity > 0 {
            #[cfg(windows)]
            pin_library();
            let factory: &Factory = match Name::for_registration(CStr::from_ptr(registered_name)) {
                Name::Vulkan => &FACTORY,
                Name::WebGpu => &WEBGPU_FACTORY,
            };
            factories.write(std::ptr::from_ref(factory).cast_mut().cast());
            count.write(1);
        }
        status
    })
}

#[unsafe(no_mangle)]
extern "C" fn ReleaseEpFactory(_: *mut OrtEpFactory) -> *mut OrtStatus {
    null_mut()
}

/// Keeps the library loaded after unregistering, as `build.rs` does on Linux.
#[cfg(windows)]
fn pin_library() {
    const PIN_FROM_ADDRESS: u32 = 0x1 | 0x4;
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetModuleHandleExW(flags: u32, address: *const u16, module: *mut usize) -> i32;
    }
    // SAFETY: the address lies in this library.
    unsafe { GetModuleHandleExW(PIN_FROM_ADDRESS, VERSION.as_ptr().cast(), &mut 0) };
}

unsafe extern "C" fn get_name(factory: *const OrtEpFactory) -> *const c_char {
    // SAFETY: ORT passes one of our factories.
    unsafe { (*factory.cast::<Factory>()).name.text().as_ptr() }
}

extern "C" fn vendor(_: *const OrtEpFactory) -> *const c_char {
    c"vonnx".as_ptr()
}

extern "C" fn vendor_of_cpu_provider(_: *const OrtEpFactory) -> *const c_char {
    c"Microsoft".as_ptr()
}

extern "C" fn vendor_id(_: *const OrtEpFactory) -> u32 {
    devices::MEMORY_VENDOR_ID
}

extern "C" fn version(_: *const OrtEpFactory) -> *const c_char {
    VERSION.as_ptr()
}

/// ORT's planner reuses buffers wrongly across streams, so ours stay inside a partition. But ORT takes a stream with
/// each external semaphore, and makes one only for a factory that claims to have them.
extern "C" fn is_stream_aware(_: *const OrtEpFactory) -> bool {
    importer::is_in_use()
}

unsafe extern "C" fn create_importer(
    factory: *mut OrtEpFactory,
    device: *const OrtEpDevice,
    importer: *mut *mut OrtExternalResourceImporterImpl,
) -> *mut OrtStatus {
    // SAFETY: ORT passes our factory, one of its devices, and a place for the importer.
    guard(|| unsafe { importer::create((*factory.cast::<Factory>()).name, device).map(|made| importer.write(made)) })
}

unsafe extern "C" fn supported_devices(
    factory: *mut OrtEpFactory,
    hardware: *const *const OrtHardwareDevice,
    hardware_count: usize,
    ep_devices: *mut *mut OrtEpDevice,
    capacity: usize,
    count: *mut usize,
) -> *mut OrtStatus {
    guard(|| {
        // SAFETY: ORT passes one of our factories, which are static, and `hardware_count` live devices.
        let (own, dxgi) = unsafe {
            let hardware = ort::slice(hardware, hardware_count).iter().map(|&device| &*device);
            (&*factory.cast::<Factory>(), dxgi::Adapters::among(hardware))
        };
        // onnxruntime-genai gives a session every device of the provider's name.
        let capacity = if own.name == Name::WebGpu { capacity.min(1) } else { capacity };
        for (position, adapter) in devices::usable()?.iter().take(capacity).enumerate() {
            let is_software = own.name == Name::Vulkan && adapter.kind == AdapterKind::Software;
            let factory = if is_software { &*SOFTWARE_FACTORY } else { own };
            let device = devices::describe(&factory.base, own.name, adapter, position == 0, &dxgi)?;
            // SAFETY: ORT passes room for `capacity` devices and a place for the count.
            unsafe {
                ep_devices.add(position).write(device);
                count.write(position + 1);
            }
        }
        Ok(())
    })
}

unsafe extern "C" fn create_provider(
    factory: *mut OrtEpFactory,
    _hardware: *const *const OrtHardwareDevice,
    metadata: *const *const OrtKeyValuePairs,
    count: usize,
    options: *const OrtSessionOptions,
    logger: *const OrtLogger,
    ep: *mut *mut OrtEp,
) -> *mut OrtStatus {
    // SAFETY: ORT passes our factory, `count` live maps, live options, the session's logger and a place for the provider.
    guard(|| unsafe {
        let &[metadata] = ort::slice(metadata, count) else {
            return Err(error!("a session runs on one device, but {count} were given"));
        };
        let selection = Selection::from_metadata((*factory.cast::<Factory>()).name, &*metadata)?;
        ep.write(provider::create(&selection, &*options, Logger::new(logger))?);
        Ok(())
    })
}

unsafe extern "C" fn create_allocator(
    factory: *mut OrtEpFactory,
    info: *const OrtMemoryInfo,
    _options: *const OrtKeyValuePairs,
    allocator: *mut *mut OrtAllocator,
) -> *mut OrtStatus {
    // SAFETY: the memory info is null or alive, and ORT passes our factory and a place for the allocator.
    guard(|| unsafe {
        let device = info.as_ref().and_then(|info| function!(ep.MemoryInfo_GetMemoryDevice)(info).as_ref());
        let id = device.and_then(OrtMemoryDevice::adapter).ok_or_else(|| error!("this is not Vulkan memory"))?;
        let adapter = match (*factory.cast::<Factory>()).name {
            Name::Vulkan => id,
            Name::WebGpu => vonnx_gpu::default_adapter(&vonnx_gpu::adapters()?)?,
        };
        allocator.write(Allocator::create(Owner::nobody(adapter), id)?);
        Ok(())
    })
}

unsafe extern "C" fn release_allocator(_: *mut OrtEpFactory, allocator: *mut OrtAllocator) {
    // SAFETY: ORT gives back what `Allocator::create` made.
    unsafe { ort::release(allocator.cast::<Allocator>()) }
}

unsafe extern "C" fn create_data_transfer(
    _: *mut OrtEpFactory,
    transfer: *mut *mut OrtDataTransferImpl,
) -> *mut OrtStatus {
    // SAFETY: ORT passes a place for the transfer, and never writes to it.
    unsafe { transfer.write(std::ptr::from_ref(&memory::DATA_TRANSFER).cast_mut()) };
    null_mut()
}
