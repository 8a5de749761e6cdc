//! Outputs that lie on inputs or on each other.
//!
//! A run gives the results that it would give if they lay apart. An export that starts as a copy of the very input
//! that it lies on is updated where it is. Any other is computed elsewhere, and copied once the stage has run.

use std::collections::HashMap;

use vonnx_gpu::Buffer;
use vonnx_ir::primitive::Op;
use vonnx_ir::trace::{Export, Stage};
use vonnx_kernels::generated::Generator;

use crate::Tensor;

/// What a stage's kernels allow.
#[derive(Default)]
pub(crate) struct Aliases {
    /// The slots that they read.
    read: Vec<usize>,
    /// For each export, the slot that it starts as a copy of, if nothing but that copy reads the slot.
    sources: Vec<Option<usize>>,
}

/// How an export reaches its buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Direct,
    /// The buffer is its source, so only what changes is written.
    InPlace,
    /// Through other memory.
    Detour,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum User {
    Slot(usize),
    Export(usize),
}

impl Aliases {
    pub fn new(stage: &Stage, generators: &[Generator]) -> Aliases {
        let mut readers = HashMap::<usize, usize>::new();
        for id in generators.iter().flat_map(|generator| &generator.operands) {
            if let Op::Input(slot) = stage.primitives[id.0].op {
                *readers.entry(slot).or_default() += 1;
            }
        }
        let source = |export: &Export| stage.copied_input(export).filter(|slot| readers.get(slot) == Some(&1));
        let mut read: Vec<usize> = readers.keys().copied().collect();
        read.sort_unstable();
        Aliases { sources: stage.exports.iter().map(source).collect(), read }
    }

    /// The route of each export, given the buffers that the caller has chosen for some.
    pub fn routes<'a>(
        &self,
        tensor_in: impl Fn(usize) -> Option<&'a Tensor>,
        chosen: impl Iterator<Item = (usize, &'a Buffer)>,
    ) -> Vec<Route> {
        let mut routes = vec![Route::Direct; self.sources.len()];
        let range = |buffer: &Buffer, user| (buffer.address(), buffer.address() + buffer.len(), user);
        let mut ranges: Vec<_> = chosen.map(|(index, buffer)| range(buffer, User::Export(index))).collect();
        if ranges.is_empty() {
            return routes;
        }
        for &slot in &self.read {
            if let Some(Tensor::Device(tensor)) = tensor_in(slot) {
                ranges.push(range(tensor.buffer(), User::Slot(slot)));
            }
        }
        ranges.retain(|(start, end, _)| start < end);
        ranges.sort_unstable();
        let mut reach = 0;
        let overlapping = ranges.chunk_by(|&(_, end, _), &(start, ..)| {
            reach = end.max(reach);
            start < reach
        });
        for group in overlapping {
            match *group {
                [_] => {}
                [(start, end, User::Slot(slot)), (other_start, other_end, User::Export(index))]
                    if (start, end) == (other_start, other_end) && self.sources[index] == Some(slot) =>
                {
                    routes[index] = Route::InPlace;
                }
                _ => {
                    for (.., user) in group {
                        if let User::Export(index) = user {
                            routes[*index] = Route::Detour;
                        }
                    }
                }
            }
        }
        routes
    }
}
