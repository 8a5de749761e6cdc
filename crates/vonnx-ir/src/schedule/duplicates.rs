//! Finds kernels that do the same on other buffers, as those of a model's layers do.

use std::collections::HashMap;

use super::{Kernel, Schedule};
use crate::DType;
use crate::primitive::{Layout, Op, Primitive, PrimitiveId};
use crate::symbolic::Dim;

/// All that decides a kernel's dispatches, with primitives numbered in the order in which it first names them.
#[derive(Default, PartialEq, Eq, Hash)]
struct Signature {
    members: Vec<(PrimitiveId, Op)>,
    /// For each number: the type, the count, whether it is stored and is a weight, and its value if it is a single literal.
    primitives: Vec<(DType, Dim, [bool; 2], Option<Op>)>,
    groups: Vec<(usize, [Option<PrimitiveId>; 2], Option<super::Rows>)>,
    scatter: Option<Layout>,
    siblings: u32,
    runs_backward: bool,
}

impl Signature {
    fn new(kernel: &Kernel, primitives: &[Primitive], stored: &[bool]) -> Signature {
        let (&Kernel { siblings, runs_backward, .. }, scatter) = (kernel, kernel.groups[0].scatter.clone());
        let mut signature = Signature { siblings, runs_backward, scatter, ..Signature::default() };
        let mut numbers = HashMap::new();
        let mut number = |id: PrimitiveId| {
            *numbers.entry(id).or_insert_with(|| {
                let Primitive { op, dtype, count, .. } = &primitives[id.0];
                let literal = matches!(op, Op::Literal(elements) if elements.len() == 1).then(|| op.clone());
                signature.primitives.push((
                    *dtype,
                    count.clone(),
                    [stored[id.0], matches!(op, Op::Weight(_))],
                    literal,
                ));
                PrimitiveId(signature.primitives.len() - 1)
            })
        };
        for id in kernel.members() {
            let mut op = primitives[id.0].op.clone();
            op.operands_mut().into_iter().for_each(|view| view.id = number(view.id));
            signature.members.push((number(id), op));
        }
        for group in &kernel.groups {
            let products = [group.anchor, group.partner].map(|id| id.map(&mut number));
            signature.groups.push((group.inlined.len(), products, group.rows.clone()));
        }
        signature
    }
}

impl Schedule {
    /// For each kernel, the first that has the same dispatches at every size. That may be itself.
    pub fn originals(&self, primitives: &[Primitive]) -> Vec<usize> {
        let mut firsts = HashMap::new();
        let first = |(index, kernel)| *firsts.entry(Signature::new(kernel, primitives, &self.stored)).or_insert(index);
        self.kernels.iter().enumerate().map(first).collect()
    }
}
