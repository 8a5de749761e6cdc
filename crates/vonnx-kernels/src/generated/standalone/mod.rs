//! Kernels that are generated whole: elementwise ones, and those with reductions along rows.

mod rows;
mod staged;
mod team;
mod transposing;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use vonnx_gpu::{Shader, in_parallel};
use vonnx_ir::primitive::{Op, PrimitiveId};
use vonnx_ir::symbolic::Dim;

use super::emitter::Emitter;
use super::fields::Interface;
use super::index::Index;
use super::{Request, Source};
use crate::Launch;
use transposing::Transposition;

const ELEMENTWISE_THREADS: u64 = 256;

/// Writing a shader takes about 0.1 ms, so this many are worth a thread.
const PARTS_PER_THREAD: usize = 64;

const EXTENSIONS: &str = "#version 460
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_shader_subgroup_shuffle : enable
";

/// One group of a kernel, with the shaders made for it so far.
#[derive(Debug)]
pub(super) struct Standalone {
    part: usize,
    /// How many elements it stores.
    count: Dim,
    rows: Option<rows::RowPlan>,
    transposition: Option<Transposition>,
    variants: Mutex<HashMap<Variant, Arc<Code>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Variant {
    wide: bool,
    /// Each thread takes four neighbouring elements at a time, where their number allows.
    quads: bool,
    threads_per_row: u64,
}

#[derive(Debug)]
struct Code {
    shader: Arc<Shader>,
    interface: Interface,
    /// The grid covers `items`, of which a workgroup takes this many.
    items: Dim,
    items_per_workgroup: u64,
}

/// The facts that the frame around a shader's body needs.
struct Frame {
    name: String,
    threads: u64,
    subgroup_size: Option<u32>,
    items: Dim,
    items_per_workgroup: u64,
}

/// The dispatches of the parts that are not empty. A Concat of unrolled steps can have thousands.
pub(super) fn launch_all(parts: &[Standalone], request: Request) -> Result<Vec<Launch>, String> {
    if parts.len() > PARTS_PER_THREAD && parts.iter().all(|part| part.variants.lock().is_empty()) {
        // Each part keeps its shader, and an error comes again below.
        in_parallel(parts.chunks(PARTS_PER_THREAD), |share| share.iter().for_each(|part| drop(part.launch(request))));
    }
    parts.iter().filter_map(|part| part.launch(request).transpose()).collect()
}

impl Standalone {
    pub fn new(source: Source, part: usize) -> Standalone {
        let root = source.primitive(source.kernel.root);
        let count = if let Op::Assemble(parts) = &root.op { parts[part].0.count() } else { root.count.clone() };
        let (rows, transposition) = (rows::RowPlan::new(source, part), Transposition::find(source, part, &count));
        Standalone { part, count, rows, transposition, variants: Mutex::default() }
    }

    fn launch(&self, request: Request) -> Result<Option<Launch>, String> {
        if request.size(&self.count) == 0 {
            return Ok(None);
        }
        let threads_per_row = self.rows.as_ref().map_or(Ok(0), |rows| rows.threads_per_row(request))?;
        let variant = |quads: bool| {
            let variant = Variant { wide: request.wide, quads, threads_per_row };
            self.variants.lock().entry(variant).or_insert_with(|| Arc::new(self.generate(request, variant))).clone()
        };
        let code =
            Some(variant(true)).filter(|code| code.interface.suits(request.symbols)).unwrap_or_else(|| variant(false));
        let grid = request.source.target.fold_grid(request.size(&code.items).div_ceil(code.items_per_workgroup))?;
        Ok(Some(Launch { shader: code.shader.clone(), grid, args: code.interface.args(request.symbols) }))
    }

    fn generate(&self, request: Request, variant: Variant) -> Code {
        let mut emitter = Emitter::new(request, true);
        let index_type = emitter.index_type();
        emitter.line(&format!("{index_type} workgroup = gl_WorkGroupID.x + gl_WorkGroupID.y * gl_NumWorkGroups.x;"));
        let frame = match (&self.rows, &self.transposition) {
            (Some(rows), _) => rows.emit(self, &mut emitter, variant),
            (None, Some(transposition)) => transposition.emit(self, &mut emitter, variant),
            (None, None) => self.emit_elementwise(&mut emitter, variant),
        };
        let source = format!(
            "{EXTENSIONS}{}layout(local_size_x = {}) in;\nlayout(set = 0, binding = 0) uniform Args {{\n{}}} args;\n{}\
             void main() {{\n{}}}\n",
            request.source.target.dialect().macros(),
            frame.threads,
            emitter.interface.declarations(),
            emitter.preamble(&emitter.body),
            emitter.body,
        );
        let shader = Shader::new(&frame.name, source, frame.subgroup_size);
        Code {
            shader,
            interface: emitter.interface,
            items: frame.items,
            items_per_workgroup: frame.items_per_workgroup,
        }
    }

    fn emit_elementwise(&self, emitter: &mut Emitter, variant: Variant) -> Frame {
        let lanes = lanes(emitter, variant.quads, &self.count);
        let (index_type, count, width) = (emitter.index_type(), emitter.size(&self.count), lanes.len() as u64);
        emitter.line(&format!(
            "{index_type} at = (workgroup * {ELEMENTWISE_THREADS}u + gl_LocalInvocationIndex) * {width}u;"
        ));
        emitter.line(&format!("if (at >= {count}) return;"));
        self.emit_results(emitter, lanes.iter().map(|&lane| Index::variable("at", lane, &self.count)));
        Frame {
            name: format!("elementwise x{width}"),
            threads: ELEMENTWISE_THREADS,
            subgroup_size: None,
            items: self.count.clone(),
            items_per_workgroup: ELEMENTWISE_THREADS * width,
        }
    }

    /// Computes and stores the group's element at each lane's position.
    fn emit_results(&self, emitter: &mut Emitter, positions: impl Iterator<Item = Index>) {
        let results = self.results(emitter, positions);
        self.store(emitter, &results);
    }

    fn store(&self, emitter: &mut Emitter, results: &[(Index, String)]) {
        let source = emitter.request.source;
        emitter.store(source.primitive(source.kernel.root).dtype, results);
    }

    /// Each lane's place in the result, and its element.
    fn results(&self, emitter: &mut Emitter, positions: impl Iterator<Item = Index>) -> Vec<(Index, String)> {
        let id: PrimitiveId = emitter.request.source.kernel.root;
        let root = emitter.request.source.primitive(id);
        let result = |(lane, position): (usize, Index)| {
            emitter.lane = lane;
            match &root.op {
                Op::Assemble(parts) => {
                    let (source, place) = &parts[self.part];
                    (emitter.locate(place, &position), emitter.read(source, &position))
                }
                _ => (position.clone(), emitter.element(id, &position)),
            }
        };
        positions.enumerate().map(result).collect()
    }
}

/// The lanes of a thread that steps along `size` elements.
fn lanes(emitter: &mut Emitter, quads: bool, size: &Dim) -> Vec<Option<usize>> {
    if quads && emitter.assume_multiples(&[size]) { (0..4).map(Some).collect() } else { vec![None] }
}
