//! The templates that can run a product.

/// A kernel template.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    /// Sums in each thread's registers.
    Portable,
    /// As `Portable`, with several inputs in each word that it multiplies.
    Packed,
    /// As `Portable`, for a 3 x 3 convolution, with 16 products in place of 36.
    Winograd,
    /// Sums in each subgroup's cooperative matrices.
    Coopmat,
    /// As `Coopmat`, with B going straight to the fragments, where their places are known.
    Streamed,
    /// As `Streamed`, with A going straight there too, for products that are too small to hide their loads.
    Unstaged,
    /// As `Coopmat`, for many rows with short sums. B is staged once for all of K, and subgroups then work apart.
    Stationary,
    /// As `Coopmat`, for many rows with short sums. B stays in the fragments, and a workgroup takes many turns of rows.
    Persistent,
    /// As `Coopmat`, with A made on the way by another product.
    Chained,
    /// As `Coopmat`, for f32 inputs in two pieces of f16.
    F16x2,
    /// As `F16x2`, with B cut into its pieces once, by a dispatch of its own.
    Precut,
    /// Sums in one cooperative matrix of the workgroup, whose loads the driver stages.
    Coopmat2,
    /// As `Coopmat`, for a convolution of stride 1 whose pixels are staged once for all taps.
    Halo,
    /// As `Halo`, for several small groups as one.
    Diagonal,
    /// As `Persistent`, for a 3 x 3 convolution of few channels. A workgroup rolls down a strip of the image.
    Rolling,
    /// As `Persistent`, for a filter of one row over few channels, as in a vocoder.
    Sliding,
    /// A depthwise convolution in cooperative matrices, whose filters are bands among zeros.
    Toeplitz,
    /// Few rows; B goes straight to registers.
    Matvec,
    /// A convolution whose groups have one channel, or a few.
    Depthwise,
    /// A thread for each element of the result.
    Direct,
}

impl Family {
    pub const ALL: [Family; 20] = {
        use Family::*;
        [
            Portable, Packed, Winograd, Coopmat, Streamed, Unstaged, Stationary, Persistent, Chained, F16x2, Precut,
            Coopmat2, Halo, Diagonal, Rolling, Sliding, Toeplitz, Matvec, Depthwise, Direct,
        ]
    };

    pub fn name(self) -> &'static str {
        match self {
            Family::Portable => "portable",
            Family::Packed => "packed",
            Family::Winograd => "winograd",
            Family::Coopmat => "coopmat",
            Family::Streamed => "streamed",
            Family::Unstaged => "unstaged",
            Family::Stationary => "stationary",
            Family::Persistent => "persistent",
            Family::Chained => "chained",
            Family::F16x2 => "f16x2",
            Family::Precut => "precut",
            Family::Coopmat2 => "coopmat2",
            Family::Halo => "halo",
            Family::Diagonal => "diagonal",
            Family::Rolling => "rolling",
            Family::Sliding => "sliding",
            Family::Toeplitz => "toeplitz",
            Family::Matvec => "matvec",
            Family::Depthwise => "depthwise",
            Family::Direct => "direct",
        }
    }

    /// The name of its shader's file.
    pub(super) fn template(self) -> &'static str {
        match self {
            Family::Packed => "portable",
            Family::Unstaged | Family::F16x2 | Family::Precut => "coopmat",
            Family::Diagonal => "halo",
            Family::Sliding => "persistent",
            _ => self.name(),
        }
    }

    pub(super) fn uses_matrix_units(self) -> bool {
        use Family::*;
        !matches!(self, Portable | Packed | Winograd | Matvec | Depthwise | Direct)
    }

    /// Whether B stays in its fragments while a workgroup takes many turns.
    pub(super) fn holds_b(self) -> bool {
        matches!(self, Family::Persistent | Family::Rolling | Family::Sliding)
    }

    /// Whether its sums may pass through shared memory some rows at a time.
    pub(super) fn stores_by_slabs(self) -> bool {
        use Family::*;
        matches!(self, Coopmat | Unstaged | F16x2 | Precut | Winograd)
    }

    /// Whether it multiplies f32 as pieces of f16.
    pub fn takes_pieces(self) -> bool {
        matches!(self, Family::F16x2 | Family::Precut)
    }

    /// Whether a step along K covers all taps of some channels.
    pub(super) fn steps_by_channels(self) -> bool {
        matches!(self, Family::Halo | Family::Diagonal | Family::Winograd)
    }

    /// Whether several workgroups can share out K.
    pub fn splits(self) -> bool {
        use Family::*;
        !matches!(self, Direct | Depthwise | Toeplitz | Stationary | Diagonal) && !self.holds_b()
    }
}
