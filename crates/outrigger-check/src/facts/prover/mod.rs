//! Proves that a sum of values is not negative at a place.
//!
//! It takes the newest unknown in the sum, and replaces it by a bound: from a dominating branch, from its own definition,
//! by each case of a select or a phi, or by its range. The search has a fixed depth and a fixed number of steps.

mod strategies;

use smallvec::SmallVec;

use super::edges::Outcome;
use super::linear::{Atom, Linear, Part};
use super::sums::Sums;
use super::{FactIndex, Facts, Kind, Relation, RelationKind};
use crate::artifact::RegionId;
use crate::code::{BlockId, JUNK, Value};
use crate::machine::mask;

const MAX_STEPS: u32 = 3000;

/// Most proofs are short, and one wrong turn can take many steps. So the search is repeated to these depths.
const DEPTHS: [u32; 3] = [3, 7, 14];

/// Caps the operands of a phi, and the like.
const MAX_CASES: usize = 8;

/// How many of the nearest relations are tried for one unknown: few at first, and more if that fails.
const WIDTHS: [usize; 2] = [8, 64];

/// How many of the branches above a block are tried for one that cannot go its way.
const MAX_BRANCHES: usize = 32;

/// Sums that are not negative.
type Inequalities = SmallVec<[Linear; 2]>;

/// None, if one was too large to make.
fn all<const N: usize>(sums: [Option<Linear>; N]) -> Inequalities {
    sums.into_iter().collect::<Option<_>>().unwrap_or_default()
}

pub(crate) struct Prover<'a> {
    facts: &'a Facts<'a>,
    pub sums: Sums<'a>,
    /// `None` to trust no branch, as speculation does not.
    index: Option<&'a FactIndex>,
    block: BlockId,
    assumed: SmallVec<[Relation; 4]>,
    assumed_sums: Vec<Linear>,
    /// What has been used on the way to the present goal, and would only lead back to it.
    in_use: SmallVec<[(Relation, Atom); 4]>,
    /// Whose length `Linear::region_length` is, and in which generation.
    region: Option<(RegionId, Value)>,
    steps: u32,
    /// How much deeper the search may go, and whether it has wanted to.
    depth_left: u32,
    was_too_deep: bool,
    /// The same for relations.
    width: usize,
    was_too_wide: bool,
    /// Whether a failure may be for want of steps, or of an invariant for a loop.
    pub has_given_up: bool,
}

impl<'a> Prover<'a> {
    pub(crate) fn new(facts: &'a Facts<'a>, index: Option<&'a FactIndex>, block: BlockId) -> Self {
        Self {
            facts,
            sums: index.map_or(Sums { facts, decided: None }, |index| index.sums(facts)),
            index,
            block,
            assumed: SmallVec::new(),
            assumed_sums: Vec::new(),
            in_use: SmallVec::new(),
            region: None,
            steps: 0,
            depth_left: 0,
            was_too_deep: false,
            width: 0,
            was_too_wide: false,
            has_given_up: false,
        }
    }

    pub(crate) fn set_region(&mut self, region: RegionId, generation: Value) {
        self.region = Some((region, generation));
    }

    pub(crate) fn assume(&mut self, outcome: Outcome) {
        self.assumed.extend(self.facts.implied_by(outcome).relations);
    }

    /// Whether any of the goals is surely not negative. `None` stands for a sum that was too large to make.
    pub(crate) fn proves_any(&mut self, goals: &[Option<Linear>]) -> bool {
        self.deepening(|this| goals.iter().any(|goal| this.proves(goal.clone())))
            || self.deepening(|this| goals.iter().flatten().any(|goal| this.on_every_path(goal)))
    }

    /// Threading a jump copies a check, so that each path to a join has its own.
    fn on_every_path(&mut self, goal: &Linear) -> bool {
        let (facts, code) = (self.facts, self.facts.code);
        let newest = goal.terms.last().map_or(JUNK, |term| term.0.value);
        let above = facts.branches_above(self.block).take(MAX_BRANCHES).map(|(block, _)| block);
        let is_join = |&block: &BlockId| (2..=MAX_CASES).contains(&code.graph.predecessors.of(block).len());
        let mut joins = above.take_while(|&block| newest < code.ssa.first_values[block as usize]).filter(is_join);
        self.index.is_some()
            && joins.any(|join| {
                let mut ways_in =
                    code.graph.predecessors.of(join).iter().filter(|&&from| !code.dominators.dominates(join, from));
                ways_in.all(|&from| {
                    let search = |this: &mut Self| this.proves(Some(goal.clone())) || this.on_every_path(goal);
                    self.nested(|this| this.at(facts.edge(from, join), search))
                })
            })
    }

    /// Sums that equal a pointer's offset modulo 2^64, each in terms of a value that has been compared. Cranelift checks a
    /// 64-bit `index + 8`, which may have wrapped, and then adds the 8 to the address instead.
    pub(crate) fn offsets_from_checks(&mut self, pointer: Value) -> Vec<Linear> {
        let (facts, sums, mut offsets) = (self.facts, self.sums, Vec::new());
        let Some((index, constant)) = facts.index_and_constant(pointer) else { return offsets };
        let Some(&(newest, _)) = sums.of(index, 64).terms.last() else { return offsets };
        self.width = WIDTHS[1];
        for side in self.relations(newest.value).into_iter().flat_map(|relation| [relation.left, relation.right]) {
            let (rest, added) = facts.without_constant(side);
            if rest == index && facts.shape(side).kind.is_number() {
                offsets.extend(sums.of(side, 64).plus(constant.wrapping_sub(added)));
            }
        }
        offsets
    }

    /// Whether a guard never selects null here.
    pub(crate) fn proves_kept(&mut self, guard: Value) -> bool {
        self.deepening(|this| this.is_kept(guard))
    }

    /// Whether a branch on the way here cannot go as it would have to: one of the nearest, or one that tests constants.
    pub(crate) fn proves_unreachable(mut self) -> bool {
        let facts = self.facts;
        let is_constant = |value| facts.shape(value).as_number().constant().is_some();
        for (distance, (block, outcome)) in facts.branches_above(self.block).enumerate() {
            if facts.subject.budget.spend(1).is_err() {
                break;
            }
            let Some(outcome) = outcome else { continue };
            if distance >= MAX_BRANCHES
                && !facts.implied_by(outcome).relations.iter().any(|it| is_constant(it.left) && is_constant(it.right))
            {
                continue;
            }
            (self.block, self.steps) = (facts.code.dominators.parent(block), MAX_STEPS - MAX_STEPS / 16);
            if self.proves_impossible(outcome) {
                return true;
            }
        }
        false
    }

    pub(crate) fn proves_impossible(&mut self, (condition, is_set): Outcome) -> bool {
        self.deepening(|this| {
            let relations = this.facts.implied_by((condition, is_set)).relations;
            let needed = Vec::from_iter(relations.into_iter().flat_map(|relation| this.inequalities(relation)));
            let is_negative = |sum: &Linear| sum.times(-1)?.plus(-1);
            needed.iter().any(|sum| this.proves(is_negative(sum))) || this.holds((condition, !is_set))
        })
    }

    fn deepening(&mut self, search: impl Fn(&mut Self) -> bool) -> bool {
        for width in WIDTHS {
            (self.width, self.was_too_wide) = (width, false);
            for depth in DEPTHS {
                (self.depth_left, self.was_too_deep) = (depth, false);
                if search(self) {
                    return true;
                } else if !self.was_too_deep {
                    break;
                }
            }
            if !self.was_too_wide {
                return false;
            }
        }
        self.has_given_up = true;
        false
    }

    /// One step deeper, if the search may go on.
    fn nested(&mut self, search: impl FnOnce(&mut Self) -> bool) -> bool {
        self.steps += 1;
        if self.steps > MAX_STEPS || self.facts.subject.budget.spend(4).is_err() {
            self.has_given_up = true;
            return false;
        } else if self.depth_left == 0 {
            self.was_too_deep = true;
            return false;
        }
        self.depth_left -= 1;
        let is_proved = search(self);
        self.depth_left += 1;
        is_proved
    }

    /// Those that hold here, and may mention `value`.
    fn relations(&mut self, value: Value) -> SmallVec<[Relation; 8]> {
        let mut found = SmallVec::from_slice(&self.assumed);
        for relation in self.index.into_iter().flat_map(|index| index.holding(self.facts, value, self.block)) {
            if found.len() == self.assumed.len() + self.width {
                self.was_too_wide = true;
                break;
            } else if !found.contains(&relation) {
                found.push(relation);
            }
        }
        found
    }

    fn is_kept(&mut self, guard: Value) -> bool {
        self.sums.chosen(guard).is_some() || self.facts.guard(guard).is_some_and(|(_, keeps)| self.holds(keeps))
    }

    /// Whether a pointer is never the null that a guard would select.
    fn is_never_null(&mut self, pointer: Value) -> bool {
        if !self.facts.shape(pointer).may_be_null {
            return true;
        }
        let (origin, _) = self.facts.origin(pointer);
        self.facts
            .guard(origin)
            .is_some_and(|(inner, _)| self.nested(|this| this.is_kept(origin) && this.is_never_null(inner)))
    }

    /// What a relation gives. They are also enough for it to hold, unless there are none.
    fn inequalities(&mut self, Relation { kind, holds, left, right, bits }: Relation) -> Inequalities {
        let (facts, sums) = (self.facts, self.sums);
        let maxima = [left, right].map(|side| sums.bounds_of(side, bits).1);
        let are_small = maxima.iter().all(|&max| max <= mask(bits) >> 1);
        let is_meaningful = match (facts.shape(left).kind, facts.shape(right).kind) {
            // No region reaches the upper half of the address space, so such offsets compare as their addresses do.
            (own @ Kind::Region { .. }, other) if bits == 64 => {
                own == other
                    && are_small
                    && kind == RelationKind::Below
                    && self.is_never_null(left)
                    && self.is_never_null(right)
            }
            (own, other) => own.is_number() && other.is_number() && (kind != RelationKind::Less || are_small),
        };
        if !is_meaningful {
            return Inequalities::new();
        }
        let least_unless_zero = 1i64 << facts.shape(left).range.zeros.min(bits - 1).min(32);
        let (left, right) = (sums.of(left, bits), sums.of(right, bits));
        match (kind, holds) {
            (RelationKind::Below | RelationKind::Less, _) => {
                let (small, large, large_max) = if holds { (left, right, maxima[1]) } else { (right, left, maxima[0]) };
                let gap = |small: &Linear| large.minus(small)?.plus(-i32::from(holds));
                match sums.unwrapped(&small, large_max) {
                    Some(unwrapped) => all([gap(&unwrapped), Some(unwrapped), gap(&small)]),
                    None => all([gap(&small)]),
                }
            }
            (RelationKind::Equal, true) => all([left.minus(&right), right.minus(&left)]),
            (RelationKind::Equal, false) => all([left.plus(-least_unless_zero).filter(|_| maxima[1] == 0)]),
            (RelationKind::Carries, _) => {
                let room = Linear::constant(mask(bits)).minus(&left).and_then(|room| room.minus(&right));
                all([if holds { room.and_then(|room| room.times(-1)?.plus(-1)) } else { room }])
            }
        }
    }

    fn holds(&mut self, outcome: Outcome) -> bool {
        let implied = self.facts.implied_by(outcome);
        implied.is_exact && implied.relations.into_iter().all(|relation| self.relation_holds(relation))
    }

    fn relation_holds(&mut self, relation: Relation) -> bool {
        let newest = self.sums.mentioned(relation).last().copied().unwrap_or(JUNK);
        if self.relations(newest).contains(&relation) {
            return true;
        }
        let needed = self.inequalities(relation);
        !needed.is_empty() && needed.into_iter().all(|sum| self.proves(Some(sum)))
    }

    fn proves(&mut self, goal: Option<Linear>) -> bool {
        let Some(mut goal) = goal else { return false };
        // Any length that has been read is at most the present one.
        while let Some(&(atom, _)) = goal.terms.iter().find(|&&(atom, times)| times < 0 && self.is_length(atom)) {
            let Some(rest) =
                goal.replace(atom, &Linear::region_length()).filter(|_| goal.times_of(Atom::REGION_LENGTH) > 0)
            else {
                break;
            };
            goal = rest;
        }
        let Some((min, max)) = self.sums.range(&goal, self.region.map(|own| own.0)) else { return false };
        match goal.terms.last() {
            _ if min >= 0 || max < 0 => min >= 0,
            Some(&(Atom::REGION_LENGTH, _)) => self.nested(|this| this.by_relations(&goal, Atom::REGION_LENGTH)),
            Some(&(atom, times)) => self.nested(|this| {
                this.by_relations(&goal, atom)
                    || this.by_assumption(&goal, atom)
                    || this.by_own_bound(&goal, atom, times)
                    || this.by_definition(&goal, atom, times)
                    || this.by_cases(&goal, atom)
                    || this.by_range(&goal, atom, times)
                    || this.by_edges_of_header(&goal, atom)
                    || this.by_checked_end(&goal, atom)
            }),
            None => false,
        }
    }

    fn is_length(&self, atom: Atom) -> bool {
        let (Part::Bits(_), Kind::Length { region, generation }) = (atom.part, self.facts.shape(atom.value).kind)
        else {
            return false;
        };
        self.region.is_some_and(|own| own.0 == region && (generation == JUNK || generation == own.1))
    }
}
