//! The Vulkan side of an application: its instance, device, queue and buffers.

use std::ffi::c_void;
use std::sync::Mutex;

use ash::vk::{self, Handle};
use vonnx::interop::{Device, DeviceHandles, OperatorError as Error};

pub struct Application {
    /// vonnx's hold on `device`, which must go before the device does.
    shared: Option<Device>,
    buffers: Mutex<Vec<(vk::Buffer, vk::DeviceMemory)>>,
    device: ash::Device,
    queue_family: u32,
    physical: vk::PhysicalDevice,
    messenger: Option<vk::DebugUtilsMessengerEXT>,
    instance: ash::Instance,
    entry: ash::Entry,
}

/// A buffer of floats that the host maps.
pub struct MappedBuffer<'a> {
    pub handle: vk::Buffer,
    floats: *mut [f32],
    _application: &'a Application,
}

impl Application {
    /// Opens the GPU that vonnx would choose, with what vonnx needs for full speed.
    pub fn new() -> Result<Application, Error> {
        let index = vonnx::devices()?[0].id;
        let api_version = vk::API_VERSION_1_2;
        // SAFETY: each description outlives its call, and `drop` lets go of vonnx's hold before it destroys the device.
        unsafe {
            let entry = ash::Entry::load()?;
            let (instance, messenger) = create_instance(&entry, api_version)?;
            let physical = instance.enumerate_physical_devices()?[index];
            let families = instance.get_physical_device_queue_family_properties(physical);
            let queue_family = families.iter().position(|family| family.queue_flags.contains(vk::QueueFlags::COMPUTE));
            let queue_family = queue_family.ok_or("the GPU has no compute queue")? as u32;

            let queues =
                [vk::DeviceQueueCreateInfo::default().queue_family_index(queue_family).queue_priorities(&[1.0])];
            let core = vk::PhysicalDeviceFeatures::default().shader_int64(true);
            let mut v11 = vk::PhysicalDeviceVulkan11Features::default().storage_buffer16_bit_access(true);
            let mut v12 = vk::PhysicalDeviceVulkan12Features::default()
                .buffer_device_address(true)
                .timeline_semaphore(true)
                .storage_buffer8_bit_access(true);
            let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues).enabled_features(&core);
            let info = info.push_next(&mut v11).push_next(&mut v12);
            let device = instance.create_device(physical, &info, None)?;

            let handles = DeviceHandles {
                get_instance_proc_addr: entry.static_fn().get_instance_proc_addr as *const c_void,
                instance: instance.handle().as_raw(),
                api_version,
                physical_device: physical.as_raw(),
                device: device.handle().as_raw(),
                queue_family,
                queue: device.get_device_queue(queue_family, 0).as_raw(),
            };
            let shared = Some(Device::from_handles(&handles, (&raw const info).cast())?);
            let buffers = Mutex::default();
            Ok(Application { shared, buffers, device, queue_family, physical, messenger, instance, entry })
        }
    }

    pub fn shared_device(&self) -> &Device {
        self.shared.as_ref().expect("only `drop` takes it")
    }

    /// A buffer with the usages that vonnx needs. It lasts as long as the application.
    pub fn buffer(&self, floats: usize) -> Result<MappedBuffer<'_>, Error> {
        use vk::{BufferUsageFlags as Usage, MemoryPropertyFlags as Memory};
        let usage = Usage::STORAGE_BUFFER | Usage::SHADER_DEVICE_ADDRESS | Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
        let device = &self.device;
        // SAFETY: the memory is made to the buffer's requirements, and so holds the floats.
        unsafe {
            let handle =
                device.create_buffer(&vk::BufferCreateInfo::default().size(4 * floats as u64).usage(usage), None)?;
            let needs = device.get_buffer_memory_requirements(handle);
            let types = self.instance.get_physical_device_memory_properties(self.physical).memory_types;
            let is_mapped =
                |kind: u32| types[kind as usize].property_flags.contains(Memory::HOST_VISIBLE | Memory::HOST_COHERENT);
            let kind = (0..32).find(|&kind| needs.memory_type_bits >> kind & 1 == 1 && is_mapped(kind));
            let info = vk::MemoryAllocateInfo::default().allocation_size(needs.size);
            let info = info.memory_type_index(kind.ok_or("the host can map no memory")?);
            let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
            let memory = device.allocate_memory(&info.push_next(&mut flags), None)?;
            self.buffers.lock().unwrap().push((handle, memory));
            device.bind_buffer_memory(handle, memory, 0)?;
            let first = device.map_memory(memory, 0, vk::WHOLE_SIZE, Default::default())?.cast::<f32>();
            first.write_bytes(0, floats);
            Ok(MappedBuffer { handle, floats: std::ptr::slice_from_raw_parts_mut(first, floats), _application: self })
        }
    }

    /// Submits a copy of its own, and waits until the host can read the result.
    ///
    /// # Safety
    /// Both buffers are this device's and hold the region.
    pub unsafe fn copy(&self, from: vk::Buffer, to: vk::Buffer, region: vk::BufferCopy) -> Result<(), Error> {
        use vk::{AccessFlags as Access, PipelineStageFlags as Stages};
        let device = &self.device;
        // SAFETY: the caller vouches for the buffers, and the queue is used only while vonnx lends it.
        unsafe {
            let info = vk::CommandPoolCreateInfo::default().queue_family_index(self.queue_family);
            let pool = device.create_command_pool(&info, None)?;
            let info = vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(1);
            let commands = device.allocate_command_buffers(&info)?;
            device.begin_command_buffer(commands[0], &Default::default())?;
            device.cmd_copy_buffer(commands[0], from, to, &[region]);
            let shown = [vk::MemoryBarrier::default()
                .src_access_mask(Access::TRANSFER_WRITE)
                .dst_access_mask(Access::HOST_READ)];
            device.cmd_pipeline_barrier(
                commands[0],
                Stages::TRANSFER,
                Stages::HOST,
                Default::default(),
                &shown,
                &[],
                &[],
            );
            device.end_command_buffer(commands[0])?;

            let done = device.create_fence(&Default::default(), None)?;
            let submission = [vk::SubmitInfo::default().command_buffers(&commands)];
            self.shared_device()
                .with_queue(|queue| device.queue_submit(Handle::from_raw(queue), &submission, done))??;
            device.wait_for_fences(&[done], true, u64::MAX)?;
            device.destroy_fence(done, None);
            device.destroy_command_pool(pool, None);
        }
        Ok(())
    }
}

impl MappedBuffer<'_> {
    pub fn write(&self, floats: &[f32]) {
        // SAFETY: the application keeps the mapping, and every call that uses the buffer returns with its work done.
        unsafe { (*self.floats).copy_from_slice(floats) }
    }

    pub fn read(&self) -> Vec<f32> {
        // SAFETY: as above.
        unsafe { (*self.floats).to_vec() }
    }
}

impl Drop for Application {
    fn drop(&mut self) {
        self.shared = None;
        // SAFETY: vonnx has let go of the device, and leaves it idle.
        unsafe {
            for (buffer, memory) in self.buffers.get_mut().unwrap().drain(..) {
                self.device.destroy_buffer(buffer, None);
                self.device.free_memory(memory, None);
            }
            self.device.destroy_device(None);
            if let Some(messenger) = self.messenger {
                let debug_utils = ash::ext::debug_utils::Instance::new(&self.entry, &self.instance);
                debug_utils.destroy_debug_utils_messenger(messenger, None);
            }
            self.instance.destroy_instance(None);
        }
    }
}

/// vonnx cannot add the validation layers to an instance that it did not make, so this follows `VONNX_VALIDATE=1` too.
fn create_instance(
    entry: &ash::Entry,
    api_version: u32,
) -> Result<(ash::Instance, Option<vk::DebugUtilsMessengerEXT>), Error> {
    use vk::DebugUtilsMessageSeverityFlagsEXT as Severity;
    let validates = std::env::var("VONNX_VALIDATE").is_ok_and(|value| value == "1");
    let about = vk::ApplicationInfo::default().api_version(api_version);
    let (layers, extensions) = ([c"VK_LAYER_KHRONOS_validation".as_ptr()], [ash::ext::debug_utils::NAME.as_ptr()]);
    let plain = vk::InstanceCreateInfo::default().application_info(&about);
    let info = if validates { plain.enabled_layer_names(&layers).enabled_extension_names(&extensions) } else { plain };
    let listening = vk::DebugUtilsMessengerCreateInfoEXT::default()
        .message_severity(Severity::WARNING | Severity::ERROR)
        .message_type(vk::DebugUtilsMessageTypeFlagsEXT::VALIDATION)
        .pfn_user_callback(Some(abort_with_message));
    // SAFETY: each description outlives its call.
    unsafe {
        let instance = entry.create_instance(&info, None)?;
        let debug_utils = ash::ext::debug_utils::Instance::new(entry, &instance);
        let messenger = validates.then(|| debug_utils.create_debug_utils_messenger(&listening, None)).transpose()?;
        Ok((instance, messenger))
    }
}

unsafe extern "system" fn abort_with_message(
    _: vk::DebugUtilsMessageSeverityFlagsEXT,
    _: vk::DebugUtilsMessageTypeFlagsEXT,
    data: *const vk::DebugUtilsMessengerCallbackDataEXT,
    _: *mut c_void,
) -> vk::Bool32 {
    // SAFETY: the layer passes valid data.
    let message = unsafe { (*data).message_as_c_str() }.unwrap_or_default();
    // `eprintln!` would be captured by a test, and lost.
    let _ = std::io::Write::write_all(&mut std::io::stderr(), message.to_bytes());
    std::process::abort()
}
