//! The parts of IEEE 754 that Vulkan promises only to a shader that declares them.

use ash::vk;

/// For each control, the widths of float, in bits, for which every shader declares it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FloatControls {
    /// `SignedZeroInfNanPreserve`
    pub keeps_special_values: Vec<u32>,
    /// `DenormPreserve`
    pub keeps_subnormals: Vec<u32>,
    /// `RoundingModeRTE`
    pub rounds_to_even: Vec<u32>,
}

impl FloatControls {
    /// All that a device allows at once.
    pub fn offered(device: &vk::PhysicalDeviceVulkan12Properties) -> FloatControls {
        let special_values = [
            device.shader_signed_zero_inf_nan_preserve_float16,
            device.shader_signed_zero_inf_nan_preserve_float32,
            device.shader_signed_zero_inf_nan_preserve_float64,
        ];
        let subnormals = [
            device.shader_denorm_preserve_float16,
            device.shader_denorm_preserve_float32,
            device.shader_denorm_preserve_float64,
        ];
        let rounding = [
            device.shader_rounding_mode_rte_float16,
            device.shader_rounding_mode_rte_float32,
            device.shader_rounding_mode_rte_float64,
        ];
        FloatControls {
            keeps_special_values: widths(special_values, vk::ShaderFloatControlsIndependence::ALL),
            keeps_subnormals: widths(subnormals, device.denorm_behavior_independence),
            rounds_to_even: widths(rounding, device.rounding_mode_independence),
        }
    }
}

/// Widths that cannot be set apart get a control only if all of them have it.
fn widths(offered: [vk::Bool32; 3], independence: vk::ShaderFloatControlsIndependence) -> Vec<u32> {
    let [half, single, double] = offered.map(|offered| offered == vk::TRUE);
    let usable = match independence {
        vk::ShaderFloatControlsIndependence::ALL => [half, single, double],
        vk::ShaderFloatControlsIndependence::TYPE_32_ONLY => [half && double, single, half && double],
        _ => [half && single && double; 3],
    };
    [16, 32, 64].into_iter().zip(usable).filter_map(|(width, usable)| usable.then_some(width)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widths_that_share_a_setting_are_declared_together_or_not_at_all() {
        use vk::ShaderFloatControlsIndependence as Independence;
        let offered = [vk::TRUE, vk::TRUE, vk::FALSE];
        assert_eq!(widths(offered, Independence::ALL), [16, 32]);
        assert_eq!(widths(offered, Independence::TYPE_32_ONLY), [32]);
        assert!(widths(offered, Independence::NONE).is_empty());
        assert_eq!(widths([vk::TRUE; 3], Independence::NONE), [16, 32, 64]);
    }
}
