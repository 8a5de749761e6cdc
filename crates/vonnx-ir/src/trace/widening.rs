//! Makes later traces more general where too many have started at one point.
//!
//! A stage that makes twenty independent decisions, or reads twenty tensors that each come in two forms, has a million
//! cases. So it is cut between such decisions, and takes such tensors in a form that fits them all.

use std::collections::{HashMap, HashSet};

use super::Stage;
use crate::builder::Slots;

/// What has proved to vary in a script. It holds at most an entry for each instruction and value.
#[derive(Clone, Debug, Default)]
pub struct Widening {
    /// The instructions that have decided both ways. A stage holds only one of them.
    pub(super) forks: HashSet<usize>,
    /// The slots whose forms have varied, each with the sizes that have not.
    pub(super) loose: HashMap<usize, Vec<Option<i64>>>,
}

impl Widening {
    /// Learns from the stages of one point, none of which accepts the run at hand.
    pub fn learn<'a>(&mut self, stages: impl Iterator<Item = &'a Stage>, slots: &dyn Slots) {
        let mut answers: HashMap<usize, &[bool]> = HashMap::new();
        for stage in stages {
            for (instruction, own) in &stage.answers {
                let first = answers.entry(*instruction).or_insert(own);
                self.forks.extend(first.iter().zip(own).any(|(a, b)| a != b).then_some(instruction));
            }
            for (slot, import) in &stage.imports {
                let Some(carried) = slots.carried(*slot).filter(|carried| !import.accepts(carried, slots)) else {
                    continue;
                };
                let (earlier, shape) = (import.fixed_sizes(), &carried.form.layout.shape);
                for (axis, size) in self.loose.entry(*slot).or_insert(earlier.clone()).iter_mut().enumerate() {
                    let is_same = |size: &i64| {
                        earlier.get(axis) == Some(&Some(*size)) && shape.get(axis).is_some_and(|dim| dim == size)
                    };
                    *size = size.filter(is_same);
                }
            }
        }
    }
}
