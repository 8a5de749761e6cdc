//! The arguments of a dispatch, and the ranges that it touches.

use smallvec::SmallVec;

/// A pointer to this slot reaches a `u32` that is zero when a run starts and is reported when it ends.
pub const ERROR_SLOT: u32 = u32::MAX;

/// Kernels load this many bytes at once, and a misaligned load is a fault that loses the device.
pub(crate) const SLOT_ALIGNMENT: u64 = 16;

/// A byte range of the buffer that is bound to a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub slot: u32,
    pub offset: u64,
    pub len: u64,
}

/// The contents of a shader's uniform block: scalars, each naturally aligned, in the order pushed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Args {
    /// A pointer is held as its offset; a run adds the slot's address.
    pub(crate) bytes: Vec<u8>,
    pub(crate) pointers: SmallVec<[Pointer; 6]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pointer {
    pub position: usize,
    pub slot: u32,
}

impl Args {
    /// The device address of `byte_offset` within whatever is bound to `slot`.
    pub fn pointer(&mut self, slot: u32, byte_offset: u64) -> &mut Self {
        self.u64(byte_offset);
        self.pointers.push(Pointer { position: self.bytes.len() - 8, slot });
        self
    }

    /// The same, or null if the shader has no use for it. Nothing need be bound to the slot then.
    pub fn pointer_if(&mut self, is_used: bool, slot: u32, byte_offset: u64) -> &mut Self {
        if is_used { self.pointer(slot, byte_offset) } else { self.u64(0) }
    }

    pub fn u32(&mut self, value: u32) -> &mut Self {
        self.push(value.to_ne_bytes())
    }

    pub fn i32(&mut self, value: i32) -> &mut Self {
        self.push(value.to_ne_bytes())
    }

    pub fn f32(&mut self, value: f32) -> &mut Self {
        self.push(value.to_ne_bytes())
    }

    pub fn u64(&mut self, value: u64) -> &mut Self {
        self.push(value.to_ne_bytes())
    }

    pub fn i64(&mut self, value: i64) -> &mut Self {
        self.push(value.to_ne_bytes())
    }

    /// Pads to 8 bytes, then appends `other`.
    pub fn extend(&mut self, other: &Args) -> &mut Self {
        let start = self.bytes.len().next_multiple_of(8);
        self.bytes.resize(start, 0);
        self.bytes.extend_from_slice(&other.bytes);
        self.pointers.extend(other.pointers.iter().map(|p| Pointer { position: start + p.position, slot: p.slot }));
        self
    }

    /// Maps each pointer's slot to a new slot and an added offset. Pointers to [`ERROR_SLOT`] stay as they are.
    pub fn relocate(&mut self, map: impl Fn(u32) -> (u32, u64)) -> &mut Self {
        self.repoint(|slot, offset| {
            let (slot, added) = map(slot);
            (slot, offset.wrapping_add(added))
        })
    }

    /// The same, from each pointer's slot and offset to new ones.
    pub fn repoint(&mut self, map: impl Fn(u32, u64) -> (u32, u64)) -> &mut Self {
        for pointer in self.pointers.iter_mut().filter(|pointer| pointer.slot != ERROR_SLOT) {
            let (slot, offset) = map(pointer.slot, read_u64(&self.bytes, pointer.position));
            pointer.slot = slot;
            self.bytes[pointer.position..][..8].copy_from_slice(&offset.to_ne_bytes());
        }
        self
    }

    fn push<const N: usize>(&mut self, value: [u8; N]) -> &mut Self {
        if self.bytes.capacity() == 0 {
            self.bytes.reserve(256);
        }
        self.bytes.resize(self.bytes.len().next_multiple_of(N), 0);
        self.bytes.extend_from_slice(&value);
        self
    }
}

pub(crate) fn read_u64(bytes: &[u8], position: usize) -> u64 {
    bytemuck::pod_read_unaligned(&bytes[position..position + 8])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scalars_are_aligned_and_pointers_follow_extension_and_relocation() {
        let mut tail = Args::default();
        tail.pointer(1, 4).pointer(ERROR_SLOT, 0);
        let mut args = Args::default();
        args.u32(7).pointer(0, 16).f32(1.0).extend(&tail).relocate(|slot| (slot + 10, 100));
        let pointers: Vec<_> =
            args.pointers.iter().map(|p| (p.position, p.slot, read_u64(&args.bytes, p.position))).collect();
        assert_eq!(pointers, [(8, 10, 116), (24, 11, 104), (32, ERROR_SLOT, 0)]);
    }
}
