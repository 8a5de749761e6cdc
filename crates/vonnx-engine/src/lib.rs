//! Compiles and runs graphs for vonnx.
//!
//! An [`Executable`] holds a model's weights on the device. Its first run traces the model into a *variant*, which
//! serves every run that passes its guards. Each set of sizes then gets a *program*: planned, recorded and replayed.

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
mod replay;
mod report;
mod run;
mod seeds;
mod slots;
mod tensor;
mod traces;
mod tune;
mod variant;
mod weights;

pub use context::Context;
pub use custom::{CustomCall, CustomOperator, Signature};
pub use error::{Error, Result};
pub use executable::Executable;
pub use options::Options;
pub use replay::Replay;
pub use report::{Report, SegmentReport, StepReport};
pub use tensor::{DeviceTensor, Place, Tensor};
pub use tune::{Call, Job, Progress, Tuned, Winner, Workload, forget_all_winners, forget_winners, rig_tuning, tune};
pub use variant::traces;
pub use vonnx_ir::ops::infer_types as unsupported;
