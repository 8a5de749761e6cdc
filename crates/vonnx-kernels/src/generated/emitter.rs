//! Writes the statements that compute a primitive's element at a position.

use std::collections::{BTreeSet, HashMap};

use vonnx_ir::DType;
use vonnx_ir::primitive::{Element, Op, Pick, PrimitiveId, View};
use vonnx_ir::symbolic::Dim;

use super::fields::{Field, Interface};
use super::index::Index;
use super::loads_ahead::QuadLoad;
use super::types::{decode, encode, scalar, storage};
use super::{Request, element_bytes, functions};
use crate::{OUTPUT, operand};

#[derive(Clone, Copy)]
pub(super) struct Options {
    /// Indices take 64 bits.
    pub wide: bool,
    /// Fixed sizes are constants, which makes dividing by them cheap, but the shader serves no other sizes.
    pub bakes_sizes: bool,
}

/// What has been computed in the enclosing blocks.
#[derive(Clone, Default)]
pub(super) struct Scope {
    expressions: HashMap<String, String>,
    elements: HashMap<(PrimitiveId, Index), String>,
}

pub(super) struct Emitter<'a> {
    pub request: Request<'a>,
    pub options: Options,
    pub interface: Interface,
    pub body: String,
    pub scope: Scope,
    /// For a reduction or a product, whose code is elsewhere: the variable that holds each lane's result.
    pub results: HashMap<PrimitiveId, Vec<String>>,
    /// The same for the second half of the columns of a product that is read by halves.
    pub second_half: Option<(PrimitiveId, Vec<String>)>,
    pub lane: usize,
    pub quad_loads: Vec<QuadLoad>,
    declarations: BTreeSet<String>,
    variables: usize,
}

impl<'a> Emitter<'a> {
    pub fn new(request: Request<'a>, bakes_sizes: bool) -> Emitter<'a> {
        Emitter {
            request,
            options: Options { wide: request.wide, bakes_sizes },
            interface: Interface::default(),
            body: String::new(),
            scope: Scope::default(),
            results: HashMap::new(),
            second_half: None,
            lane: 0,
            quad_loads: Vec::new(),
            declarations: BTreeSet::new(),
            variables: 0,
        }
    }

    /// The types and functions that the body uses.
    pub fn preamble(&self, body: &str) -> String {
        let library = functions::library(body);
        self.declarations.iter().fold(library, |text, declaration| text + declaration + "\n")
    }

    pub fn declare(&mut self, declaration: String) {
        self.declarations.insert(declaration);
    }

    pub fn line(&mut self, statement: &str) {
        self.body.extend(["    ", statement, "\n"]);
    }

    /// A new variable, which may be assigned to.
    pub fn variable(&mut self, glsl_type: &str, expression: &str) -> String {
        self.variables += 1;
        let name = format!("v{}", self.variables);
        self.line(&format!("{glsl_type} {name} = {expression};"));
        name
    }

    /// A variable that holds an expression, shared with earlier uses of it.
    pub fn bind(&mut self, glsl_type: &str, expression: String) -> String {
        if expression.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return expression;
        }
        if let Some(name) = self.scope.expressions.get(&expression) {
            return name.clone();
        }
        let name = self.variable(glsl_type, &expression);
        self.scope.expressions.insert(expression, name.clone());
        name
    }

    /// The element of a view at a row-major position.
    pub fn read(&mut self, view: &View, position: &Index) -> String {
        let index = self.locate(view.layout(), position);
        self.element(view.id(), &index)
    }

    /// Makes `variable` what is [read](Self::read) there from now on.
    pub fn assume(&mut self, view: &View, position: &Index, variable: String) {
        let index = self.locate(view.layout(), position);
        self.scope.elements.insert((view.id(), index), variable);
    }

    pub fn element(&mut self, id: PrimitiveId, index: &Index) -> String {
        let second_half = self.second_half.as_ref().filter(|(product, _)| *product == id && index.has_offset());
        if let Some(lanes) = second_half.map(|(_, lanes)| lanes).or(self.results.get(&id)) {
            return lanes[self.lane % lanes.len()].clone();
        }
        let key = (id, index.clone());
        if let Some(name) = self.scope.elements.get(&key) {
            return name.clone();
        }
        let source = self.request.source;
        let primitive = source.primitive(id);
        let expression = match &primitive.op {
            Op::Literal(elements) if elements.len() == 1 => self.constant(primitive.dtype, &elements[0]),
            _ if source.stored[id.0] && id != source.kernel.root => self.load(id, index),
            Op::Iota => format!("{}({})", scalar(primitive.dtype), self.position(index)),
            Op::Map(function, operands) => self.map(*function, primitive.dtype, operands, index),
            Op::Take { source, picks } => {
                let index = self.pick(source, picks, index);
                self.element(source.id(), &index)
            }
            other => unreachable!("the schedule does not inline {other:?} here"),
        };
        let name = self.bind(scalar(primitive.dtype), expression);
        self.scope.elements.insert(key, name.clone());
        name
    }

    /// Floats are arguments, so that layers which differ only in a scale share a shader.
    pub fn constant(&mut self, dtype: DType, element: &Element) -> String {
        let field = match (element, element.as_f64()) {
            (Element::Float(bits), _) if *bits == 0 || *bits == 1f64.to_bits() => format!("{}", f64::from_bits(*bits)),
            (Element::Float(bits), _) if dtype == DType::F64 => {
                format!("uint64BitsToDouble({})", self.interface.field(Field::Uint64((*bits as i64).into())))
            }
            (Element::Float(bits), _) => self.interface.field(Field::Float((f64::from_bits(*bits) as f32).to_bits())),
            (Element::Int(dim), _) => match dim.fixed().filter(|_| self.options.bakes_sizes && dtype.bits() > 8) {
                Some(value) => format!("{}ul", value as u64),
                None if dtype.bits() == 64 => self.interface.field(Field::Uint64(dim.clone())),
                None => self.interface.field(Field::Uint(dim.clone())),
            },
        };
        format!("{}({field})", scalar(dtype))
    }

    /// Where in its source a gather finds the element for a position.
    pub fn pick(&mut self, source: &View, picks: &[Pick], position: &Index) -> Index {
        let mut index = self.locate(source.layout(), position);
        for pick in picks {
            let (wanted, signed) = (self.read(&pick.index, position), scalar(pick.index.dtype()));
            let (unsigned, last) = (self.index_type(), self.size(&(&pick.extent - 1)));
            let clamped = match self.options.wide || pick.index.dtype() == DType::I64 {
                true => format!("{unsigned}(clamp(int64_t({wanted}), 0l, int64_t({last})))"),
                false => format!("{unsigned}(clamp({wanted}, 0, {signed}({last})))"),
            };
            index = index.plus(Index::variable(&self.bind(unsigned, clamped), None, &pick.extent), &pick.stride);
        }
        index
    }

    fn load(&mut self, id: PrimitiveId, index: &Index) -> String {
        let dtype = self.request.source.primitive(id).dtype;
        let slot = *self.request.slots.get(&id).expect("stored operands have slots");
        let (base, lane) =
            self.split_lane(index, &Dim::ZERO).map_or((index.clone(), None), |(base, lane)| (base, Some(lane)));
        let wide = storage(dtype, lane.is_some()).wide;
        let place = self.place(operand(slot), dtype, &base, lane.is_some());
        let loaded = self.bind(wide, format!("{wide}({place})"));
        if lane == Some(0) {
            let address = self.address(operand(slot), dtype, &base);
            self.quad_loads.push(QuadLoad { variable: loaded.clone(), dtype, address });
        }
        decode(dtype, &lane.map_or(loaded.clone(), |lane| format!("{loaded}[{lane}]")))
    }

    /// Stores one value for each lane in the kernel's result.
    pub fn store(&mut self, dtype: DType, lanes: &[(Index, String)]) {
        let target = self.request.source.target;
        let encoded = |value: &String| encode(dtype, value, target);
        if let Some((base, _)) = self.split_lane(&lanes[0].0, &Dim::ZERO) {
            let (types, place) = (storage(dtype, true), self.place(OUTPUT, dtype, &base, true));
            let values: Vec<String> = lanes.iter().map(|(_, value)| encoded(value)).collect();
            return self.line(&format!("{place} = {}({}({}));", types.narrow, types.wide, values.join(", ")));
        }
        for (index, value) in lanes {
            let place = self.place(OUTPUT, dtype, index, false);
            self.line(&format!("{place} = {}({});", storage(dtype, false).narrow, encoded(value)));
        }
    }

    /// One element, or four, in the memory of a slot.
    fn place(&mut self, slot: u32, dtype: DType, index: &Index, quad: bool) -> String {
        let (narrow, bytes) = (storage(dtype, quad).narrow, element_bytes(dtype));
        let access = if slot == OUTPUT { "writeonly" } else { "readonly" };
        let alignment = if quad { (4 * bytes).min(16) } else { bytes };
        let block = format!("e_{access}_{narrow}");
        self.declare(format!(
            "layout(buffer_reference, buffer_reference_align = {alignment}) restrict {access} buffer {block} {{ {narrow} value; }};"
        ));
        format!("{block}({}).value", self.address(slot, dtype, index))
    }

    fn address(&mut self, slot: u32, dtype: DType, index: &Index) -> String {
        let (pointer, position) = (self.interface.field(Field::Pointer(slot)), self.position(index));
        format!("{pointer} + uint64_t({position}) * {}ul", element_bytes(dtype))
    }
}
