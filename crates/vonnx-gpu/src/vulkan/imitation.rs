//! Other devices' heaps, limits and missing features, for tests to put in place of the real ones.

use ash::vk::{self, MemoryPropertyFlags as Flags};

use super::Adapter;
use super::heaps::MAPPABLE;
use crate::Profile;

const LOCAL: Flags = Flags::DEVICE_LOCAL;
const CACHED: Flags = both(MAPPABLE, Flags::HOST_CACHED);
const GIB: u64 = 1 << 30;

/// None has matrix units or scalar block layout, or states a budget, and each allows only 4,096 allocations.
#[derive(Clone, Copy, Debug)]
pub struct Imitation {
    pub name: &'static str,
    profile: Profile,
    is_integrated: bool,
    heap_mebibytes: &'static [u64],
    /// Each with its heap.
    memory_types: &'static [(Flags, u32)],
    /// The most bytes of a buffer, and of an allocation.
    largest_buffer: u64,
    shared_bytes: u32,
    has_sparse_buffers: bool,
    has_f64: bool,
    /// Arithmetic on integers of 8 and 16 bits.
    has_narrow_integers: bool,
    has_int64: bool,
    /// Loads and stores of 8 and 16 bits, and arithmetic in f16.
    has_narrow_storage: bool,
}

const fn both(a: Flags, b: Flags) -> Flags {
    Flags::from_raw(a.as_raw() | b.as_raw())
}

impl Imitation {
    /// An older Radeon of 4 GiB on Windows, without a resizable BAR.
    pub const CARD: Imitation = Imitation {
        name: "card",
        profile: Profile::AMD,
        is_integrated: false,
        heap_mebibytes: &[3840, 7936, 256],
        memory_types: &[(LOCAL, 0), (MAPPABLE, 1), (both(LOCAL, MAPPABLE), 2), (CACHED, 1)],
        largest_buffer: 2 * GIB,
        shared_bytes: 32 << 10,
        has_sparse_buffers: true,
        has_f64: true,
        has_narrow_integers: false,
        has_int64: true,
        has_narrow_storage: true,
    };

    /// The same at a scale whose limits a quick test can reach.
    pub const TOY_CARD: Imitation = Imitation {
        name: "toy-card",
        profile: Profile::SOFTWARE,
        heap_mebibytes: &[80, 1024, 16],
        largest_buffer: 16 << 20,
        ..Imitation::CARD
    };

    /// An integrated Radeon on Windows.
    pub const AMD_LAPTOP: Imitation = Imitation {
        name: "amd-laptop",
        is_integrated: true,
        heap_mebibytes: &[256, 7680, 256],
        has_narrow_integers: true,
        ..Imitation::CARD
    };

    /// Intel's Meteor Lake, whose memory is either coherent or cached.
    pub const INTEL_LAPTOP: Imitation = Imitation {
        name: "intel-laptop",
        profile: Profile::INTEL,
        is_integrated: true,
        heap_mebibytes: &[7680],
        memory_types: &[
            (LOCAL, 0),
            (both(LOCAL, MAPPABLE), 0),
            (both(LOCAL, both(Flags::HOST_VISIBLE, Flags::HOST_CACHED)), 0),
        ],
        largest_buffer: 4 * GIB - 1,
        shared_bytes: 32 << 10,
        has_sparse_buffers: false,
        has_f64: false,
        has_narrow_integers: true,
        has_int64: true,
        has_narrow_storage: true,
    };

    /// Intel's Iris Xe under an older Windows driver.
    pub const IRIS: Imitation = Imitation { name: "iris", has_int64: false, ..Imitation::INTEL_LAPTOP };

    /// No real device, but the least that vonnx accepts: all its numbers have 32 bits.
    pub const FLOOR: Imitation = Imitation {
        name: "floor",
        profile: Profile::SOFTWARE,
        shared_bytes: 16 << 10,
        has_narrow_integers: false,
        has_narrow_storage: false,
        ..Imitation::IRIS
    };

    pub const ALL: [Imitation; 6] =
        [Self::CARD, Self::TOY_CARD, Self::AMD_LAPTOP, Self::INTEL_LAPTOP, Self::IRIS, Self::FLOOR];

    /// It only takes away, so the real device can do all that the adapter then claims.
    pub(crate) fn apply(&self, adapter: &mut Adapter) {
        let sizes: Vec<u64> = self.heap_mebibytes.iter().map(|size| size << 20).collect();
        adapter.heaps = adapter.heaps.imitating(&sizes, self.memory_types, self.is_integrated);
        adapter.profile = self.profile.in_place_of(&adapter.profile);
        let (extras, limits, features) = (&mut adapter.extras, &mut adapter.properties.limits, &mut adapter.features);
        extras.max_buffer = extras.max_buffer.min(self.largest_buffer);
        extras.max_allocation = extras.max_allocation.min(self.largest_buffer);
        limits.max_compute_shared_memory_size = limits.max_compute_shared_memory_size.min(self.shared_bytes);
        limits.max_memory_allocation_count = 4096;
        features.extensions.retain(|name| name.as_c_str() != ash::ext::memory_budget::NAME);
        features.coopmat.cooperative_matrix = vk::FALSE;
        for feature in [&mut features.core.shader_int16, &mut features.v12.shader_int8] {
            *feature &= vk::Bool32::from(self.has_narrow_integers);
        }
        for feature in [&mut features.core.shader_int64, &mut features.v12.shader_buffer_int64_atomics] {
            *feature &= vk::Bool32::from(self.has_int64);
        }
        for feature in [
            &mut features.v11.storage_buffer16_bit_access,
            &mut features.v11.uniform_and_storage_buffer16_bit_access,
            &mut features.v12.storage_buffer8_bit_access,
            &mut features.v12.uniform_and_storage_buffer8_bit_access,
            &mut features.v12.shader_float16,
        ] {
            *feature &= vk::Bool32::from(self.has_narrow_storage);
        }
        features.v12.scalar_block_layout = vk::FALSE;
        features.core.shader_float64 &= vk::Bool32::from(self.has_f64);
        features.core.sparse_residency_buffer &= vk::Bool32::from(self.has_sparse_buffers);
    }
}
