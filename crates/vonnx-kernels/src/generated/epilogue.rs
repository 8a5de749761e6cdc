//! Generates the work that follows a product inside its kernel.

use std::sync::{Arc, OnceLock};

use vonnx_gpu::Args;
use vonnx_ir::DType;
use vonnx_ir::primitive::{Op, PrimitiveId};
use vonnx_ir::symbolic::Dim;

use super::emitter::{Emitter, Scope};
use super::fields::Interface;
use super::index::Index;
use super::types::encode;
use super::{Request, loads_ahead};
use crate::Epilogue;

/// The variants of one epilogue: by whether indices are wide, then by whether loads come in fours.
#[derive(Debug, Default)]
pub(super) struct Epilogues(Box<[[OnceLock<Variant>; 2]; 2]>);

/// Enough for a bias, a leaky ReLU and a scaled residual.
const MOST_CHEAP_OPERATIONS: usize = 14;

type Variant = (Arc<Epilogue>, Interface);

impl Epilogues {
    /// The epilogue of a product whose rows have `columns` elements.
    pub fn select(&self, request: Request, anchor: PrimitiveId, columns: &Dim) -> (&Arc<Epilogue>, Args) {
        let variants = &self.0[usize::from(request.wide)];
        let variant =
            |quads: bool| variants[usize::from(quads)].get_or_init(|| generate(request, anchor, columns, quads));
        let (epilogue, interface) = if variant(true).1.suits(request.symbols) { variant(true) } else { variant(false) };
        (epilogue, interface.args(request.symbols))
    }
}

/// Sizes are arguments, so that layers of different sizes share a shader: a product's is slow to compile.
fn generate(request: Request, anchor: PrimitiveId, columns: &Dim, quads: bool) -> Variant {
    let root = request.source.kernel.root;
    let output = request.source.primitive(root).dtype;
    let (mut emitter, partner) = (Emitter::new(request, false), request.source.group(0).partner);
    let types = |dtype: DType| if dtype.is_integer() { ["int", "ivec4"] } else { ["float", "vec4"] };
    let [result, results] = types(output);
    let mut function = |lanes: &[&str]| {
        emitter.scope = Scope::default();
        let sums = |matrix: &str| lanes.iter().map(|lane| format!("acc{matrix}{lane}")).collect();
        emitter.results.insert(anchor, sums(if partner.is_some() { "[0]" } else { "" }));
        emitter.results.extend(partner.filter(|&id| id != anchor).map(|id| (id, sums("[1]"))));
        emitter.second_half = partner.filter(|&id| id == anchor).map(|id| (id, sums("[1]")));
        let position_of = positions(&mut emitter, columns);
        let lane = |lane: usize| {
            emitter.lane = lane;
            let position = position_of(&mut emitter, (lanes.len() > 1).then_some(lane));
            let result = match &request.source.primitive(root).op {
                Op::Assemble(parts) => emitter.read(&parts[0].0, &position),
                _ => emitter.element(root, &position),
            };
            // The template itself rounds to bf16, as that takes it from floats to bits.
            if output == DType::BF16 { result } else { encode(output, &result, request.source.target) }
        };
        let values: Vec<String> = (0..lanes.len()).map(lane).collect();
        let result_type = if lanes.len() > 1 { results } else { result };
        format!("{}    return {result_type}({});", std::mem::take(&mut emitter.body), values.join(", "))
    };
    let one = function(&[""]);
    let four = match quads {
        true => function(&[".x", ".y", ".z", ".w"]),
        false => {
            let sums = if partner.is_some() { "transpose(acc)" } else { "acc" };
            let calls = [0, 1, 2, 3].map(|lane| format!("epilogue(row, col + {lane}, {sums}[{lane}])"));
            format!("    return {results}({});", calls.join(", "))
        }
    };
    let place = request.source.group(0).scatter.as_ref().map_or(String::new(), |_| place(&mut emitter, columns));
    let fed = request.source.group(0).feeder.map_or(String::new(), |feeder| feed(&mut emitter, feeder, anchor));
    let [sum, sums] =
        if partner.is_some() { ["vec2", "mat2x4"] } else { types(request.source.primitive(anchor).dtype) };
    let ahead = loads_ahead::split(&four, &emitter.quad_loads, [results, sums]);
    let code = format!(
        "{}{result} epilogue(uint row, uint col, {sum} acc) {{\n{one}\n}}\n\
         {results} epilogue4(uint row, uint col, {sums} acc) {{\n{four}\n}}\n{ahead}{place}{fed}",
        emitter.preamble(&(one.clone() + &fed))
    );
    // The template itself sees to it that the columns come in fours.
    emitter.interface.multiples.retain(|size| size != columns);
    let members = || request.source.kernel.members().map(|id| &request.source.primitive(id).op);
    let is_costly = members().count() > MOST_CHEAP_OPERATIONS
        || members().any(|op| matches!(op, Op::Map(function, _) if function.is_costly()));
    (Arc::new(Epilogue { fields: emitter.interface.declarations(), code, output, is_costly }), emitter.interface)
}

/// Gives the root's position for a lane of the sums at `row` and `col`.
fn positions<'a>(
    emitter: &mut Emitter<'a>,
    columns: &'a Dim,
) -> impl Fn(&mut Emitter<'a>, Option<usize>) -> Index + use<'a> {
    let (source, index_type) = (emitter.request.source, emitter.index_type());
    let [row, column] = ["row", "col"].map(|name| emitter.variable(index_type, &format!("{index_type}({name})")));
    let row = Index::variable(&row, None, &source.primitive(source.kernel.root).count);
    move |emitter, lane| {
        let own = Index::variable(&column, lane, columns).plus(row.clone(), columns);
        source.group(0).scatter.as_ref().map_or(own.clone(), |scatter| emitter.locate(scatter, &own))
    }
}

/// What makes an element of the anchor's left matrix from a sum of the product before it.
fn feed(emitter: &mut Emitter, feeder: PrimitiveId, anchor: PrimitiveId) -> String {
    let (source, index_type) = (emitter.request.source, emitter.index_type());
    let left = source.primitive(anchor).op.as_product().expect("only a product is fed");
    let (left, columns) = (left.left.values.id(), left.depth());
    (emitter.scope, emitter.lane) = (Scope::default(), 0);
    emitter.results.insert(feeder, vec!["acc".to_owned()]);
    let [row, column] = ["row", "col"].map(|name| emitter.variable(index_type, &format!("{index_type}({name})")));
    let row = Index::variable(&row, None, &source.primitive(left).count);
    let result = emitter.element(left, &Index::variable(&column, None, columns).plus(row, columns));
    let (result, body) = (encode(DType::F16, &result, source.target), std::mem::take(&mut emitter.body));
    format!("float feeder_epilogue(uint row, uint col, float acc) {{\n{body}    return float({result});\n}}\n")
}

fn place<'a>(emitter: &mut Emitter<'a>, columns: &'a Dim) -> String {
    emitter.scope = Scope::default();
    let position = positions(emitter, columns)(emitter, None);
    let (position, body) = (emitter.position(&position), std::mem::take(&mut emitter.body));
    format!("#define SCATTERED\nuint64_t epilogue_place(uint row, uint col) {{\n{body}    return {position};\n}}\n")
}
