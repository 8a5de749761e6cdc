//! What the scheduler needs to know of how a primitive comes about.

use super::access::{is_whole, repeats_rows};
use crate::DType;
use crate::primitive::{Op, Primitive, PrimitiveId, View};

/// The most operations that are repeated in every reader rather than stored.
const MAX_FREE_COST: u32 = 48;
/// Dequantising takes no more operations than this.
const MAX_FROM_BYTES: u32 = 8;

/// What follows from a primitive's operands.
#[derive(Clone, Copy, Default)]
pub(super) struct Traits {
    /// If it reads no memory: how many operations it takes.
    pub free_cost: Option<u32>,
    /// The reduction that it is, or is an elementwise function of.
    pub reduction: Option<PrimitiveId>,
    /// It is a product, or an elementwise function of one.
    pub follows_product: bool,
    /// It is an elementwise function whose results are bytes.
    pub is_byte: bool,
    /// If it is a short, cheap, elementwise function of one tensor of bytes: how many operations it takes.
    pub from_bytes: Option<u32>,
    /// How many reductions have been spread back over its rows, one after another.
    pub passes: u32,
    /// The last of those.
    pub spread: Option<PrimitiveId>,
}

impl Traits {
    /// Of the primitive after those that `earlier` describes.
    pub fn next(primitives: &[Primitive], earlier: &[Traits]) -> Traits {
        match &primitives[earlier.len()].op {
            Op::Iota => Traits { free_cost: Some(1), ..Traits::default() },
            Op::Literal(elements) if elements.len() == 1 => Traits { free_cost: Some(0), ..Traits::default() },
            Op::Reduce { .. } => Traits { reduction: Some(PrimitiveId(earlier.len())), ..Traits::default() },
            Op::Product(_) | Op::GroupNorm { .. } | Op::Excitation(_) => {
                Traits { follows_product: true, ..Traits::default() }
            }
            Op::Map(function, operands) => {
                let cost: Option<u32> = operands.iter().map(|view| earlier[view.id.0].free_cost).sum();
                let whole = || operands.iter().filter(|view| is_whole(primitives, view)).map(|view| earlier[view.id.0]);
                let spreads = |view: &View| {
                    let reduction = earlier[view.id.0].reduction?;
                    repeats_rows(&view.layout, &primitives[view.id.0].count).map(|_| reduction)
                };
                let spread = operands.iter().find_map(spreads);
                let passes = whole().map(|traits| traits.passes).max().unwrap_or(0);
                let is_byte = |id: usize| matches!(primitives[id].dtype, DType::I8 | DType::U8);
                let is_tensor = |view: &&View| is_whole(primitives, view) && earlier[view.id.0].free_cost != Some(0);
                let from_bytes = match operands.iter().filter(is_tensor).collect::<Vec<_>>()[..] {
                    _ if function.is_costly() || is_byte(earlier.len()) => None,
                    [only] if is_byte(only.id.0) => Some(1),
                    [only] => earlier[only.id.0].from_bytes.map(|count| count + 1),
                    _ => None,
                };
                Traits {
                    from_bytes: from_bytes.filter(|&count| count <= MAX_FROM_BYTES),
                    passes: passes + u32::from(spread.is_some()),
                    spread: spread.or_else(|| whole().find_map(|traits| traits.spread)),
                    free_cost: cost.map(|cost| cost + 1).filter(|&cost| cost <= MAX_FREE_COST && !function.is_costly()),
                    reduction: whole().find_map(|traits| traits.reduction),
                    // Bytes are the best place to store a chain, so it ends there.
                    follows_product: whole().any(|traits| traits.follows_product && !traits.is_byte),
                    is_byte: is_byte(earlier.len()),
                }
            }
            Op::Input(_) | Op::Weight(_) | Op::Literal(_) | Op::Take { .. } | Op::Assemble(_) => Traits::default(),
            Op::Attention(_) | Op::Routine(..) | Op::Append(_) | Op::Updated { .. } => Traits::default(),
        }
    }
}
