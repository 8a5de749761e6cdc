//! Compiles and runs graphs for vonnx.
//!
//! An [`Executable`] holds a model's weights on the device. A run goes through one or more *stages*, between which the
//! host has work. A *trace* is a stage with its kernels, and serves every run that passes its guards. Each set of sizes
//! gets a *program* from it: a plan of *steps*, which is recorded once and then replayed.

mod ahead;
mod aliases;
mod cache;
mod context;
mod custom;
mod error;
mod executable;
mod host_memory;
mod inputs;
mod loops;
mod options;
mod program;
mod proofs;
mod replay;
mod report;
mod run;
mod seeds;
mod sequences;
mod sharing;
mod slots;
mod tensor;
mod trace_cache;
mod traced;
mod tune;
mod weights;

pub use context::Context;
pub use custom::{CustomCall, CustomOperator, Signature};
pub use error::{Error, Result};
pub use executable::Executable;
pub use options::Options;
pub use program::recordings;
pub use proofs::prove_features;
pub use replay::Replay;
pub use report::{KernelReport, Report, StageReport};
pub use tensor::{DeviceTensor, Place, Tensor};
pub use traced::traces;
pub use tune::{
    Call, Job, Progress, Tuned, TunedChoice, Workload, forget_all_choices, forget_choices, rig_tuning, tune,
};
pub use vonnx_ir::ops::infer_types as unsupported;
