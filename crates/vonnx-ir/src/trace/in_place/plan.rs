//! Chooses the tensors that are made inside an assembly's memory.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::band::Band;
use crate::primitive::{Function, Layout, Op, Primitive, PrimitiveId, Readers, View};
use crate::symbolic::Dim;
use crate::trace::Stage;

/// A smaller tensor's copy costs nothing, and its product may need the kernel for few rows, which cannot write a band.
const FEWEST_ELEMENTS: i64 = 1 << 12;
/// Writers of one buffer run in turn. That matters little to kernels this large, or to a part that others wait for.
const FILLS_THE_DEVICE: i64 = 1 << 18;

#[derive(Default)]
pub(super) struct Plan {
    /// The assembly in whose memory a primitive lies, and where. That assembly is listed too.
    pub places: HashMap<PrimitiveId, (PrimitiveId, Band)>,
    /// The offsets in each such memory of the parts that need no copy.
    pub filled: HashSet<(PrimitiveId, Dim)>,
}

struct Planner<'a> {
    stage: &'a Stage,
    readers: Readers<'a>,
    follows_product: Vec<bool>,
    /// Where each part of the assemblies so far goes.
    parts: HashMap<&'a View, (PrimitiveId, Band)>,
    plan: Plan,
}

impl Plan {
    pub fn new(stage: &Stage) -> Plan {
        let count = stage.primitives.len();
        let readers = Readers::new(&stage.primitives, stage.exports.iter().map(|export| export.id));
        let mut assemblies = Vec::new();
        for (index, Primitive { op, .. }) in stage.primitives.iter().enumerate().rev() {
            let id = PrimitiveId(index);
            // An export may be in the host's memory, which is slow to read.
            if let Op::Assemble(parts) = op
                && !readers.of(id).is_empty()
                && !readers.is_exported(id)
            {
                assemblies.extend((parts.len() > 1).then_some((id, parts)));
            }
        }
        let mut follows_product = Vec::with_capacity(count);
        for Primitive { op, count, .. } in &stage.primitives {
            let follows = |view: &View| follows_product[view.id.0] && stage.primitives[view.id.0].count == *count;
            follows_product.push(if let Op::Map(_, x) = op {
                x.iter().any(follows)
            } else {
                op.as_product().is_some()
            });
        }
        let mut planner = Planner { stage, readers, follows_product, parts: HashMap::new(), plan: Plan::default() };
        assemblies.sort_by_cached_key(|(id, _)| std::cmp::Reverse(planner.typical_count(*id)));
        for (id, parts) in assemblies {
            planner.assembly(id, parts);
        }
        planner.plan
    }
}

/// The rows of the matrix whose columns an assembly's parts share out.
fn rows(parts: &[(View, Layout)]) -> Dim {
    parts[0].1.runs().into_iter().next().filter(|(_, stride)| *stride != 1).map_or(Dim::ONE, |(rows, _)| rows)
}

/// The place of each part.
pub(super) fn bands(parts: &[(View, Layout)]) -> Option<Vec<Band>> {
    let rows = rows(parts);
    parts.iter().map(|(_, place)| Band::of(place, &rows)).collect()
}

impl<'a> Planner<'a> {
    /// Larger assemblies have come before, so it may be a part of one, or be a run of its parts.
    fn assembly(&mut self, id: PrimitiveId, parts: &'a [(View, Layout)]) -> Option<()> {
        let bands = bands(parts)?;
        let width = self.stage.primitives[id.0].count.exact_div(&bands[0].rows)?;
        let own = Band { width, offset: Dim::ZERO, ..bands[0].clone() };
        let known = self.plan.places.get(&id).cloned().or_else(|| self.among_known_parts(id, parts, &bands, &own));
        let (whole, base) = known.unwrap_or((id, own));
        self.plan.places.insert(id, (whole, base.clone()));

        let mut by_source = BTreeMap::<PrimitiveId, Vec<(&View, Band)>>::new();
        for ((source, _), band) in parts.iter().zip(bands) {
            let band = Band { offset: band.offset + &base.offset, pitch: base.pitch.clone(), ..band };
            self.parts.entry(source).or_insert((whole, band.clone()));
            by_source.entry(source.id).or_default().push((source, band));
        }
        for (source, pieces) in by_source {
            let is_free = pieces.iter().all(|(_, band)| !self.plan.filled.contains(&(whole, band.offset.clone())));
            let is_wanted = is_free && self.gains(source, id, source == parts[0].0.id, &base.rows);
            let band = is_wanted.then(|| self.intact(source, &pieces)).flatten();
            if let Some(band) = band.filter(|band| self.may_move(source, band)) {
                self.plan.places.insert(source, (whole, band));
                // An assembly's own parts are seen to when its turn comes.
                if !matches!(self.stage.primitives[source.0].op, Op::Assemble(_)) {
                    self.plan.filled.extend(pieces.into_iter().map(|(_, band)| (whole, band.offset)));
                }
            }
        }
        Some(())
    }

    /// Its place, if a larger assembly has the same parts side by side, as in a dense block.
    fn among_known_parts(
        &self,
        id: PrimitiveId,
        parts: &[(View, Layout)],
        bands: &[Band],
        own: &Band,
    ) -> Option<(PrimitiveId, Band)> {
        let implied = |((source, _), band): (&(View, Layout), &Band)| {
            let (whole, known) = self.parts.get(source).filter(|(_, known)| known.rows == own.rows)?;
            Some((*whole, &known.offset - &band.offset, known.pitch.clone()))
        };
        let mut places = parts.iter().zip(bands).map(implied);
        let first = places.next()??;
        places.all(|place| place.as_ref() == Some(&first)).then_some(())?;
        let (whole, offset, pitch) = first;
        Some((whole, Band { offset, pitch, ..own.clone() })).filter(|(_, band)| self.may_move(id, band))
    }

    /// Whether a copy is saved. The assembly's own kernel computes a map that only it reads, and its newest product.
    fn gains(&self, source: PrimitiveId, assembly: PrimitiveId, is_newest: bool, own_rows: &Dim) -> bool {
        let is_shared = self.readers.of(source).iter().any(|(reader, _)| *reader != assembly);
        let count = self.typical_count(source);
        match &self.stage.primitives[source.0].op {
            Op::Assemble(parts) => parts.len() > 1 && bands(parts).is_some() && rows(parts) == *own_rows,
            Op::Map(Function::Store, _) => false,
            Op::Map(..) | Op::Take { .. } | Op::Product(_) if is_shared => count >= FEWEST_ELEMENTS,
            _ => self.follows_product[source.0] && !is_newest && count >= FILLS_THE_DEVICE,
        }
    }

    /// The band of a primitive whose every element is in these parts, and in its own order. A Split may have cut it.
    fn intact(&self, id: PrimitiveId, pieces: &[(&View, Band)]) -> Option<Band> {
        let width = pieces.iter().fold(Dim::ZERO, |width, (_, band)| width + &band.width);
        let (source, place) = &pieces[0];
        let offset = &place.offset - &source.layout.offset;
        let lines_up = |(source, place): &(&View, Band)| {
            let is_in_order = |own: Band| own.rows == 1 || own.pitch == width;
            Band::of(&source.layout, &place.rows).is_some_and(is_in_order)
                && &place.offset - &source.layout.offset == offset
        };
        let is_intact = &width * &place.rows == self.stage.primitives[id.0].count && pieces.iter().all(lines_up);
        is_intact.then(|| Band { width, offset, ..place.clone() })
    }

    fn may_move(&self, id: PrimitiveId, band: &Band) -> bool {
        let is_served = |(reader, view): &(PrimitiveId, &View)| band.serves(&self.stage.primitives[reader.0].op, view);
        let is_taken = self.readers.is_exported(id) || self.plan.places.contains_key(&id);
        !is_taken && band.is_aligned() && self.readers.of(id).iter().all(is_served)
    }

    fn typical_count(&self, id: PrimitiveId) -> i64 {
        self.stage.primitives[id.0].count.eval(&self.stage.typical_symbols)
    }
}
