//! The ways in which drivers fall short of what simple code would assume.

macro_rules! workarounds {
    ($($(#[$doc:meta])+ $name:ident,)+) => {
        /// Each is named for its symptom. Any of them may be on for a driver that does not need it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct Workarounds {
            $($(#[$doc])+ pub $name: bool,)+
        }

        impl Workarounds {
            pub const NONE: Workarounds = Workarounds { $($name: false,)+ };

            /// Those of both.
            pub fn and(self, other: Workarounds) -> Workarounds {
                Workarounds { $($name: self.$name || other.$name,)+ }
            }

            /// The name of each, and whether it is on.
            pub fn by_name(self) -> impl Iterator<Item = (&'static str, bool)> {
                [$((stringify!($name), self.$name),)+].into_iter()
            }
        }
    };
}

workarounds! {
    /// Quotients and square roots are a few units off in the last place, as Vulkan allows, so `x / x` need not be 1.
    /// Every GPU does this. Generated code corrects them by their remainders.
    approximate_division,
    /// `fma` rounds its product, as Vulkan allows: on lavapipe, and on AMD's GPUs up to RDNA1. Remainders are then
    /// computed from halves of the factors, whose products are exact.
    unfused_fma,
    /// A conversion to f16 may round toward zero: on lavapipe, and on a device that offers no `RoundingModeRTE`.
    /// Generated code rounds a value before it stores it.
    truncates_to_f16,
    /// A loop's body runs once more with no thread active, and still loads from addresses that all threads share: on
    /// lavapipe. Loops clamp their positions.
    loads_after_loops,
    /// A thread's loops end silently after 65,535 iterations in all: on lavapipe. Long sums are split.
    ends_long_loops,
    /// A signed integer that is widened to 64 bits compares wrongly with every constant. The fault is in the optimiser
    /// that Mesa's drivers share. Version 22.3 shows it and 26 does not, so all before 26 are taken to have it.
    /// Generated code hides the widening behind an `or` with an argument of zero.
    miscompares_widened_integers,
    /// A 64-bit division by a constant may be wrong in an unrolled loop: with NVIDIA's driver. Generated code hides the
    /// divisor behind an `or` with an argument of zero.
    misdivides_by_constants,
    /// `RoundingModeRTE` for f32 stops products and sums from merging, and attention takes 30% longer: with NVIDIA's
    /// driver. It rounds to even anyway, so that control is not declared.
    slow_rounding_control,
    /// `DenormPreserve` for f32 rules out the fast multiply-add, which halves a product's speed: on AMD's GCN before
    /// Vega. That control is not declared.
    slow_subnormals,
    /// Cooperative matrices are offered, but are slower than plain code: with AMD's own drivers before RDNA3, which
    /// emulate them, and on Intel's GPUs before Xe2. The device gets the portable tier.
    slow_matrix_units,
    /// Once a sparse buffer exists, the driver flushes more at every barrier: on Intel's GPUs before Xe2. Tensors go in
    /// plain blocks.
    slow_sparse_buffers,
    /// An unrolled loop over cooperative matrices loads them all first, and spills: on Intel's GPUs. A product's step
    /// stays a loop.
    spills_unrolled_fragments,
    /// Subgroups, dot products or cooperative matrices may be offered and yet not work. This is assumed of every driver
    /// that vonnx's tests have never met. A tiny kernel proves each before it is used.
    misreports_features,
}
