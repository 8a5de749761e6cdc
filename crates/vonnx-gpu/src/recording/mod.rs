//! Steps that are recorded once and run many times, on any buffers.

mod batches;
mod bind;
mod constants;
mod custom;
mod frame;
mod head_start;
mod recorder;
mod routes;
mod run;
mod slices;
mod spares;
mod streaming;
mod table;
mod unfinished;
mod warm;

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::args::SLOT_ALIGNMENT;
use crate::{Args, Buffer, Device, ERROR_SLOT, Error, Pipeline, Readback, Region, Result, Weight, Work};
use batches::Batch;
use constants::Constants;
pub use custom::{CustomCommands, CustomContext};
use frame::Frame;
pub use spares::Spares;
use streaming::Streaming;
use table::Table;
use unfinished::Unfinished;
use warm::Warming;

/// Keeps a stray slot number from sizing a table.
const MAX_SLOTS: usize = 1 << 24;

#[derive(Clone, Debug)]
pub struct Dispatch {
    pub pipeline: Arc<Pipeline>,
    pub grid: [u32; 3],
    pub args: Args,
}

/// Work that touches only `reads` and `writes`. Steps overlap unless a barrier or a wait parts them.
#[derive(Clone, Debug, Default)]
pub struct Step {
    /// Independent of each other.
    pub dispatches: Vec<Dispatch>,
    /// A caller's own commands, independent of the dispatches.
    pub custom: Option<CustomCommands>,
    pub reads: Vec<Region>,
    pub writes: Vec<Region>,
    pub lane: usize,
    /// Orders all earlier steps of this lane before this step and all later ones.
    pub barrier_before: bool,
    /// Earlier steps on other lanes. Each, with all before it on its lane, precedes this step and all after it here.
    pub waits_for: Vec<usize>,
    /// A step with much of it is cut between workgroups. So if it has any, its shaders must number their workgroups
    /// `x + y * gl_NumWorkGroups.x`, use the grid for nothing else, and not wait for each other.
    pub work: Work,
    /// It reads only the parts of its weights that its data picks, so they give way to those that are read whole.
    pub picks_weights: bool,
    /// The slots of which it only looks up a few elements, each with the part of the work that goes to those.
    pub lookups: Vec<(u32, u64)>,
}

impl Step {
    /// The most work that it does with a slot that it reads.
    fn work_on(&self, slot: u32) -> u64 {
        self.lookups.iter().find(|lookup| lookup.0 == slot).map_or(self.work.most, |lookup| lookup.1)
    }
}

/// What a slot stands for in one run.
#[derive(Debug)]
pub enum Binding<'a> {
    Device(&'a Buffer),
    /// The same, for an output that the caller will download next. Its copy starts as soon as the steps end.
    Outbound(&'a Buffer),
    HostIn(&'a [u8]),
    /// Steps must write all of it, and may then read it.
    HostOut(&'a mut [u8]),
    /// The same, with no copy on the host.
    Readback(&'a mut Readback),
    /// This many bytes, with undefined contents, for the length of the run.
    Scratch(u64),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RunReport {
    /// What kernels left at [`ERROR_SLOT`].
    pub error_flag: u32,
    /// When profiling, the device's time for each step. The steps of a lane then run one at a time.
    pub step_nanos: Vec<u64>,
}

/// What the steps do with a slot.
#[derive(Clone, Copy, Default)]
struct SlotUse {
    /// The end of the furthest region.
    extent: u64,
    read: bool,
    written: bool,
}

/// Steps over numbered slots: first the constants, then the bindings of a run.
pub struct Recording {
    /// It comes first, so that it has waited for its runs before the rest is dropped.
    unfinished: Unfinished,
    /// Frames that no run is using.
    idle: Mutex<Vec<Frame>>,
    steps: Vec<Step>,
    batches: Vec<Batch>,
    table: Table,
    /// Worked out only once a run finds weights spilled, as every new shape makes a recording.
    streaming: OnceLock<Streaming>,
    warming: Option<Warming>,
    slots: Vec<SlotUse>,
    has_custom_steps: bool,
    /// A kernel may raise the error flag.
    can_fail: bool,
    /// A step with none counts as one.
    dispatches: usize,
    work: Work,
    /// How long the last run took, or 0 before the first and once a weight has moved.
    last_nanos: AtomicU64,
    constants: Constants,
    device: Arc<Device>,
}

impl Recording {
    /// Steps may not write `constants`. Commands are recorded by the first run.
    pub fn new(device: &Arc<Device>, constants: Vec<Buffer>, steps: Vec<Step>) -> Result<Recording> {
        Recording::with_weights(device, constants.into_iter().map(Weight::fixed).collect(), steps)
    }

    /// The same, with constants that may move between runs.
    pub fn with_weights(device: &Arc<Device>, constants: Vec<Weight>, steps: Vec<Step>) -> Result<Recording> {
        let slots = slot_uses(&steps, constants.len())?;
        for (slot, (constant, usage)) in constants.iter().map(Weight::buffer).zip(&slots).enumerate() {
            if usage.written {
                return Err(Error::Invalid(format!("slot {slot} is a constant, but a step writes it")));
            }
            check_buffer(device, slot, &constant)?;
            usage.check_len(slot, constant.len())?;
            constant.mark_constant();
        }
        steps.iter().flat_map(|step| &step.dispatches).try_for_each(|dispatch| check_dispatch(device, dispatch))?;
        let mut table = Table::new(&device.driver.adapter.properties.limits, &steps, constants.len())?;
        Ok(Recording {
            warming: Warming::new(device, &steps, constants.len(), &mut table)?,
            streaming: OnceLock::new(),
            unfinished: Unfinished::new(&device.driver),
            idle: Mutex::default(),
            can_fail: (steps.iter().flat_map(|step| &step.dispatches).flat_map(|dispatch| &dispatch.args.pointers))
                .any(|pointer| pointer.slot == ERROR_SLOT),
            batches: batches::split(&steps)?,
            table,
            has_custom_steps: steps.iter().any(|step| step.custom.is_some()),
            dispatches: steps.iter().map(|step| step.dispatches.len().max(1)).sum(),
            work: steps.iter().map(|step| step.work).fold(Work::default(), Work::plus),
            last_nanos: AtomicU64::new(0),
            constants: Constants::new(constants, &steps),
            steps,
            slots,
            device: device.clone(),
        })
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Recording({} steps over {} slots)", self.steps.len(), self.slots.len())
    }
}

impl SlotUse {
    fn check_len(&self, slot: usize, len: u64) -> Result<()> {
        if len < self.extent {
            return Err(Error::Invalid(format!("slot {slot} holds {len} bytes, but steps touch {}", self.extent)));
        }
        Ok(())
    }
}

fn slot_uses(steps: &[Step], constants: usize) -> Result<Vec<SlotUse>> {
    let mut slots = vec![SlotUse::default(); constants];
    let mut note = |Region { slot, offset, len }, read: bool, written: bool| {
        if slot == ERROR_SLOT {
            return Ok(());
        }
        let index = slot as usize;
        let end = offset.checked_add(len).filter(|_| index < MAX_SLOTS);
        let end = end.ok_or_else(|| Error::Invalid(format!("{len} bytes at {offset} of slot {slot} cannot exist")))?;
        slots.resize(slots.len().max(index + 1), SlotUse::default());
        if len > 0 {
            let old = slots[index];
            slots[index] =
                SlotUse { extent: old.extent.max(end), read: old.read | read, written: old.written | written };
        }
        Ok(())
    };
    for step in steps {
        step.reads.iter().try_for_each(|&region| note(region, true, false))?;
        step.writes.iter().try_for_each(|&region| note(region, false, true))?;
        for pointer in step.dispatches.iter().flat_map(|dispatch| &dispatch.args.pointers) {
            note(Region { slot: pointer.slot, offset: 0, len: 0 }, false, false)?;
        }
    }
    Ok(slots)
}

fn check_buffer(device: &Arc<Device>, slot: usize, buffer: &Buffer) -> Result<()> {
    if !Arc::ptr_eq(buffer.device(), device) {
        return Err(Error::Invalid(format!("the tensor in slot {slot} is on another device")));
    }
    if !buffer.address().is_multiple_of(SLOT_ALIGNMENT) && !buffer.is_empty() {
        return Err(Error::Invalid(format!("the tensor in slot {slot} is not aligned to {SLOT_ALIGNMENT} bytes")));
    }
    Ok(())
}

fn check_dispatch(device: &Device, Dispatch { pipeline, grid, .. }: &Dispatch) -> Result<()> {
    let (name, most) = (pipeline.name(), device.capabilities().max_workgroups);
    if !Arc::ptr_eq(&pipeline.driver, &device.driver) {
        return Err(Error::Invalid(format!("pipeline {name} belongs to another device")));
    }
    if grid.iter().zip(most).any(|(&count, most)| count > most) {
        return Err(Error::Invalid(format!("{name} has a grid of {grid:?} workgroups; the device allows {most:?}")));
    }
    Ok(())
}
