//! Parts an epilogue's loads from its arithmetic, for the kernels that start them early.

use std::collections::HashMap;

use vonnx_ir::DType;

/// A load of four elements, as the emitter wrote it.
pub(super) struct QuadLoad {
    pub variable: String,
    pub dtype: DType,
    pub address: String,
}

/// What a statement needs beyond the arguments.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Needs {
    Column,
    Row,
    Sums,
}

/// The type and the buffer of a load's words, and the expression that widens `words` to what the load gave.
/// A load that is widened at once would be waited for at once.
fn as_words(dtype: DType, words: &str) -> Option<(&'static str, &'static str, String)> {
    let bytes = |kind: &str| [0, 8, 16, 24].map(|bit| format!("bitfieldExtract({kind}({words}), {bit}, 8)")).join(", ");
    Some(match dtype {
        DType::F16 => ("uvec2", "InputHalf", format!("vec4(unpackHalf2x16({words}.x), unpackHalf2x16({words}.y))")),
        DType::BF16 => ("uvec2", "InputHalf", format!("{words}.xxyy >> uvec4(0, 16, 0, 16) & 0xffffu")),
        DType::F32 => ("uvec4", "InputChunk", format!("uintBitsToFloat({words})")),
        DType::I32 => ("uvec4", "InputChunk", format!("ivec4({words})")),
        DType::I8 => ("uint", "InputQuarter", format!("ivec4({})", bytes("int"))),
        DType::U8 => ("uint", "InputQuarter", format!("uvec4({})", bytes("uint"))),
        _ => return None,
    })
}

/// The functions of `loads_ahead.glsl` for the `body` of `epilogue4`, which has a statement in each line.
/// The first two repeat all that they may need, and leave the rest to the compiler to drop.
pub(super) fn split(body: &str, loads: &[QuadLoad], [results, sums]: [&str; 2]) -> String {
    let mut needs = HashMap::from([("row", Needs::Row), ("acc", Needs::Sums)]);
    let [mut fields, mut values, mut early]: [[String; 2]; 3] = Default::default();
    let mut rest = String::new();
    for line in body.lines() {
        let words = || line.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        let own = words().filter_map(|word| needs.get(word).copied()).max().unwrap_or(Needs::Column);
        let declared = line.split_once(" = ").and_then(|(left, _)| left.rsplit_once(' '));
        needs.extend(declared.map(|(_, variable)| (variable, own)));
        let Some((glsl_type, variable)) = declared.filter(|_| own < Needs::Sums) else {
            rest.extend([line, "\n"]);
            continue;
        };
        let part = own as usize;
        early[part..].iter_mut().for_each(|text| text.extend([line, "\n"]));
        let load = loads.iter().find(|load| load.variable == variable);
        let field = format!("{}.{variable}", ["of_column", "of_result"][part]);
        match load.and_then(|load| Some((load, as_words(load.dtype, &field)?))) {
            Some((load, (word_type, buffer, widened))) => {
                fields[part] += &format!("{word_type} {variable}; ");
                values[part] += &format!("{buffer}({}).bits, ", load.address);
                rest += &format!("{glsl_type} {variable} = {widened};\n");
            }
            None => rest.extend([line, "\n"]),
        }
    }
    let functions =
        [("ColumnLoads", "load_for_column(uint col)"), ("ResultLoads", "load_for_result(uint row, uint col)")];
    let loaders = functions.iter().enumerate().map(|(part, (name, function))| {
        let [fields, early, values] = [&fields, &early, &values].map(|texts| &texts[part]);
        format!("struct {name} {{ {fields}bool e_end; }};\n{name} {function} {{\n{early}    return {name}({values}true);\n}}\n")
    });
    format!(
        "#if HOLDS_B\n#define LOADS_AHEAD\n{}\
         {results} epilogue4(uint row, uint col, {sums} acc, ColumnLoads of_column, ResultLoads of_result) {{\n{rest}}}\n#endif\n",
        loaders.collect::<String>()
    )
}
