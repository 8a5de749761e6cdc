//! The hand-written kernels of [`Routine`]s.
//!
//! No thread loops more than some thousands of times, however large the operands: GPUs would be slow, and lavapipe
//! would stop early. Longer work is spread over phases.

mod determinant;
mod order;
mod recur;
mod recurrence_shape;
mod sample;
mod scan;
mod scatter;
mod state;
mod suppress;

use std::sync::{Arc, LazyLock};

use vonnx_gpu::{Args, Shader};
use vonnx_ir::DType;
use vonnx_ir::primitive::Routine;

use crate::matrix::element_bytes;
use crate::source::{Dialect, Source};
use crate::{Launch, Launches, Matrix, ShaderCache, Target};

const THREADS: u64 = 256;

/// The shaders index in 32 bits. The margin covers threads past the end.
const MAX_ELEMENTS: u64 = (1 << 31) - (1 << 20);

type Phases = Vec<Vec<Launch>>;

/// A routine's operands at one set of sizes. Its result is not empty.
pub(crate) struct Problem<'a> {
    pub target: &'a Target,
    pub operands: Vec<(DType, Vec<u64>)>,
    /// The last four axes of each operand, for the routines that follow strides.
    pub layouts: Vec<Matrix>,
    pub result_count: u64,
}

/// Whether phases before the last use the result's memory too.
pub(crate) fn works_in_result(routine: &Routine) -> bool {
    matches!(
        routine,
        Routine::LastWriter
            | Routine::Suppress
            | Routine::Determinant
            | Routine::Recur(_)
            | Routine::LinearAttention(_)
    )
}

impl Problem<'_> {
    pub fn launches(&self, routine: &Routine) -> Result<Launches, String> {
        let counts = self.operands.iter().map(|(_, shape)| shape.iter().product());
        let largest = counts.fold(self.result_count, u64::max);
        if largest > MAX_ELEMENTS {
            return Err(format!("it takes tensors of up to {MAX_ELEMENTS} elements, but one has {largest}"));
        }
        let (label, (phases, workspace_bytes)) = match routine {
            Routine::Scan { multiplies } => ("scan", self.scan(*multiplies)?),
            Routine::Sort => ("sort", self.sort()?),
            Routine::Greatest => ("greatest", self.greatest()?),
            Routine::Search => ("search", self.search()?),
            Routine::LastWriter => ("scatter", self.last_writer()?),
            Routine::ReduceRuns(reduction) => ("reduce runs", self.reduce_runs(*reduction)?),
            Routine::Suppress => ("suppress", self.suppress()?),
            Routine::Determinant => ("determinant", self.eliminate(0)?),
            Routine::SchurComplement => ("inverse", self.eliminate(self.shape::<3>(0)[1] / 2)?),
            Routine::Sample(candidates) => ("sample", self.sample(*candidates)?),
            Routine::LinearAttention(rule) => ("linear attention", self.linear_attention(rule)?),
            Routine::WriteRows => ("write rows", self.write_rows()?),
            Routine::Recur(recurrence) => ("recurrence", self.recur(recurrence)?),
        };
        Ok(Launches { phases, workspace_bytes, prepares: None, label: label.to_owned() })
    }

    fn dtype(&self, operand: usize) -> DType {
        self.operands[operand].0
    }

    fn shape<const RANK: usize>(&self, operand: usize) -> [u64; RANK] {
        self.operands[operand].1[..].try_into().expect("the builder gives each operand its rank")
    }

    /// The template `routine/NAME.comp` for elements of a type, with its own macros.
    fn shader(&self, name: &'static str, dtype: DType, macros: &[(&'static str, u32)]) -> Arc<Shader> {
        self.shader_in_subgroups(name, [dtype, DType::F32], macros, None)
    }

    /// The same, perhaps with a fixed size of subgroups, which the macros must then tell too. They may set THREADS.
    fn shader_in_subgroups(
        &self,
        name: &'static str,
        [dtype, output]: [DType; 2],
        macros: &[(&'static str, u32)],
        subgroup_size: Option<u32>,
    ) -> Arc<Shader> {
        type Key = (&'static str, [DType; 2], Dialect, Vec<(&'static str, u32)>);
        static SHADERS: LazyLock<ShaderCache<Key>> = LazyLock::new(ShaderCache::default);
        let dialect = self.target.dialect();
        SHADERS.get((name, [dtype, output], dialect, macros.to_vec()), || {
            let mut source = Source::new(dtype, output, dialect);
            if macros.iter().all(|(name, _)| *name != "THREADS") {
                source.define("THREADS", THREADS as u32);
            }
            source.define("ELEMENT", dtype as u32).define("ELEMENT_BYTES", element_bytes(dtype).max(4) as u32);
            for (name, value) in macros {
                source.define(name, *value);
            }
            Shader::new(name, source.finish(&format!("routine/{name}.comp"), &[]), subgroup_size)
        })
    }

    /// A phase of one dispatch with at least this many threads.
    fn phase(&self, shader: &Arc<Shader>, threads: u64, args: Args) -> Result<Vec<Launch>, String> {
        if threads > 2 * MAX_ELEMENTS {
            return Err(format!("{threads} threads are more than one dispatch can hold"));
        }
        Ok(vec![Launch { shader: shader.clone(), grid: self.target.fold_grid(threads.div_ceil(THREADS))?, args }])
    }
}

/// Pointers, each a slot and an offset in bytes, and then 32-bit sizes.
fn arguments(pointers: &[(u32, u64)], sizes: &[u64]) -> Args {
    let mut args = Args::default();
    for &(slot, offset) in pointers {
        args.pointer(slot, offset);
    }
    for &size in sizes {
        args.u32(size as u32);
    }
    args
}
