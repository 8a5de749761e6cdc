//! Groups a stage's primitives into kernels.
//!
//! A primitive is either stored, as the root of a kernel, or inlined: computed where it is read. Going from the
//! outputs backward, each is inlined if its readers are in one kernel and that repeats little work.

mod access;
mod chains;
mod directions;
mod duplicates;
mod fuser;
mod moved_rows;
mod names;
mod siblings;
mod traits;

use crate::Miss;
use crate::primitive::{Layout, PrimitiveId};
use crate::symbolic::Dim;
use crate::trace::Stage;
pub(crate) use access::SHORTEST_SCATTERED_RUN;
pub use chains::ChainLimits;

#[derive(Debug)]
pub struct Schedule {
    /// In an order in which they can run.
    pub kernels: Vec<Kernel>,
    /// For each primitive, whether its elements are in memory.
    pub stored: Vec<bool>,
    /// The patterns that did not apply, each with its instruction.
    pub misses: Vec<(usize, Miss)>,
}

/// Computes and stores one primitive.
#[derive(Debug)]
pub struct Kernel {
    pub root: PrimitiveId,
    /// One, or one for each part of an assembly.
    pub groups: Vec<Group>,
    /// How many products like its own, that included, are likely to run at once.
    pub siblings: u32,
    /// Its product takes the last tile first.
    pub runs_backward: bool,
}

/// What one shader computes.
#[derive(Debug, Default)]
pub struct Group {
    /// Ascending, without the root.
    pub inlined: Vec<PrimitiveId>,
    /// The product whose tuned kernel runs the rest as its epilogue. It may be the root.
    pub anchor: Option<PrimitiveId>,
    /// A second product that the anchor's kernel computes for the epilogue: one with the same left matrix, or the
    /// anchor itself if the epilogue joins the two halves of its columns.
    pub partner: Option<PrimitiveId>,
    /// A product that the anchor's kernel computes first. The anchor's left matrix is an elementwise function of it.
    pub feeder: Option<PrimitiveId>,
    /// Where the root has each of the anchor's elements, if that is not in their own order.
    pub scatter: Option<Layout>,
    /// Present if the root or an inlined primitive is a reduction.
    pub rows: Option<Rows>,
}

/// All the reductions of a group have the same rows, and are read only for the row at hand.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rows {
    pub length: Dim,
    /// The root has one element for each row, as a sum has, rather than a row, as a softmax has.
    pub root_is_reduced: bool,
    /// How many copies and gathers, from the root on, move the rows about after they have been reduced.
    pub moves: usize,
}

impl Schedule {
    /// Without `across_nodes`, only primitives of the same ONNX node share a kernel.
    pub fn new(stage: &Stage, across_nodes: bool, chains: Option<ChainLimits>) -> Schedule {
        let mut schedule = fuser::Fuser::new(stage, across_nodes).run();
        if let Some(limits) = chains.filter(|_| across_nodes) {
            chains::join(&mut schedule, stage, limits);
        }
        siblings::count(&mut schedule.kernels, &stage.primitives);
        directions::alternate(&mut schedule.kernels, stage);
        schedule
    }
}

impl Kernel {
    /// The root and all that is inlined.
    pub fn members(&self) -> impl Iterator<Item = PrimitiveId> {
        self.groups.iter().flat_map(|group| &group.inlined).copied().chain([self.root])
    }
}
