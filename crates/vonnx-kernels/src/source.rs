//! Assembles a template's GLSL from its files and parameters.

use std::fmt::Write;

use vonnx_ir::DType;

use crate::matrix::Access;

macro_rules! files {
    ($($name:literal,)*) => { &[$(($name, include_str!(concat!("../shaders/", $name))),)*] };
}

const FILES: &[(&str, &str)] = files![
    "common.glsl",
    "attention/coopmat.comp",
    "attention/coopmat2.comp",
    "attention/fragments.glsl",
    "attention/head.glsl",
    "attention/portable.comp",
    "attention/softmax.glsl",
    "cache/append.comp",
    "cache/decode.comp",
    "cache/keys.glsl",
    "cache/merge.glsl",
    "cache/tokens.glsl",
    "generated/math.glsl",
    "norm/groups.comp",
    "product/args.glsl",
    "product/coopmat.comp",
    "product/coopmat2.comp",
    "product/depthwise.comp",
    "product/dequantize.glsl",
    "product/direct.comp",
    "product/fragment_tiles.glsl",
    "product/matvec.comp",
    "product/merge.comp",
    "product/operands.glsl",
    "product/portable.comp",
    "product/result.glsl",
    "product/slab.glsl",
    "product/staging.glsl",
    "projection/digits.comp",
    "projection/floats.comp",
    "projection/head.glsl",
    "quantized.glsl",
    "routine/best_token.comp",
    "routine/determinant.comp",
    "routine/draw_among_few.comp",
    "routine/draw_token.comp",
    "routine/head.glsl",
    "routine/last_writer.comp",
    "routine/recur.comp",
    "routine/reduce_runs.comp",
    "routine/scan.comp",
    "routine/search.comp",
    "routine/sort.comp",
    "routine/suppress.comp",
    "routine/tokens.glsl",
];

/// Changes when any template does.
pub(crate) fn hash_templates() -> blake3::Hash {
    FILES.iter().fold(&mut blake3::Hasher::new(), |hasher, (_, text)| hasher.update(text.as_bytes())).finalize()
}

/// GLSL under construction: first the macros, then one template.
pub(crate) struct Source(String);

impl Source {
    /// Starts with the macros that `common.glsl` needs.
    pub fn new(input: DType, output: DType, software: bool) -> Source {
        let mut source = Source("#version 460\n".to_owned());
        source
            .define("WHOLE", Access::Whole as u32)
            .define("RAGGED", Access::Ragged as u32)
            .define("GATHER", Access::Gather as u32)
            .define("INPUT_F16", input == DType::F16)
            .define("OUTPUT_F16", output == DType::F16)
            .define("SOFTWARE", software);
        source
    }

    pub fn define(&mut self, name: &str, value: impl Into<u32>) -> &mut Source {
        writeln!(self.0, "#define {name} {}", value.into()).expect("a string accepts any write");
        self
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
            match line.strip_prefix("#include ") {
                Some(quoted) => self.include(quoted.trim_matches('"'), generated),
                None => self.0.extend([line, "\n"]),
            }
        }
    }
}
