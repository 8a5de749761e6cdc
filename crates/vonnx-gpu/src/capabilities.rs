//! What a device can do, as plain data that kernel selection reads.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Profile};

/// A family of kernels. A device that has a tier has every lower one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tier {
    /// Plain compute shaders.
    Portable,
    /// `VK_KHR_cooperative_matrix`.
    Coopmat,
    /// `VK_NV_cooperative_matrix2`.
    Coopmat2,
}

impl Tier {
    pub const ALL: [Tier; 3] = [Tier::Portable, Tier::Coopmat, Tier::Coopmat2];

    pub fn name(self) -> &'static str {
        match self {
            Tier::Portable => "portable",
            Tier::Coopmat => "coopmat",
            Tier::Coopmat2 => "coopmat2",
        }
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Tier {
    type Err = Error;

    fn from_str(text: &str) -> Result<Tier, Error> {
        let found = Tier::ALL.into_iter().find(|tier| tier.name() == text);
        found.ok_or_else(|| Error::Invalid(format!("unknown tier {text:?}: expected portable, coopmat or coopmat2")))
    }
}

/// The order of a lane's four pairs of a left fragment or of sums, which NVIDIA's drivers have changed. Lane `4 g + t` has the pairs
/// that start at columns `2 t` and `2 t + 8` of rows `g` and `g + 8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FragmentOrder {
    ByRow,
    ByColumn,
}

/// The features and limits of a device. Every feature named here is enabled.
#[derive(Clone, Debug, PartialEq)]
pub struct Capabilities {
    /// What Vulkan does not report: what is fast on this device, and what its driver gets wrong.
    pub profile: Profile,
    pub tier: Tier,
    /// M, N and K of the KHR cooperative matrix product of f16 inputs and an f32 sum.
    pub fragment: Option<[u32; 3]>,
    /// There is a product of that shape for bf16 inputs too.
    pub bf16_fragments: bool,
    /// The shape of such a product of signed bytes, with an int32 sum.
    pub byte_fragment: Option<[u32; 3]>,
    /// There is an f16 product of 16 x 8 x 16, whose lanes hold the elements that they do on NVIDIA's matrix units.
    /// Vulkan promises nothing of the kind, so a device only guesses, and the engine finds out.
    pub fragment_order: Option<FragmentOrder>,
    /// The same for the sums and the operands of products of 16 x 16.
    pub sum_order: Option<FragmentOrder>,
    /// The subgroup size that a shader gets when it asks for this one.
    pub subgroup_size: u32,
    /// Subgroup sums and extrema work, over subgroups of exactly `subgroup_size`.
    pub subgroup_arithmetic: bool,
    /// Subgroup shuffles and votes work, over subgroups of exactly `subgroup_size`.
    pub subgroup_shuffle: bool,
    pub shared_bytes: u32,
    /// The part of `shared_bytes` that the driver takes in a coopmat2 kernel.
    pub coopmat2_reserved_shared_bytes: u32,
    pub max_workgroup_threads: u32,
    pub max_workgroups: [u32; 3],
    /// Streaming multiprocessors or their like; an estimate where the driver does not say.
    pub compute_units: u32,
    /// Loads and stores of 16 bits are the device's own, and not emulated.
    pub f16_storage: bool,
    pub f16_arithmetic: bool,
    /// Shaders may hold 8-bit integers, and not only load and store them.
    pub byte_arithmetic: bool,
    /// A dot product of four signed bytes exists, and is worth using.
    pub byte_dot_products: bool,
    /// A dot product of two f16 values with a sum in f32 exists.
    pub half_dot_products: bool,
    pub f64: bool,
    /// Compute queues in use.
    pub queues: usize,
    /// Memory can be bound to buffers in tiles.
    pub sparse_buffers: bool,
    /// The device's memory is the host's.
    pub unified_memory: bool,
}

impl Default for Capabilities {
    /// The least that a usable device has.
    fn default() -> Self {
        Capabilities {
            profile: Profile::CAUTIOUS,
            tier: Tier::Portable,
            fragment: None,
            bf16_fragments: false,
            fragment_order: None,
            sum_order: None,
            byte_fragment: None,
            subgroup_size: 32,
            subgroup_arithmetic: false,
            subgroup_shuffle: false,
            shared_bytes: 16384,
            coopmat2_reserved_shared_bytes: 0,
            max_workgroup_threads: 256,
            max_workgroups: [65535; 3],
            compute_units: 1,
            f16_storage: false,
            f16_arithmetic: false,
            byte_arithmetic: false,
            byte_dot_products: false,
            half_dot_products: false,
            f64: false,
            queues: 1,
            sparse_buffers: false,
            unified_memory: false,
        }
    }
}

/// In order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AdapterKind {
    Discrete,
    Integrated,
    Virtual,
    Other,
    Software,
}

impl fmt::Display for AdapterKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            AdapterKind::Discrete => "discrete",
            AdapterKind::Integrated => "integrated",
            AdapterKind::Virtual => "virtual",
            AdapterKind::Other => "other",
            AdapterKind::Software => "software",
        })
    }
}

/// One entry of the system's list of Vulkan devices.
#[derive(Clone, Debug, PartialEq)]
pub struct AdapterInfo {
    pub index: usize,
    pub name: String,
    pub kind: AdapterKind,
    pub vendor_id: u32,
    pub device_id: u32,
    /// How Windows identifies the adapter to every graphics API.
    pub luid: Option<u64>,
    /// The driver's name and version.
    pub driver: String,
    /// The size of the largest device-local heap, in bytes.
    pub memory: u64,
    /// What it can do, or why it is unusable.
    pub capabilities: Result<Capabilities, String>,
}
