//! GLSL to SPIR-V.

use glslang::{Compiler, CompilerOptions, ShaderInput, ShaderSource, ShaderStage, SpirvVersion, Target, VulkanVersion};

use crate::vulkan::FloatControls;

pub const HEADER_WORDS: usize = 5;
const ENTRY_POINT: u32 = 15;
const EXECUTION_MODE: u32 = 16;
const CAPABILITY: u32 = 17;
const CONSTANT: u32 = 43;
const SPEC_CONSTANT: u32 = 50;
const EXECUTION_MODE_ID: u32 = 331;

/// Returns the compiler's log on failure.
pub fn compile(source: &str, for_vulkan_1_3: bool) -> Result<Vec<u32>, String> {
    if source.contains('\0') {
        return Err("the source contains a NUL".into());
    }
    let target = if for_vulkan_1_3 {
        Target::Vulkan { version: VulkanVersion::Vulkan1_3, spirv_version: SpirvVersion::SPIRV1_6 }
    } else {
        Target::Vulkan { version: VulkanVersion::Vulkan1_2, spirv_version: SpirvVersion::SPIRV1_5 }
    };
    let compiler = Compiler::acquire().ok_or("glslang did not start")?;
    let (text, options) = (ShaderSource::from(source), CompilerOptions { target, ..CompilerOptions::default() });
    ShaderInput::new(&text, ShaderStage::Compute, &options, None::<&[(&str, Option<&str>)]>, None)
        .and_then(|input| compiler.create_shader(input))
        .and_then(|shader| shader.compile())
        .map_err(|error| quote_first_error(source, error.to_string()))
}

/// Generated source is in no file, so a line number alone would not help.
fn quote_first_error(source: &str, log: String) -> String {
    let number = log.split_once("ERROR: 0:").and_then(|(_, rest)| rest.split(':').next()?.parse::<usize>().ok());
    match number.and_then(|number| source.lines().nth(number.checked_sub(1)?)) {
        Some(line) => {
            format!("{}\nin the line: {}", log.trim_end().trim_end_matches("DebugLog:").trim_end(), line.trim())
        }
        None => log,
    }
}

/// Adds the float controls to a module from [`compile`]. GLSL can name each for only one width.
pub fn declare(controls: &FloatControls, module: &[u32]) -> Vec<u32> {
    // Each control's capability and execution mode.
    let controls = [
        (4464, 4459, &controls.keeps_subnormals),
        (4466, 4461, &controls.keeps_special_values),
        (4467, 4462, &controls.rounds_to_even),
    ];
    let mut declared = module[..HEADER_WORDS].to_vec();
    let mut push = |opcode: u32, operands: &[u32]| {
        declared.push((operands.len() as u32 + 1) << 16 | opcode);
        declared.extend(operands);
    };
    for (capability, ..) in controls.iter().filter(|(.., widths)| !widths.is_empty()) {
        push(CAPABILITY, &[*capability]);
    }
    for (opcode, operands) in instructions(module) {
        push(opcode, operands);
        if let (ENTRY_POINT, &[_, function, ..]) = (opcode, operands) {
            for (_, mode, widths) in controls {
                widths.iter().for_each(|&width| push(EXECUTION_MODE, &[function, mode, width]));
            }
        }
    }
    declared
}

/// Each instruction's opcode and operands.
pub fn instructions(module: &[u32]) -> impl Iterator<Item = (u32, &[u32])> {
    let mut rest = module.get(HEADER_WORDS..).unwrap_or_default();
    std::iter::from_fn(move || {
        let (instruction, tail) = rest.split_at_checked((*rest.first()? >> 16).max(1) as usize)?;
        rest = tail;
        Some((instruction[0] & 0xffff, &instruction[1..]))
    })
}

/// The workgroup size that a module declares.
pub fn local_size(module: &[u32]) -> Option<[u32; 3]> {
    const LOCAL_SIZE: u32 = 17;
    const LOCAL_SIZE_ID: u32 = 38;

    let constant = |id| {
        instructions(module).find_map(|instruction| match instruction {
            (CONSTANT | SPEC_CONSTANT, &[_, result, value]) if result == id => Some(value),
            _ => None,
        })
    };
    instructions(module).find_map(|instruction| match instruction {
        (EXECUTION_MODE, &[_, LOCAL_SIZE, x, y, z]) => Some([x, y, z]),
        (EXECUTION_MODE_ID, &[_, LOCAL_SIZE_ID, x, y, z]) => Some([constant(x)?, constant(y)?, constant(z)?]),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_workgroup_size_is_read_for_both_targets() {
        let source = "#version 460\nlayout(local_size_x = 48, local_size_y = 2) in;\nvoid main() {}";
        for for_vulkan_1_3 in [false, true] {
            assert_eq!(local_size(&compile(source, for_vulkan_1_3).unwrap()), Some([48, 2, 1]));
        }
    }
}
