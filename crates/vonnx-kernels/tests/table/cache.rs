//! Cases of appending to a key/value cache, and of decoding with it.

use fastrand::Rng;
use vonnx_gpu::Profile;
use vonnx_ir::DType;
use vonnx_kernels::{Append, Decode, DecodeTile, Matrix, Norms, Rotation, Target};

use crate::runner::{self, Case, Expected, Targets, Updating, compiles_slowly};
use crate::tensor::{Order, Tensor, indices, pick, place};

/// What is compiled into a shader, apart from the tile.
#[derive(Clone, Copy)]
struct Form {
    head_size: u64,
    group: u64,
    /// How many pairs turn, and whether they are interleaved.
    rotation: Option<(u64, bool)>,
    normed: bool,
    softcap: Option<f32>,
}

const fn form(head_size: u64, group: u64, rotation: Option<(u64, bool)>, normed: bool, softcap: Option<f32>) -> Form {
    Form { head_size, group, rotation, normed, softcap }
}

const DECODED: [Form; 8] = [
    form(64, 4, Some((32, false)), false, None),
    form(32, 3, Some((5, true)), true, None),
    form(80, 1, Some((16, false)), false, Some(1.5)),
    form(96, 2, None, false, None),
    form(256, 2, Some((128, true)), true, Some(3.0)),
    form(8, 9, Some((4, false)), false, None),
    form(128, 7, Some((64, false)), true, None),
    form(64, 9, Some((16, true)), false, Some(2.0)),
];
const APPENDED: [Form; 3] = [DECODED[0], form(9, 2, Some((3, true)), true, None), form(600, 1, None, true, None)];
const CAPACITY: u64 = 330;

pub fn cases(rng: &mut Rng, targets: &Targets, dtype: DType) -> Vec<Updating> {
    let (target, mut cases) = (&targets[0], Vec::new());
    for form in APPENDED {
        for tokens in [1, 9, 33] {
            let append = append(rng, dtype, form, tokens);
            cases.push(case(rng, target, &append, None));
        }
    }
    for (index, form) in DECODED.into_iter().enumerate().filter(|_| target.capabilities.subgroup_shuffle) {
        // A software device is slow to compile, so there the two types share out the forms.
        if compiles_slowly(target) && (index % 2 == 0) != (dtype == DType::F16) {
            continue;
        }
        for splits in [None, Some(1), Some(3), Some(17), Some(5), None] {
            let window = pick(rng, &[None, None, None, Some(1), Some(45), Some(200), Some(u64::MAX)]);
            // Scores some units apart, so that the running peak matters.
            let scale = 6.0 / (form.head_size as f32).sqrt();
            let decode = Decode { scale, softcap: form.softcap, window, has_sinks: form.group % 3 == 0 };
            let append = Append { decode: Some(decode), ..append(rng, dtype, form, 1) };
            let chosen = DecodeTile::choose(&append, target);
            let tile = splits.map_or(chosen, |splits| DecodeTile { splits, ..chosen });
            cases.push(case(rng, target, &append, Some(tile)));
            let matrices = &targets[targets.len() - 1];
            let in_fragments = DecodeTile { splits: tile.splits, ..DecodeTile::in_fragments(&append, matrices) };
            if in_fragments.fits(&append, matrices) {
                cases.push(case(rng, matrices, &append, Some(in_fragments)));
            }
            let crowded = DecodeTile::choose(&Append { batch: 4096, ..append }, target);
            if splits == Some(1) && crowded.threads < chosen.threads {
                cases.push(case(rng, target, &append, Some(crowded)));
            }
            if splits == Some(3) && form.head_size == 256 {
                // In subgroups of 8, this row overfills a lane's registers on Intel's GPUs.
                let profile = Profile { decode: Profile::INTEL.decode, ..*target.profile() };
                let cramped = runner::with_profile(target, profile);
                let tile = DecodeTile { splits: 3, ..DecodeTile::choose(&append, &cramped) };
                cases.push(case(rng, &cramped, &append, Some(tile)));
            }
            if splits.is_none() && (index == 0 || !compiles_slowly(target)) {
                let tuned = runner::tuned(rng, target, |target| append.launches(target));
                cases.push(case(rng, &tuned, &append, None));
            }
            // More steps than lavapipe lets a thread's loops take, unless the inner ones are unrolled.
            if form.head_size == 8 && splits == Some(1) {
                let long = Append { batch: 1, heads: form.group, kv_heads: 1, capacity: 200_001, ..append };
                let long = Append { decode: Some(Decode { window: None, ..decode }), ..long };
                cases.push(case(rng, target, &long, Some(tile)));
            }
        }
    }
    cases
}

fn append(rng: &mut Rng, dtype: DType, form: Form, tokens: u64) -> Append {
    let ([batch, kv_heads], head_size) = (pick(rng, &[[1, 2], [3, 1], [2, 2]]), form.head_size);
    let (heads, order) = (kv_heads * form.group, pick(rng, &[Order::Rows, Order::OddRows, Order::Scattered]));
    let rotation = |(pairs, interleaved)| Rotation {
        angles: order.matrix([batch, 2, tokens, pairs]),
        pairs,
        interleaved,
        has_wide_angles: false,
    };
    Append {
        dtype,
        batch,
        heads,
        kv_heads,
        tokens,
        head_size,
        capacity: CAPACITY,
        new: [heads, kv_heads, kv_heads].map(|heads| order.matrix([batch, heads, tokens, head_size])),
        codes: None,
        has_new_keys: rng.u8(..6) > 0,
        norms: form.normed.then_some(Norms { epsilons: [0.5, 1.0], has_wide_gains: form.group % 2 == 1 }),
        rotation: form.rotation.map(rotation),
        decode: None,
    }
}

/// Int32 `[batch, 2]`.
pub fn bounds_tensor(bounds: &[[u64; 2]]) -> Tensor {
    Tensor { dtype: DType::I32, values: bounds.iter().flatten().map(|&bound| bound as f64).collect() }
}

fn case(rng: &mut Rng, target: &Target, append: &Append, tile: Option<DecodeTile>) -> Updating {
    let Append { dtype, batch, heads, kv_heads, tokens, head_size, capacity, has_new_keys, .. } = *append;
    let entry = |_| {
        let before = pick(rng, &[0, 1, 63, 129, 257, capacity - tokens, capacity - tokens]);
        let before = if capacity > CAPACITY { capacity - tokens } else { before };
        [before, before + pick(rng, &[tokens, tokens, tokens, tokens, tokens / 2])]
    };
    let bounds: Vec<[u64; 2]> = (0..batch).map(entry).collect();
    let shapes = [heads, kv_heads, kv_heads].map(|heads| [batch, heads, tokens, head_size]);
    let mut operands: Vec<Tensor> =
        (0..3).map(|at| Tensor::of_matrix(rng, dtype, &append.new[at], shapes[at])).collect();
    let shape = [batch, kv_heads, capacity, head_size];
    let batch_strides = [kv_heads * capacity * head_size, capacity * head_size];
    let cache = Matrix { offset: 0, batch_strides, row_stride: head_size, col_stride: 1 };
    for _ in 0..2 {
        let mut past = Tensor::of_matrix(rng, dtype, &cache, shape);
        let unused =
            indices(shape).filter(|&[entry, _, row, _]| row >= bounds[entry as usize][usize::from(!has_new_keys)]);
        unused.for_each(|index| past.values[place(&cache, index)] = f64::NAN);
        operands.push(past);
    }
    operands.push(bounds_tensor(&bounds));
    if let Some(norms) = append.norms {
        let gain_type = if norms.has_wide_gains { DType::F32 } else { dtype };
        operands.extend([(); 2].map(|()| Tensor::random(rng, gain_type, 0, &[(head_size, 1)])));
    }
    let angles = |Rotation { angles, pairs, .. }| Tensor::of_matrix(rng, dtype, &angles, [batch, 2, tokens, pairs]);
    operands.extend(append.rotation.map(angles));

    let exact = |tensor: &Tensor| Vec::from_iter(tensor.values.iter().map(|&value| Expected { value, slack: 0.0 }));
    let mut caches = [exact(&operands[3]), exact(&operands[4])];
    for [entry, head, token, kind] in indices([batch, kv_heads, tokens, 2]).filter(|_| has_new_keys) {
        let [before, after] = bounds[entry as usize];
        let row = prepared(append, &operands, kind as usize + 1, [entry, head, token]);
        for (col, value) in (0..).zip(row).filter(|_| before + token < after) {
            caches[kind as usize][place(&cache, [entry, head, before + token, col])] = Expected { value, slack: 1e-6 };
        }
    }
    let sinks = append.decode.filter(|decode| decode.has_sinks).map(|_| Tensor::random(rng, dtype, 0, &[(heads, 1)]));
    let result = |[entry, token, head, _]: [u64; 4]| {
        let query = prepared(append, &operands, 0, [entry, head, token]);
        let Some(decode) = append.decode else {
            return query.into_iter().map(|value| Expected { value, slack: 1e-6 }).collect();
        };
        let [before, after] = bounds[entry as usize];
        let seen = (before + 1).saturating_sub(decode.window.unwrap_or(u64::MAX))..after;
        let row = |cache_index: usize, key| {
            let start = place(&cache, [entry, head / (heads / kv_heads), key, 0]);
            &caches[cache_index][start..start + head_size as usize]
        };
        let sink = sinks.as_ref().map_or(0.0, |sinks| sinks.values[head as usize].exp());
        attended(&decode, &query, sink, &Vec::from_iter(seen.map(|key| [row(0, key), row(1, key)])), dtype)
    };
    let expected = indices([batch, tokens, heads, 1]).flat_map(result).collect();
    let mut updates = Vec::from_iter((3..).zip(caches));
    if append.decode.is_some() {
        let counters = Tensor { dtype: DType::I32, values: vec![0.0; (batch * heads) as usize] };
        updates.push((operands.len(), exact(&counters)));
        operands.push(counters);
        operands.extend(sinks);
    }
    let launches = tile.map_or_else(|| append.launches(target), |tile| append.decode_with(target, tile)).unwrap();
    let name = format!("{append:?}, {tile:?}, {bounds:?}");
    Updating { case: Case { name, launches, operands, output: dtype, expected }, updates }
}

/// A head of the queries, the keys or the values, by their index, after its norm and rotation.
fn prepared(append: &Append, operands: &[Tensor], kind: usize, [entry, head, token]: [u64; 3]) -> Vec<f64> {
    let element = |col| operands[kind].at(&append.new[kind], [entry, head, token, col]);
    let mut row: Vec<f64> = (0..append.head_size).map(element).collect();
    if let Some(&epsilon) = append.norms.as_ref().and_then(|norms| norms.epsilons.get(kind)) {
        let rms = (row.iter().map(|x| x * x).sum::<f64>() / row.len() as f64 + f64::from(epsilon)).sqrt();
        row.iter_mut().zip(&operands[6 + kind].values).for_each(|(x, weight)| *x *= weight / rms);
    }
    if let Some(Rotation { angles, pairs, interleaved, .. }) = append.rotation.filter(|_| kind < 2) {
        for pair in 0..pairs {
            let [cos, sin] = [0, 1].map(|table| operands[operands.len() - 1].at(&angles, [entry, table, token, pair]));
            let [a, b] =
                if interleaved { [2 * pair, 2 * pair + 1] } else { [pair, pair + pairs] }.map(|at| at as usize);
            (row[a], row[b]) = (row[a] * cos - row[b] * sin, row[a] * sin + row[b] * cos);
        }
    }
    row
}

/// By plain softmax, over rows that are each a key and a value. `sink` is a weight without one.
fn attended(decode: &Decode, query: &[f64], sink: f64, rows: &[[&[Expected]; 2]], dtype: DType) -> Vec<Expected> {
    let weight = |[key, _]: &[&[Expected]; 2]| {
        let score = query.iter().zip(*key).map(|(q, k)| q * k.value).sum::<f64>() * f64::from(decode.scale);
        decode.softcap.map(f64::from).map_or(score, |cap| cap * (score / cap).tanh()).exp()
    };
    let weights: Vec<f64> = rows.iter().map(weight).collect();
    let total = (weights.iter().sum::<f64>() + sink).max(f64::MIN_POSITIVE);
    // The new key is rounded to the cache's type. Values are below 1 in magnitude.
    let slack = if dtype == DType::F16 { 2f64.powi(-10) } else { 5e-6 };
    let sum =
        |col: usize| rows.iter().zip(&weights).map(|([_, values], weight)| weight * values[col].value).sum::<f64>();
    (0..query.len()).map(|col| Expected { value: sum(col) / total, slack }).collect()
}
