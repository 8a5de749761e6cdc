//! The tiny kernel of each feature, with its input and its exact result.

use std::sync::Arc;

use half::{bf16, f16};
use vonnx_gpu::{Capabilities, FragmentOrder, Shader, Tier};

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
        proofs.push(matrices(fragment, claimed.subgroup_size, false));
        proofs.extend(claimed.bf16_fragments.then(|| matrices(fragment, claimed.subgroup_size, true)));
    }
    proofs
}

/// A product whose fragments are filled lane by lane.
pub fn places(order: FragmentOrder) -> Proof {
    let by_row = u8::from(order == FragmentOrder::ByRow);
    let macros = format!("#define M 16\n#define N 8\n#define K 16\n#define Half float16_t\n#define BY_ROW {by_row}");
    Proof { shader: shader("places in fragments", &macros, 32, Some(32)), ..matrices([16, 8, 16], 32, false) }
}

/// The sums are integers that f32 holds exactly, and f16 does not.
fn matrices(fragment: [u32; 3], lanes: u32, is_bf16: bool) -> Proof {
    let [m, n, k] = fragment.map(|size| size as usize);
    let values: Vec<_> = (0..(m + n) * k).map(|at| (at * at % 251) as f32 - 125.0).collect();
    let bits =
        |value| u32::from(if is_bf16 { bf16::from_f32(value).to_bits() } else { f16::from_f32(value).to_bits() });
    let sum = |at: usize| (0..k).fold(1f32, |sum, i| sum + values[at / n * k + i] * values[(m + at % n) * k + i]);
    let (name, half, withdraw): (_, _, fn(&mut Capabilities)) = match is_bf16 {
        true => ("bf16 matrices", "bfloat16_t\n#define BF16", |able| able.bf16_fragments = false),
        false => ("f16 matrices", "float16_t", |able| (able.tier, able.fragment) = (Tier::Portable, None)),
    };
    let macros = format!("#define M {m}\n#define N {n}\n#define K {k}\n#define Half {half}");
    Proof {
        shader: shader(name, &macros, lanes as usize, Some(lanes)),
        given: values.chunks(2).map(|pair| bits(pair[0]) | (bits(pair[1]) << 16)).collect(),
        expected: (0..m * n).map(|at| sum(at).to_bits()).collect(),
        withdraw,
    }
}

fn shader(name: &str, macros: &str, threads: usize, subgroup_size: Option<u32>) -> Arc<Shader> {
    let source = format!("#version 460\n#define THREADS {threads}\n{macros}\n{}", include_str!("proof.comp"));
    Shader::new(name, source, subgroup_size)
}
