//! Joins phis with their operands where they do not interfere, hottest edge first. A web has one spill slot and one
//! preferred register, so an edge within it needs no move.

use std::collections::BTreeMap;

use regalloc2::{Block, Function};
use smallvec::SmallVec;

use crate::liveness::Liveness;
use crate::program::{NONE, Program, Value, arguments, is_join};
use crate::ranges::Ranges;
use crate::table::Table;

/// A web is named by one of its values.
pub(crate) type Web = u32;

pub(crate) struct Webs {
    /// By value.
    webs: Table<Web>,
    /// By web: from its first position to past its last, with the edges that store its phis.
    pub spans: Table<(u32, u32)>,
    /// By value: the value that it is most often copied to or from on an edge, with how often.
    pub partners: Table<(Value, f32)>,
}

/// The positions that each web of several values covers. A value that is alone has only its segments.
struct Covered {
    /// By web, its place in `stretches`.
    places: Table<u32>,
    /// Each is keyed by where it starts.
    stretches: Table<BTreeMap<u32, u32>>,
}

impl Webs {
    pub(crate) fn join(code: &impl Function, program: &Program, liveness: &Liveness, ranges: &Ranges) -> Self {
        let count = program.values.len();
        let spans = ranges.values.iter().map(|range| (range.from, range.to)).collect();
        let mut this = Self { webs: (0..count as u32).collect(), spans, partners: Table::filled((NONE, 0.0), count) };
        let mut copies: Table<(f32, Value, Value)> = Table::default();
        let joins = (0..program.blocks.len()).map(Block::new).filter(|&block| is_join(code, block));
        for join in joins.filter(|&join| !code.block_params(join).is_empty()) {
            for phi in
                liveness.live_in(join).iter().map(|live| live.value).filter(|&value| program.is_phi_of(value, join))
            {
                for &predecessor in code.block_preds(join) {
                    let (facts, span) = (&program.blocks[predecessor.index()], &mut this.spans[phi as usize]);
                    *span = (span.0.min(2 * facts.insts.end - 2), span.1.max(2 * facts.insts.end));
                    copies.push((facts.frequency, phi, program.source(phi, join, arguments(code, predecessor))));
                }
            }
        }
        copies.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut covered = Covered { places: Table::filled(NONE, count), stretches: Table::default() };
        for &(frequency, phi, operand) in copies.iter() {
            let pair = [phi, operand].map(|value| this.find(value));
            // A constant has no slot to share.
            if pair[0] != pair[1] && (program.is_constant(operand) || !this.unite(pair, ranges, &mut covered)) {
                for (value, partner) in [(phi, operand), (operand, phi)] {
                    if frequency > this.partners[value as usize].1 && !program.is_constant(partner) {
                        this.partners[value as usize] = (partner, frequency);
                    }
                }
            }
        }
        for value in 0..count as u32 {
            this.webs[value as usize] = this.find(value);
        }
        this
    }

    /// Whether the two could be joined. The smaller goes into the larger, so a stretch moves only a few times.
    fn unite(&mut self, pair: [Web; 2], ranges: &Ranges, covered: &mut Covered) -> bool {
        let Covered { places, stretches } = covered;
        let own = |web: Web| ranges.segments(web).map(|segment| (segment.from, segment.to));
        let size =
            |web: Web| stretches.get(places[web as usize] as usize).map_or_else(|| own(web).count(), BTreeMap::len);
        let [small, large] = if size(pair[0]) <= size(pair[1]) { pair } else { [pair[1], pair[0]] };
        if places[large as usize] == NONE {
            places[large as usize] = stretches.len() as u32;
            stretches.push(own(large).collect());
        }
        let few: SmallVec<[(u32, u32); 8]> = match stretches.get(places[small as usize] as usize) {
            Some(few) => few.iter().map(|(&from, &to)| (from, to)).collect(),
            None => own(small).collect(),
        };
        let many = &mut stretches[places[large as usize] as usize];
        if few.iter().any(|&(from, to)| many.range(..to).next_back().is_some_and(|(_, &end)| end > from)) {
            return false;
        }
        many.extend(few);
        if let Some(merged) = stretches.get_mut(places[small as usize] as usize) {
            merged.clear();
        }
        let (from, to) = self.spans[small as usize];
        let span = &mut self.spans[large as usize];
        *span = (span.0.min(from), span.1.max(to));
        self.webs[small as usize] = large;
        true
    }

    fn find(&mut self, mut value: Value) -> Web {
        while self.webs[value as usize] != value {
            self.webs[value as usize] = self.webs[self.webs[value as usize] as usize];
            value = self.webs[value as usize];
        }
        value
    }

    #[inline]
    pub(crate) fn of(&self, value: Value) -> Web {
        self.webs[value as usize]
    }
}
