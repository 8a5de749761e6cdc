//! A caller's own device, buffers and commands.

use std::sync::Arc;

use vonnx_gpu::ash::{self, vk};
use vonnx_gpu::*;

use crate::rig::*;

/// An application with a Vulkan 1.2 device of its own, on the adapter that vonnx would choose.
struct Application {
    instance: ash::Instance,
    device: ash::Device,
    physical: vk::PhysicalDevice,
    buffers: Vec<(vk::Buffer, vk::DeviceMemory)>,
    _entry: ash::Entry,
}

impl Application {
    /// It enables the least that vonnx needs, or without `enables_timelines` less.
    fn new(enables_timelines: bool) -> (Application, Result<Arc<Device>>) {
        let index = default_adapter(&adapters().unwrap()).unwrap();
        let api_version = vk::API_VERSION_1_2;
        // SAFETY: each description outlives its call, and the application outlives vonnx's use of its device.
        unsafe {
            let entry = ash::Entry::load().unwrap();
            let about = vk::ApplicationInfo::default().api_version(api_version);
            let instance =
                entry.create_instance(&vk::InstanceCreateInfo::default().application_info(&about), None).unwrap();
            let physical = instance.enumerate_physical_devices().unwrap()[index];
            let families = instance.get_physical_device_queue_family_properties(physical);
            let family = families.iter().position(|f| f.queue_flags.contains(vk::QueueFlags::COMPUTE)).unwrap() as u32;
            let queues = [vk::DeviceQueueCreateInfo::default().queue_family_index(family).queue_priorities(&[1.0])];
            let mut addresses = vk::PhysicalDeviceBufferDeviceAddressFeatures::default().buffer_device_address(true);
            let mut timelines =
                vk::PhysicalDeviceTimelineSemaphoreFeatures::default().timeline_semaphore(enables_timelines);
            let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues);
            let info = info.push_next(&mut addresses).push_next(&mut timelines);
            let device = instance.create_device(physical, &info, None).unwrap();
            let raw = RawDevice {
                get_instance_proc_addr: entry.static_fn().get_instance_proc_addr,
                instance: instance.handle(),
                api_version,
                physical_device: physical,
                device: device.handle(),
                queue_family: family,
                queue: device.get_device_queue(family, 0),
            };
            (
                Application { instance, device, physical, buffers: Vec::new(), _entry: entry },
                Device::from_raw(raw, &info),
            )
        }
    }

    /// A mapped buffer, and its first word.
    fn buffer(&mut self, words: &[u32]) -> (vk::Buffer, *mut u32) {
        use vk::{BufferUsageFlags as Usage, MemoryPropertyFlags as Memory};
        let usage = Usage::TRANSFER_SRC | Usage::TRANSFER_DST | Usage::STORAGE_BUFFER | Usage::SHADER_DEVICE_ADDRESS;
        // SAFETY: the memory is made to the buffer's requirements, and so holds `words`.
        unsafe {
            let info = vk::BufferCreateInfo::default().size(4 * words.len() as u64).usage(usage);
            let buffer = self.device.create_buffer(&info, None).unwrap();
            let needs = self.device.get_buffer_memory_requirements(buffer);
            let types = self.instance.get_physical_device_memory_properties(self.physical).memory_types;
            let is_mapped =
                |kind: u32| types[kind as usize].property_flags.contains(Memory::HOST_VISIBLE | Memory::HOST_COHERENT);
            let kind = (0..32).find(|&kind| needs.memory_type_bits >> kind & 1 == 1 && is_mapped(kind)).unwrap();
            let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
            let info = vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(kind);
            let memory = self.device.allocate_memory(&info.push_next(&mut flags), None).unwrap();
            self.device.bind_buffer_memory(buffer, memory, 0).unwrap();
            let mapped = self.device.map_memory(memory, 0, vk::WHOLE_SIZE, Default::default()).unwrap().cast::<u32>();
            mapped.copy_from(words.as_ptr(), words.len());
            self.buffers.push((buffer, memory));
            (buffer, mapped)
        }
    }
}

impl Drop for Application {
    fn drop(&mut self) {
        // SAFETY: vonnx has let go of the device, and must have left it alive and idle.
        unsafe {
            for &(buffer, memory) in &self.buffers {
                self.device.destroy_buffer(buffer, None);
                self.device.free_memory(memory, None);
            }
            self.device.destroy_device(None);
            self.instance.destroy_instance(None);
        }
    }
}

#[test]
fn a_callers_device_and_buffers_work_without_copies_and_with_them() {
    let (mut application, device) = Application::new(true);
    let rig = Rig::on(&device.unwrap(), StreamOptions { force_staging: false, lanes: 2 });
    let able = rig.device.capabilities();
    assert_eq!((able.tier, able.f16_arithmetic, able.sparse_buffers, able.queues), (Tier::Portable, false, false, 1));
    assert_eq!(rig.device.raw().device, application.device.handle());

    let (handle, mapped) = application.buffer(&[words(64, 1), vec![0; 64]].concat());
    // SAFETY: the buffer has the usages and outlives the wrappers.
    let wrap = |offset, len| unsafe { Buffer::from_raw(&rig.device, handle, offset, len) };
    // SAFETY: the mapping holds 128 words, and vonnx returns with its work on them done.
    let second_half = || unsafe { std::slice::from_raw_parts(mapped.add(64), 64) }.to_vec();
    let (input, output) = (wrap(0, 256).unwrap(), wrap(256, 256).unwrap());
    assert_eq!((output.raw().buffer, output.raw().offset, rig.device.memory_stats().in_use), (handle, 256, 0));
    assert_refused(wrap(256, MIB), "outside");

    rig.run(&rig.chain(64), &mut [Binding::Device(&input), Binding::Device(&output), Binding::Scratch(256)]).unwrap();
    assert_eq!(second_half(), after(&words(64, 1), &[1, 2]));
    let pooled = rig.buffer(&words(64, 2));
    rig.stream.copy(&pooled, &output).unwrap();
    assert_eq!(second_half(), words(64, 2));
    rig.stream.copy(&input, &pooled).unwrap();
    assert_eq!([rig.read(&pooled), rig.read(&input)], [words(64, 1), words(64, 1)]);
}

#[test]
fn a_callers_device_is_judged_by_what_was_enabled() {
    let (_application, device) = Application::new(false);
    assert_refused(device, "lacks timelineSemaphore");
}

/// Swaps the halves of slot 2 into slot 3, between two kernels.
fn with_custom_step(rig: &Rig, record: fn(&CustomContext) -> Result<(), String>) -> Recording {
    let slot = |slot| region(slot, 0, 64);
    // SAFETY: the callbacks below record only copies within the step's regions.
    let custom = Some(unsafe { CustomCommands::new(record) });
    let swap = Step { custom, reads: vec![slot(2)], writes: vec![slot(3)], barrier_before: true, ..Step::default() };
    rig.record(vec![rig.step(slot(0), slot(2), 1), swap, rig.step(slot(3), slot(1), 2)])
}

fn run_custom(rig: &Rig, recording: &Recording, input: &[u32]) -> Result<Vec<u32>> {
    let mut output = vec![0; 64];
    let (from, to) =
        (Binding::HostIn(bytemuck::cast_slice(input)), Binding::HostOut(bytemuck::cast_slice_mut(&mut output)));
    rig.run(recording, &mut [from, to, Binding::Scratch(256), Binding::Scratch(256)])?;
    Ok(output)
}

#[test]
fn a_custom_step_records_its_own_commands_on_whole_buffers() {
    on_every_route(|rig| {
        let rig = Rig { allocator: rig.allocator.with_kind(AllocatorKind::Bucketized), ..rig };
        let recording = with_custom_step(&rig, |context| {
            let (from, to) = (context.reads[0], context.writes[0]);
            assert_eq!((from.offset, from.len, to.offset, to.len), (0, 256, 0, 256));
            let halves =
                [0, 128].map(|src_offset| vk::BufferCopy { src_offset, dst_offset: 128 - src_offset, size: 128 });
            // SAFETY: the command buffer is recording, and both halves lie within the buffers.
            unsafe { context.device.cmd_copy_buffer(context.command_buffer, from.buffer, to.buffer, &halves) };
            Ok(())
        });
        let mut kept = Vec::new();
        for seed in 0..3 {
            let mut expected = after(&words(64, seed), &[1, 2]);
            expected.rotate_left(32);
            assert_eq!(run_custom(&rig, &recording, &words(64, seed)).unwrap(), expected);
            // The next run gets other buffers.
            kept.push(rig.allocator.alloc(256).unwrap());
        }
    });
}

#[test]
fn a_custom_step_that_fails_or_panics_fails_only_its_run() {
    let rig = Rig::usual();
    assert_refused(run_custom(&rig, &with_custom_step(&rig, |_| Err("no pipeline".into())), &[0; 64]), "no pipeline");
    assert_refused(run_custom(&rig, &with_custom_step(&rig, |_| panic!("a bug")), &[0; 64]), "panicked");
    assert_eq!(rig.run_host(&rig.chain(1), &[1], 4).unwrap(), [14]);
}
