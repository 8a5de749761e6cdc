//! Any other GPU. Its arithmetic is trusted no further than Vulkan promises.

use crate::{Profile, Workarounds, nvidia};

pub const PROFILE: Profile = Profile {
    name: "cautious",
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
