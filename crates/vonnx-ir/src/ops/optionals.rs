//! Optional values. One that holds something is that thing; see [`crate::container`] for the others.

use super::call::required;
use super::prelude::*;
use super::sequences::filled;
use crate::container::Container;

pub(super) const OPERATORS: &[Operator] = &[
    operator("Optional", 0..=1, optional_types, |b, call| match call.optional(0) {
        Some(element) => Ok(vec![element.clone()]),
        None => filled(b, Container::Nothing, element_type(call)?),
    })
    .on_containers(),
    operator("OptionalGetElement", 1..=1, same_type, |_, call| {
        ensure!(has_element(call), "its input is empty");
        Ok(call.all_inputs())
    })
    .on_containers(),
    operator(
        "OptionalHasElement",
        0..=1,
        |_| Ok(vec![DType::Bool]),
        |b, call| Ok(vec![b.full(DType::Bool, &[], i64::from(has_element(call)))?]),
    )
    .on_containers(),
];

/// Importers give the attribute as the type of the innermost elements.
fn element_type(node: &Node) -> Result<DType> {
    required(node.dtype_attribute("type")?, "type")
}

fn optional_types(site: &Site) -> Result<Vec<DType>> {
    Ok(vec![if site.has_input(0) { site.dtype(0) } else { element_type(site)? }])
}

fn has_element(call: &Call) -> bool {
    call.optional(0).is_some_and(|x| Container::of_rank(x.rank()) != Some(Container::Nothing))
}
