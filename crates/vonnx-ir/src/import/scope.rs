//! What names mean at one place in a model: values, operator sets, and the attributes of a function call.

use std::collections::HashMap;

use bytes::Bytes;

use super::limits::Budget;
use super::proto;
use super::wire::{decode, decode_all};
use crate::ValueId;

/// The version of each imported domain.
pub type Opsets = HashMap<String, i64>;

/// Encoded attributes by name.
pub type Attributes = HashMap<String, Bytes>;

/// Domain, name and overload.
pub type FunctionKey = (String, String, String);

pub struct Function {
    pub proto: proto::Function,
    pub opsets: Opsets,
    pub defaults: Attributes,
}

/// A call that is being inlined.
pub struct Call<'a> {
    pub function: &'a Function,
    pub arguments: Attributes,
    pub caller: &'a Scope<'a>,
}

/// The body of a graph or of an inlined function.
pub struct Scope<'a> {
    /// How deeply the graph that owns these values is nested.
    pub level: usize,
    /// `None` is an optional input that a function's caller left out.
    pub names: HashMap<String, Option<ValueId>>,
    /// The scope around a subgraph. A function's body sees no outer names.
    pub outer: Option<&'a Scope<'a>>,
    pub call: Option<&'a Call<'a>>,
    /// Goes before the names of values and nodes, to tell the calls of a function apart.
    pub prefix: String,
}

impl Scope<'_> {
    /// The level that owns a name, and its value there.
    pub fn find(&self, name: &str) -> Option<(usize, Option<ValueId>)> {
        std::iter::successors(Some(self), |scope| scope.outer)
            .find_map(|scope| Some((scope.level, *scope.names.get(name)?)))
    }

    pub fn define(&mut self, name: &str, value: Option<ValueId>) -> Result<(), String> {
        match self.names.insert(name.to_owned(), value) {
            None => Ok(()),
            Some(_) => Err(format!("the value {name:?} is defined twice")),
        }
    }

    pub fn is_inside(&self, function: &Function) -> bool {
        std::iter::successors(self.call, |call| call.caller.call).any(|call| std::ptr::eq(call.function, function))
    }

    /// Follows a reference to a function's attribute, to its value and the scope in which that was written.
    /// `None` when the caller gave none and there is no default.
    pub fn dereference(
        &self,
        attribute: proto::Attribute,
        budget: &mut Budget,
    ) -> Result<Option<(proto::Attribute, &Scope<'_>)>, String> {
        let name = &attribute.ref_attr_name;
        if name.is_empty() {
            return Ok(Some((attribute, self)));
        }
        let call = self.call.ok_or_else(|| format!("it refers to the attribute {name:?} outside any function"))?;
        if let Some(argument) = call.arguments.get(name)
            && let Some(found) = call.caller.dereference(decode(argument, budget)?, budget)?
        {
            return Ok(Some(found));
        }
        call.function.defaults.get(name).map(|default| Ok((decode(default, budget)?, self))).transpose()
    }
}

pub fn canonical_domain(domain: String) -> String {
    if domain == "ai.onnx" { String::new() } else { domain }
}

pub fn opsets(imports: &[Bytes], budget: &mut Budget) -> Result<Opsets, String> {
    let imports = decode_all::<proto::OperatorSetId>(imports, budget)?;
    Ok(imports.into_iter().map(|import| (canonical_domain(import.domain), import.version)).collect())
}

pub fn attributes(encoded: &[Bytes], budget: &mut Budget) -> Result<Attributes, String> {
    encoded.iter().map(|bytes| Ok((decode::<proto::Attribute>(bytes, budget)?.name, bytes.clone()))).collect()
}

pub fn functions(encoded: &[Bytes], budget: &mut Budget) -> Result<HashMap<FunctionKey, Function>, String> {
    let mut functions = HashMap::new();
    for proto in decode_all::<proto::Function>(encoded, budget)? {
        let key = (canonical_domain(proto.domain.clone()), proto.name.clone(), proto.overload.clone());
        let (opsets, defaults) = (opsets(&proto.opset_import, budget)?, attributes(&proto.attribute_proto, budget)?);
        if let Some(earlier) = functions.insert(key, Function { proto, opsets, defaults }) {
            return Err(format!("the function {:?} is defined twice", earlier.proto.name));
        }
    }
    Ok(functions)
}
