//! The kernel test table: every tile of every tier that the device has, against an f64 reference.
//!
//! Inputs lie among NaNs, and results among guard bytes. Each case runs by the unstaged and by the staged route,
//! and the two results must be the same bits.

mod attention;
mod bytes;
mod cache;
mod chained;
mod convolution;
mod epilogue;
mod extremes;
mod gemm;
mod group_norm;
mod patches;
mod products;
mod runner;
mod tensor;
mod weights;

use vonnx_ir::DType;

use runner::Runner;

#[test]
fn gemm_f32() {
    Runner::new().check(gemm::cases, DType::F32);
}

#[test]
fn gemm_f16() {
    Runner::new().check(gemm::cases, DType::F16);
}

#[test]
fn gemm_f16_in_runs() {
    Runner::new().check(gemm::in_runs, DType::F16);
}

#[test]
fn gemm_f32_over_its_range() {
    Runner::new().check(extremes::cases, DType::F32);
}

#[test]
fn chained_products() {
    Runner::new().check(chained::cases, DType::F16);
}

#[test]
fn products_of_bytes() {
    Runner::new().check(bytes::cases, DType::I8);
}

#[test]
fn weights_tiled_f32() {
    Runner::new().check(weights::tiled, DType::F32);
}

#[test]
fn weights_tiled_f16() {
    Runner::new().check(weights::tiled, DType::F16);
}

#[test]
fn weights_few_rows_f32() {
    Runner::new().check(weights::few_rows, DType::F32);
}

#[test]
fn weights_few_rows_f16() {
    Runner::new().check(weights::few_rows, DType::F16);
}

#[test]
fn weights_in_fragments() {
    Runner::new().check(weights::in_fragments, DType::F16);
}

#[test]
fn convolution_f32() {
    Runner::new().check(convolution::cases, DType::F32);
}

#[test]
fn convolution_f16() {
    Runner::new().check(convolution::cases, DType::F16);
}

#[test]
fn attention_f32() {
    Runner::new().check(attention::cases, DType::F32);
}

#[test]
fn attention_f16() {
    Runner::new().check(attention::cases, DType::F16);
}

#[test]
fn attention_packed_f16() {
    Runner::new().check(attention::packed, DType::F16);
}

#[test]
fn group_norm_f32() {
    Runner::new().check(group_norm::cases, DType::F32);
}

#[test]
fn group_norm_f16() {
    Runner::new().check(group_norm::cases, DType::F16);
}

#[test]
fn cache_f32() {
    Runner::new().check(cache::cases, DType::F32);
}

#[test]
fn cache_f16() {
    Runner::new().check(cache::cases, DType::F16);
}
