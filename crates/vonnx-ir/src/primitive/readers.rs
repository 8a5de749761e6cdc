//! Who reads each primitive of a stage.

use std::collections::HashSet;

use super::{Primitive, PrimitiveId, View};

/// Only readers that an export depends on count.
pub(crate) struct Readers<'a> {
    views: Vec<Vec<(PrimitiveId, &'a View)>>,
    exported: HashSet<PrimitiveId>,
}

impl<'a> Readers<'a> {
    pub fn new(primitives: &'a [Primitive], exports: impl Iterator<Item = PrimitiveId>) -> Readers<'a> {
        let (mut views, exported) = (vec![Vec::new(); primitives.len()], HashSet::from_iter(exports));
        for (index, Primitive { op, .. }) in primitives.iter().enumerate().rev() {
            let id = PrimitiveId(index);
            if !views[index].is_empty() || exported.contains(&id) {
                op.operands().into_iter().for_each(|view| views[view.id.0].push((id, view)));
            }
        }
        Readers { views, exported }
    }

    /// Each reader with its view of the primitive, the last first.
    pub fn of(&self, id: PrimitiveId) -> &[(PrimitiveId, &'a View)] {
        &self.views[id.0]
    }

    pub fn is_exported(&self, id: PrimitiveId) -> bool {
        self.exported.contains(&id)
    }
}
