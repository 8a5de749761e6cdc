//! Names the well-known computations that ended up in one kernel, for reports.

use super::Kernel;
use crate::primitive::{Function, Op, Primitive, Reduction};

impl Kernel {
    pub fn names(&self, primitives: &[Primitive]) -> Vec<&'static str> {
        let count = |test: &dyn Fn(&Op) -> bool| self.members().filter(|id| test(&primitives[id.0].op)).count();
        let maps = |wanted| count(&|op| matches!(op, Op::Map(function, _) if *function == wanted));
        let reductions = |wanted| count(&|op| matches!(op, Op::Reduce { reduction, .. } if *reduction == wanted));
        let has = |function| maps(function) > 0;
        let scales_rows = self.groups[0].rows.as_ref().is_some_and(|rows| !rows.root_is_reduced);
        let sums = if scales_rows { reductions(Reduction::Sum) } else { 0 };
        let products = maps(Function::Mul);
        let has_gate = (has(Function::Erf) && products >= 2) || (has(Function::Tanh) && products >= 5);
        let decodes = count(&|op| matches!(op, Op::Append(append) if append.decode.is_some()));
        let takes_norm = count(&|op| op.as_product().is_some_and(|product| product.prologue.is_some())) > 0;
        let found = [
            ("Attention", count(&|op| matches!(op, Op::Attention(_))) + decodes > 0),
            ("GroupNorm", count(&|op| matches!(op, Op::GroupNorm { .. })) > 0),
            ("SqueezeExcite", count(&|op| matches!(op, Op::Excitation(_))) > 0),
            ("LayerNorm", sums >= 2 && has(Function::Sqrt)),
            ("RmsNorm", takes_norm || (sums == 1 && has(Function::Sqrt) && has(Function::Add))),
            ("PairedProducts", self.groups[0].partner.is_some()),
            ("ChainedProducts", self.groups[0].feeder.is_some()),
            ("Softmax", sums >= 1 && reductions(Reduction::Max) >= 1 && has(Function::Exp)),
            ("Gelu", has_gate && has(Function::Add)),
        ];
        found.into_iter().filter_map(|(name, is_found)| is_found.then_some(name)).collect()
    }
}
