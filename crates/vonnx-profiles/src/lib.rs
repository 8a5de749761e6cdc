//! What vonnx knows about each kind of GPU and its drivers, beyond what Vulkan reports.
//!
//! A [`Profile`] is chosen once for a device, from its [`Identity`]. Other code reads the profile's fields, and never
//! asks who made the device or whether it is software.

mod amd;
mod cautious;
mod identity;
mod intel;
pub mod kernels;
mod nvidia;
mod software;
mod workarounds;

pub use identity::{Class, Driver, Identity};
pub use workarounds::Workarounds;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Profile {
    pub name: &'static str,
    /// The multiply-adds in a second by which submissions are sized until some have been timed.
    pub starting_rate: u64,
    /// How many compute units to assume where the driver does not say.
    pub compute_units: u32,
    /// The tenths of a heap that may be used where the driver states no budget.
    pub budget_tenths: u64,
    /// The subgroup size to ask for, or else the nearest that the device has.
    pub subgroup_size: u32,
    /// The host may spin while it waits for a result.
    pub polls: bool,
    /// It pays to read the next weights into the device's cache while small kernels run.
    pub prefetches_weights: bool,
    /// It pays to unroll loops. Shaders then take longer to compile.
    pub unrolls: bool,
    /// Dot products of bytes pay even if the driver does not call them accelerated.
    pub always_uses_dot_products: bool,
    /// How many times as fast a large product is on the matrix units, roughly.
    pub matrix_speedup: u32,
    pub product: &'static kernels::Product,
    pub attention: &'static kernels::Attention,
    pub decode: kernels::Decode,
    pub gemv: kernels::Gemv,
    pub workarounds: Workarounds,
}

impl Profile {
    pub const NVIDIA: Profile = nvidia::PROFILE;
    pub const AMD: Profile = amd::PROFILE;
    pub const INTEL: Profile = intel::PROFILE;
    pub const SOFTWARE: Profile = software::PROFILE;
    pub const CAUTIOUS: Profile = cautious::PROFILE;
    pub const ALL: [Profile; 6] =
        [Profile::NVIDIA, nvidia::DATACENTRE, Profile::AMD, Profile::INTEL, Profile::SOFTWARE, Profile::CAUTIOUS];

    pub fn of(device: &Identity) -> Profile {
        let mut profile = match device.vendor_id {
            _ if device.class == Class::Cpu => software::profile(device),
            nvidia::VENDOR_ID => nvidia::profile(device),
            amd::VENDOR_ID => amd::profile(device),
            intel::VENDOR_ID => intel::profile(device),
            _ => cautious::PROFILE,
        };
        profile.workarounds.miscompares_widened_integers = device.mesa_version.is_some_and(|version| version < [26, 0]);
        // These suit the slowest GPUs of each class, whoever made them.
        match device.class {
            Class::Discrete => Profile { starting_rate: 250_000_000_000, compute_units: 32, ..profile },
            _ => profile,
        }
    }

    /// This profile, for trying it on a device that has another. That device's driver still needs its workarounds.
    pub fn in_place_of(self, own: &Profile) -> Profile {
        Profile { workarounds: self.workarounds.and(own.workarounds), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpu(vendor_id: u32, driver: Driver, smallest_subgroup: u32) -> Identity {
        let (class, mesa_version) = (Class::Discrete, None);
        Identity {
            vendor_id,
            class,
            driver,
            mesa_version,
            smallest_subgroup,
            has_mixed_dot_products: false,
            resident_subgroups: 0,
        }
    }

    #[test]
    fn the_vendor_chooses_the_profile_unless_the_device_is_the_cpu() {
        for (vendor_id, name) in [(0x10de, "nvidia"), (0x1002, "amd"), (0x8086, "intel"), (0x5143, "cautious")] {
            let discrete = gpu(vendor_id, Driver::Other, 32);
            let [integrated, cpu] =
                [Class::Other, Class::Cpu].map(|class| Profile::of(&Identity { class, ..discrete }));
            assert_eq!([Profile::of(&discrete).name, integrated.name, cpu.name], [name, name, "software"]);
            assert!(cpu.starting_rate < integrated.starting_rate);
            assert!(integrated.starting_rate < Profile::of(&discrete).starting_rate);
        }
    }

    #[test]
    fn matrix_units_are_avoided_by_architecture_and_driver() {
        let avoids = |device: Identity| Profile::of(&device).workarounds.slow_matrix_units;
        let [rdna2, with_radv] = [Driver::Other, Driver::Radv].map(|driver| gpu(0x1002, driver, 32));
        let rdna3 = Identity { has_mixed_dot_products: true, ..rdna2 };
        assert_eq!([rdna2, with_radv, rdna3].map(avoids), [true, false, false]);
        assert_eq!([8, 16].map(|size| avoids(gpu(0x8086, Driver::Other, size))), [true, false]);
    }

    #[test]
    fn every_driver_of_an_old_mesa_gets_its_workaround() {
        let needs_it = |mesa_version| {
            let device = Identity { mesa_version, ..gpu(0x1002, Driver::Radv, 32) };
            Profile::of(&device).workarounds.miscompares_widened_integers
        };
        assert_eq!([Some([22, 3]), Some([26, 0]), None].map(needs_it), [true, false, false]);
    }

    #[test]
    fn a_profile_on_trial_keeps_the_workarounds_of_the_device() {
        let tried = Profile::NVIDIA.in_place_of(&Profile::SOFTWARE);
        assert!(tried.unrolls && tried.workarounds.approximate_division && tried.workarounds.ends_long_loops);
    }
}
