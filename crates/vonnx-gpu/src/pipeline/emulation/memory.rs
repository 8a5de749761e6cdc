//! Translates loads and stores.

use spirv::{MemoryAccess, Op, StorageClass};

use super::module::{Id, Module, Number, Value, is_buffer};
use super::refusal;

/// A narrow scalar or vector in a buffer.
struct Place {
    address: Id,
    number: Number,
    /// It is made of whole, aligned words.
    is_whole: bool,
}

impl Module<'_> {
    /// The original type that a pointer points to, if that is in a buffer.
    fn target_in_buffer(&self, pointer_type: Id) -> Option<Id> {
        self.pointers.get(&pointer_type).filter(|(class, _)| is_buffer(*class)).map(|&(_, target)| target)
    }

    /// A narrow vector's components are no longer where the type says, and a wide one's are members of a structure.
    pub fn check_access(&self, pointer_type: Id, operands: &[u32]) -> Result<(), String> {
        let base = self.pointers[&self.types[&operands[0]]].1;
        let is_narrow = self.target_in_buffer(pointer_type).is_some_and(|target| self.is_narrow(target));
        if (is_narrow && operands.len() > 2)
            || (self.buffer_types.contains_key(&base) && !self.constants.contains(&operands[1]))
        {
            return Err(refusal("this indexing of a vector"));
        }
        Ok(())
    }

    fn place(&mut self, pointer: Id, access: &[u32]) -> Result<Option<Place>, String> {
        let (class, target) = self.pointers[&self.types[&pointer]];
        if !is_buffer(class) || !self.is_narrow(target) {
            return Ok(None);
        }
        let number = self.emulated(target).filter(|_| class == StorageClass::PhysicalStorageBuffer as u32);
        let number = number.ok_or_else(|| refusal("narrow numbers in a structure or a bound buffer"))?;
        let is_aligned = matches!(*access, [mask, bytes, ..] if bytes >= 4 && mask & MemoryAccess::ALIGNED.bits() != 0);
        let pair = self.words(2);
        let address = self.compute(Op::Bitcast, pair, &[pointer]).id;
        Ok(Some(Place { address, number, is_whole: is_aligned && (number.width * number.count).is_multiple_of(32) }))
    }

    /// What a pointer's target became, if it is a vector of 64-bit integers in a buffer.
    fn placed_type(&self, pointer: Id) -> Option<Id> {
        self.buffer_types.get(&self.target_in_buffer(self.types[&pointer])?).copied()
    }

    pub fn load(&mut self, original: Id, operands: &[u32]) -> Result<Option<Value>, String> {
        let ty = self.new_types[&original];
        if let Some(placed) = self.placed_type(operands[0]) {
            let loaded = self.compute(Op::Load, placed, operands);
            return Ok(Some(self.compute(Op::CopyLogical, ty, &[loaded.id])));
        }
        let Some(place) = self.place(operands[0], &operands[1..])? else { return Ok(None) };
        let Number { width, count, .. } = place.number;
        let mut parts = Vec::new();
        for first in (0..count * width).step_by(if place.is_whole { 32 } else { width as usize }) {
            let (offset, bits) = (self.word(first / 8), self.word(width));
            if place.is_whole {
                let word = self.call("load_word", &[place.address, offset])?;
                let field = |bit| self.bit_field(Op::BitFieldUExtract, word, bit, width).id;
                parts.extend((0..32).step_by(width as usize).map(field));
            } else {
                parts.push(self.call("Load", &[place.address, offset, bits])?.id);
            }
        }
        Ok(Some(self.assemble(ty, &parts)))
    }

    pub fn store(&mut self, operands: &[u32]) -> Result<(), String> {
        let (pointer, mut value, access) = (operands[0], operands[1], &operands[2..]);
        if let Some(placed) = self.placed_type(pointer) {
            value = self.compute(Op::CopyLogical, placed, &[value]).id;
        }
        let Some(place) = self.place(pointer, access)? else {
            self.write(Op::Store, &[&[pointer, value], access]);
            return Ok(());
        };
        let (Number { width, count, .. }, word) = (place.number, self.words(1));
        let each = if place.is_whole { 32 / width } else { 1 };
        for (parts, index) in self.components(value, word, count).chunks(each as usize).zip(0..) {
            let (offset, bits) = (self.word(index * each * width / 8), self.word(width));
            let packed = parts[1..].iter().zip(1..).fold(parts[0], |packed, (&part, index)| {
                let first = self.word(index * width);
                self.compute(Op::BitFieldInsert, word, &[packed, part, first, bits]).id
            });
            match place.is_whole {
                true => self.call("store_word", &[place.address, offset, packed])?,
                false => self.call("Store", &[place.address, offset, bits, packed])?,
            };
        }
        Ok(())
    }
}
