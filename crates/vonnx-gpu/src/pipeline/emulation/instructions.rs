//! Translates the instructions of functions.

use spirv::{GlslStd450Op, Op};

use super::module::{Id, Module, Number, Value};
use super::refusal;

impl Module<'_> {
    pub fn translate(&mut self, op: Op, operands: &[u32]) -> Result<(), String> {
        // In a function, only an instruction that has a result begins with a type.
        let Some(&ty) = operands.first().and_then(|first| self.new_types.get(first)) else {
            match op {
                Op::Store => return self.store(operands),
                Op::Switch if self.operand(operands[0]).is_some() => return Err(refusal("a switch on them")),
                _ => self.write(op, &[operands]),
            }
            return Ok(());
        };
        let (original, id, rest) = (operands[0], operands[1], &operands[2..]);
        self.types.insert(id, original);
        match (op, self.replacement(op, original, rest)?) {
            (_, Some(value)) => {
                self.write(if value.ty == ty { Op::CopyObject } else { Op::Bitcast }, &[&[ty, id, value.id]])
            }
            (Op::Function, None) => self.write(op, &[&[ty, id, rest[0], self.new_types[&rest[1]]]]),
            (_, None) => self.write(op, &[&[ty, id], rest]),
        }
        Ok(())
    }

    /// What a result was, if the device lacks that.
    fn operand(&self, id: Id) -> Option<Number> {
        self.emulated(*self.types.get(&id)?)
    }

    /// `None` if the instruction does the same with the new types.
    fn replacement(&mut self, op: Op, original: Id, operands: &[u32]) -> Result<Option<Value>, String> {
        use Op::*;
        let (ty, result) = (self.new_types[&original], self.emulated(original));
        let [first, second] = [0, 1].map(|index| operands.get(index).and_then(|&id| self.operand(id)));
        let is_pair = |number: Option<Number>| number.is_none_or(|number| (number.width, number.count) == (64, 1));
        let are_pairs = is_pair(result) && is_pair(first);
        let value = match op {
            Load => return self.load(original, operands),
            AccessChain => return self.check_access(original, operands).map(|()| None),
            FunctionCall if self.is_helper(operands[0], "keep") => self.compute(Undef, ty, &[]),
            Function | FunctionParameter | FunctionCall | Variable | Undef | Phi | CopyObject | CopyLogical
            | Select | CompositeConstruct | CompositeExtract | CompositeInsert => return Ok(None),
            ExtInst if result.is_some() && is_pair(result) => {
                let name = GlslStd450Op::from_u32(operands[1]).ok_or_else(|| refusal("an unknown function"))?;
                self.call(&format!("{name:?}"), &operands[2..])?
            }
            ShiftLeftLogical | ShiftRightLogical | ShiftRightArithmetic if are_pairs && first.or(second).is_some() => {
                let by = self.change_to_words(UConvert, operands[1])?.id;
                match first {
                    Some(_) => self.call(&format!("{op:?}"), &[operands[0], by])?,
                    None => self.compute(op, ty, &[operands[0], by]),
                }
            }
            _ if result.or(first).is_none() => return Ok(None),
            UConvert | SConvert => {
                let words = self.change_to_words(op, operands[0])?;
                self.resize(op, words, original)?
            }
            FConvert => self.convert_f16(original, operands[0])?,
            Bitcast if are_pairs || result.zip(first).is_some_and(|(to, from)| to.width == from.width) => {
                self.value(operands[0])
            }
            _ if !are_pairs => return Err(refusal(format!("Op{op:?} of them"))),
            ConvertPtrToU | ConvertUToPtr => self.value(operands[0]),
            Not | BitwiseAnd | BitwiseOr | BitwiseXor | GroupNonUniformShuffle | GroupNonUniformShuffleXor => {
                return Ok(None);
            }
            ConvertUToF | ConvertSToF if ty != self.float() => return Err(refusal("their conversion to f16")),
            ConvertFToU | ConvertFToS if self.value(operands[0]).ty != self.float() => {
                return Err(refusal("their conversion from f16"));
            }
            _ => self.call(&format!("{op:?}"), operands)?,
        };
        Ok(Some(value))
    }

    /// An integer of any width as one of 32 bits, extended as `op` does it.
    fn change_to_words(&mut self, op: Op, id: Id) -> Result<Value, String> {
        let (value, number) = (self.value(id), self.numbers[&self.types[&id]]);
        let words = self.words(number.count);
        Ok(match (self.operand(id).is_some(), number.width) {
            (_, 32) => self.bitcast(value, words),
            (false, _) => self.compute(op, words, &[id]),
            (true, 64) if number.count > 1 => return Err(refusal("the conversion of a vector of them")),
            (true, 64) => self.compute(Op::CompositeExtract, words, &[id, 0]),
            (true, width) if op == Op::SConvert => self.bit_field(Op::BitFieldSExtract, value, 0, width),
            (true, _) => value,
        })
    }

    /// The reverse of [`Module::change_to_words`].
    fn resize(&mut self, op: Op, words: Value, original: Id) -> Result<Value, String> {
        let (ty, number) = (self.new_types[&original], self.numbers[&original]);
        Ok(match (self.emulated(original).is_some(), number.width) {
            (_, 32) => words,
            (false, _) => self.compute(op, ty, &[words.id]),
            (true, 64) if number.count > 1 => return Err(refusal("the conversion to a vector of them")),
            (true, 64) => {
                let (zero, last_bit) = (self.word(0), self.word(31));
                let sign = || self.compute(Op::ShiftRightArithmetic, words.ty, &[words.id, last_bit]).id;
                let high = (op == Op::SConvert).then(sign).unwrap_or(zero);
                self.assemble(ty, &[words.id, high])
            }
            (true, width) => self.bit_field(Op::BitFieldUExtract, words, 0, width),
        })
    }

    pub fn bit_field(&mut self, op: Op, words: Value, first: u32, width: u32) -> Value {
        let operands = [words.id, self.word(first), self.word(width)];
        self.compute(op, words.ty, &operands)
    }

    fn convert_f16(&mut self, original: Id, id: Id) -> Result<Value, String> {
        let (from, to) = (self.numbers[&self.types[&id]], self.numbers[&original]);
        let (helper, part) = match (from.width, to.width) {
            (16, 32) => ("from_f16", self.words(1)),
            (32, 16) => ("to_f16", self.float()),
            _ => return Err(refusal("a conversion between f16 and f64")),
        };
        let parts = self.components(id, part, from.count).into_iter().map(|part| Ok(self.call(helper, &[part])?.id));
        let parts: Vec<Id> = parts.collect::<Result<_, String>>()?;
        Ok(self.assemble(self.new_types[&original], &parts))
    }
}
