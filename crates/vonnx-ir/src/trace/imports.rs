//! Takes in what earlier stages left, as it is first read.
//!
//! A stage thus depends on the forms of the tensors that it reads, and on nothing else of the run so far.

use std::collections::HashMap;
use std::sync::Arc;

use crate::builder::{Builder, Slots, Symbol};
use crate::primitive::{Carried, Form, Layout, Op, Source, View};
use crate::symbolic::Dim;
use crate::{DType, ValueId};

/// The slots below this hold what a stage is given: the inputs of a model or a body, or the results of an invocation.
const FIRST_CARRIED_SLOT: usize = 1 << 30;

pub(super) fn value_slot(id: ValueId) -> usize {
    FIRST_CARRIED_SLOT + 3 * id.0
}

/// For the true positions of a value, once they have been counted.
pub(super) fn positions_slot(id: ValueId) -> usize {
    value_slot(id) + 1
}

/// For one of the tensors that the next instruction was waiting for.
pub(super) fn settled_slot(index: usize) -> usize {
    FIRST_CARRIED_SLOT + 3 * index + 2
}

/// What a stage asks of a tensor that it reads from an earlier one.
#[derive(Debug)]
pub(super) enum Import {
    /// This form, in the memory of the tensor in that slot: its own, or one that was read earlier.
    Exact(Arc<Form>, usize),
    /// Any strides and any source will do, and any size where none is given.
    Loose(DType, Vec<Option<i64>>),
}

impl Import {
    pub fn accepts(&self, carried: &Carried, slots: &dyn Slots) -> bool {
        match self {
            Import::Exact(form, home) => {
                *form == carried.form && slots.carried(*home).is_some_and(|other| other.memory == carried.memory)
            }
            Import::Loose(dtype, sizes) => {
                let Form { dtype: given, layout, .. } = &*carried.form;
                let fits =
                    |(size, given): (&Option<i64>, &Dim)| size.is_none_or(|size| size == given.eval(&carried.symbols));
                dtype == given && sizes.len() == layout.shape.len() && sizes.iter().zip(&layout.shape).all(fits)
            }
        }
    }

    pub fn fixed_sizes(&self) -> Vec<Option<i64>> {
        match self {
            Import::Exact(form, _) => form.layout.shape.iter().map(Dim::fixed).collect(),
            Import::Loose(_, sizes) => sizes.clone(),
        }
    }
}

#[derive(Default)]
pub(super) struct Importer {
    pub imports: Vec<(usize, Import)>,
    /// The symbol for each source. Sizes with one source stay one symbol, as they would within a stage.
    symbols: HashMap<Source, usize>,
    /// The first slot with each source's memory, so that views of one tensor stay that too.
    homes: HashMap<Source, usize>,
}

impl Importer {
    /// The tensor in a slot, if there is one. With `loose_sizes`, only those sizes may stay fixed.
    pub fn import(
        &mut self,
        b: &Builder,
        slots: &dyn Slots,
        slot: usize,
        loose_sizes: Option<&[Option<i64>]>,
    ) -> Option<View> {
        let carried = slots.carried(slot)?;
        let (form, import) = match loose_sizes.filter(|_| carried.placement().all(|number| number >= 0)) {
            Some(sizes) => loosened(b, slot, carried, sizes),
            None => {
                let home = carried.memory.map_or(slot, |memory| *self.homes.entry(memory).or_insert(slot));
                (self.exact(b, slot, carried), Import::Exact(carried.form.clone(), home))
            }
        };
        let home = if let Import::Exact(_, home) = import { home } else { slot };
        self.imports.push((slot, import));
        Some(b.push(form.constant.unwrap_or(Op::Input(home)), form.dtype, form.count, form.layout))
    }

    fn exact(&mut self, b: &Builder, slot: usize, carried: &Carried) -> Form {
        let bind = |(index, (&hint, &source)): (usize, (&i64, &Source))| {
            let own = b.bind(Symbol::Carried { slot, index }, hint);
            let first = *self.symbols.entry(source).or_insert(own.as_symbol().expect("it is a new symbol"));
            b.equal(own, Dim::symbol(first));
            first
        };
        let symbols: Vec<usize> = carried.symbols.iter().zip(&carried.sources).enumerate().map(bind).collect();
        carried.form.renamed(&mut |index| symbols[index])
    }
}

fn loosened(b: &Builder, slot: usize, carried: &Carried, sizes: &[Option<i64>]) -> (Form, Import) {
    let numbers: Vec<i64> = carried.placement().collect();
    let number = |index: usize| b.bind(Symbol::Placement { slot, index }, numbers[index]);
    let fixed = |axis: usize| sizes.get(axis).copied().flatten().filter(|&size| size == numbers[2 + 2 * axis]);
    let (axes, dtype) = (0..carried.form.layout.shape.len(), carried.form.dtype);
    let shape = axes.clone().map(|axis| fixed(axis).map_or_else(|| number(2 + 2 * axis), Dim::from)).collect();
    let layout = Layout::new(shape, axes.clone().map(|axis| number(3 + 2 * axis)).collect(), number(1));
    (Form { constant: None, dtype, count: number(0), layout }, Import::Loose(dtype, axes.map(fixed).collect()))
}
