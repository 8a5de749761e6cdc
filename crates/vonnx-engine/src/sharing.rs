//! The weights of a context, so that its models store an equal one once. Partitions of one model often share some.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};

use parking_lot::Mutex;
use vonnx_gpu::{Buffer, Stream, WeakWeight, Weight};
use vonnx_ir::trace::WeightForm;
use vonnx_ir::{DType, HostTensor};

use crate::Result;

/// A smaller weight is not worth a download to compare it.
const LEAST_SHARED: usize = 4 << 10;
/// Bounds the time that goes to weights which differ only between their samples.
const MOST_COMPARED: usize = 4;
const CHUNK: usize = 4 << 20;
const SAMPLE: usize = 256;

/// Writes the lines that start at an offset.
type Fill<'a> = Box<dyn Fn(u64, &mut [u8]) + 'a>;

/// A weight's bytes as they are stored.
pub(crate) enum Contents<'a> {
    Plain(&'a [u8]),
    Lines { lines: usize, line_bytes: usize, fill: Fill<'a> },
}

/// Equal weights have equal ones. It reads only samples, since hashing every byte would slow each load.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint {
    stored_bytes: usize,
    samples: u64,
}

/// Equal tensors have equal ones, however they are packed. A false match costs speed at worst.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Likeness(Fingerprint, DType, Vec<usize>);

#[derive(Default)]
pub(crate) struct Catalogue {
    weights: Mutex<HashMap<Fingerprint, Vec<WeakWeight>>>,
    forms: Mutex<HashMap<Likeness, (WeightForm, WeakWeight)>>,
}

impl Likeness {
    /// `None` for a tensor that is too small to share, or is yet to be put together.
    pub fn of(tensor: &HostTensor) -> Option<Likeness> {
        let data = (!tensor.is_deferred()).then(|| tensor.data()).filter(|data| data.len() >= LEAST_SHARED)?;
        Some(Likeness(Fingerprint::of(data, data.len()), tensor.dtype(), tensor.shape().to_vec()))
    }
}

impl Contents<'_> {
    pub fn len(&self) -> usize {
        match self {
            Contents::Plain(data) => data.len(),
            Contents::Lines { lines, line_bytes, .. } => lines * line_bytes,
        }
    }

    fn are_in(&self, buffer: &Buffer, stream: &Stream) -> Result<bool> {
        let granule = if let Contents::Lines { line_bytes, .. } = self { *line_bytes } else { 1 };
        let chunk = CHUNK.next_multiple_of(granule).min(self.len());
        let (mut stored, mut packed) = (vec![0; chunk], Vec::new());
        for offset in (0..self.len()).step_by(chunk) {
            stored.truncate(self.len() - offset);
            stream.download(&buffer.slice(offset as u64, stored.len() as u64)?, &mut stored)?;
            let ours = match self {
                Contents::Plain(data) => &data[offset..][..stored.len()],
                Contents::Lines { fill, .. } => {
                    packed.resize(stored.len(), 0);
                    fill(offset as u64, &mut packed);
                    &packed
                }
            };
            if ours != stored {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Fingerprint {
    pub fn of(source: &[u8], stored_bytes: usize) -> Fingerprint {
        let mut hasher = DefaultHasher::new();
        source.chunks(SAMPLE).step_by(source.len() / SAMPLE / 4 + 1).for_each(|sample| hasher.write(sample));
        Fingerprint { stored_bytes, samples: hasher.finish() }
    }
}

impl Catalogue {
    pub fn add(&self, weights: Vec<(Fingerprint, WeakWeight)>, forms: Vec<(Likeness, (WeightForm, WeakWeight))>) {
        self.forms.lock().extend(forms);
        let mut all = self.weights.lock();
        weights.into_iter().for_each(|(fingerprint, weight)| all.entry(fingerprint).or_default().push(weight));
    }

    /// A later model takes over the form of a weight that is stored, so that it can share the bytes.
    pub fn form_of(&self, likeness: &Likeness) -> Option<WeightForm> {
        self.forms.lock().get(likeness).and_then(|(form, weight)| weight.upgrade().map(|_| form.clone()))
    }

    /// A stored weight that has exactly these contents.
    pub fn find(&self, fingerprint: Fingerprint, contents: &Contents, stream: &Stream) -> Result<Option<Weight>> {
        if contents.len() < LEAST_SHARED {
            return Ok(None);
        }
        let alive =
            |alike: &Vec<WeakWeight>| alike.iter().filter_map(WeakWeight::upgrade).take(MOST_COMPARED).collect();
        let alike: Vec<Weight> = self.weights.lock().get(&fingerprint).map(alive).unwrap_or_default();
        for weight in alike {
            if contents.are_in(&weight.buffer(), stream)? {
                return Ok(Some(weight));
            }
        }
        Ok(None)
    }

    pub fn bytes_by_place(&self) -> [u64; 2] {
        let alive: Vec<_> = self.weights.lock().values().flatten().filter_map(WeakWeight::upgrade).collect();
        bytes_by_place(&alive)
    }
}

/// The bytes that are on the GPU, and those in the host's memory.
pub(crate) fn bytes_by_place(weights: &[Weight]) -> [u64; 2] {
    let mut bytes = [0; 2];
    weights.iter().map(Weight::buffer).for_each(|buffer| bytes[usize::from(buffer.is_spilled())] += buffer.len());
    bytes
}
