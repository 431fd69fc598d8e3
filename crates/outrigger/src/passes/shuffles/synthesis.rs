//! Finds the cheapest recipe for some bytes of up to four vectors and constants.

use cranelift_codegen::ir::{Opcode, Value, types};

use super::one_step::{self, Wanted, wanted_lanes};
use super::recipe::{Move, Recipe, ZERO_INDEX, better};
use crate::analysis::bytes::{self, Byte, Bytes};
use crate::model::shuffle::{Cost, INSTRUCTION, Mask, ShuffleCosts, lanes};

/// Caps the vectors that one recipe reads, and with that the ways to divide them.
pub(super) const MAX_SOURCES: usize = 4;

/// How hard to look. Each level tries every way to end in a shuffle of two recipes of the level below.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Effort {
    Direct,
    OneLevel,
    TwoLevels,
}

impl Effort {
    fn lower(self) -> Self {
        if self == Self::TwoLevels { Self::OneLevel } else { Self::Direct }
    }
}

/// The best recipe that was found to cost at most `limit`.
pub(super) fn synthesise(costs: &ShuffleCosts, bytes: &Bytes, effort: Effort, limit: Cost) -> Option<Recipe> {
    let sources = bytes::sources(bytes);
    // Each instruction joins at most two values.
    if sources.len() > MAX_SOURCES || (sources.len() as Cost - 1) * INSTRUCTION > limit {
        return None;
    }
    let mut search = Synthesis { costs, bytes, sources: &sources, limit, best: None };
    search.offer(Some(direct(costs, bytes, &sources)));
    let has_constants = bytes.iter().any(|byte| matches!(byte, Byte::Const(_)));
    if effort > Effort::Direct && sources.len() + usize::from(has_constants) > 1 {
        search.gather_then_permute();
        search.end_with_a_shuffle(effort.lower().min(if sources.len() > 2 {
            Effort::OneLevel
        } else {
            Effort::Direct
        }));
    }
    search.best
}

/// `bytes` as indices into `operands`. The bytes of other values are left free.
fn indices(bytes: &Bytes, operands: &[Value]) -> Wanted {
    bytes.map(|byte| match byte {
        Byte::Of(source, index) => {
            operands.iter().position(|&operand| operand == source).map(|which| 16 * which as u8 + index)
        }
        Byte::Const(_) => Some(ZERO_INDEX),
        Byte::Any => None,
    })
}

/// One operation if one will do, and otherwise each source's bytes moved into place and the results joined.
fn direct(costs: &ShuffleCosts, bytes: &Bytes, sources: &[Value]) -> Recipe {
    let constants = bytes.map(|byte| if let Byte::Const(bits) = byte { bits } else { 0 });
    let constant = || Recipe::leaf(Move::Vector(constants), costs.constant(&constants));
    let or = |a, b| {
        Recipe::new(Move::Operation(Opcode::Bor, types::I8X16), costs.operation(Opcode::Bor, types::I8X16), vec![a, b])
    };
    let alone = |&source: &Value| {
        let zeroed =
            bytes.map(|byte| if byte.source().is_some_and(|other| other != source) { Byte::ZERO } else { byte });
        one_step::from_one(costs, &indices(&zeroed, &[source]), Recipe::source(source))
    };
    let wanted = indices(bytes, sources);
    let shuffled = match *sources {
        [a, b] if !wanted.contains(&Some(ZERO_INDEX)) => {
            Some(one_step::from_two(costs, &wanted, [a, b].map(Recipe::source)))
        }
        _ => None,
    };
    if let Some(shuffled) = shuffled.as_ref().filter(|shuffled| shuffled.cost <= 3 * INSTRUCTION) {
        return shuffled.clone();
    }
    let joined = sources.iter().map(alone).chain((constants != [0; 16]).then(constant)).reduce(or);
    better(shuffled, joined).unwrap_or_else(constant)
}

struct Synthesis<'a> {
    costs: &'a ShuffleCosts<'a>,
    bytes: &'a Bytes,
    sources: &'a [Value],
    /// The most that a recipe may cost and still be of interest.
    limit: Cost,
    best: Option<Recipe>,
}

impl Synthesis<'_> {
    fn offer(&mut self, recipe: Option<Recipe>) {
        self.best = better(self.best.take(), recipe.filter(|recipe| recipe.cost <= self.limit));
        self.limit = self.best.as_ref().map_or(self.limit, |best| best.cost);
    }

    /// Whether a recipe of two instructions could still be an improvement.
    fn can_improve(&self) -> bool {
        self.limit >= 2 * INSTRUCTION + Cost::from(self.best.is_some())
    }

    /// One cheap shuffle collects the bytes of two sources, and a second puts them in order.
    fn gather_then_permute(&mut self) {
        let &[a, b] = self.sources else { return };
        if self.bytes.iter().any(|byte| matches!(byte, Byte::Const(1..))) {
            return;
        }
        for operands in [[a, b], [b, a]] {
            let wanted = indices(self.bytes, &operands);
            let read = || wanted.iter().flatten().copied().filter(|&index| index != ZERO_INDEX);
            let mut in_place: Wanted = [None; 16];
            let collides = read().any(|index| *in_place[usize::from(index % 16)].get_or_insert(index) != index);
            let blend = (!collides).then(|| {
                std::array::from_fn(|byte| {
                    in_place[byte].unwrap_or(in_place[byte ^ 1].map_or(0, |index| index & 16) + byte as u8)
                })
            });
            let dword = |side: u8, last: bool| {
                let dwords = read().filter(|index| index / 16 == side).map(|index| usize::from(index / 4));
                if last { dwords.max() } else { dwords.min() }.unwrap_or(0)
            };
            let two_dwords_each = lanes(4, |lane| dword(lane as u8 / 2, lane % 2 == 1));
            let costs = self.costs;
            for gather in costs.listed.iter().copied().chain(blend).chain([two_dwords_each]) {
                if !self.can_improve() || !read().all(|index| gather.contains(&index)) {
                    continue;
                }
                // A byte that is already in place is taken from there.
                let find = |byte: usize, index| {
                    if gather[byte] == index { Some(byte) } else { gather.iter().position(|&held| held == index) }
                };
                let permutation = std::array::from_fn(|byte| {
                    wanted[byte].map(|index| find(byte, index).map_or(ZERO_INDEX, |at| at as u8))
                });
                let gathered = one_step::from_two(costs, &gather.map(Some), operands.map(Recipe::source));
                self.offer(Some(one_step::from_one(costs, &permutation, gathered)));
            }
        }
    }

    fn end_with_a_shuffle(&mut self, effort: Effort) {
        let costs = self.costs;
        for mask in costs
            .listed
            .iter()
            .filter(|mask| mask.iter().any(|&index| index < 16) && mask.iter().any(|&index| index >= 16))
        {
            self.end_with(mask, Effort::Direct);
        }
        // A blend, for each way to divide the sources. Constants go with the second operand.
        for division in 1..1usize << self.sources.len() {
            let is_first = |byte: Byte| {
                byte.source()
                    .and_then(|source| self.sources.iter().position(|&s| s == source))
                    .is_some_and(|which| division >> which & 1 == 1)
            };
            let side =
                |byte: usize| if self.bytes[byte] == Byte::Any { self.bytes[byte ^ 1] } else { self.bytes[byte] };
            self.end_with(&std::array::from_fn(|byte| byte as u8 + if is_first(side(byte)) { 0 } else { 16 }), effort);
        }
        // `shufps` takes any two lanes of each operand: best where they already are, or else where a `shufps` puts them.
        let positions = self.bytes.map(|byte| if let Byte::Of(_, index) = byte { Some(index) } else { None });
        if let Some(natural) = wanted_lanes::<4>(&positions).filter(|_| costs.target.machine.encodes_masks) {
            for moved in 0..4 {
                let pick = |lane: usize| {
                    if moved >> (lane / 2) & 1 == 1 { lane % 2 * 2 } else { natural[lane].unwrap_or(lane) }
                };
                self.end_with(&lanes(4, |lane| lane / 2 * 4 + pick(lane)), Effort::Direct);
            }
        }
    }

    /// Works out what `mask`'s operands would have to hold, and looks for a recipe for each.
    fn end_with(&mut self, mask: &Mask, effort: Effort) {
        if self.limit < INSTRUCTION + Cost::from(self.best.is_some()) * INSTRUCTION {
            return;
        }
        let mut operands = [[Byte::Any; 16]; 2];
        for (&byte, &index) in self.bytes.iter().zip(mask).filter(|(byte, _)| **byte != Byte::Any) {
            let place = &mut operands[usize::from(index / 16)][usize::from(index % 16)];
            if *place != Byte::Any && *place != byte {
                return;
            }
            *place = byte;
        }
        if operands.contains(&[Byte::Any; 16]) {
            return;
        }
        let [first_least, second_least] = operands.each_ref().map(least_cost);
        let limit = self.limit - INSTRUCTION;
        if first_least + second_least > limit {
            return;
        }
        let Some(first) = synthesise(self.costs, &operands[0], effort, limit - second_least) else { return };
        let Some(second) = synthesise(self.costs, &operands[1], effort, limit - first.cost) else { return };
        let wanted = std::array::from_fn(|byte| (self.bytes[byte] != Byte::Any).then_some(mask[byte]));
        self.offer(Some(one_step::from_two(self.costs, &wanted, [first, second])));
    }
}

/// No recipe for `bytes` costs less.
fn least_cost(bytes: &Bytes) -> Cost {
    let moves = bytes.iter().zip(0..).any(|(byte, position)| matches!(*byte, Byte::Of(_, index) if index != position));
    (bytes::sources(bytes).len() as Cost - 1).max(moves.into()) * INSTRUCTION
}
