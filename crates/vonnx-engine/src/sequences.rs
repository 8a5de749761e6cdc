//! The lists behind a run's sequences. Their tensors stay on the GPU, and are shared rather than copied.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use vonnx_ir::container::{self, Container};
use vonnx_ir::ops::SequenceStep;
use vonnx_ir::{DType, HostTensor};

use crate::loops::{RESULT_ALIGNMENT, only_element};
use crate::{Context, DeviceTensor, Error, Result, Tensor};

/// A sequence is the first so many tensors of a list. So adding one at the end copies nothing, and leaves the shorter
/// sequence as it was.
#[derive(Clone, Copy)]
struct Prefix {
    list: u32,
    len: u32,
}

#[derive(Default)]
pub(crate) struct Sequences {
    /// None has the number 0, which the empty sequence names.
    lists: RefCell<BTreeMap<u32, Vec<Tensor>>>,
    made: Cell<u32>,
}

fn invalid<T>(cause: String) -> Result<T> {
    Err(Error::Invalid(cause))
}

impl Sequences {
    /// A tensor for each of the node's outputs.
    pub fn step(&self, step: SequenceStep, arguments: &[Option<Tensor>], context: &Context) -> Result<Vec<Tensor>> {
        let given = |index: usize| arguments.get(index).and_then(Option::as_ref);
        let first = given(0).expect("required inputs are checked at load");
        let sequence = |prefix: Prefix| {
            let number = u64::from(prefix.list) << u32::BITS | u64::from(prefix.len);
            vec![Tensor::Host(container::sequence(first.dtype(), number))]
        };
        if let SequenceStep::Construct = step {
            return self.add(arguments.iter().flatten().map(element).collect::<Result<_>>()?).map(sequence);
        }
        if let (SequenceStep::Cut { axis, keeps_axis }, Some(bounds)) = (step, given(1)) {
            return self.add(cut(first, &bounds.to_host(context)?, axis, keeps_axis, context)?).map(sequence);
        }

        let (prefix, mut lists) = (prefix(first, context)?, self.lists.borrow_mut());
        let (len, mut none) = (prefix.len as usize, Vec::new());
        let list = lists.get_mut(&prefix.list).unwrap_or(&mut none);
        if list.len() < len {
            return invalid("its input is not a sequence".into());
        }
        let place = |input: usize, places: usize| position(given(input), len, places, context);
        let changed = match step {
            SequenceStep::Length => return Ok(vec![integers(&[len], Vec::new())]),
            SequenceStep::At => return Ok(vec![aligned(&list[place(1, len)?], context)?]),
            SequenceStep::Join { axis, adds_axis } => return join(&list[..len], axis, adds_axis, context),
            SequenceStep::Erase => {
                let at = place(1, len)?;
                [&list[..at], &list[at + 1..len]].concat()
            }
            SequenceStep::Insert => {
                let (at, tensor) = (place(2, len + 1)?, element(given(1).expect("it is required"))?);
                if at == list.len() && len > 0 {
                    list.push(tensor);
                    return Ok(sequence(Prefix { len: count(list.len())?, ..prefix }));
                }
                [&list[..at], &[tensor], &list[at..len]].concat()
            }
            SequenceStep::Construct | SequenceStep::Cut { .. } => unreachable!("they read no sequence"),
        };
        drop(lists);
        self.add(changed).map(sequence)
    }

    /// Lists that are made from now on have greater numbers.
    pub fn mark(&self) -> u32 {
        self.made.get()
    }

    /// Drops the lists since `mark` that none of these tensors stands for, as a loop may make new ones for ever.
    pub fn sweep(&self, mark: u32, live: &[Tensor], context: &Context) -> Result<()> {
        if self.mark() > mark {
            let sequences = live.iter().filter(|tensor| tensor.container() == Some(Container::Sequence));
            let kept: Vec<u32> = sequences.map(|tensor| Ok(prefix(tensor, context)?.list)).collect::<Result<_>>()?;
            self.lists.borrow_mut().retain(|list, _| *list <= mark || kept.contains(list));
        }
        Ok(())
    }

    fn add(&self, tensors: Vec<Tensor>) -> Result<Prefix> {
        let prefix = Prefix { list: count(self.mark() as usize + 1)?, len: count(tensors.len())? };
        self.made.set(prefix.list);
        self.lists.borrow_mut().insert(prefix.list, tensors);
        Ok(prefix)
    }
}

fn count(count: usize) -> Result<u32> {
    u32::try_from(count).or_else(|_| invalid("a run takes fewer than 2^32 sequences, and elements in each".into()))
}

fn prefix(tensor: &Tensor, context: &Context) -> Result<Prefix> {
    let host = (tensor.container() == Some(Container::Sequence)).then(|| tensor.to_host(context)).transpose()?;
    match host.as_ref().and_then(container::sequence_number) {
        Some(number) => Ok(Prefix { list: (number >> u32::BITS) as u32, len: number as u32 }),
        None => invalid("its input is not a sequence".into()),
    }
}

fn element(tensor: &Tensor) -> Result<Tensor> {
    tensor.container().map_or(Ok(tensor.clone()), |kind| invalid(format!("a sequence cannot hold {}", kind.describe())))
}

/// One of `places`, the last by default. A negative position counts back from `len`.
fn position(given: Option<&Tensor>, len: usize, places: usize, context: &Context) -> Result<usize> {
    let position = match given.map(|tensor| only_element(tensor, context)).transpose()? {
        None => places as i64 - 1,
        Some(Some(position)) => position,
        Some(None) => return invalid("its position is not one integer".into()),
    };
    match usize::try_from(if position < 0 { position + len as i64 } else { position }) {
        Ok(index) if index < places => Ok(index),
        _ => invalid(format!("position {position} is out of range for a sequence of {len}")),
    }
}

fn integers(values: &[usize], shape: Vec<usize>) -> Tensor {
    let bytes = values.iter().flat_map(|&value| (value as i64).to_le_bytes()).collect();
    Tensor::Host(HostTensor::new(DType::I64, shape, bytes).expect("the shape is that of the values"))
}

/// A part of a split may start where no kernel can load it.
fn aligned(tensor: &Tensor, context: &Context) -> Result<Tensor> {
    match tensor {
        Tensor::Device(part) if !part.buffer().address().is_multiple_of(RESULT_ALIGNMENT) => {
            let copy = context.allocator.alloc(part.buffer().len())?;
            context.stream.copy(part.buffer(), &copy)?;
            DeviceTensor::new(part.dtype(), part.shape().to_vec(), copy).map(Tensor::Device)
        }
        _ => Ok(tensor.clone()),
    }
}

fn axis_of(axis: i64, rank: usize) -> Result<usize> {
    let found = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok().filter(|&axis| axis < rank);
    found.map_or_else(|| invalid(format!("axis {axis} is out of range for rank {rank}")), Ok)
}

/// The parts that lie end to end in `whole`, and reach from one bound to the next along the axis.
fn cut(whole: &Tensor, bounds: &HostTensor, axis: i64, keeps_axis: bool, context: &Context) -> Result<Vec<Tensor>> {
    let Tensor::Device(whole) = whole.to_device(context)? else { unreachable!("it is on the device") };
    let axis = axis_of(axis, whole.shape().len())?;
    let (total, bounds) = (whole.shape()[axis] as u64, Vec::from_iter((0..).map_while(|at| bounds.bits_at(at))));
    if !bounds.is_sorted() || bounds.last() != Some(&total) {
        return invalid(format!("its split has a negative size, or does not add up to {total}"));
    }
    let step = whole.buffer().len() / total.max(1);
    let part = |pair: &[u64]| {
        let (size, mut shape) = (pair[1] - pair[0], whole.shape().to_vec());
        shape.splice(axis..=axis, keeps_axis.then_some(size as usize));
        DeviceTensor::new(whole.dtype(), shape, whole.buffer().slice(pair[0] * step, size * step)?).map(Tensor::Device)
    };
    bounds.windows(2).map(part).collect()
}

/// The inverse of [`cut`].
fn join(parts: &[Tensor], axis: i64, adds_axis: bool, context: &Context) -> Result<Vec<Tensor>> {
    let Some(first) = parts.first() else { return invalid("its sequence is empty".into()) };
    let axis = axis_of(axis, first.shape().len() + usize::from(adds_axis))?;
    // Its size along the axis, and its other sizes.
    let measure = |part: &Tensor| {
        let mut others = part.shape().to_vec();
        let size = if adds_axis { Some(1) } else { (axis < others.len()).then(|| others.remove(axis)) };
        (size, others)
    };
    let (mut shape, mut bounds, mut total) = (measure(first).1, vec![0], 0usize);
    for part in parts {
        match measure(part) {
            (Some(size), others) if others == shape => total = total.saturating_add(size),
            _ => {
                return invalid(format!(
                    "its tensors of {:?} and {:?} do not fit together",
                    first.shape(),
                    part.shape()
                ));
            }
        }
        bounds.push(total);
    }
    shape.insert(axis, total);
    let (buffer, mut offset) = (context.allocator.alloc(crate::run::byte_count(first.dtype(), &shape)? as u64)?, 0);
    for part in parts {
        let len = crate::run::byte_count(part.dtype(), part.shape())? as u64;
        match part {
            Tensor::Host(host) => context.stream.upload(&buffer.slice(offset, len)?, host.data())?,
            Tensor::Device(device) => context.stream.copy(device.buffer(), &buffer.slice(offset, len)?)?,
        }
        offset += len;
    }
    Ok(vec![Tensor::Device(DeviceTensor::new(first.dtype(), shape, buffer)?), integers(&bounds, vec![bounds.len()])])
}
