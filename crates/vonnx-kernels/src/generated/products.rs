//! Describes a product to the kernels, and decides which family runs it.

use vonnx_ir::DType;
use vonnx_ir::format::Format;
use vonnx_ir::primitive::{self, Op, Patches, PrimitiveId, View};
use vonnx_ir::symbolic::Dim;

use super::Request;
use super::epilogue::Epilogues;
use crate::{Bytes, Conv, Gemm, Gemv, Launches, Matrix, Norm, Picks, Planes, Product, Right, Second};

pub(super) fn launches(
    request: Request,
    anchor: PrimitiveId,
    product: &primitive::Product,
    epilogues: &Epilogues,
) -> Result<Launches, String> {
    let (source, target) = (request.source, request.source.target);
    // The partner's operands follow the anchor's, and start with the same left matrix.
    let after_anchor = || Second::Operands(source.primitive(anchor).op.operands().len() + 1);
    let second = source.group(0).partner.map(|id| if id == anchor { Second::NextColumns } else { after_anchor() });
    let picks = product.picks.as_deref().map(|picks| {
        let partner = source.group(0).partner.and_then(|id| source.primitive(id).op.as_product()?.picks.as_deref());
        Picks {
            operand: source.primitive(anchor).op.operands().len() - 1,
            matrices: picks.matrices as u64,
            stored_columns: request.size(product.stored_columns()) / picks.matrices as u64,
            first: [picks, partner.unwrap_or(picks)].map(|picks| picks.first as u64),
            step: picks.step as u32,
        }
    });
    let right = Right { blocks: product.right.format.blocks(), second, picks };
    let columns = if second == Some(Second::NextColumns) {
        product.columns().floor_div(&2.into())
    } else {
        product.columns().clone()
    };
    let (epilogue, args) = epilogues.select(request, anchor, &columns);

    let feeder = source.group(0).feeder.and_then(|id| source.primitive(id).op.as_product());
    let tiled = if let Some(feeder) = feeder {
        request.single_gemm(product).fed_by(&request.single_gemm(feeder))?
    } else if let Some(patches) = &product.patches {
        request.conv(product, patches).product()?
    } else {
        let gemm = request.gemm(product, request.size(&columns));
        let norm = product.prologue.as_ref().map(|norm| Norm {
            input: product.left.values.dtype(),
            gain: norm.gain.dtype(),
            epsilon: f32::from_bits(norm.epsilon),
        });
        let gemv = Gemv { gemm, right, norm };
        let is_in_floats = product.right.format != Format::Int8 && epilogue.output.is_float();
        if norm.is_some() || (is_in_floats && request.is_layer(product) && gemv.is_possible(target)) {
            return gemv.launches(target, gemv.choose(target)?, epilogue, &args);
        }
        gemm.product_with(right)?.one_of(source.kernel.siblings)
    };
    let tiled = request.placed(tiled, &columns).of_bytes(request.bytes(product)).storing(epilogue.output);
    let tiled = tiled.backward(source.kernel.runs_backward).by_constant(request.is_constant(&product.right.values));
    let tiled = tiled.resizable(!request.symbols.is_empty());
    let tiled = if source.group(0).scatter.is_some() { tiled.scattered() } else { tiled };
    // Only integers that stand as f16 have sums that are wider than their inputs.
    let tiled = if source.primitive(anchor).dtype != product.left.values.dtype() { tiled.exact() } else { tiled };
    tiled.launches(target, tiled.choose(target)?, epilogue, &args)
}

impl Request<'_> {
    /// The product, writing to its place if it is the first part of an assembly.
    fn placed(&self, product: Product, columns: &Dim) -> Product {
        let Op::Assemble(parts) = &self.source.primitive(self.source.kernel.root).op else { return product };
        let pitch = parts[0].1.pitch_of_rows(columns).expect("the schedule has checked the place");
        product.within(self.size(&parts[0].1.offset), pitch as u64)
    }

    fn is_weight(&self, view: &View) -> bool {
        matches!(self.source.primitive(view.id()).op, Op::Weight(_))
    }

    /// Whether it shows the same part of a weight at every size.
    fn is_constant(&self, view: &View) -> bool {
        let (shape, layout) = (view.shape(), view.layout());
        let is_fixed = |(size, stride): (&Dim, &Dim)| *stride == 0 || size.fixed().and(stride.fixed()).is_some();
        self.is_weight(view) && layout.offset.fixed().is_some() && shape.iter().zip(&layout.strides).all(is_fixed)
    }

    /// Whether it multiplies by a weight, whose depth may be compiled into a shader, and fills a result of its own.
    fn is_layer(&self, product: &primitive::Product) -> bool {
        let right = &product.right.values;
        let is_weight = self.is_weight(right) && right.shape()[2].fixed().is_some();
        let is_assembled = matches!(self.source.primitive(self.source.kernel.root).op, Op::Assemble(_));
        (is_weight || product.right.format.blocks().is_some())
            && !is_assembled
            && self.source.group(0).scatter.is_none()
    }

    /// The right factor's zero points follow its values among the operands, and the left one's follow those.
    fn bytes(&self, primitive::Product { left, right, .. }: &primitive::Product) -> [Bytes; 2] {
        let padding = left.zero_points.as_ref().and_then(|zero| self.known_byte(zero));
        [(left, 1 + right.views().count(), padding), (right, 2, None)].map(|(factor, operand, known_padding)| {
            let loaded = factor.zero_points.as_ref().filter(|_| known_padding.is_none()).map(|view| self.matrix(view));
            Bytes {
                is_unsigned: factor.values.dtype() == DType::U8,
                zero_points: loaded.map(|at| (operand, at.offset, at.col_stride)),
                known_padding,
            }
        })
    }

    fn known_byte(&self, view: &View) -> Option<u8> {
        let Op::Literal(elements) = &self.source.primitive(view.id()).op else { return None };
        (elements.len() == 1).then(|| elements[0].to_bits(view.dtype(), self.symbols) as u8)
    }

    fn gemm(&self, primitive::Product { left, right, .. }: &primitive::Product, n: u64) -> Gemm {
        let [outer, inner, m, k] = self.shape(&left.values);
        let b = match right.format {
            Format::F32 | Format::F16 | Format::BF16 | Format::Int8 => self.matrix(&right.values),
            Format::Blocks(_) => Matrix { row_stride: 1, col_stride: k, ..Matrix::default() },
        };
        Gemm { dtype: right.multiplied_as(), batch: [outer, inner], m, n, k, a: self.matrix(&left.values), b }
    }

    /// For a product that has a [left matrix](primitive::Product::left_matrix).
    fn single_gemm(&self, product: &primitive::Product) -> Gemm {
        let left = product.left_matrix().expect("the schedule has checked it");
        let ([.., m, k], n) = (self.shape(&left), self.size(product.columns()));
        Gemm {
            dtype: left.dtype(),
            batch: [1, 1],
            m,
            n,
            k,
            a: self.matrix(&left),
            b: self.matrix(&product.right.values),
        }
    }

    fn conv(&self, product: &primitive::Product, patches: &Patches) -> Conv {
        let (images, sizes) = (&product.left.values, |sizes: &[_; 2]| sizes.each_ref().map(|size| self.size(size)));
        let [_, height, width, in_channels] = self.shape(images);
        let ([inner, rows, cols, channels], batch) = (self.strides(images), self.size(&images.shape()[0]));
        let planes = patches.planes.as_ref().map(|window| Planes {
            in_size: self.size(&images.shape()[1]),
            out_size: self.size(&window.count),
            kernel: self.size(&window.size),
            stride: window.stride as u64,
            dilation: window.dilation as u64,
            pad: self.size(&window.before),
            input_stride: inner,
        });
        Conv {
            dtype: product.right.multiplied_as(),
            batch,
            in_size: [height, width],
            upsampled_size: patches.upsampled_size.as_ref().map(sizes),
            out_size: sizes(&patches.out_size),
            in_channels: in_channels * if patches.is_phased { patches.groups as u64 } else { 1 },
            out_channels: self.size(product.columns()),
            groups: patches.groups as u64,
            kernel: sizes(&patches.kernel),
            strides: patches.strides.map(|stride| stride as u64),
            dilations: patches.dilations.map(|dilation| dilation as u64),
            pads: sizes(&patches.pads),
            input_offset: self.size(&images.layout().offset),
            input_strides: [self.size(&images.layout().strides[0]), rows, cols, channels],
            planes,
            ends_halfway: patches.ends_halfway,
            is_phased: patches.is_phased,
            rectifier: patches.rectifier,
            weights: self.matrix(&product.right.values),
        }
    }
}
