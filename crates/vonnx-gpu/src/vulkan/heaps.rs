//! Chooses memory types.

use ash::vk::{self, MemoryPropertyFlags as Flags};

const MAPPABLE: Flags = Flags::from_raw(Flags::HOST_VISIBLE.as_raw() | Flags::HOST_COHERENT.as_raw());

/// What memory is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// Tensors. Mapped only where memory is unified.
    Device,
    /// What the host writes and kernels read: device memory, mapped if the device allows it.
    Window,
    /// Host memory that the device can reach, cached if possible.
    Host,
    /// Weights that the device has no room for: host memory, uncached if possible, so that reads need no snooping.
    Spill,
}

impl Placement {
    pub const ALL: [Placement; 4] = [Placement::Device, Placement::Window, Placement::Host, Placement::Spill];
}

#[derive(Clone, Copy, Debug)]
pub struct MemoryType {
    pub index: u32,
    pub heap: usize,
    pub mapped: bool,
    /// The host reads it at full speed.
    pub cached: bool,
}

#[derive(Clone, Copy)]
pub struct Heaps {
    pub properties: vk::PhysicalDeviceMemoryProperties,
    pub unified: bool,
}

impl Heaps {
    pub fn new(properties: vk::PhysicalDeviceMemoryProperties, shares_the_host: bool) -> Heaps {
        let mut heaps = Heaps { properties, unified: shares_the_host };
        heaps.unified &= heaps.choose(Placement::Device, u32::MAX).is_some_and(|found| found.mapped);
        heaps
    }

    pub fn size(&self, heap: usize) -> u64 {
        self.properties.memory_heaps[heap].size
    }

    /// The size of the heap that serves a placement.
    pub fn capacity(&self, placement: Placement) -> u64 {
        self.choose(placement, u32::MAX).map_or(0, |found| self.size(found.heap))
    }

    /// The best type among the bits of `allowed`.
    pub fn choose(&self, placement: Placement, allowed: u32) -> Option<MemoryType> {
        let ordinary = Flags::DEVICE_LOCAL | MAPPABLE | Flags::HOST_CACHED;
        let rank = |kind: &vk::MemoryType| {
            let has = |flags| kind.property_flags.contains(flags);
            let (local, size) = (has(Flags::DEVICE_LOCAL), self.size(kind.heap_index as usize));
            match placement {
                Placement::Device => (local, size, has(MAPPABLE) == self.unified, has(Flags::HOST_CACHED)),
                Placement::Window => (local, u64::from(has(MAPPABLE)), true, has(Flags::HOST_CACHED)),
                Placement::Host => (has(MAPPABLE), u64::from(has(Flags::HOST_CACHED)), local == self.unified, true),
                Placement::Spill => (has(MAPPABLE) && !local, size, has(MAPPABLE), has(Flags::HOST_CACHED) == local),
            }
        };
        let types = self.properties.memory_types_as_slice().iter().enumerate();
        let usable = types.filter(|(index, kind)| allowed >> index & 1 == 1 && ordinary.contains(kind.property_flags));
        // Among equals, Vulkan lists the faster type first.
        let (index, kind) = usable.rev().max_by_key(|(_, kind)| rank(kind))?;
        Some(MemoryType {
            index: index as u32,
            heap: kind.heap_index as usize,
            mapped: kind.property_flags.contains(MAPPABLE) && (placement != Placement::Device || self.unified),
            cached: kind.property_flags.contains(Flags::HOST_CACHED),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choices(sizes: &[u64], types: &[(Flags, u32)], shares_the_host: bool) -> (bool, [(u32, bool); 3]) {
        let mut properties =
            vk::PhysicalDeviceMemoryProperties { memory_type_count: types.len() as u32, ..Default::default() };
        sizes.iter().zip(&mut properties.memory_heaps).for_each(|(&size, heap)| heap.size = size);
        for (&(property_flags, heap_index), kind) in types.iter().zip(&mut properties.memory_types) {
            *kind = vk::MemoryType { property_flags, heap_index };
        }
        let heaps = Heaps::new(properties, shares_the_host);
        let chosen = [Placement::Device, Placement::Window, Placement::Host].map(|p| heaps.choose(p, !0).unwrap());
        (heaps.unified, chosen.map(|found| (found.index, found.mapped)))
    }

    #[test]
    fn each_placement_gets_its_type_on_discrete_and_integrated_devices() {
        let (local, cached) = (Flags::DEVICE_LOCAL, MAPPABLE | Flags::HOST_CACHED);
        let discrete = [(Flags::empty(), 1), (local, 0), (MAPPABLE, 1), (cached, 1), (local | MAPPABLE, 2)];
        let sizes = [8 << 30, 32 << 30, 256 << 20];
        assert_eq!(choices(&sizes, &discrete, false), (false, [(1, false), (4, true), (3, true)]));
        assert_eq!(choices(&sizes, &discrete[..4], false), (false, [(1, false), (1, false), (3, true)]));
        let integrated = [(local, 0), (local | MAPPABLE, 0), (local | cached, 0)];
        assert_eq!(choices(&sizes, &integrated, true), (true, [(2, true); 3]));
    }
}
