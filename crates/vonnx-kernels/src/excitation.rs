//! The gate of a squeeze-and-excite block, with an epilogue that may apply it.

use std::sync::{Arc, LazyLock};

use vonnx_gpu::{Args, Shader};
use vonnx_ir::DType;
use vonnx_ir::primitive::{Activation, Curve};

use crate::matrix::{check_span, count, element_bytes, push_divisor};
use crate::slabs::{self, MOST_SWEEPS, THREADS};
use crate::source::{Dialect, Source};
use crate::{Epilogue, Launch, Launches, Matrix, OUTPUT, ShaderCache, Target, WORKSPACE, operand};

/// In channels: the side of the shader's blocks of weights, and a sector of memory in f16.
const WIDEST_SLAB: u64 = 64;
const SLAB_STEP: u64 = 16;
const WORKGROUPS_PER_UNIT: u64 = 4;
/// A thread's loads of this many sweeps are in flight together, so a shorter part takes as long.
const FEWEST_SWEEPS: u64 = 4;
/// Every workgroup of the second dispatch adds up all the pieces of its image.
const MOST_PIECES: u64 = 64;

/// See [the primitive](vonnx_ir::primitive::Excitation). The result is dense, `[batch, repeats, channels]`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Excitation {
    pub dtype: DType,
    /// Rows by contiguous channels, in operand 0. The second batch stride is an image's.
    pub x: Matrix,
    pub batch: u64,
    pub rows: u64,
    pub channels: u64,
    pub pixels: u64,
    pub units: u64,
    pub layers: [Layer; 2],
    /// How often the epilogue gets each gate.
    pub repeats: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Layer {
    pub weights: Numbers,
    pub bias: Option<Numbers>,
    pub activation: Activation,
    pub is_self_gated: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Numbers {
    pub operand: usize,
    pub dtype: DType,
    pub at: Matrix,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Variant {
    dtype: DType,
    weights: DType,
    /// The weights of one output lie side by side.
    along_inputs: bool,
    /// Of each layer, in the second dispatch: its bias's type, its curve, and whether that gates its input.
    activations: Option<[(Option<DType>, Curve, bool); 2]>,
    dialect: Dialect,
}

impl Excitation {
    pub fn launches(&self, target: &Target, epilogue: &Arc<Epilogue>, own_args: &Args) -> Result<Launches, String> {
        count("the number of a squeeze-and-excite's pixels", &[self.batch, self.rows.max(self.repeats)])?;
        for (Layer { weights, .. }, [inputs, outputs]) in
            self.layers.iter().zip([[self.channels, self.units], [self.units, self.channels]])
        {
            check_span("a layer's weights", &[(inputs, weights.at.row_stride), (outputs, weights.at.col_stride)])?;
        }
        let pieces = self.slabs() * self.rows.div_ceil(self.part_pixels(target, false));
        let launch = |epilogue: Option<&Arc<Epilogue>>| {
            let (mut args, workgroups) = self.arguments(target, epilogue.is_some(), pieces)?;
            if epilogue.is_some() {
                args.extend(own_args);
            }
            let shader = self.variant(target, epilogue.is_some()).shader(epilogue);
            Ok::<_, String>(vec![Launch { shader, grid: target.fold_grid(workgroups)?, args }])
        };
        Ok(Launches {
            prepares: None,
            phases: vec![launch(None)?, launch(Some(epilogue))?],
            workspace_bytes: 4 * self.batch * pieces * self.units,
            label: "squeeze and excite".to_owned(),
        })
    }

    /// With the number of workgroups.
    fn arguments(&self, target: &Target, applies: bool, pieces: u64) -> Result<(Args, u64), String> {
        let (mut args, bytes) = (Args::default(), element_bytes(self.dtype));
        let (pixels, part_pixels) = (if applies { self.repeats } else { self.rows }, self.part_pixels(target, applies));
        let parts = pixels.div_ceil(part_pixels);
        let workgroups = count("the number of a squeeze-and-excite's pieces", &[self.batch, parts, self.slabs()])?;
        args.pointer_if(applies, OUTPUT, 0).pointer(WORKSPACE, 0).pointer_if(
            !applies,
            operand(0),
            self.x.offset * bytes,
        );
        args.u64(self.x.batch_strides[1] * bytes).u64(self.x.row_stride * bytes);
        let weights = self.layers[usize::from(applies)].weights;
        let biases = self.layers.map(|layer| layer.bias.filter(|_| applies));
        for numbers in [Some(weights), biases[0], biases[1]] {
            match numbers {
                Some(Numbers { operand: index, dtype, at }) => {
                    args.pointer(operand(index), at.offset * element_bytes(dtype))
                }
                None => args.u64(0),
            };
        }
        let [first, second] = biases.map(|bias| bias.map_or(0, |bias| bias.at.col_stride));
        for stride in [weights.at.row_stride, weights.at.col_stride, first, second] {
            args.u32(stride as u32);
        }
        for Layer { activation, .. } in &self.layers {
            args.u32(activation.alpha).u32(activation.beta);
        }
        args.f32(self.pixels as f32);
        for size in [pixels, self.channels, self.units, pieces, part_pixels, self.sweep(), workgroups] {
            args.u32(size as u32);
        }
        for divisor in [self.lanes(), self.slabs(), parts] {
            push_divisor(&mut args, divisor);
        }
        Ok((args, workgroups))
    }

    fn variant(&self, target: &Target, applies: bool) -> Variant {
        let activation =
            |layer: Layer| (layer.bias.map(|bias| bias.dtype), layer.activation.curve, layer.is_self_gated);
        let weights = self.layers[usize::from(applies)].weights;
        Variant {
            dtype: self.dtype,
            weights: weights.dtype,
            along_inputs: weights.at.row_stride == 1,
            activations: applies.then(|| self.layers.map(activation)),
            dialect: target.dialect(),
        }
    }

    /// The threads that cover a slab's channels, four each.
    fn lanes(&self) -> u64 {
        let even = self.channels.div_ceil(self.channels.div_ceil(WIDEST_SLAB));
        even.next_multiple_of(SLAB_STEP).min(self.channels) / 4
    }

    fn slabs(&self) -> u64 {
        self.channels.div_ceil(4 * self.lanes())
    }

    /// The pixels that a workgroup covers at once.
    fn sweep(&self) -> u64 {
        THREADS / self.lanes()
    }

    /// Short enough for the parts to fill the device.
    fn part_pixels(&self, target: &Target, applies: bool) -> u64 {
        let (pixels, most) = if applies { (self.repeats, u64::MAX) } else { (self.rows, MOST_PIECES / self.slabs()) };
        let filling = WORKGROUPS_PER_UNIT * u64::from(target.capabilities.compute_units) / (self.batch * self.slabs());
        let sweeps = pixels.div_ceil(self.sweep()).div_ceil(filling.min(most).max(1));
        sweeps.next_multiple_of(FEWEST_SWEEPS).min(MOST_SWEEPS) * self.sweep()
    }
}

impl Variant {
    fn define(&self, source: &mut Source) {
        let bytes = |dtype: Option<DType>| dtype.map_or(0, element_bytes) as u32;
        source.define("WEIGHT_BYTES", bytes(Some(self.weights))).define("ALONG_INPUTS", self.along_inputs);
        if let Some([(first_bias, first_curve, is_self_gated), (second_bias, second_curve, _)]) = self.activations {
            source.define("FIRST_BIAS_BYTES", bytes(first_bias)).define("SECOND_BIAS_BYTES", bytes(second_bias));
            source.define("FIRST_CURVE", first_curve as u32).define("SECOND_CURVE", second_curve as u32);
            source.define("SELF_GATED", is_self_gated);
        }
    }

    fn shader(self, epilogue: Option<&Arc<Epilogue>>) -> Arc<Shader> {
        type Key = (Variant, Option<Arc<Epilogue>>);
        static SHADERS: LazyLock<ShaderCache<Key>> = LazyLock::new(ShaderCache::default);
        SHADERS.get((self, epilogue.cloned()), || {
            let define = |source: &mut Source| self.define(source);
            let text = slabs::text("norm/excitation.comp", self.dtype, self.dialect, epilogue.map(Arc::as_ref), define);
            Shader::new(if epilogue.is_some() { "excite" } else { "squeeze" }, text, None)
        })
    }
}
