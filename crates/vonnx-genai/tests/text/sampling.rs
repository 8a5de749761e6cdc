//! The choice of tokens, against sorting in f64.

use vonnx_engine::{Executable, Place, Tensor};
use vonnx_ir::{DType, Graph, HostTensor, Value};

use super::*;

/// Llama 3's.
const LARGE: usize = 128_256;
const ALMOST_ONE: f32 = 1.0 - f32::EPSILON / 2.0;
const EXTREMES: [[f32; 2]; 2] = [[0.0; 2], [ALMOST_ONE; 2]];

#[derive(Clone, Copy, Debug)]
struct Filter {
    temperature: f32,
    top_k: usize,
    top_p: f32,
}

const PLAIN: Filter = Filter { temperature: 1.0, top_k: 0, top_p: 1.0 };

/// The probability of each token. Of equal ones, the first are kept.
fn reference(logits: &[f32], Filter { temperature, top_k, top_p }: Filter) -> Vec<f64> {
    let mut order: Vec<usize> = (0..logits.len()).filter(|&token| !logits[token].is_nan()).collect();
    order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    order.truncate(if top_k > 0 { top_k } else { usize::MAX });
    let weight = |&token: &usize| (f64::from(logits[token] - logits[order[0]]) / f64::from(temperature)).exp();
    let target = f64::from(top_p) * order.iter().map(weight).sum::<f64>();
    let (mut weights, mut sum) = (vec![0.0; logits.len()], 0.0);
    for token in &order {
        if sum < target {
            weights[*token] = weight(token);
            sum += weights[*token];
        }
    }
    weights.iter().map(|weight| weight / sum).collect()
}

/// Runs the operator on one row of logits for each pair of random numbers. Without a filter it is greedy.
fn choose(logits: &[f32], filter: Option<Filter>, draws: &[[f32; 2]]) -> Vec<i32> {
    static SAMPLE: LazyLock<Executable> = LazyLock::new(|| {
        let mut graph = Graph::default();
        let input = |dtype| graph.add_value(Value { dtype: Some(dtype), ..Value::default() });
        let inputs = [DType::F32, DType::U32, DType::F32, DType::I32].map(input);
        (graph.inputs, graph.outputs) = (inputs.into(), vec![graph.append("SampleToken", &inputs)]);
        Executable::new(graph, LLAMA.context()).unwrap()
    });
    let tensor = |dtype, shape: &[usize], data: &[u8]| {
        Tensor::Host(HostTensor::new(dtype, shape.to_vec(), data.to_vec().into()).unwrap())
    };
    let (rows, Filter { temperature, top_k, top_p }) = (draws.len(), filter.unwrap_or(PLAIN));
    let settings: Vec<[f32; 7]> =
        draws.iter().map(|&[a, b]| [1.0, temperature, top_k as f32, top_p, a, b, 0.0]).collect();
    let inputs = vec![
        tensor(DType::F32, &[rows, logits.len()], bytemuck::cast_slice(&logits.repeat(rows))),
        tensor(DType::U32, &[rows, 0], &[]),
        tensor(DType::F32, &[rows, 7], bytemuck::cast_slice(&settings)),
        tensor(DType::I32, &[], &filter.map_or(1, |_| top_k as i32).to_le_bytes()),
    ];
    match &SAMPLE.run(inputs, &mut |_, _, _| Ok(Place::Host)).unwrap()[0] {
        Tensor::Host(tokens) => bytemuck::pod_collect_to_vec(tokens.data()),
        Tensor::Device(_) => unreachable!(),
    }
}

fn noise(count: usize, spread: f32) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(count as u64);
    (0..count).map(|_| (random.f32() + random.f32() + random.f32() - 1.5) * spread).collect()
}

#[test]
fn greedy_search_takes_the_first_best_number() {
    for size in [1, 3, 1024, 1025, LARGE] {
        let (mut logits, best) = (noise(size, 1.0), size * 5 / 7);
        logits[0] = f32::NAN;
        logits[size - 1] = 7.0;
        logits[best] = 7.0;
        assert_eq!(choose(&logits, None, &[[0.0; 2]; 2]), [best as i32; 2]);
    }
}

#[test]
fn extreme_logits_give_a_token_or_none() {
    let (nan, infinity) = (f32::NAN, f32::INFINITY);
    let cases =
        [([nan, -infinity, nan], -1), ([nan, -3e38, -infinity], 1), ([-3e38, 3e38, 0.0], 1), ([5.0, nan, infinity], 2)];
    let filters = [1e-30, 1.0, 1e30].map(|temperature| [2, 100].map(|top_k| Filter { temperature, top_k, top_p: 0.3 }));
    for (logits, expected) in cases {
        for filter in [None, Some(PLAIN)].into_iter().chain(filters.into_iter().flatten().map(Some)) {
            let chosen = choose(&logits, filter, &EXTREMES);
            assert_eq!(chosen, [expected; 2], "{logits:?} {filter:?}");
        }
    }
}

/// Kept tokens are lined up by score or by number. Here both are alike, so the extreme draws give the two ends.
#[test]
fn the_cut_is_where_sorting_puts_it() {
    let mut logits = noise(LARGE, 6.0);
    logits.sort_by(f32::total_cmp);
    logits[..2000].fill(-1e9);
    let filters = [
        Filter { top_k: 64, ..PLAIN },
        Filter { top_k: 65, ..PLAIN },
        Filter { temperature: 1e4, top_k: 100, top_p: 0.333 },
        Filter { temperature: 0.7, top_k: 40, top_p: 0.8 },
        Filter { temperature: 0.3, top_k: 0, top_p: 0.5 },
        Filter { temperature: 1e4, top_k: 3, top_p: 1.0 },
        Filter { temperature: 1.0, top_k: 30_000, top_p: 0.95 },
    ];
    for filter in filters {
        let kept = reference(&logits, filter).iter().filter(|&&probability| probability > 0.0).count();
        let found = LARGE - choose(&logits, Some(filter), &EXTREMES).into_iter().min().unwrap() as usize;
        // Among thousands, neighbours are as close as the rounding of a sum in f32.
        assert!(found.abs_diff(kept) <= kept / 2000, "{filter:?} keeps {found} tokens, not {kept}");
    }
}

#[test]
fn the_best_few_are_found_wherever_they_lie() {
    let (logits, filter) = (noise(70_001, 6.0), Filter { temperature: 1e6, top_k: 7, top_p: 1.0 });
    let draws: Vec<[f32; 2]> = (0..7).map(|place| [(place as f32 + 0.5) / 7.0; 2]).collect();
    let (mut chosen, shares) = (choose(&logits, Some(filter), &draws), reference(&logits, filter));
    chosen.sort();
    assert_eq!(chosen, (0..70_001).filter(|&token| shares[token as usize] > 0.0).collect::<Vec<_>>());
}

#[test]
fn of_equal_tokens_the_first_are_kept() {
    let mut logits = vec![1.5; 4000];
    for (filter, last) in
        [(Filter { top_k: 2500, ..PLAIN }, 2499), (Filter { top_k: 2001, top_p: 0.75, ..PLAIN }, 1500)]
    {
        assert_eq!(choose(&logits, Some(filter), &EXTREMES), [0, last]);
    }
    assert_eq!(choose(&logits, Some(Filter { top_k: 64, top_p: 0.7, ..PLAIN }), &EXTREMES), [0, 44]);
    logits[7] = 2.0;
    assert_eq!(choose(&logits, Some(Filter { top_k: 1100, ..PLAIN }), &[[ALMOST_ONE; 2]]), [1099]);
}

/// A Fibonacci lattice of draws covers the square so evenly that few are needed.
#[test]
fn tokens_are_drawn_as_often_as_they_should_be() {
    let draws: Vec<[f32; 2]> =
        (0..233).map(|at| [at, at * 144 % 233].map(|step| (step as f32 + 0.5) / 233.0)).collect();
    let mut logits = noise(1500, 1.0);
    for (token, logit) in [(3, 9.0), (700, 8.0), (1023, 9.5), (1024, 8.0), (1100, f32::NAN), (1300, 8.0), (1499, 8.7)] {
        logits[token] = logit;
    }
    for filter in
        [PLAIN, Filter { temperature: 2.0, top_k: 5, top_p: 1.0 }, Filter { temperature: 0.7, top_k: 200, top_p: 0.8 }]
    {
        let (expected, mut shares) = (reference(&logits, filter), vec![0.0; logits.len()]);
        choose(&logits, Some(filter), &draws).iter().for_each(|&token| shares[token as usize] += 1.0 / 233.0);
        for (token, (share, expected)) in shares.iter().zip(expected).enumerate() {
            let fits = (share - expected).abs() < 0.012 && (expected > 0.0 || *share == 0.0);
            assert!(fits, "{filter:?} gives token {token} a share of {share}, not {expected}");
        }
    }
}

#[test]
fn a_generator_draws_independently_for_each_sequence_and_step() {
    const BATCH: usize = 200;
    let (mut logits, filter) = (noise(VOCABULARY, 4.0), Filter { temperature: 0.8, top_k: 8, top_p: 0.9 });
    logits[EOS as usize] = -9.0;
    let Filter { temperature, top_k, top_p } = filter;
    let search = Search { batch_size: BATCH, do_sample: true, temperature, top_k, top_p, ..LLAMA.search() };
    let mut generator = Generator::new(&LLAMA, Search { random_seed: Some(0), ..search }).unwrap();
    let (mut counts, mut steps) = (vec![0.0; VOCABULARY], Vec::new());
    for _ in 0..3 {
        generator.set_logits(&logits.repeat(BATCH)).unwrap();
        generator.generate_next_token().unwrap();
        generator.next_tokens().iter().for_each(|&token| counts[token as usize] += 1.0);
        steps.push(generator.next_tokens().to_vec());
    }
    assert!(steps[0] != steps[1] && steps[1] != steps[2]);
    let pairs =
        counts.iter().zip(reference(&logits, filter)).map(|(&count, share)| (count, share * 3.0 * BATCH as f64));
    let chi_square: f64 = pairs.filter(|&pair| pair != (0.0, 0.0)).map(|(got, due)| (got - due).powi(2) / due).sum();
    // With at most 7 degrees of freedom, one seed in a thousand exceeds this.
    assert!(chi_square < 24.3, "{chi_square}");
}
