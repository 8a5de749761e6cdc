//! The arguments of all dispatches of a recording, in one block.

use std::ops::Range;

use ash::vk;

use super::Step;
use crate::args::read_u64;
use crate::{Args, Buffer, ERROR_SLOT, Error, Region, Result};

/// A pointer to this slot reaches the table itself.
pub const TABLE_SLOT: u32 = ERROR_SLOT - 1;

/// A pointer that differs between runs.
struct Patch {
    position: usize,
    slot: u32,
    offset: u64,
}

pub struct Table {
    /// With pointers to constants already resolved.
    bytes: Vec<u8>,
    patches: Vec<Patch>,
    /// Where the arguments of each step's first dispatch start, and where the last step's end.
    step_starts: Vec<usize>,
    alignment: usize,
    /// How much each dispatch can see from its start.
    pub range: u64,
    most_range: u32,
}

impl Table {
    pub fn new(limits: &vk::PhysicalDeviceLimits, steps: &[Step], constants: &[Buffer]) -> Result<Table> {
        let alignment = limits.min_uniform_buffer_offset_alignment.max(16) as usize;
        let (bytes, patches, step_starts) = Default::default();
        let most_range = limits.max_uniform_buffer_range;
        let mut table = Table { bytes, patches, step_starts, alignment, range: 16, most_range };
        for step in steps {
            table.step_starts.push(table.bytes.len());
            for dispatch in &step.dispatches {
                table.append_arguments(dispatch.pipeline.name(), &dispatch.args, constants)?;
            }
        }
        table.step_starts.push(table.bytes.len());
        Ok(table)
    }

    /// Adds a kernel's uniform block, and returns where it starts.
    pub fn append_arguments(&mut self, kernel: &str, args: &Args, constants: &[Buffer]) -> Result<u32> {
        let (len, most) = (args.bytes.len(), self.most_range);
        self.range = self.range.max(len.next_multiple_of(16) as u64);
        if self.range > u64::from(most) {
            return Err(Error::Invalid(format!("{kernel} has {len} bytes of arguments; the device allows {most}")));
        }
        self.append(args, constants)
    }

    /// Adds data of any length, and returns where it starts.
    pub fn append(&mut self, args: &Args, constants: &[Buffer]) -> Result<u32> {
        let start = self.bytes.len();
        if start > i32::MAX as usize {
            return Err(Error::Invalid("the arguments of a run's kernels take more than 2 GiB".into()));
        }
        self.bytes.extend_from_slice(&args.bytes);
        self.bytes.resize(start + args.bytes.len().next_multiple_of(self.alignment), 0);
        for pointer in &args.pointers {
            let offset = read_u64(&args.bytes, pointer.position);
            let patch = Patch { position: start + pointer.position, slot: pointer.slot, offset };
            match constants.get(pointer.slot as usize) {
                Some(constant) => patch.apply(&mut self.bytes, constant.address()),
                None => self.patches.push(patch),
            }
        }
        Ok(start as u32)
    }

    /// With room for the last dispatch to see its whole range.
    pub fn len(&self) -> u64 {
        self.bytes.len() as u64 + self.range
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

    /// The table for one run, given the address of each binding and its own.
    pub fn resolve(&self, first_binding: usize, bindings: &[u64], error_flag: u64, table: u64) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        for patch in &self.patches {
            let address = match patch.slot {
                ERROR_SLOT => error_flag,
                TABLE_SLOT => table,
                slot => bindings[slot as usize - first_binding],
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
