//! Rewrites a shader's SPIR-V for a device without 64-bit integers, or without loads and stores of 8 or 16 bits.
//!
//! So GLSL is written once, as for a device that has them. A 64-bit integer becomes a pair of words, and a narrow
//! number the low bits of a word. The arithmetic is in `helpers.glsl`, which is compiled with the shader.

mod instructions;
mod memory;
mod module;

use spirv::{Capability, Op};

use super::spirv::{HEADER_WORDS, compile, instructions};
use crate::vulkan::Features;
use module::Module;

const HELPERS: &str = include_str!("helpers.glsl");

/// The widths of the numbers that a device needs emulated.
pub struct Emulation(Vec<u32>);

impl Emulation {
    pub fn of(features: &Features) -> Emulation {
        Emulation([8, 16, 64].into_iter().filter(|&width| !features.has_width(width)).collect())
    }

    /// Changes with what the rewriting does, for keying caches.
    pub fn identity(&self) -> String {
        let code = [HELPERS, include_str!("instructions.rs"), include_str!("memory.rs"), include_str!("module.rs")];
        if self.0.is_empty() {
            String::new()
        } else {
            format!("{:?} {}", self.0, blake3::hash(code.concat().as_bytes()))
        }
    }

    /// As [`compile`], with no number of the missing widths left in the module.
    pub fn compile(&self, source: &str, for_vulkan_1_3: bool) -> Result<Vec<u32>, String> {
        if self.0.is_empty() {
            return compile(source, for_vulkan_1_3);
        }
        // The helpers come before the shader's macros. An error is reported from the text without them.
        let version = source.find("#version").unwrap_or(0);
        let (head, rest) = source.split_at(source[version..].find('\n').map_or(0, |end| version + end + 1));
        let plain = compile(source, for_vulkan_1_3)?;
        if !instructions(&plain).any(|instruction| self.is_missing_type(instruction)) {
            return Ok(plain);
        }
        self.rewrite(&compile(&[head, HELPERS, rest].concat(), for_vulkan_1_3)?)
    }

    fn is_missing_type(&self, (opcode, operands): (u32, &[u32])) -> bool {
        matches!(Op::from_u32(opcode), Some(Op::TypeInt | Op::TypeFloat)) && self.0.contains(&operands[1])
    }

    fn is_missing_capability(&self, capability: u32) -> bool {
        use Capability::*;
        let width = match Capability::from_u32(capability) {
            Some(Int8 | StorageBuffer8BitAccess) => 8,
            Some(Int16 | Float16 | StorageBuffer16BitAccess) => 16,
            Some(Int64) => 64,
            _ => return false,
        };
        self.0.contains(&width)
    }

    fn rewrite(&self, words: &[u32]) -> Result<Vec<u32>, String> {
        let mut module = Module::new(words, &self.0);
        let mut is_in_code = false;
        for (opcode, operands) in instructions(words) {
            let op = Op::from_u32(opcode).ok_or(format!("it has the unknown instruction {opcode}"))?;
            is_in_code |= op == Op::Function;
            match op {
                Op::Capability if self.is_missing_capability(operands[0]) => {}
                _ if is_in_code => module.translate(op, operands)?,
                _ => module.declare(op, operands)?,
            }
        }
        Ok(module.finish(&words[..HEADER_WORDS]))
    }
}

fn refusal(what: impl std::fmt::Display) -> String {
    format!("the device lacks 64-bit integers or narrow storage, and vonnx does not emulate {what}")
}
