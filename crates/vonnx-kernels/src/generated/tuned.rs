//! Describes products, attention and routines to their tuned kernels.

use vonnx_ir::DType;
use vonnx_ir::primitive::{self, Op, PrimitiveId, View};

use super::Request;
use super::epilogue::Epilogues;
use crate::excitation::{Excitation, Layer, Numbers};
use crate::routine::Problem;
use crate::{Append, Attention, Decode, GroupNorm, Launches, Matrix, Norms, Rotation};

pub(super) fn launches(request: Request, anchor: PrimitiveId, epilogues: &Epilogues) -> Result<Launches, String> {
    let target = request.source.target;
    match &request.source.primitive(anchor).op {
        Op::Product(product) => super::products::launches(request, anchor, product, epilogues),
        Op::GroupNorm { source, each, epsilon } => {
            let (epilogue, args) = epilogues.select(request, anchor, &source.shape()[2]);
            let [batch, pixels, channels] = std::array::from_fn(|axis| request.size(&source.shape()[axis]));
            let (dtype, each, epsilon) = (source.dtype(), *each as u64, f32::from_bits(*epsilon));
            GroupNorm { dtype, batch, pixels, groups: channels / each, each, epsilon, x: request.matrix(source) }
                .launches(target, epilogue, &args)
        }
        Op::Excitation(excitation) => {
            let (epilogue, args) = epilogues.select(request, anchor, &excitation.source.shape()[2]);
            request.excitation(excitation).launches(target, epilogue, &args)
        }
        Op::Attention(attention) => request.attention(attention).launches(target),
        Op::Append(append) => request.append(append).launches(target),
        Op::Routine(routine, operands) => {
            let sized = |view: &View| (view.dtype(), view.shape().iter().map(|size| request.size(size)).collect());
            let result_count = request.size(&request.source.primitive(anchor).count);
            let layouts = operands.iter().map(|view| request.matrix(view)).collect();
            Problem { target, operands: operands.iter().map(sized).collect(), layouts, result_count }.launches(routine)
        }
        Op::Input(_) | Op::Weight(_) | Op::Literal(_) | Op::Updated { .. } => unreachable!("no kernel computes it"),
        Op::Iota | Op::Map(..) | Op::Take { .. } | Op::Reduce { .. } | Op::Assemble(_) => {
            unreachable!("its code is generated")
        }
    }
}

impl Request<'_> {
    /// The shape of a view of at most rank 4, aligned to the right.
    pub(super) fn shape(&self, view: &View) -> [u64; 4] {
        std::array::from_fn(|axis| (axis + view.rank()).checked_sub(4).map_or(1, |axis| self.size(&view.shape()[axis])))
    }

    /// The strides of a view of at most rank 4, aligned to the right.
    pub(super) fn strides(&self, view: &View) -> [u64; 4] {
        let mut strides = [0; 4];
        strides.iter_mut().rev().zip(view.layout().strides.iter().rev()).for_each(|(to, from)| *to = self.size(from));
        strides
    }

    pub(super) fn matrix(&self, view: &View) -> Matrix {
        let [outer, inner, row_stride, col_stride] = self.strides(view);
        Matrix { offset: self.size(&view.layout().offset), batch_strides: [outer, inner], row_stride, col_stride }
    }

    fn excitation(&self, primitive::Excitation { source, pixels, layers }: &primitive::Excitation) -> Excitation {
        let ([_, batch, rows, channels], mut operand) = (self.shape(source), 0);
        let mut numbers = |view: &View| {
            operand += 1;
            Numbers { operand, dtype: view.dtype(), at: self.matrix(view) }
        };
        Excitation {
            dtype: source.dtype(),
            x: self.matrix(source),
            batch,
            rows,
            channels,
            pixels: self.size(pixels),
            units: self.size(&layers[0].weights.shape()[1]),
            layers: layers.each_ref().map(|layer| Layer {
                weights: numbers(&layer.weights),
                bias: layer.bias.as_ref().map(&mut numbers),
                activation: layer.activation,
                is_self_gated: layer.is_self_gated,
            }),
            repeats: self.size(&self.source.primitive(self.source.kernel.root).count) / (batch * channels),
        }
    }

    fn append(&self, append: &primitive::Append) -> Append {
        let ([batch, heads, tokens, head_size], [_, kv_heads, capacity, _]) =
            (self.shape(&append.new[0]), self.shape(&append.caches[0]));
        Append {
            dtype: append.new[0].dtype(),
            batch,
            heads,
            kv_heads,
            tokens,
            head_size,
            capacity,
            new: append.new.each_ref().map(|view| self.matrix(view)),
            codes: Some(append.caches[0].dtype()).filter(|dtype| dtype.bits() == 8),
            has_new_keys: append.has_new_keys(),
            norms: append.norms.as_ref().map(|norms| Norms {
                epsilons: norms.each_ref().map(|norm| f32::from_bits(norm.epsilon)),
                has_wide_gains: norms[0].gain.dtype() == DType::F32,
            }),
            rotation: append.rotation.as_ref().map(|rotation| Rotation {
                angles: self.matrix(&rotation.angles),
                pairs: self.size(&rotation.angles.shape()[3]),
                interleaved: rotation.interleaved,
                has_wide_angles: rotation.angles.dtype() == DType::F32,
            }),
            decode: append.decode.as_ref().map(|decode| Decode {
                scale: f32::from_bits(decode.scale),
                softcap: decode.softcap.map(f32::from_bits),
                window: decode.window.map(|size| size as u64),
                has_sinks: decode.sinks.is_some(),
            }),
        }
    }

    fn attention(&self, attention: &primitive::Attention) -> Attention {
        let [batch, heads, q_len, head_size] = self.shape(&attention.query);
        let [_, kv_heads, kv_len, value_size] = self.shape(&attention.value);
        Attention {
            dtype: attention.query.dtype(),
            batch,
            heads,
            kv_heads,
            q_len,
            kv_len,
            head_size,
            value_size,
            q: self.matrix(&attention.query),
            k: self.matrix(&attention.key),
            v: self.matrix(&attention.value),
            mask: attention.mask.as_ref().map(|mask| (mask.dtype(), self.matrix(mask))),
            mask_extent: attention.mask.as_ref().map(|mask| [0, 3].map(|axis| self.size(&mask.shape()[axis]))),
            masking: attention.masking,
            scale: f32::from_bits(attention.scale),
            softcap: attention.softcap.map(f32::from_bits),
            causal_offset: attention.causal_offset.as_ref().map(|offset| offset.eval(self.symbols)),
            window: attention.window.map(|size| size as u64),
            bounded: attention.bounds.is_some(),
            has_sinks: attention.sinks.is_some(),
            zero_when_all_masked: attention.zero_when_all_masked,
            zero_when_nan: attention.zero_when_nan,
        }
    }
}
