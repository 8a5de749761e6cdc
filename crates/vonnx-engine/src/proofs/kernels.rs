//! The tiny kernel of each feature, with its input and its exact result.

use std::sync::Arc;

use half::{bf16, f16};
use vonnx_gpu::{Capabilities, FragmentOrder, Shader, Tier};
use vonnx_ir::DType;

pub struct Proof {
    /// It is named for the feature.
    pub shader: Arc<Shader>,
    pub given: Vec<u32>,
    pub expected: Vec<u32>,
    /// Takes the feature away.
    pub withdraw: fn(&mut Capabilities),
}

/// One for each optional feature that is claimed.
pub fn proofs(claimed: &Capabilities) -> Vec<Proof> {
    let lanes = claimed.subgroup_size as usize;
    let given: Vec<_> = (1..=2 * lanes as u32).map(|at| at.wrapping_mul(0x9e37_79b9)).collect();
    let subgroup = |at: usize| &given[at - at % lanes..][..lanes];
    let by_thread = |name, kind: &str, result: &dyn Fn(usize) -> u32, withdraw| {
        // Dot products need no subgroups, and may be claimed where their size cannot be chosen.
        let size = (kind != "DOTS").then_some(claimed.subgroup_size);
        let shader = shader(name, &format!("#define {kind}\n#define SUBGROUP {lanes}"), given.len(), size);
        Proof { shader, given: given.clone(), expected: (0..given.len()).map(result).collect(), withdraw }
    };
    let shuffle = |at: usize| given[at ^ (lanes - 1)] ^ (subgroup(at)[0] >> 1) ^ u32::from(at < lanes);
    let sum = |at: usize| {
        let greatest = subgroup(at).iter().fold(0, |greatest, word| greatest.max(word >> 24));
        (subgroup(at).iter().fold(greatest, |sum, word| sum + (word & 255)) as f32).to_bits()
    };
    let dot = |at: usize| {
        let [a, b] = [at, at ^ 1].map(|at| given[at].to_le_bytes().map(|byte| i32::from(byte as i8)));
        a.iter().zip(b).map(|(a, b)| a * b).sum::<i32>() as u32
    };

    let mut proofs = Vec::new();
    if claimed.subgroup_shuffle {
        proofs.push(by_thread("subgroup shuffles", "SHUFFLES", &shuffle, |able| able.subgroup_shuffle = false));
    }
    if claimed.subgroup_arithmetic {
        proofs.push(by_thread("subgroup sums", "SUMS", &sum, |able| able.subgroup_arithmetic = false));
    }
    if claimed.byte_dot_products {
        proofs.push(by_thread("dot products of bytes", "DOTS", &dot, |able| able.byte_dot_products = false));
    }
    if let Some(fragment) = claimed.fragment.filter(|shape| shape.iter().all(|size| size % 8 == 0)) {
        proofs.push(matrices(fragment, claimed.subgroup_size, DType::F16));
        proofs.extend(claimed.bf16_fragments.then(|| matrices(fragment, claimed.subgroup_size, DType::BF16)));
        let for_bytes = claimed.byte_fragment.filter(|shape| shape.iter().all(|size| size % 8 == 0));
        proofs.extend(for_bytes.map(|fragment| matrices(fragment, claimed.subgroup_size, DType::I8)));
    }
    if claimed.half_dot_products {
        proofs.push(half_dots());
    }
    proofs
}

/// Narrow products, whose operands are filled lane by lane or whose sums are read so.
pub fn places(order: FragmentOrder) -> Vec<Proof> {
    ["OPERANDS", "SUMS"].map(|matrix| by_lanes(matrix, order, [16, 8, 16], DType::F16)).into()
}

/// Products of square fragments, whose sums are read lane by lane or whose floats are filled so.
pub fn sum_places(claimed: &Capabilities, order: FragmentOrder) -> Vec<Proof> {
    let square = |fragment: Option<[u32; 3]>| fragment.filter(|shape| shape[..2] == [16, 16]);
    let cube = claimed.fragment.filter(|shape| *shape == [16; 3]);
    let cases = [
        ("SUMS", square(claimed.fragment), DType::F16),
        ("SUMS", square(claimed.byte_fragment), DType::I8),
        ("OPERANDS", cube, DType::F16),
        ("OPERANDS", cube.filter(|_| claimed.bf16_fragments), DType::BF16),
    ];
    cases.into_iter().filter_map(|(matrix, fragment, input)| Some(by_lanes(matrix, order, fragment?, input))).collect()
}

fn by_lanes(matrix: &str, order: FragmentOrder, fragment: [u32; 3], input: DType) -> Proof {
    let by_row = u8::from(order == FragmentOrder::ByRow);
    let macros = format!("{}\n#define {matrix}_BY_LANES\n#define BY_ROW {by_row}", matrix_macros(fragment, input));
    Proof { shader: shader("places in fragments", &macros, 32, Some(32)), ..matrices(fragment, 32, input) }
}

fn matrix_macros([m, n, k]: [u32; 3], input: DType) -> String {
    let operand = match input {
        DType::I8 => "int8_t\n#define BYTES",
        DType::BF16 => "bfloat16_t\n#define BF16",
        _ => "float16_t",
    };
    format!("#define M {m}\n#define N {n}\n#define K {k}\n#define Operand {operand}")
}

/// The sums are integers that f32 holds exactly, and f16 does not.
fn matrices(fragment: [u32; 3], lanes: u32, input: DType) -> Proof {
    let [m, n, k] = fragment.map(|size| size as usize);
    let values: Vec<_> = (0..(m + n) * k).map(|at| (at * at % 251) as f32 - 125.0).collect();
    let sum = |at: usize| (0..k).fold(1f32, |sum, i| sum + values[at / n * k + i] * values[(m + at % n) * k + i]);
    let (name, withdraw): (_, fn(&mut Capabilities)) = match input {
        DType::I8 => ("matrices of bytes", |able| able.byte_fragment = None),
        DType::BF16 => ("bf16 matrices", |able| able.bf16_fragments = false),
        _ => ("f16 matrices", |able| (able.tier, able.fragment) = (Tier::Portable, None)),
    };
    let bits = |value: &f32| match input {
        DType::I8 => u32::from(*value as i8 as u8),
        DType::BF16 => bf16::from_f32(*value).to_bits().into(),
        _ => f16::from_f32(*value).to_bits().into(),
    };
    let word = |values: &[f32]| values.iter().rev().fold(0, |word, value| word << input.bits() | bits(value));
    Proof {
        shader: shader(name, &matrix_macros(fragment, input), lanes as usize, Some(lanes)),
        given: values.chunks(32 / input.bits()).map(word).collect(),
        expected: (0..m * n)
            .map(sum)
            .map(|sum| if input == DType::I8 { sum as i32 as u32 } else { sum.to_bits() })
            .collect(),
        withdraw,
    }
}

/// With products that f16 cannot hold, and with subnormal inputs.
fn half_dots() -> Proof {
    let pairs = [[2047.0, -1023.0], [2045.0, 3.0], [3.0 / 16_777_216.0, 0.0], [1024.0, 5.0]];
    let dot = |at: usize| (pairs[at][0] * pairs[at ^ 1][0] + pairs[at][1] * pairs[at ^ 1][1] + 1f32).to_bits();
    let word = |pair: [f32; 2]| bytemuck::cast(pair.map(|value| f16::from_f32(value).to_bits()));
    Proof {
        shader: shader("dot products of f16", "#define HALF_DOTS", pairs.len(), None),
        given: pairs.map(word).into(),
        expected: (0..pairs.len()).map(dot).collect(),
        withdraw: |able| able.half_dot_products = false,
    }
}

fn shader(name: &str, macros: &str, threads: usize, subgroup_size: Option<u32>) -> Arc<Shader> {
    let source = format!("#version 460\n#define THREADS {threads}\n{macros}\n{}", include_str!("proof.comp"));
    Shader::new(name, source, subgroup_size)
}
