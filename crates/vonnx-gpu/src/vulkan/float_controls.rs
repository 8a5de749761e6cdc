//! The parts of IEEE 754 that Vulkan promises only to a shader that declares them.

use ash::vk::{self, ShaderFloatControlsIndependence as Independence};
use vonnx_profiles::Workarounds;

/// For each control, the widths of float, in bits, for which every shader declares it.
#[derive(Debug)]
pub struct FloatControls {
    /// `SignedZeroInfNanPreserve`
    pub keeps_special_values: Vec<u32>,
    /// `DenormPreserve`
    pub keeps_subnormals: Vec<u32>,
    /// `RoundingModeRTE`
    pub rounds_to_even: Vec<u32>,
}

/// Whether a device has each control for 16, 32 and 64 bits.
#[derive(Clone, Copy, Default)]
pub struct OfferedControls {
    special_values: [bool; 3],
    subnormals: [bool; 3],
    rounding: [bool; 3],
    subnormal_independence: Independence,
    rounding_independence: Independence,
}

impl OfferedControls {
    pub fn of(device: &vk::PhysicalDeviceVulkan12Properties) -> OfferedControls {
        let offered = |flags: [vk::Bool32; 3]| flags.map(|flag| flag == vk::TRUE);
        OfferedControls {
            special_values: offered([
                device.shader_signed_zero_inf_nan_preserve_float16,
                device.shader_signed_zero_inf_nan_preserve_float32,
                device.shader_signed_zero_inf_nan_preserve_float64,
            ]),
            subnormals: offered([
                device.shader_denorm_preserve_float16,
                device.shader_denorm_preserve_float32,
                device.shader_denorm_preserve_float64,
            ]),
            rounding: offered([
                device.shader_rounding_mode_rte_float16,
                device.shader_rounding_mode_rte_float32,
                device.shader_rounding_mode_rte_float64,
            ]),
            subnormal_independence: device.denorm_behavior_independence,
            rounding_independence: device.rounding_mode_independence,
        }
    }

    /// All that the device allows at once, less those that it is slow with.
    pub fn usable(mut self, workarounds: Workarounds) -> FloatControls {
        self.subnormals[1] &= !workarounds.slow_subnormals;
        self.rounding[1] &= !workarounds.slow_rounding_control;
        FloatControls {
            keeps_special_values: widths(self.special_values, Independence::ALL),
            keeps_subnormals: widths(self.subnormals, self.subnormal_independence),
            rounds_to_even: widths(self.rounding, self.rounding_independence),
        }
    }
}

/// Widths that cannot be set apart get a control only if all of them have it.
fn widths([half, single, double]: [bool; 3], independence: Independence) -> Vec<u32> {
    let usable = match independence {
        Independence::ALL => [half, single, double],
        Independence::TYPE_32_ONLY => [half && double, single, half && double],
        _ => [half && single && double; 3],
    };
    [16, 32, 64].into_iter().zip(usable).filter_map(|(width, usable)| usable.then_some(width)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widths_that_share_a_setting_are_declared_together_or_not_at_all() {
        let offered = [true, true, false];
        assert_eq!(widths(offered, Independence::ALL), [16, 32]);
        assert_eq!(widths(offered, Independence::TYPE_32_ONLY), [32]);
        assert!(widths(offered, Independence::NONE).is_empty());
        assert_eq!(widths([true; 3], Independence::NONE), [16, 32, 64]);
    }
}
