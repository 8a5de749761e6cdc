//! Puts the operators on sequences into a script.

use super::loops::{fresh, some};
use super::script::{Action, Contents, Instruction, Script};
use crate::Node;
use crate::ops::sequences::{JOINED, PARTS, SequenceStep};

impl Script {
    pub(super) fn inline_sequence_step(&mut self, mut node: Node, step: SequenceStep, contents: &mut Contents) {
        let between = some(&fresh(contents, 2));
        let mut after = None;
        match step {
            SequenceStep::Cut { .. } => {
                let before = Node { outputs: between.clone(), ..node.clone() };
                self.instructions.push(Instruction { node: before, action: Action::Lower(&PARTS) });
                node.inputs = between;
            }
            SequenceStep::Join { .. } => {
                after = Some(Node { inputs: between.clone(), ..node.clone() });
                node.outputs = between;
            }
            _ => {}
        }
        self.sequence_steps.insert(self.instructions.len(), step);
        self.instructions.push(Instruction { node, action: Action::Invoke });
        self.instructions.extend(after.map(|node| Instruction { node, action: Action::Lower(&JOINED) }));
    }
}
