//! The arguments of all dispatches of a recording, in one block.

use std::collections::HashMap;
use std::ops::Range;

use ash::vk;
use parking_lot::Mutex;

use super::Step;
use super::streaming::Streamed;
use crate::args::read_u64;
use crate::vulkan::Span;
use crate::{Args, ERROR_SLOT, Error, Region, Result};

/// A pointer to this slot reaches the table itself.
pub const TABLE_SLOT: u32 = ERROR_SLOT - 1;

/// A pointer that is filled in later.
struct Patch {
    position: usize,
    slot: u32,
    offset: u64,
}

pub struct Table {
    /// With pointers to constants already resolved.
    bytes: Mutex<Vec<u8>>,
    constants: usize,
    constant_patches: Vec<Patch>,
    /// The pointers that differ between runs.
    patches: Vec<Patch>,
    /// Where the arguments of each step's first dispatch start, and where the last step's end.
    step_starts: Vec<usize>,
    alignment: usize,
    /// How much each dispatch can see from its start.
    pub range: u64,
    most_range: u32,
}

impl Table {
    pub fn new(limits: &vk::PhysicalDeviceLimits, steps: &[Step], constants: usize) -> Result<Table> {
        let alignment = limits.min_uniform_buffer_offset_alignment.max(16) as usize;
        let (bytes, constant_patches, patches, step_starts) = Default::default();
        let most_range = limits.max_uniform_buffer_range;
        let mut table =
            Table { bytes, constants, constant_patches, patches, step_starts, alignment, range: 16, most_range };
        for step in steps {
            table.step_starts.push(table.bytes.get_mut().len());
            for dispatch in &step.dispatches {
                table.append_arguments(dispatch.pipeline.name(), &dispatch.args)?;
            }
        }
        table.step_starts.push(table.bytes.get_mut().len());
        Ok(table)
    }

    /// Adds a kernel's uniform block, and returns where it starts.
    pub fn append_arguments(&mut self, kernel: &str, args: &Args) -> Result<u32> {
        let (len, most) = (args.bytes.len(), self.most_range);
        self.range = self.range.max(len.next_multiple_of(16) as u64);
        if self.range > u64::from(most) {
            return Err(Error::Invalid(format!("{kernel} has {len} bytes of arguments; the device allows {most}")));
        }
        self.append(args)
    }

    /// Adds data of any length, and returns where it starts.
    pub fn append(&mut self, args: &Args) -> Result<u32> {
        let bytes = self.bytes.get_mut();
        let start = bytes.len();
        if start > i32::MAX as usize {
            return Err(Error::Invalid("the arguments of a run's kernels take more than 2 GiB".into()));
        }
        bytes.extend_from_slice(&args.bytes);
        bytes.resize(start + args.bytes.len().next_multiple_of(self.alignment), 0);
        for pointer in &args.pointers {
            let offset = read_u64(&args.bytes, pointer.position);
            let patch = Patch { position: start + pointer.position, slot: pointer.slot, offset };
            let is_constant = (pointer.slot as usize) < self.constants;
            if is_constant { &mut self.constant_patches } else { &mut self.patches }.push(patch);
        }
        Ok(start as u32)
    }

    /// With room for the last dispatch to see its whole range.
    pub fn len(&self) -> u64 {
        self.bytes.lock().len() as u64 + self.range
    }

    pub fn arguments_of(&self, steps: Range<usize>) -> Region {
        let [start, end] = [steps.start, steps.end].map(|step| self.step_starts[step] as u64);
        Region { slot: TABLE_SLOT, offset: start, len: end - start }
    }

    /// Where the arguments of each dispatch of a step start.
    pub fn offsets(&self, index: usize, step: &Step) -> impl Iterator<Item = u32> {
        step.dispatches.iter().scan(self.step_starts[index], |next, dispatch| {
            let start = *next;
            *next += dispatch.args.bytes.len().next_multiple_of(self.alignment);
            Some(start as u32)
        })
    }

    /// Resolves the pointers to constants.
    pub fn point_at(&self, constants: &[Span]) {
        let mut bytes = self.bytes.lock();
        self.constant_patches.iter().for_each(|patch| patch.apply(&mut bytes, constants[patch.slot as usize].address));
    }

    /// The table for one run, given the address of each binding and its own.
    pub fn resolve(&self, bindings: &[u64], streamed: &[Streamed], error_flag: u64, table: u64) -> Vec<u8> {
        let mut bytes = self.bytes.lock().clone();
        if !streamed.is_empty() {
            let copies: HashMap<_, _> = streamed.iter().map(|each| (each.slot, each.copy.to.address)).collect();
            for patch in &self.constant_patches {
                copies.get(&patch.slot).inspect(|&&address| patch.apply(&mut bytes, address));
            }
        }
        for patch in &self.patches {
            let address = match patch.slot {
                ERROR_SLOT => error_flag,
                TABLE_SLOT => table,
                slot => bindings[slot as usize - self.constants],
            };
            patch.apply(&mut bytes, address);
        }
        bytes
    }
}

impl Patch {
    fn apply(&self, table: &mut [u8], address: u64) {
        table[self.position..][..8].copy_from_slice(&address.wrapping_add(self.offset).to_ne_bytes());
    }
}
