//! Which groups can run as the epilogue of a product or a group norm, which is then their *anchor*.

use super::Fuser;
use crate::DType;
use crate::miss::{Match, Mismatch};
use crate::patterns::gated_pair;
use crate::primitive::{Op, Product};
use crate::schedule::Group;
use crate::schedule::access::{Access, Use};

const MOST_UNSCATTERED_ROWS: i64 = 16;

impl Fuser<'_> {
    /// Whether the kernel of `op` can compute the one group that makes all these uses of it.
    pub(super) fn takes_epilogue(&self, op: &Op, uses: &[Use]) -> Match<()> {
        let (root, group) = &self.groups[uses[0].group];
        let root = self.primitive(*root);
        let is_elementwise = matches!(root.op, Op::Map(..)) || self.fills_first_part(op, uses);
        if !is_elementwise || !can_store(op, root.dtype) || group.rows.is_some() {
            return Err(Mismatch::Unrelated);
        }
        self.can_anchor(op, root.dtype, group, uses)
    }

    /// Whether a product's kernel can run the group as its epilogue, alone or as one of a pair.
    fn can_anchor(&self, op: &Op, result: DType, group: &Group, uses: &[Use]) -> Match<()> {
        let is_aligned = uses.iter().all(|each| each.access == Access::Root);
        let anchor = group.anchor.map(|id| self.primitive(id).op.as_product());
        let half = |each: &Use| if let Access::Half { columns, .. } = each.access { Some(columns) } else { None };
        match (anchor, op.as_product(), &uses.iter().map(half).collect::<Vec<_>>()[..]) {
            (None, ..) if is_aligned => Ok(()),
            _ if result.is_integer() || op.operands()[0].dtype.is_integer() => Err(Mismatch::Unrelated),
            _ if group.scatter.is_some() => Err(Mismatch::Unrelated),
            (None, Some(product), _)
                if matches!(uses, [Use { access: Access::Moved(_), .. }]) && self.may_scatter(product) =>
            {
                Ok(())
            }
            (None, Some(product), &[Some(first), Some(second)]) if first == second => {
                gated_pair::of_halves(product, first)
            }
            (Some(Some(first)), Some(second), _) if is_aligned && group.partner.is_none() => {
                gated_pair::of_two(first, second)
            }
            _ => Err(Mismatch::Unrelated),
        }
    }

    /// The kernel for few rows stores them only in order, and is worth more than a copy of so few.
    fn may_scatter(&self, product: &Product) -> bool {
        let rows = product.patches.is_none().then(|| product.left.values.shape()[2].eval(&self.stage.typical_symbols));
        let is_in_eights = product.columns().fixed().is_some_and(|columns| columns % 8 == 0);
        is_in_eights && product.is_plain() && rows.is_none_or(|rows| rows > MOST_UNSCATTERED_ROWS)
    }

    /// Whether a product's rows are those of an assembly's first part, so that it can write them in their place.
    fn fills_first_part(&self, product: &Op, uses: &[Use]) -> bool {
        let (index, (root, group)) = (uses[0].group, &self.groups[uses[0].group]);
        let (Op::Product(product), Op::Assemble(parts)) = (product, &self.primitive(*root).op) else { return false };
        // The kernel for few rows writes only whole results.
        if !product.is_plain() {
            return false;
        }
        let is_first = index == 0 || self.groups[index - 1].0 != *root;
        let is_alone = group.anchor.is_none() && uses.iter().all(|each| each.access == Access::Root);
        is_first && is_alone && parts[0].1.pitch_of_rows(product.columns()).is_some()
    }
}

/// Whether the kernels of a product or a group norm can store results of this type.
fn can_store(op: &Op, result: DType) -> bool {
    let input = op.operands()[0].dtype;
    match result {
        DType::F16 | DType::F32 => true,
        DType::BF16 => input != DType::F16,
        // The kernel for few rows stores only floats, and is the only one for a prologue.
        DType::I8 | DType::U8 => {
            op.as_product().is_some_and(|of| of.prologue.is_none() && of.right.format.blocks().is_none())
        }
        DType::I32 => input.is_integer(),
        _ => false,
    }
}
