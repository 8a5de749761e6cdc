//! Normalisation over groups of channels.

use super::{Builder, Result};
use crate::DType;
use crate::primitive::{Op, View};
use crate::symbolic::{Dim, product};

/// The most channels in a group that the tuned kernel takes. Wider groups are long runs, which a row kernel reads well.
pub const WIDEST_GROUP: i64 = 256;

impl Builder<'_> {
    /// Widened `[batch, channels, ..]` as `[batch, groups, channels in one, ..]`, with mean 0 and variance 1 in each.
    pub fn standardize_groups(&self, x: &View, groups: &Dim, epsilon: f64) -> Result<View> {
        let (batch, channels, pixels) = (&x.shape()[0], &x.shape()[1], product(&x.shape()[2..]));
        let each = if groups == channels { Some(Dim::ONE) } else { self.floor_div(channels, groups) };
        let Some(each) = each.filter(|each| self.equal(each * groups, channels)) else {
            bail!("{} channels do not make {} equal groups", self.hint(channels), self.hint(groups))
        };
        let grouped = [&[batch.clone(), groups.clone(), each.clone()], &x.shape()[2..]].concat();
        let suits_kernel = x.layout.strides[1] == 1 && x.dtype != DType::F64 && pixels != 1;
        if !suits_kernel || !self.at_most(1, &each) || !self.at_most(&each, WIDEST_GROUP) {
            let wide = self.widen(&self.reshape(x, &grouped)?);
            let [.., standard] = self.standardize(&wide, &Vec::from_iter(2..grouped.len()), epsilon)?;
            return Ok(standard);
        }

        // Exporters widen f16 for a norm's sake, which the kernel does as it reads.
        let read = self.before_conversion(x).filter(|narrow| narrow.dtype == DType::F16 && x.dtype == DType::F32);
        let read = read.unwrap_or_else(|| if x.dtype == DType::BF16 { self.widen(x) } else { x.clone() });
        let last = self.move_axis(&read, 1, x.rank() - 1);
        let rows = self.forward_strided(&self.reshape(&last, &[batch.clone(), pixels, channels.clone()])?);
        let source = if rows.layout.strides[2] == 1 { rows } else { self.row_major(&rows) };
        let op = Op::GroupNorm { source, each: self.specialize(&each), epsilon: (epsilon as f32).to_bits() };
        let standard = self.push_dense(op, if x.dtype == DType::F16 { x.dtype } else { DType::F32 }, last.shape());
        self.reshape(&self.widen(&self.move_axis(&standard, x.rank() - 1, 1)), &grouped)
    }
}
