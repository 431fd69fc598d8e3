//! The ways in which the search replaces one unknown of its goal by a bound.

use super::{MAX_CASES, Prover};
use crate::artifact::RegionKind;
use crate::code::{BlockId, Node};
use crate::facts::edges::Place;
use crate::facts::linear::{Atom, Linear, Part};
use crate::facts::{Kind, Relation, RelationKind};
use crate::machine::{Arithmetic, Operator, mask};

impl Prover<'_> {
    pub(super) fn by_range(&mut self, goal: &Linear, atom: Atom, times: i64) -> bool {
        let Some((min, max)) = self.sums.atom_range(atom, None) else { return false };
        goal.terms.len() > 1 && self.proves(goal.replace(atom, &Linear::constant(if times > 0 { min } else { max })))
    }

    /// The upper bound that a loop's exit, a clamp, an allocation, a shift or a mask gives.
    pub(super) fn by_own_bound(&mut self, goal: &Linear, atom: Atom, times: i64) -> bool {
        let bound = match (atom.part, self.facts.node(atom.value)) {
            _ if times > 0 => None,
            (Part::Turns(header), _) => self.limit_of_turns(header),
            (Part::Bits(_), _)
                if let Kind::Index { region, room } = self.facts.shape(atom.value).kind
                    && self.region.is_some_and(|own| own.0 == region) =>
            {
                Linear::region_length().plus(-i64::from(room)).and_then(|limit| limit.minus(&atom.into()))
            }
            _ if let Some(size) = self.sums.size_of_new_object(atom) => {
                let is_gc_heap =
                    self.region.is_some_and(|own| self.facts.subject.instance.region(own.0).kind == RegionKind::GcHeap);
                Linear::region_length().minus(&size).and_then(|room| room.minus(&atom.into())).filter(|_| is_gc_heap)
            }
            _ if let Some((whole, divisor)) = self.sums.quotient(atom).or_else(|| self.sums.low_quotient(atom)) => {
                return self.by_quotient(goal, atom, whole, divisor);
            }
            (Part::Bits(64), Node::Binary(Arithmetic { operator: Operator::And, bits }, left, _))
                if self.facts.shape(left).kind.is_number() =>
            {
                self.sums.of(left, bits).minus(&atom.into())
            }
            _ => None,
        };
        self.proves(bound.and_then(|bound| goal.eliminate(atom, &bound)))
    }

    /// `atom` is at most `whole / divisor`. Unless it is zero, `whole` is at least the divisor.
    fn by_quotient(&mut self, goal: &Linear, atom: Atom, whole: Linear, divisor: i64) -> bool {
        let rest = whole.clone().add(-divisor, &atom.into()).and_then(|bound| goal.eliminate(atom, &bound));
        let known = self.assumed_sums.len();
        self.assumed_sums.extend(whole.plus(-divisor));
        let holds_unless_zero = self.proves(rest);
        self.assumed_sums.truncate(known);
        holds_unless_zero && self.proves(goal.replace(atom, &Linear::default()))
    }

    pub(super) fn by_relations(&mut self, goal: &Linear, atom: Atom) -> bool {
        if (0..self.assumed_sums.len()).any(|index| self.proves(goal.eliminate(atom, &self.assumed_sums[index]))) {
            return true;
        }
        let relations = self.relations(atom.value);
        self.by_any_of(relations, goal, atom)
    }

    /// The case of a select may bound an older unknown by a newer one.
    pub(super) fn by_assumption(&mut self, goal: &Linear, newest: Atom) -> bool {
        let mut older =
            goal.terms.iter().map(|term| term.0).filter(|&atom| atom != newest && atom != Atom::REGION_LENGTH);
        older.any(|atom| self.by_any_of(self.assumed.last().copied(), goal, atom))
    }

    fn by_any_of(&mut self, relations: impl IntoIterator<Item = Relation>, goal: &Linear, atom: Atom) -> bool {
        for relation in relations {
            if self.in_use.contains(&(relation, atom)) {
                continue;
            }
            self.in_use.push((relation, atom));
            let is_proved = self.inequalities(relation).iter().any(|fact| self.by_fact(goal, atom, fact));
            self.in_use.pop();
            if is_proved {
                return true;
            }
        }
        false
    }

    fn by_fact(&mut self, goal: &Linear, atom: Atom, fact: &Linear) -> bool {
        if fact.times_of(atom) != 0 {
            return self.proves(goal.eliminate(atom, fact));
        }
        if atom == Atom::REGION_LENGTH {
            let length = fact.terms.iter().find(|&&(own, times)| times > 0 && self.is_length(own));
            let of_present_length = length.and_then(|&(own, _)| fact.replace(own, &Linear::region_length()));
            return self.proves(of_present_length.and_then(|fact| goal.eliminate(atom, &fact)));
        }
        // The fact may be of a result that `atom` went into.
        fact.terms.iter().any(|&(result, times)| {
            if let (Some((whole, divisor)), -1) = (self.sums.quotient(result), times) {
                // What was divided is less than the next multiple.
                let room = Linear::constant(divisor - 1).add(divisor, &result.into()).and_then(|top| top.minus(&whole));
                return self.proves(room.and_then(|room| goal.eliminate(atom, &room.add(divisor, fact)?)));
            }
            let Some((sum, bits)) = self.sums.definition(result) else { return false };
            // Or it may be the same sum in another order, which wraps alike.
            if self.sums.definition(atom).is_some_and(|own| own.1 == bits && own.0 == sum) {
                return self.proves(fact.replace(result, &atom.into()).and_then(|fact| goal.eliminate(atom, &fact)));
            }
            let rest = fact.replace(result, &sum).and_then(|widened| goal.eliminate(atom, &widened));
            self.proves(rest) && self.is_bound(times < 0, &sum, bits)
        })
    }

    /// Whether `sum` is a lower bound, or else an upper bound, of what it leaves in this many bits.
    fn is_bound(&mut self, is_lower: bool, sum: &Linear, bits: u8) -> bool {
        self.proves(if is_lower { Linear::constant(mask(bits)).minus(sum) } else { Some(sum.clone()) })
    }

    pub(super) fn by_definition(&mut self, goal: &Linear, atom: Atom, times: i64) -> bool {
        let Some((sum, bits)) = self.sums.definition(atom) else { return false };
        self.proves(goal.replace(atom, &sum)) && self.is_bound(times > 0, &sum, bits)
    }

    pub(super) fn by_cases(&mut self, goal: &Linear, atom: Atom) -> bool {
        let (facts, sums, Part::Bits(bits)) = (self.facts, self.sums, atom.part) else { return false };
        match facts.node(atom.value) {
            Node::Select { condition, then, otherwise } => {
                [(then, true), (otherwise, false)].into_iter().all(|(choice, is_then)| {
                    let known = self.assumed.len();
                    self.assume((condition, is_then));
                    let is_proved = self.proves(sums.choose(goal, atom, bits, choice));
                    self.assumed.truncate(known);
                    is_proved || self.holds((condition, !is_then))
                })
            }
            Node::Phi { block, .. } if !facts.is_header(block) => self.on_each_edge(goal, block),
            _ => false,
        }
    }

    /// Rotating a loop leaves the check for its first access on each way to its header. No invariant is guessed.
    pub(super) fn by_edges_of_header(&mut self, goal: &Linear, atom: Atom) -> bool {
        let Node::Phi { block, .. } = self.facts.node(atom.value) else { return false };
        if !self.facts.is_header(block) || !matches!(atom.part, Part::Bits(_)) {
            return false;
        }
        self.has_given_up |= !self.facts.shape(atom.value).kind.is_number();
        let counts_turns = goal.times_of(self.sums.turns(block)) != 0;
        !counts_turns && self.facts.induction(atom.value).is_none() && self.on_each_edge(goal, block)
    }

    /// Copying the code before a join leaves one phi for an index, and another for the end that its check compares.
    pub(super) fn by_checked_end(&mut self, goal: &Linear, atom: Atom) -> bool {
        let (facts, sums) = (self.facts, self.sums);
        let (Node::Phi { block, .. }, Part::Bits(bits)) = (facts.node(atom.value), atom.part) else { return false };
        let is_low_half =
            facts.shape(atom.value).kind.is_number() && (bits == 32 || bits > 32 && facts.is_narrow(atom.value));
        is_low_half
            && goal.times_of(atom) < 0
            && facts.ends_beside(atom.value, block).any(|(end, distance)| {
                self.proves(sums.of(end, 64).plus(-distance).and_then(|index| goal.replace(atom, &index)))
            })
    }

    /// The goal's newest unknown is a phi of `block`.
    pub(super) fn on_each_edge(&mut self, goal: &Linear, block: BlockId) -> bool {
        let (facts, sums, predecessors) = (self.facts, self.sums, self.facts.code.graph.predecessors.of(block));
        let on_edge = |position: usize| {
            let mut rest = Linear::constant(goal.constant);
            for &(atom, times) in &goal.terms {
                let term = match (facts.node(atom.value), atom.part) {
                    (Node::Phi { block: own, first }, Part::Bits(bits)) if own == block => {
                        sums.choose(&atom.into(), atom, bits, facts.code.ssa.phi_operands[first as usize + position])?
                    }
                    _ => atom.into(),
                };
                rest = rest.add(times, &term)?;
            }
            Some(rest)
        };
        let mut edges = predecessors.iter().enumerate();
        self.has_given_up |= predecessors.len() > MAX_CASES;
        predecessors.len() <= MAX_CASES
            && edges.all(|(position, &from)| self.at(facts.edge(from, block), |this| this.proves(on_edge(position))))
    }

    /// Values that are defined later than that place may differ by then, so nothing that is assumed goes along.
    pub(super) fn at(&mut self, place: Place, search: impl FnOnce(&mut Self) -> bool) -> bool {
        let block = std::mem::replace(&mut self.block, place.block);
        let assumed = (std::mem::take(&mut self.assumed), std::mem::take(&mut self.assumed_sums));
        if let Some(outcome) = place.outcome.filter(|_| self.index.is_some()) {
            self.assume(outcome);
        }
        let is_proved = search(self);
        (self.block, (self.assumed, self.assumed_sums)) = (block, assumed);
        is_proved
    }

    /// A loop that goes on while two values differ ends, at the latest, in the turn that makes them equal.
    fn limit_of_turns(&mut self, header: BlockId) -> Option<Linear> {
        let (facts, sums, turns) = (self.facts, self.sums, self.sums.turns(header));
        let latch = facts
            .code
            .graph
            .predecessors
            .of(header)
            .iter()
            .copied()
            .find(|&from| facts.code.dominators.goes_back(from, header))?;
        let inside = facts.branches_above(latch).take_while(|&(block, _)| block != header).take(MAX_CASES);
        let outcomes = facts.edge(latch, header).outcome.into_iter().chain(inside.filter_map(|(_, outcome)| outcome));
        self.index?;
        for relation in outcomes.flat_map(|outcome| facts.implied_by(outcome).relations) {
            let Relation { kind: RelationKind::Equal, holds: false, left, right, bits: 64 } = relation else {
                continue;
            };
            let Some(gap) = sums.in_turns(left, header).and_then(|left| left.minus(&sums.in_turns(right, header)?))
            else {
                continue;
            };
            let step = gap.times_of(turns);
            let Some(gap) = gap.times(-step.signum()).filter(|_| step != 0) else { continue };
            let Some(at_first) = gap.replace(turns, &Linear::default()) else { continue };
            let is_fixed_multiple = |&(atom, times): &(Atom, i64)| {
                let shape = facts.shape(atom.value);
                let is_multiple = (i128::from(times) << shape.range.zeros.min(32)) % i128::from(step) == 0;
                matches!(atom.part, Part::Bits(_)) && atom.value < turns.value && shape.kind.is_number() && is_multiple
            };
            if at_first.constant % i128::from(step) == 0
                && at_first.terms.iter().all(is_fixed_multiple)
                && self.proves(Some(at_first))
            {
                return Some(gap);
            }
        }
        None
    }
}
