//! Assembles a template's GLSL from its files and parameters.

use std::fmt::Write;

use vonnx_ir::DType;
use vonnx_profiles::Workarounds;

use crate::matrix::Access;

macro_rules! files {
    ($($name:literal,)*) => { &[$(($name, include_str!(concat!("../shaders/", $name))),)*] };
}

const FILES: &[(&str, &str)] = files![
    "common.glsl",
    "curves.glsl",
    "half_dots.glsl",
    "lanes.glsl",
    "matrix_units.glsl",
    "pick_fields.glsl",
    "picks.glsl",
    "attention/args.glsl",
    "attention/bf16x3.comp",
    "attention/coopmat.comp",
    "attention/fragments.glsl",
    "attention/head.glsl",
    "attention/merge.comp",
    "attention/places.comp",
    "attention/plain_steps.glsl",
    "attention/portable.comp",
    "attention/softmax.glsl",
    "attention/sums.glsl",
    "cache/append.comp",
    "cache/decode.comp",
    "cache/key_fragments.glsl",
    "cache/keys.glsl",
    "cache/merge.glsl",
    "cache/tokens.glsl",
    "generated/ieee.glsl",
    "generated/math.glsl",
    "generated/math64.glsl",
    "norm/excitation.comp",
    "norm/groups.comp",
    "norm/slabs.glsl",
    "product/args.glsl",
    "product/cells.glsl",
    "product/chained.comp",
    "product/coopmat.comp",
    "product/coopmat2.comp",
    "product/cut.comp",
    "product/cutting.glsl",
    "product/depthwise.comp",
    "product/dequantize.glsl",
    "product/diagonal.glsl",
    "product/direct.comp",
    "product/fragment_slabs.glsl",
    "product/fragment_tiles.glsl",
    "product/halo.comp",
    "product/head.glsl",
    "product/held_lines.glsl",
    "product/loads_ahead.glsl",
    "product/matvec.comp",
    "product/merge.comp",
    "product/operands.glsl",
    "product/pads.glsl",
    "product/persistent.comp",
    "product/pieces.glsl",
    "product/places.glsl",
    "product/portable.comp",
    "product/precut_b.glsl",
    "product/repair.glsl",
    "product/result.glsl",
    "product/rolling.comp",
    "product/scales.glsl",
    "product/slab.glsl",
    "product/slice_sums.glsl",
    "product/staging.glsl",
    "product/stationary.comp",
    "product/streamed.comp",
    "product/streamed_b.glsl",
    "product/toeplitz.comp",
    "product/turns_of_rows.glsl",
    "product/turns_of_signal.glsl",
    "product/unstaged.glsl",
    "product/whole_steps.glsl",
    "product/whole_taps.glsl",
    "product/winograd.comp",
    "product/zero_points.glsl",
    "gemv/integer_dot.comp",
    "gemv/floats.comp",
    "gemv/fragments.comp",
    "gemv/head.glsl",
    "gemv/operands.glsl",
    "gemv/slices.glsl",
    "gemv/sums.glsl",
    "gemv/recheck.glsl",
    "quantized.glsl",
    "routine/best_token.comp",
    "routine/cells.glsl",
    "routine/determinant.comp",
    "routine/draw_among_few.comp",
    "routine/draw_token.comp",
    "routine/empty_relay.comp",
    "routine/greatest.comp",
    "routine/head.glsl",
    "routine/last_writer.comp",
    "routine/linear_attention.comp",
    "routine/recur.comp",
    "routine/reduce_runs.comp",
    "routine/relay.glsl",
    "routine/scan.comp",
    "routine/search.comp",
    "routine/sort.comp",
    "routine/suppress.comp",
    "routine/tokens.glsl",
    "routine/write_rows.comp",
];

/// Changes with the files in a folder of `shaders`, and with those that they include.
pub(crate) fn hash_folder(folder: &str) -> blake3::Hash {
    let texts = files_of(folder).into_iter().map(|(_, text)| text.as_bytes());
    texts.fold(&mut blake3::Hasher::new(), |hasher, text| hasher.update(text)).finalize()
}

/// The name and text of each file in a folder, and of each that those include.
fn files_of(folder: &str) -> Vec<(&'static str, &'static str)> {
    let mut files: Vec<_> = FILES.iter().copied().filter(|(name, _)| name.split('/').next() == Some(folder)).collect();
    let mut next = 0;
    while let Some(&(_, text)) = files.get(next) {
        for name in text.lines().filter_map(included) {
            files.extend(FILES.iter().find(|file| file.0 == name && !files.contains(file)));
        }
        next += 1;
    }
    files
}

/// The text of a file, with those that it includes.
pub(crate) fn expand(name: &str) -> String {
    Source(String::new()).finish(name, &[])
}

/// The name in an `#include` line.
fn included(line: &str) -> Option<&str> {
    line.strip_prefix("#include ").map(|quoted| quoted.trim_matches('"'))
}

/// The part of a device's profile that changes how GLSL is written.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Dialect {
    pub unrolls: bool,
    pub workarounds: Workarounds,
}

impl Dialect {
    /// Defines UNROLLS, and each workaround's name in capitals, as 0 or 1.
    pub fn macros(self) -> String {
        let flags = self.workarounds.by_name().chain([("unrolls", self.unrolls)]);
        flags.map(|(name, is_on)| format!("#define {} {}\n", name.to_uppercase(), u8::from(is_on))).collect()
    }
}

/// GLSL under construction: first the macros, then one template.
pub(crate) struct Source(String);

impl Source {
    /// Starts with the macros that `common.glsl` needs.
    pub fn new(input: DType, output: DType, dialect: Dialect) -> Source {
        let mut source = Source(format!("#version 460\n{}", dialect.macros()));
        source
            .define("WHOLE", Access::Whole as u32)
            .define("RAGGED", Access::Ragged as u32)
            .define("HALVES", Access::Halves as u32)
            .define("QUARTERS", Access::Quarters as u32)
            .define("GATHER", Access::Gather as u32)
            .define("INPUT_F16", input == DType::F16)
            .define("INPUT_BF16", input == DType::BF16)
            .define("INPUT_I8", input == DType::I8)
            .define("OUTPUT_BYTE", output.bits() == 8)
            .define("OUTPUT_I32", output == DType::I32)
            .define("OUTPUT_F16", output == DType::F16)
            .define("OUTPUT_BF16", output == DType::BF16);
        source
    }

    pub fn define(&mut self, name: &str, value: impl Into<u32>) -> &mut Source {
        writeln!(self.0, "#define {name} {}", value.into()).expect("a string accepts any write");
        self
    }

    /// For a macro that the template tests with `#ifdef`.
    pub fn define_if(&mut self, name: &str, is_defined: bool) -> &mut Source {
        if is_defined { self.define(name, true) } else { self }
    }

    pub fn define_fragment(&mut self, [m, n, k]: [u32; 3]) -> &mut Source {
        self.define("FRAGMENT_M", m).define("FRAGMENT_N", n).define("FRAGMENT_K", k)
    }

    /// Appends the template. Its `#include` lines name other files, or the `generated` texts.
    pub fn finish(mut self, template: &str, generated: &[(&str, &str)]) -> String {
        self.include(template, generated);
        self.0
    }

    fn include(&mut self, name: &str, generated: &[(&str, &str)]) {
        let found = FILES.iter().chain(generated).find(|(file, _)| *file == name);
        let (_, text) = found.unwrap_or_else(|| panic!("shader file {name} is not listed"));
        for line in text.lines() {
            match included(line) {
                Some(name) => self.include(name, generated),
                None => self.0.extend([line, "\n"]),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_depends_on_what_it_includes_and_on_no_other_family() {
        let names: Vec<_> = files_of("cache").into_iter().map(|(name, _)| name).collect();
        let others: Vec<_> = names.iter().copied().filter(|name| !name.starts_with("cache/")).collect();
        assert!(names.contains(&"cache/decode.comp"));
        assert_eq!(others, ["common.glsl", "attention/softmax.glsl", "lanes.glsl"]);
    }
}
