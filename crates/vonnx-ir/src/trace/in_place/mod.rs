//! Makes the parts of a Concat in their places, so that they need no copy.
//!
//! Such a part is written by an assembly of its own, which shares the memory of the whole, and all its readers find it
//! there by strides. A Concat of some of the same parts, or one that is a part itself, becomes a view of that memory.

mod band;
mod plan;

use std::collections::HashMap;

use super::Stage;
use crate::primitive::{Layout, Op, Primitive, PrimitiveId, View};
use band::{Band, is_generated};
use plan::{Plan, bands};

impl Stage {
    pub(super) fn assemble_in_place(&mut self) {
        let Plan { places, mut filled } = Plan::new(self);
        if places.iter().all(|(id, (whole, _))| id == whole) {
            return;
        }
        let old = std::mem::take(&mut self.primitives);
        let (mut renamed, mut writers) = (Vec::new(), HashMap::<PrimitiveId, Vec<PrimitiveId>>::new());
        for (index, primitive) in old.iter().enumerate() {
            let mut primitive = primitive.clone();
            redirect(&mut primitive.op, &renamed, &places);
            let Some((whole, band)) = places.get(&PrimitiveId(index)) else {
                renamed.push(self.add(primitive));
                continue;
            };
            let (dtype, origin) = (primitive.dtype, primitive.origin);
            let mut parts = Vec::new();
            if let Op::Assemble(own) = primitive.op {
                let places = bands(&own).expect("it has been given a place");
                for ((source, _), place) in own.into_iter().zip(places) {
                    let place = Band { offset: place.offset + &band.offset, pitch: band.pitch.clone(), ..place };
                    let is_inner = writers.get(whole).is_some_and(|writers| self.home(source.id) == writers[0])
                        && Band::of(&source.layout, &place.rows).is_some_and(|own| own.layout() == place.layout());
                    if !is_inner && filled.insert((*whole, place.offset.clone())) {
                        parts.push((source, place.layout()));
                    }
                }
            } else {
                let layout = Layout::row_major(&band.layout().shape);
                parts.push((View { id: self.add(primitive), dtype, layout }, band.layout()));
            }
            let writers = writers.entry(*whole).or_default();
            if !parts.is_empty() {
                let count = old[whole.0].count.clone();
                writers.push(self.add(Primitive { op: Op::Assemble(parts), dtype, count, origin }));
                self.homes.insert(writers[writers.len() - 1], writers[0]);
            }
            renamed.push(*writers.last().expect("its parts have been written"));
        }
        self.exports.iter_mut().for_each(|export| export.id = renamed[export.id.0]);
    }

    fn add(&mut self, primitive: Primitive) -> PrimitiveId {
        self.primitives.push(primitive);
        PrimitiveId(self.primitives.len() - 1)
    }
}

/// Points an operation's operands to where their elements now are.
fn redirect(op: &mut Op, renamed: &[PrimitiveId], places: &HashMap<PrimitiveId, (PrimitiveId, Band)>) {
    let may_split = is_generated(op);
    let mut picks = if let Op::Take { picks, .. } = op { picks.clone() } else { Vec::new() };
    for (index, view) in op.operands_mut().into_iter().enumerate() {
        let picks = if index == 0 { &mut picks[..] } else { &mut [] };
        // Only a reader that nothing needs can fail to find its operand.
        if let Some(layout) = places.get(&view.id).and_then(|(_, band)| band.locate(&view.layout, picks, may_split)) {
            view.layout = layout;
        }
        view.id = renamed[view.id.0];
    }
    if let Op::Take { picks: own, .. } = op {
        own.iter_mut().zip(picks).for_each(|(own, moved)| own.stride = moved.stride);
    }
}
