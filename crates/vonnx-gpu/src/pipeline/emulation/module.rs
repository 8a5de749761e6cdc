//! The module that is being written: its types and constants, and the ways to add code to it.

use std::collections::{HashMap, HashSet};

use spirv::{Decoration, Op, StorageClass};

use super::refusal;
use crate::pipeline::spirv::instructions;

pub type Id = u32;

/// A scalar or vector type of the original module.
#[derive(Clone, Copy)]
pub struct Number {
    pub width: u32,
    pub count: u32,
    pub is_float: bool,
}

/// A result in the new module, with its type there.
#[derive(Clone, Copy)]
pub struct Value {
    pub id: Id,
    pub ty: Id,
}

/// Results keep their ids. Types may not, since SPIR-V allows each scalar, vector and function type only once.
#[derive(Default)]
pub struct Module<'a> {
    missing_widths: &'a [u32],
    next_id: Id,
    /// From the capabilities to the decorations.
    head: Vec<u32>,
    globals: Vec<u32>,
    code: Vec<u32>,
    interned: HashMap<(Op, Vec<u32>), Id>,
    /// Each helper's id and original result type, by its name without `emulate_`.
    helpers: HashMap<String, (Id, Id)>,
    /// The structures and arrays that state their offsets.
    laid_out: HashSet<Id>,
    /// For each original type, the new one.
    pub new_types: HashMap<Id, Id>,
    /// What an original vector of 64-bit integers becomes in a buffer.
    pub buffer_types: HashMap<Id, Id>,
    pub numbers: HashMap<Id, Number>,
    /// Each pointer type's storage class and original target.
    pub pointers: HashMap<Id, (u32, Id)>,
    pub narrow_structures: HashSet<Id>,
    /// The original type of each result so far.
    pub types: HashMap<Id, Id>,
    pub constants: HashSet<Id>,
}

fn push(section: &mut Vec<u32>, op: Op, parts: &[&[u32]]) {
    let operands = parts.concat();
    section.push((operands.len() as u32 + 1) << 16 | op as u32);
    section.extend(operands);
}

pub fn is_buffer(class: u32) -> bool {
    use StorageClass::*;
    matches!(StorageClass::from_u32(class), Some(Uniform | PushConstant | StorageBuffer | PhysicalStorageBuffer))
}

impl<'a> Module<'a> {
    pub fn new(words: &[u32], missing_widths: &'a [u32]) -> Module<'a> {
        let mut module = Module { missing_widths, next_id: words[3], ..Module::default() };
        let mut names = HashMap::new();
        for (opcode, operands) in instructions(words) {
            match (Op::from_u32(opcode), operands) {
                (Some(Op::Name), [id, text @ ..]) => {
                    let text = String::from_utf8_lossy(bytemuck::cast_slice(text));
                    let name = text.strip_prefix("emulate_").and_then(|rest| rest.split_once('('));
                    names.extend(name.map(|(name, _)| (*id, name.to_owned())));
                }
                (Some(Op::Function), &[ty, id, ..]) => module.helpers.extend(names.remove(&id).zip(Some((id, ty)))),
                (Some(Op::Decorate), &[id, kind, ..]) | (Some(Op::MemberDecorate), &[id, _, kind, ..]) => {
                    let is_layout = kind == Decoration::Offset as u32 || kind == Decoration::ArrayStride as u32;
                    module.laid_out.extend(is_layout.then_some(id));
                }
                _ => {}
            }
        }
        module
    }

    pub fn finish(self, header: &[u32]) -> Vec<u32> {
        let mut words = [header, &self.head, &self.globals, &self.code].concat();
        words[3] = self.next_id;
        words
    }

    /// The number that an original type is, if the device lacks it.
    pub fn emulated(&self, ty: Id) -> Option<Number> {
        self.numbers.get(&ty).copied().filter(|number| self.missing_widths.contains(&number.width))
    }

    pub fn is_narrow(&self, ty: Id) -> bool {
        self.emulated(ty).is_some_and(|number| number.width < 32) || self.narrow_structures.contains(&ty)
    }

    /// Takes an instruction from before the first function.
    pub fn declare(&mut self, op: Op, operands: &[u32]) -> Result<(), String> {
        use Op::*;
        let (id, rest) = (operands[0], &operands[1..]);
        let new = match (op, rest) {
            (TypeInt | TypeFloat, &[width, ..]) => {
                self.number(id, Number { width, count: 1, is_float: op == TypeFloat }, op, rest)?
            }
            (TypeVector, &[part, count]) if self.numbers.contains_key(&part) => {
                self.number(id, Number { count, ..self.numbers[&part] }, op, &[self.new_types[&part], count])?
            }
            (TypeFunction, _) => self.intern(op, &rest.iter().map(|ty| self.new_types[ty]).collect::<Vec<_>>()),
            (TypeArray | TypeRuntimeArray, &[part, ..]) if self.is_narrow(part) => {
                return Err(refusal("an array of narrow numbers"));
            }
            (TypeStruct | TypeArray | TypeRuntimeArray, _) => {
                self.narrow_structures.extend(rest.iter().any(|&part| self.is_narrow(part)).then_some(id));
                let parts: Vec<Id> = rest.iter().map(|&part| self.part(part, self.laid_out.contains(&id))).collect();
                push(&mut self.globals, op, &[&[id], &parts]);
                id
            }
            (TypePointer, &[class, target]) => {
                self.pointers.insert(id, (class, target));
                let target = self.part(target, is_buffer(class));
                push(&mut self.globals, op, &[&[id, class, target]]);
                id
            }
            (TypeVoid | TypeBool | TypeVector | TypeMatrix | TypeForwardPointer, _) => {
                let part = rest.first().filter(|_| op != TypeForwardPointer).map(|part| self.new_types[part]);
                push(&mut self.globals, op, &[&[id], part.as_slice(), &rest[usize::from(part.is_some())..]]);
                id
            }
            _ if self.new_types.is_empty() => {
                push(&mut self.head, op, &[operands]);
                return Ok(());
            }
            _ => return self.declare_value(op, operands),
        };
        self.new_types.insert(id, new);
        Ok(())
    }

    fn declare_value(&mut self, op: Op, operands: &[u32]) -> Result<(), String> {
        let ty = *self.new_types.get(&operands[0]).ok_or_else(|| refusal(format!("Op{op:?}")))?;
        let (id, rest) = (operands[1], &operands[2..]);
        self.types.insert(id, operands[0]);
        self.constants.extend((op == Op::Constant).then_some(id));
        let (op, rest) = match (op, self.emulated(operands[0]), rest) {
            (Op::Constant, Some(_), &[low, high]) => (Op::ConstantComposite, vec![self.word(low), self.word(high)]),
            (Op::Constant, Some(number), &[bits]) => (op, vec![bits & ((1 << number.width) - 1)]),
            (Op::SpecConstant | Op::SpecConstantOp, Some(_), _) => return Err(refusal("a specialisation constant")),
            _ => (op, rest.to_vec()),
        };
        push(&mut self.globals, op, &[&[ty, id], &rest]);
        Ok(())
    }

    /// The new type for a number that was declared by `op` and `operands`.
    fn number(&mut self, id: Id, number: Number, op: Op, operands: &[u32]) -> Result<Id, String> {
        self.numbers.insert(id, number);
        Ok(match self.emulated(id) {
            None => self.intern(op, operands),
            Some(Number { width: 64, is_float: true, .. }) => return Err(refusal("float64")),
            Some(Number { width: 64, count: 1, .. }) => self.words(2),
            // A uniform block's arrays have strides of 16 bytes, so this is a structure.
            Some(Number { width: 64, count, .. }) => {
                let (pairs, [plain, placed]) = (vec![self.words(2); count as usize], [self.id(), self.id()]);
                [plain, placed].iter().for_each(|&id| push(&mut self.globals, Op::TypeStruct, &[&[id], &pairs]));
                for member in 0..count {
                    push(
                        &mut self.head,
                        Op::MemberDecorate,
                        &[&[placed, member, Decoration::Offset as u32, 8 * member]],
                    );
                }
                self.buffer_types.insert(id, placed);
                plain
            }
            Some(Number { count, .. }) => self.words(count),
        })
    }

    /// An operand of a type's declaration. An array's length stays as it is.
    fn part(&self, id: Id, is_in_buffer: bool) -> Id {
        *self.buffer_types.get(&id).filter(|_| is_in_buffer).or(self.new_types.get(&id)).unwrap_or(&id)
    }

    fn id(&mut self) -> Id {
        self.next_id += 1;
        self.next_id - 1
    }

    fn intern(&mut self, op: Op, operands: &[u32]) -> Id {
        if let Some(&id) = self.interned.get(&(op, operands.to_vec())) {
            return id;
        }
        let id = self.id();
        let (ty, rest) = operands.split_at(usize::from(op == Op::Constant));
        push(&mut self.globals, op, &[ty, &[id], rest]);
        self.interned.insert((op, operands.to_vec()), id);
        id
    }

    /// The type `uint`, or a vector of them.
    pub fn words(&mut self, count: u32) -> Id {
        let word = self.intern(Op::TypeInt, &[32, 0]);
        if count == 1 { word } else { self.intern(Op::TypeVector, &[word, count]) }
    }

    /// A constant `uint`.
    pub fn word(&mut self, value: u32) -> Id {
        let ty = self.words(1);
        self.intern(Op::Constant, &[ty, value])
    }

    pub fn value(&self, id: Id) -> Value {
        Value { id, ty: self.new_types[&self.types[&id]] }
    }

    pub fn write(&mut self, op: Op, parts: &[&[u32]]) {
        push(&mut self.code, op, parts);
    }

    pub fn compute(&mut self, op: Op, ty: Id, operands: &[u32]) -> Value {
        let id = self.id();
        self.write(op, &[&[ty, id], operands]);
        Value { id, ty }
    }

    pub fn is_helper(&self, function: Id, name: &str) -> bool {
        self.helpers.get(name).is_some_and(|helper| helper.0 == function)
    }

    pub fn call(&mut self, helper: &str, arguments: &[Id]) -> Result<Value, String> {
        let &(function, ty) = self.helpers.get(helper).ok_or_else(|| refusal(format!("{helper} of them")))?;
        Ok(self.compute(Op::FunctionCall, self.new_types[&ty], &[&[function], arguments].concat()))
    }

    pub fn bitcast(&mut self, value: Value, ty: Id) -> Value {
        if value.ty == ty { value } else { self.compute(Op::Bitcast, ty, &[value.id]) }
    }

    /// The components of a vector of `count`, whose type is `part`. A scalar has itself.
    pub fn components(&mut self, vector: Id, part: Id, count: u32) -> Vec<Id> {
        let extract = |index| self.compute(Op::CompositeExtract, part, &[vector, index]).id;
        if count == 1 { vec![vector] } else { (0..count).map(extract).collect() }
    }

    pub fn assemble(&mut self, ty: Id, components: &[Id]) -> Value {
        self.compute(if components.len() == 1 { Op::CopyObject } else { Op::CompositeConstruct }, ty, components)
    }

    pub fn float(&mut self) -> Id {
        self.intern(Op::TypeFloat, &[32])
    }
}
