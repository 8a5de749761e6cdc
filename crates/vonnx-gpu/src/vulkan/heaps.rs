//! Chooses memory types.

use ash::vk::{self, MemoryPropertyFlags as Flags};

pub(super) const MAPPABLE: Flags = Flags::from_raw(Flags::HOST_VISIBLE.as_raw() | Flags::HOST_COHERENT.as_raw());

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
    /// Otherwise the host flushes what it writes, and invalidates what it reads. Only staging is ever like that.
    pub coherent: bool,
}

#[derive(Clone, Copy)]
pub struct Heaps {
    pub properties: vk::PhysicalDeviceMemoryProperties,
    pub unified: bool,
    /// Every heap is the host's memory, whatever its flags say.
    shares_the_host: bool,
    /// For an imitation, the real types that serve those which the host cannot map, and the others.
    stand_ins: Option<[u32; 2]>,
}

impl Heaps {
    pub fn new(properties: vk::PhysicalDeviceMemoryProperties, shares_the_host: bool) -> Heaps {
        let mut heaps = Heaps { properties, unified: shares_the_host, shares_the_host, stand_ins: None };
        heaps.unified &= heaps.choose(Placement::Device, u32::MAX).is_some_and(|found| found.mapped);
        heaps
    }

    /// Other heaps and types, whose memory really comes from these.
    pub(super) fn imitating(&self, sizes: &[u64], types: &[(Flags, u32)], shares_the_host: bool) -> Heaps {
        let real = |placement| self.choose(placement, u32::MAX).map_or(0, |found| found.index);
        let stand_ins = Some([real(Placement::Device), real(Placement::Host)]);
        Heaps { stand_ins, ..Heaps::new(describe(sizes, types), shares_the_host) }
    }

    pub fn size(&self, heap: usize) -> u64 {
        self.properties.memory_heaps[heap].size
    }

    /// The size of the heap that serves a placement.
    pub fn capacity(&self, placement: Placement) -> u64 {
        self.choose(placement, u32::MAX).map_or(0, |found| self.size(found.heap))
    }

    /// The first type among the bits of `allowed` that is local to the device, or else the first. It is not to be mapped.
    pub fn first_local(&self, allowed: u32) -> Option<MemoryType> {
        if self.stand_ins.is_some() {
            return self.choose(Placement::Device, allowed).map(|found| MemoryType { mapped: false, ..found });
        }
        let types =
            self.properties.memory_types_as_slice().iter().zip(0..).filter(|(_, index)| allowed >> index & 1 == 1);
        let (kind, index) = types.min_by_key(|(kind, _)| !kind.property_flags.contains(Flags::DEVICE_LOCAL))?;
        Some(MemoryType { index, heap: kind.heap_index as usize, mapped: false, cached: false, coherent: false })
    }

    /// The best type among the bits of `allowed`.
    pub fn choose(&self, placement: Placement, allowed: u32) -> Option<MemoryType> {
        let ordinary = Flags::DEVICE_LOCAL | MAPPABLE | Flags::HOST_CACHED;
        let rank = |kind: &vk::MemoryType| {
            let has = |flags| kind.property_flags.contains(flags);
            let (local, size) = (has(Flags::DEVICE_LOCAL), self.size(kind.heap_index as usize));
            let (mappable, cached) = (has(MAPPABLE), has(Flags::HOST_CACHED));
            // An integrated GPU's local heap may be a small carve-out, beside a shared heap that is nearly as fast.
            let nearness = if self.shares_the_host { size.saturating_mul(1 + u64::from(local)) } else { local.into() };
            // Kernels are slower on the host's memory if they have to snoop its caches.
            let suits_kernels = cached == local;
            match placement {
                Placement::Device => (nearness, size, mappable == self.unified, suits_kernels),
                Placement::Window if self.unified => (nearness, size, mappable, suits_kernels),
                Placement::Window => (local.into(), mappable.into(), true, cached),
                Placement::Host => (has(Flags::HOST_VISIBLE).into(), cached.into(), mappable, local == self.unified),
                Placement::Spill => ((mappable && !local).into(), size, mappable, suits_kernels),
            }
        };
        let is_visible = |kind: &vk::MemoryType| kind.property_flags.contains(Flags::HOST_VISIBLE);
        let types = self.properties.memory_types_as_slice().iter().zip(0..);
        let types =
            types.map(|(kind, index)| (self.stand_ins.map_or(index, |real| real[usize::from(is_visible(kind))]), kind));
        let usable = types.filter(|(index, kind)| allowed >> index & 1 == 1 && ordinary.contains(kind.property_flags));
        // Among equals, Vulkan lists the faster type first.
        let (index, kind) = usable.reduce(|best, next| if rank(next.1) > rank(best.1) { next } else { best })?;
        let coherent = kind.property_flags.contains(MAPPABLE);
        Some(MemoryType {
            index,
            heap: kind.heap_index as usize,
            mapped: match placement {
                Placement::Device => coherent && self.unified,
                Placement::Window | Placement::Spill => coherent,
                Placement::Host => is_visible(kind),
            },
            cached: kind.property_flags.contains(Flags::HOST_CACHED),
            coherent,
        })
    }
}

fn describe(sizes: &[u64], types: &[(Flags, u32)]) -> vk::PhysicalDeviceMemoryProperties {
    let (memory_heap_count, memory_type_count) = (sizes.len() as u32, types.len() as u32);
    let mut properties =
        vk::PhysicalDeviceMemoryProperties { memory_heap_count, memory_type_count, ..Default::default() };
    sizes.iter().zip(&mut properties.memory_heaps).for_each(|(&size, heap)| heap.size = size);
    for (&(property_flags, heap_index), kind) in types.iter().zip(&mut properties.memory_types) {
        *kind = vk::MemoryType { property_flags, heap_index };
    }
    properties
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOCAL: Flags = Flags::DEVICE_LOCAL;
    const SIZES: [u64; 3] = [8 << 30, 32 << 30, 256 << 20];

    /// Whether memory is unified, and each placement's type and whether it is mapped.
    fn choices(sizes: &[u64], types: &[(Flags, u32)], shares_the_host: bool) -> (bool, [(u32, bool); 4]) {
        let heaps = Heaps::new(describe(sizes, types), shares_the_host);
        let chosen = Placement::ALL.map(|placement| heaps.choose(placement, !0).unwrap());
        (heaps.unified, chosen.map(|found| (found.index, found.mapped)))
    }

    fn three_heaps() -> [(Flags, u32); 5] {
        [(Flags::empty(), 1), (LOCAL, 0), (MAPPABLE, 1), (MAPPABLE | Flags::HOST_CACHED, 1), (LOCAL | MAPPABLE, 2)]
    }

    #[test]
    fn each_placement_gets_its_type_on_discrete_and_integrated_devices() {
        let discrete = three_heaps();
        assert_eq!(choices(&SIZES, &discrete, false), (false, [(1, false), (4, true), (3, true), (2, true)]));
        assert_eq!(choices(&SIZES, &discrete[..4], false), (false, [(1, false), (1, false), (3, true), (2, true)]));
        let integrated = [(LOCAL, 0), (LOCAL | MAPPABLE, 0), (LOCAL | MAPPABLE | Flags::HOST_CACHED, 0)];
        assert_eq!(choices(&SIZES, &integrated, true), (true, [(2, true); 4]));
    }

    #[test]
    fn an_integrated_gpu_uses_its_local_heap_unless_the_shared_one_is_far_larger() {
        let with_local = |size| choices(&[size, 8 << 30, 256 << 20], &three_heaps(), true);
        assert_eq!(with_local(256 << 20), (true, [(2, true), (2, true), (3, true), (2, true)]));
        assert_eq!(with_local(6 << 30), (false, [(1, false), (4, true), (3, true), (2, true)]));
    }

    #[test]
    fn staging_is_cached_even_if_that_is_not_coherent() {
        let types = [(LOCAL, 0), (LOCAL | MAPPABLE, 0), (LOCAL | Flags::HOST_VISIBLE | Flags::HOST_CACHED, 0)];
        assert_eq!(choices(&SIZES, &types, true), (true, [(1, true), (1, true), (2, true), (1, true)]));
    }
}
