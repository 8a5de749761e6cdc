//! Any other GPU. Its arithmetic is trusted no further than Vulkan promises.

use crate::kernels::Product;
use crate::{Profile, Workarounds, nvidia};

pub const PROFILE: Profile = Profile {
    name: "cautious",
    // Those that hold their weights count on 255 registers for a thread.
    product: &Product { persistent_tiles: &[], rolling_tiles: &[], sliding_tiles: &[], ..*nvidia::PROFILE.product },
    gemv: nvidia::SHARED_FRAGMENTS,
    workarounds: Workarounds {
        approximate_division: true,
        unfused_fma: true,
        truncates_to_f16: true,
        misreports_features: true,
        ..Workarounds::NONE
    },
    ..nvidia::PROFILE
};
