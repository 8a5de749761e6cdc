//! The arguments of all dispatches of a recording, in one block.

use ash::vk;

use super::Step;
use crate::args::read_u64;
use crate::{Buffer, ERROR_SLOT, Error, Result};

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
    /// Where the arguments of each step's first dispatch start.
    step_starts: Vec<usize>,
    alignment: usize,
    /// How much each dispatch can see from its start.
    pub range: u64,
}

impl Table {
    pub fn new(limits: &vk::PhysicalDeviceLimits, steps: &[Step], constants: &[Buffer]) -> Result<Table> {
        let alignment = limits.min_uniform_buffer_offset_alignment.max(16) as usize;
        let (bytes, patches, step_starts) = Default::default();
        let mut table = Table { bytes, patches, step_starts, alignment, range: 16 };
        for step in steps {
            table.step_starts.push(table.bytes.len());
            for dispatch in &step.dispatches {
                let (args, start, most) = (&dispatch.args, table.bytes.len(), limits.max_uniform_buffer_range);
                table.range = table.range.max(args.bytes.len().next_multiple_of(16) as u64);
                if table.range > u64::from(most) || start > i32::MAX as usize {
                    let (name, len) = (dispatch.pipeline.name(), args.bytes.len());
                    return Err(Error::Invalid(format!(
                        "{name} has {len} bytes of arguments; the device allows {most}"
                    )));
                }
                table.bytes.extend_from_slice(&args.bytes);
                table.bytes.resize(start + args.bytes.len().next_multiple_of(alignment), 0);
                for pointer in &args.pointers {
                    let offset = read_u64(&args.bytes, pointer.position);
                    let patch = Patch { position: start + pointer.position, slot: pointer.slot, offset };
                    match constants.get(pointer.slot as usize) {
                        Some(constant) => patch.apply(&mut table.bytes, constant.address()),
                        None => table.patches.push(patch),
                    }
                }
            }
        }
        table.bytes.resize(table.bytes.len() + table.range as usize, 0);
        Ok(table)
    }

    pub fn len(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// Where the arguments of each dispatch of a step start.
    pub fn offsets(&self, index: usize, step: &Step) -> impl Iterator<Item = u32> {
        step.dispatches.iter().scan(self.step_starts[index], |next, dispatch| {
            let start = *next;
            *next += dispatch.args.bytes.len().next_multiple_of(self.alignment);
            Some(start as u32)
        })
    }

    /// The table for one run, given the address of each binding.
    pub fn resolve(&self, first_binding: usize, bindings: &[u64], error_flag: u64) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        for patch in &self.patches {
            let is_flag = patch.slot == ERROR_SLOT;
            patch.apply(&mut bytes, if is_flag { error_flag } else { bindings[patch.slot as usize - first_binding] });
        }
        bytes
    }
}

impl Patch {
    fn apply(&self, table: &mut [u8], address: u64) {
        table[self.position..][..8].copy_from_slice(&address.wrapping_add(self.offset).to_ne_bytes());
    }
}
