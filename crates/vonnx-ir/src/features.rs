//! What lowering needs to know of a device.

/// What the device offers, as far as it decides which nodes run and how.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    pub f64: bool,
    /// The largest head that the attention kernel takes. With 0, attention stays in pieces.
    pub largest_head: i64,
    /// There is a kernel that appends one token to a cache and attends with it.
    pub decodes: bool,
    /// Products of 16-bit floats run on matrix units, where loading costs more than multiplying.
    pub matrix_units: bool,
    /// Products of bytes have kernels of their own, which are faster than those for f16.
    pub multiplies_bytes: bool,
    /// One kernel may compute several nodes: maps and reductions, a product with its epilogue, or one with the norm
    /// before it. Attention goes by `largest_head` instead.
    pub fuses: bool,
    /// The user lets the products of an f32 model run in f16.
    pub half_precision: bool,
}
