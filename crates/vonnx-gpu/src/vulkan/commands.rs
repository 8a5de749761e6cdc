//! Command buffers. The auditor's copy of a command is written where the command is, so the two cannot differ.

use std::ops::{Index, Range};
use std::sync::Arc;

use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as PipelineStages};

use super::{Driver, Span, Timestamps};
use crate::audit::{Op, Touch};
use crate::switches::Fault;
use crate::{Region, Result};

const MAX_SPARE_KITS: usize = 32;

pub struct CommandBuffer {
    pub(super) raw: vk::CommandBuffer,
    /// Empty unless the device is audited.
    pub(super) ops: Vec<Op>,
}

/// A command pool and a descriptor set. Making them is slow, so they are recycled.
#[derive(Default)]
pub(super) struct Kit {
    pool: vk::CommandPool,
    buffers: Vec<CommandBuffer>,
    descriptors: vk::DescriptorPool,
    set: vk::DescriptorSet,
}

/// Command buffers for one user at a time, who must not drop or record them while they are pending.
pub struct Commands {
    driver: Arc<Driver>,
    kit: Kit,
}

/// A copy between two spans of one length.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Transfer {
    pub from: Span,
    pub to: Span,
}

impl Commands {
    pub fn new(driver: &Arc<Driver>, count: usize) -> Result<Commands> {
        let kit = driver.spare_kits.lock().pop().unwrap_or_default();
        let mut commands = Commands { driver: driver.clone(), kit };
        let kit = &mut commands.kit;
        if kit.pool == vk::CommandPool::null() {
            let info = vk::CommandPoolCreateInfo::default().queue_family_index(driver.family);
            let info = info.flags(vk::CommandPoolCreateFlags::RESET_COMMAND_BUFFER);
            // SAFETY: `info` outlives the call.
            kit.pool = driver.call("vkCreateCommandPool", |raw| unsafe { raw.create_command_pool(&info, None) })?;
        }
        if count > kit.buffers.len() {
            let info = vk::CommandBufferAllocateInfo::default().command_pool(kit.pool);
            let info = info.command_buffer_count((count - kit.buffers.len()) as u32);
            // SAFETY: only this value uses the pool.
            let added =
                driver.call("vkAllocateCommandBuffers", |raw| unsafe { raw.allocate_command_buffers(&info) })?;
            kit.buffers.extend(added.into_iter().map(|raw| CommandBuffer { raw, ops: Vec::new() }));
        }
        Ok(commands)
    }

    /// Makes dispatches that are recorded from now on read their arguments from `range` bytes of `table`.
    pub fn point_at(&mut self, table: &Span, range: u64) -> Result<()> {
        let (driver, kit) = (&self.driver, &mut self.kit);
        let kind = vk::DescriptorType::UNIFORM_BUFFER_DYNAMIC;
        // SAFETY: only this value uses the pool and the set, and none of its commands is pending.
        unsafe {
            if kit.descriptors == vk::DescriptorPool::null() {
                let sizes = [vk::DescriptorPoolSize { ty: kind, descriptor_count: 1 }];
                let info = vk::DescriptorPoolCreateInfo::default().max_sets(1).pool_sizes(&sizes);
                kit.descriptors =
                    driver.call("vkCreateDescriptorPool", |raw| raw.create_descriptor_pool(&info, None))?;
            }
            if kit.set == vk::DescriptorSet::null() {
                let layouts = [driver.set_layout];
                let info = vk::DescriptorSetAllocateInfo::default().descriptor_pool(kit.descriptors);
                let info = info.set_layouts(&layouts);
                kit.set = driver.call("vkAllocateDescriptorSets", |raw| raw.allocate_descriptor_sets(&info))?[0];
            }
            let buffers = [vk::DescriptorBufferInfo { buffer: table.buffer, offset: table.offset, range }];
            let write = vk::WriteDescriptorSet::default().dst_set(kit.set).descriptor_type(kind).buffer_info(&buffers);
            driver.raw.update_descriptor_sets(&[write], &[]);
        }
        Ok(())
    }

    /// Replaces the contents of one buffer.
    pub fn record(&mut self, index: usize, fill: impl FnOnce(&mut Encoder) -> Result<()>) -> Result<()> {
        let (driver, buffer) = (&*self.driver, &mut self.kit.buffers[index]);
        let handle = buffer.raw;
        buffer.ops.clear();
        let info = vk::CommandBufferBeginInfo::default();
        // SAFETY: the buffer is not pending, and its pool lets it be reset.
        driver.call("vkBeginCommandBuffer", |raw| unsafe { raw.begin_command_buffer(handle, &info) })?;
        let filled = fill(&mut Encoder { driver, buffer, set: self.kit.set, pipeline: vk::Pipeline::null() });
        // SAFETY: the buffer is recording. It is ended even after a failure, so that it can begin again.
        filled.and(driver.note("vkEndCommandBuffer", unsafe { driver.raw.end_command_buffer(handle) }))
    }
}

impl Index<usize> for Commands {
    type Output = CommandBuffer;

    fn index(&self, index: usize) -> &CommandBuffer {
        &self.kit.buffers[index]
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        let kit = std::mem::take(&mut self.kit);
        let mut spares = self.driver.spare_kits.lock();
        if spares.len() < MAX_SPARE_KITS { spares.push(kit) } else { self.driver.destroy_kit(kit) }
    }
}

impl Driver {
    pub fn drop_spare_kits(&self) {
        let spares = std::mem::take(&mut *self.spare_kits.lock());
        spares.into_iter().for_each(|kit| self.destroy_kit(kit));
    }

    fn destroy_kit(&self, kit: Kit) {
        // SAFETY: nothing of a returned kit is pending, and null handles are allowed.
        unsafe {
            self.raw.destroy_command_pool(kit.pool, None);
            self.raw.destroy_descriptor_pool(kit.descriptors, None);
        }
    }
}

/// A command buffer that is recording.
pub struct Encoder<'a> {
    driver: &'a Driver,
    buffer: &'a mut CommandBuffer,
    set: vk::DescriptorSet,
    pipeline: vk::Pipeline,
}

impl Encoder<'_> {
    /// Orders all earlier work in the stages `from` before all later work in `to`, and shows it the writes.
    pub fn barrier(&mut self, from: PipelineStages, mut to: PipelineStages) {
        if self.driver.switches.has(Fault::DropHostBarriers) {
            to &= !PipelineStages::HOST;
        }
        if to.is_empty() || (self.driver.switches.has(Fault::DropBarriers) && !to.contains(PipelineStages::HOST)) {
            return;
        }
        let (mut written, mut seen) = (Access::empty(), Access::empty());
        for (stage, reads, writes) in [
            (PipelineStages::COMPUTE_SHADER, Access::SHADER_READ, Access::SHADER_WRITE),
            (PipelineStages::TRANSFER, Access::TRANSFER_READ, Access::TRANSFER_WRITE),
            (PipelineStages::ALL_COMMANDS, Access::MEMORY_READ, Access::MEMORY_WRITE),
            (PipelineStages::HOST, Access::HOST_READ, Access::HOST_WRITE),
        ] {
            written |= if from.contains(stage) { writes } else { Access::empty() };
            seen |= if to.contains(stage) { reads | writes } else { Access::empty() };
        }
        // Only a transfer ever writes arguments.
        if from.contains(PipelineStages::TRANSFER) && to.contains(PipelineStages::COMPUTE_SHADER) {
            seen |= Access::UNIFORM_READ;
        }
        let memory = [vk::MemoryBarrier::default().src_access_mask(written).dst_access_mask(seen)];
        let flags = vk::DependencyFlags::empty();
        // SAFETY: the buffer is recording, and each access belongs to a named stage.
        unsafe { self.driver.raw.cmd_pipeline_barrier(self.buffer.raw, from, to, flags, &memory, &[], &[]) };
        self.log(|| Op::Barrier { from, to });
    }

    /// Takes a whole buffer from the queue family `other`, or else gives it to that.
    pub fn transfer_ownership(&mut self, span: &Span, other: u32, acquires: bool) {
        let (ours, all) = (self.driver.family, PipelineStages::ALL_COMMANDS);
        let barrier = vk::BufferMemoryBarrier::default().buffer(span.buffer).size(vk::WHOLE_SIZE);
        let barrier = match acquires {
            true => barrier
                .src_queue_family_index(other)
                .dst_queue_family_index(ours)
                .dst_access_mask(Access::MEMORY_READ | Access::MEMORY_WRITE),
            false => {
                barrier.src_queue_family_index(ours).dst_queue_family_index(other).src_access_mask(Access::MEMORY_WRITE)
            }
        };
        // SAFETY: the buffer is recording.
        unsafe {
            self.driver.raw.cmd_pipeline_barrier(self.buffer.raw, all, all, Default::default(), &[], &[barrier], &[])
        };
    }

    pub fn copy(&mut self, Transfer { from, to }: &Transfer) {
        assert_eq!(from.len, to.len, "the ends of a copy must be equally long");
        let region = vk::BufferCopy { src_offset: from.offset, dst_offset: to.offset, size: from.len };
        // SAFETY: the buffer is recording, and a span lies within its buffer.
        unsafe { self.driver.raw.cmd_copy_buffer(self.buffer.raw, from.buffer, to.buffer, &[region]) };
        self.log(|| Op::Work {
            stage: PipelineStages::TRANSFER,
            name: "a copy".into(),
            touches: vec![Touch::at(from.addresses(), false), Touch::at(to.addresses(), true)],
        });
    }

    /// The caller has checked `base` plus `grid` against the device's limits, and that the arguments lie within the table.
    pub fn dispatch(&mut self, pipeline: vk::Pipeline, args_offset: u32, base: [u32; 3], [x, y, z]: [u32; 3]) {
        let (raw, handle, compute) = (&self.driver.raw, self.buffer.raw, vk::PipelineBindPoint::COMPUTE);
        // SAFETY: the buffer is recording, and every pipeline has the driver's layout and allows a base.
        unsafe {
            if std::mem::replace(&mut self.pipeline, pipeline) != pipeline {
                raw.cmd_bind_pipeline(handle, compute, pipeline);
            }
            raw.cmd_bind_descriptor_sets(handle, compute, self.driver.layout, 0, &[self.set], &[args_offset]);
            match base {
                [0, 0, 0] => raw.cmd_dispatch(handle, x, y, z),
                [base_x, base_y, base_z] => raw.cmd_dispatch_base(handle, base_x, base_y, base_z, x, y, z),
            }
        }
    }

    /// Tells the auditor what the dispatches just recorded touch, which Vulkan cannot know.
    pub fn declare(&mut self, name: impl FnOnce() -> String, reads: &[Region], writes: &[Region], table: &Span) {
        self.log(|| {
            let reads = reads.iter().map(|region| Touch::of(region, false));
            let writes = writes.iter().map(|region| Touch::of(region, true));
            let touches = reads.chain(writes).chain([Touch::at(table.addresses(), false)]).collect();
            Op::Work { stage: PipelineStages::COMPUTE_SHADER, name: name().into(), touches }
        });
    }

    /// The handle, for a caller's own commands, which may bind anything.
    pub fn lend(&mut self) -> vk::CommandBuffer {
        self.pipeline = vk::Pipeline::null();
        self.buffer.raw
    }

    pub fn reset_timestamps(&mut self, timestamps: &Timestamps, intervals: Range<usize>) {
        let (first, count) = (2 * intervals.start as u32, 2 * intervals.len() as u32);
        // SAFETY: the buffer is recording, and the pool has two queries for each interval.
        unsafe { self.driver.raw.cmd_reset_query_pool(self.buffer.raw, timestamps.raw, first, count) };
    }

    /// Notes the time at which all earlier commands are done, as the start or the end of an interval.
    pub fn timestamp(&mut self, timestamps: &Timestamps, interval: usize, is_end: bool) {
        let query = 2 * interval as u32 + u32::from(is_end);
        // SAFETY: the buffer is recording, and the query has been reset since it was last written.
        unsafe {
            self.driver.raw.cmd_write_timestamp(self.buffer.raw, PipelineStages::BOTTOM_OF_PIPE, timestamps.raw, query)
        };
    }

    fn log(&mut self, op: impl FnOnce() -> Op) {
        if self.driver.is_audited() {
            self.buffer.ops.push(op());
        }
    }
}
