//! Cases of attention.

use fastrand::Rng;
use vonnx_gpu::Tier;
use vonnx_ir::DType;
use vonnx_kernels::{Attention, AttentionFamily, AttentionTile, Matrix, Target};

use crate::cache::bounds_tensor;
use crate::runner::{Case, Expected, Targets, compiles_slowly, holds_every_tile, tiles};
use crate::tensor::{Order, Tensor, awkward_sizes, indices, pick, place};

/// What is compiled into a shader, apart from the tile.
#[derive(Clone, Copy)]
struct Form {
    head_size: u64,
    value_size: u64,
    order: Order,
    /// The mask's type and order, and what the number of keys is a multiple of.
    mask: Option<(DType, Order, u64)>,
}

const fn form(head_size: u64, value_size: u64, order: Order, mask: Option<(DType, Order, u64)>) -> Form {
    Form { head_size, value_size, order, mask }
}

const FORMS: [Form; 12] = [
    form(32, 32, Order::Rows, Some((DType::F32, Order::Rows, 4))),
    form(40, 40, Order::Rows, None),
    form(64, 64, Order::Rows, Some((DType::F16, Order::Rows, 8))),
    form(9, 6, Order::OddRows, Some((DType::F16, Order::OddRows, 1))),
    form(80, 24, Order::Rows, Some((DType::F32, Order::Columns, 1))),
    form(128, 128, Order::Rows, None),
    form(1, 3, Order::Columns, None),
    form(160, 160, Order::Rows, None),
    form(24, 168, Order::Rows, None),
    form(36, 36, Order::RowsBy(4), None),
    form(30, 10, Order::RowsBy(2), None),
    form(200, 72, Order::Rows, Some((DType::F16, Order::Rows, 4))),
];

pub fn cases(rng: &mut Rng, targets: &Targets, dtype: DType) -> Vec<Case> {
    let mut cases = Vec::new();
    let all = tiles(targets, |target| AttentionTile::all(target, dtype).collect());
    for (index, (target, tile)) in all.into_iter().enumerate() {
        let first = cases.len();
        for (number, form) in FORMS.into_iter().enumerate() {
            // A software device is slow to compile, so there the tiles share out the forms. The last is for slices.
            let is_own = if tile.slices > 1 { number == 11 } else { number < 11 && number % 3 == index % 3 };
            if compiles_slowly(target) && !is_own {
                continue;
            }
            let key_unit = form.mask.map_or(1, |(_, _, unit)| unit);
            let (q_lens, kv_lens) = (awkward_sizes(tile.queries, 1), awkward_sizes(tile.keys, key_unit));
            for i in 0..7 {
                let attention = attention(rng, dtype, form, q_lens[i], kv_lens[(2 * i + 2) % 7]);
                cases.extend(case(rng, target, &attention, Some(tile)));
            }
            // The last of the splits has no key.
            let long = attention(rng, dtype, form, q_lens[0], 3 * u64::from(tile.keys) + key_unit);
            cases.extend(case(rng, target, &long, Some(AttentionTile { splits: 3, ..tile })));
        }
        // On a cache, where each entry has its own lengths. A software device takes only the tiles that it uses.
        let is_used = AttentionTile::all(target, dtype).any(|own| own == tile);
        for (q_len, window) in [(tile.queries + 1, 1), (129, 45), (3, tile.keys + 1), (9, 1000), (129, 1000)] {
            let attention = attention(rng, dtype, FORMS[1], q_len.into(), 300);
            let window = Some(window.into());
            let attention = Attention { causal_offset: Some(0), window, bounded: true, has_sinks: true, ..attention };
            let tiles = [1, 2].map(|splits| AttentionTile { splits, ..tile }).into_iter().filter(|_| is_used);
            cases.extend(tiles.filter_map(|tile| case(rng, target, &attention, Some(tile))));
        }
        if dtype == DType::F16 && !compiles_slowly(target) {
            // Many plain steps, at both kinds of width.
            for size in [40, 64] {
                let long =
                    attention(rng, dtype, form(size, size, Order::Rows, None), 130, 5 * u64::from(tile.keys) + 3);
                for causal_offset in [None, Some(3 * i64::from(tile.keys))] {
                    cases.extend(case(rng, target, &Attention { causal_offset, softcap: None, ..long }, Some(tile)));
                }
            }
            // Peaks that leap by more than a weight can hold in some steps, and stay in others.
            let leaping = attention(rng, dtype, FORMS[1], 70, 6 * u64::from(tile.keys) + 3);
            cases.extend(case(rng, target, &Attention { scale: 3.0, causal_offset: None, ..leaping }, Some(tile)));
        }
        if dtype == DType::F32 {
            cases.extend(extremes(rng, target, tile));
        }
        assert!(cases.len() > first || !holds_every_tile(target), "no case reaches {tile:?}");
    }
    for target in targets {
        for form in [FORMS[2], form(512, 512, Order::Rows, None), form(129, 161, Order::Scattered, None)] {
            assert!(Attention::fits(target, dtype, form.head_size, form.value_size));
            let attention = attention(rng, dtype, form, 9, 68);
            cases.extend(case(rng, target, &attention, None));
        }
        // More steps than lavapipe lets a thread's loops take, unless the inner ones are unrolled.
        let long = attention(rng, dtype, form(512, 8, Order::Rows, None), 1, 14_001);
        let long = Attention { batch: 1, heads: 1, kv_heads: 1, causal_offset: None, ..long };
        cases.extend(case(rng, target, &long, None));
    }
    cases
}

/// Tiny queries meet huge keys, and the reverse. Some keys are infinitely far, and one value is infinite.
fn extremes(rng: &mut Rng, target: &Target, tile: AttentionTile) -> Option<Case> {
    let attention = Attention { scale: 0.5, causal_offset: None, ..attention(rng, DType::F32, FORMS[1], 33, 70) };
    let Attention { batch, heads, kv_heads, q_len, kv_len, head_size, q, k, v, .. } = attention;
    let factor = |col: u64| 2f64.powi(5 * col as i32 - 100);
    changed_case(rng, target, &attention, Some(tile), |operands| {
        for at in indices([batch, heads, q_len, head_size]) {
            let query = &mut operands[0].values[place(&q, at)];
            *query = if at[3] == 20 { 1.0 } else { *query * factor(at[3]) };
        }
        for at in indices([batch, kv_heads, kv_len, head_size]) {
            let key = &mut operands[1].values[place(&k, at)];
            *key = if at[3] == 20 && at[2] % 9 == 4 { f64::NEG_INFINITY } else { *key / factor(at[3]) };
        }
        operands[2].values[place(&v, [0, 0, 3, 7])] = f64::INFINITY;
    })
}

/// Weights and values in pairs of f16, on a device that has a way to multiply those.
pub fn packed(rng: &mut Rng, targets: &Targets, dtype: DType) -> Vec<Case> {
    let mut cases = Vec::new();
    for (has_dots, keys, form) in
        [(false, 32, FORMS[1]), (false, 64, FORMS[2]), (true, 32, FORMS[3]), (true, 64, FORMS[1])]
    {
        let mut target = Target::new(&targets[0].capabilities, Some(Tier::Portable));
        target.rounds_runs = true;
        target.capabilities.half_dot_products &= has_dots;
        let tile = AttentionTile {
            family: AttentionFamily::Portable,
            queries: 32,
            keys,
            threads: 128,
            bands: 1,
            slices: 1,
            splits: 1 + keys / 64,
        };
        for [q_len, kv_len] in [[33, 136], [5, 8]] {
            let attention = attention(rng, dtype, form, q_len, kv_len);
            cases.extend(case(rng, &target, &attention, Some(tile)));
        }
    }
    cases
}

fn attention(rng: &mut Rng, dtype: DType, form: Form, q_len: u64, kv_len: u64) -> Attention {
    let Form { head_size, value_size, order, .. } = form;
    let [batch, heads, kv_heads] = pick(rng, &[[1, 1, 1], [2, 2, 2], [1, 6, 2], [2, 3, 1]]);
    let mask = form.mask.map(|(dtype, order, _)| {
        let full = order.matrix([batch, heads, q_len, kv_len]);
        let padding = Matrix { batch_strides: [full.batch_strides[0], 0], row_stride: 0, ..full };
        (dtype, if rng.bool() { full } else { padding })
    });
    let past = kv_len as i64 - q_len as i64;
    Attention {
        dtype,
        batch,
        heads,
        kv_heads,
        q_len,
        kv_len,
        head_size,
        value_size,
        mask,
        q: order.matrix([batch, heads, q_len, head_size]),
        k: order.matrix([batch, kv_heads, kv_len, head_size]),
        v: order.matrix([batch, kv_heads, kv_len, value_size]),
        // Scores some units apart, so that the running peak matters.
        scale: pick(rng, &[6.0, 6.0, -3.0]) / (head_size as f32).sqrt(),
        causal_offset: pick(rng, &[None, None, None, Some(0), Some(past), Some(-2), Some(i64::MAX)]),
        window: None,
        bounded: false,
        has_sinks: matches!(head_size, 64 | 80),
        masking: Default::default(),
        softcap: None,
        zero_when_all_masked: rng.bool(),
        zero_when_nan: false,
        mask_extent: None,
    }
}

/// Hides some keys, some runs of first keys and some whole rows, by minus infinity or by the lowest finite value.
fn random_mask(rng: &mut Rng, attention: &Attention, dtype: DType, matrix: &Matrix) -> Tensor {
    let Attention { batch, heads, q_len, kv_len, .. } = *attention;
    let mut mask = Tensor::of_matrix(rng, dtype, matrix, [batch, heads, q_len, kv_len]);
    let distinct = |size, stride| if stride == 0 { 1 } else { size };
    let rows = [batch, distinct(heads, matrix.batch_strides[1]), distinct(q_len, matrix.row_stride), 1];
    for [image, head, query, _] in indices(rows) {
        let first_seen = pick(rng, &[0, 0, 0, kv_len * 3 / 4, kv_len]);
        let lowest = if dtype == DType::F32 && rng.bool() { f32::MIN.into() } else { f64::NEG_INFINITY };
        for key in (0..kv_len).filter(|key| *key < first_seen || rng.u8(..8) == 0) {
            mask.values[place(matrix, [image, head, query, key])] = lowest;
        }
    }
    mask
}

/// None if the attention does not accept the tile.
fn case(rng: &mut Rng, target: &Target, attention: &Attention, tile: Option<AttentionTile>) -> Option<Case> {
    changed_case(rng, target, attention, tile, |_| ())
}

fn changed_case(
    rng: &mut Rng,
    target: &Target,
    attention: &Attention,
    tile: Option<AttentionTile>,
    change: impl Fn(&mut [Tensor]),
) -> Option<Case> {
    let Attention { dtype, batch, heads, kv_heads, q_len, kv_len, head_size, value_size, .. } = *attention;
    let launches = match tile {
        Some(tile) if !attention.accepts(target, &tile) => return None,
        Some(tile) => attention.launches_with(target, tile),
        None => attention.launches(target),
    };
    let mut operands = vec![
        Tensor::of_matrix(rng, dtype, &attention.q, [batch, heads, q_len, head_size]),
        Tensor::of_matrix(rng, dtype, &attention.k, [batch, kv_heads, kv_len, head_size]),
        Tensor::of_matrix(rng, dtype, &attention.v, [batch, kv_heads, kv_len, value_size]),
    ];
    change(&mut operands);
    operands.extend(attention.mask.map(|(dtype, matrix)| random_mask(rng, attention, dtype, &matrix)));
    let mut bounds = vec![[0, kv_len]; batch as usize];
    if attention.bounded {
        for (image, [before, after]) in (0..).zip(&mut bounds) {
            *before = pick(rng, &[0, 1, 100, kv_len]).min(kv_len - q_len);
            *after = *before + pick(rng, &[q_len, q_len, q_len / 2, 0]);
            for [_, head, key, col] in indices([1, kv_heads, kv_len, head_size]).filter(|index| index[2] >= *after) {
                operands[1].values[place(&attention.k, [image, head, key, col])] = f64::NAN;
                operands[2].values[place(&attention.v, [image, head, key, col])] = f64::NAN;
            }
        }
        operands.push(bounds_tensor(&bounds));
    }
    operands.extend(attention.has_sinks.then(|| Tensor::random(rng, dtype, 0, &[(heads, 1)])));
    let row = |[image, query, head, _]: [u64; 4]| {
        reference(attention, &operands, bounds[image as usize], [image, head, query])
    };
    let expected = indices([batch, q_len, heads, 1]).flat_map(row).collect();
    Some(Case { name: format!("{attention:?}"), launches: launches.unwrap(), operands, output: dtype, expected })
}

/// One query's result, by plain softmax.
fn reference(
    attention: &Attention,
    operands: &[Tensor],
    [before, after]: [u64; 2],
    [image, head, query]: [u64; 3],
) -> Vec<Expected> {
    let kv_head = head / (attention.heads / attention.kv_heads);
    let score = |key: u64| {
        let ahead = key as i64 - (before + query) as i64;
        let hides = |offset: i64| ahead > offset || attention.window.is_some_and(|size| offset - ahead >= size as i64);
        if attention.causal_offset.is_some_and(hides) {
            return f64::NEG_INFINITY;
        }
        let q = |col| operands[0].at(&attention.q, [image, head, query, col]);
        let k = |col| operands[1].at(&attention.k, [image, kv_head, key, col]);
        let mask = attention.mask.map_or(0.0, |(_, mask)| operands[3].at(&mask, [image, head, query, key]));
        (0..attention.head_size).map(|col| q(col) * k(col)).sum::<f64>() * f64::from(attention.scale) + mask
    };
    let scores: Vec<_> = (0..after).map(score).collect();
    let sink = if attention.has_sinks { operands[operands.len() - 1].values[head as usize] } else { f64::NEG_INFINITY };
    let peak = scores.iter().copied().fold(sink, f64::max);
    if peak == f64::NEG_INFINITY {
        let value = if attention.zero_when_all_masked { 0.0 } else { f64::NAN };
        return vec![Expected { value, slack: 0.0 }; attention.value_size as usize];
    }
    let weights: Vec<_> = scores.iter().map(|score| (score - peak).exp()).collect();
    let total = weights.iter().sum::<f64>() + (sink - peak).exp();
    // Matrix units take the weights as f16. Values are below 1 in magnitude.
    let slack = if attention.dtype == DType::F16 { 2f64.powi(-10) } else { 5e-6 };
    let weighted = |col| {
        (0..).zip(&weights).map(move |(key, weight)| weight * operands[2].at(&attention.v, [image, kv_head, key, col]))
    };
    (0..attention.value_size).map(|col| Expected { value: weighted(col).sum::<f64>() / total, slack }).collect()
}
