//! A scalar as a sum of lanes, or as their minimum or maximum, traced back one instruction at a time.

use cranelift_codegen::ir::{Function, Inst, Opcode, Type, Value};
use outrigger_backend::matcher::Matcher;
use smallvec::{SmallVec, smallvec};

use crate::analysis::bytes::{self, Byte, ByteFacts, ByteSet};
use crate::analysis::pattern;
use crate::analysis::trace::Tracer;
use crate::model::target::Target;

/// Cap the instructions that are opened for one sum, and its terms.
const MAX_OPENED: usize = 48;
const MAX_LANES: usize = 64;

/// Some bytes of a value, extended to the sum's width.
#[derive(Clone, Copy)]
struct Lane {
    value: Value,
    start: usize,
    bytes: usize,
    signed: bool,
}

/// Every lane of a vector, or of one half of it.
#[derive(Clone, Copy)]
pub(super) struct Group {
    pub vector: Value,
    pub lane_bytes: u32,
    pub signed: bool,
    /// `Some(true)` for the high half.
    pub half: Option<bool>,
}

pub(super) struct Sum<'a> {
    pub matcher: Matcher<'a>,
    facts: &'a ByteFacts,
    target: &'a Target,
    root: Inst,
    /// What joins the lanes.
    pub opcode: Opcode,
    pub ty: Type,
    lanes: SmallVec<[Lane; 16]>,
    pub opened: SmallVec<[Inst; 16]>,
    /// The machine instructions that those take.
    pub opened_cost: f64,
}

impl<'a> Sum<'a> {
    pub(super) fn new(tracer: Tracer<'a>, func: &'a Function, target: &'a Target, root: Inst, opcode: Opcode) -> Self {
        let value = func.dfg.first_result(root);
        let (ty, matcher) = (func.dfg.value_type(value), Matcher { func, uses: tracer.uses });
        let lanes = smallvec![Lane { value, start: 0, bytes: ty.bytes() as usize, signed: false }];
        Self { matcher, facts: tracer.facts, target, root, opcode, ty, lanes, opened: smallvec![], opened_cost: 0.0 }
    }

    /// Opens the last instruction that can be, and that only opened ones use. False if there is none.
    pub(super) fn open_next(&mut self) -> bool {
        let (func, uses) = (self.matcher.func, self.matcher.uses);
        let is_owned = |value: Value| {
            let operands = self.opened.iter().flat_map(|&inst| func.dfg.inst_args(inst));
            operands.filter(|&&operand| func.dfg.resolve_aliases(operand) == value).count()
                >= uses.count(value) as usize
        };
        let is_due = |inst: Inst| {
            func.layout.inst_block(inst) == func.layout.inst_block(self.root)
                && (inst == self.root || is_owned(func.dfg.first_result(inst)))
        };
        let mut due: SmallVec<[Inst; 16]> =
            self.lanes.iter().filter_map(|lane| pattern::def(&func.dfg, lane.value)).collect();
        due.sort_unstable();
        due.dedup();
        due.retain(|inst| is_due(*inst));
        due.sort_by(|&a, &b| func.layout.pp_cmp(b, a));
        self.opened.len() < MAX_OPENED && due.into_iter().any(|inst| self.open(inst))
    }

    fn open(&mut self, inst: Inst) -> bool {
        let dfg = self.matcher.dfg();
        let &[value] = dfg.inst_results(inst) else { return false };
        let mut lanes = SmallVec::new();
        for &lane in &self.lanes {
            match lane.value == value {
                true => match self.parts(lane, inst) {
                    Some(parts) if lanes.len() < MAX_LANES => lanes.extend(parts),
                    _ => return false,
                },
                false => lanes.push(lane),
            }
        }
        self.lanes = lanes;
        self.opened.push(inst);
        self.opened_cost += match dfg.insts[inst].opcode() {
            Opcode::Bitcast => 0.0,
            // With its widenings, this is one instruction.
            Opcode::IaddPairwise if self.matcher.pair_sums(value).is_some() => -1.0,
            Opcode::IaddPairwise if !self.target.machine.adds_pairwise => 3.0,
            _ => 1.0,
        };
        true
    }

    /// The lanes of `inst`'s operands whose sum is `lane`.
    fn parts(&self, lane: Lane, inst: Inst) -> Option<SmallVec<[Lane; 2]>> {
        let (dfg, ty) = (self.matcher.dfg(), self.matcher.ty(lane.value));
        let operand = |index: usize| dfg.resolve_aliases(dfg.inst_args(inst)[index]);
        let is_one_lane = lane.bytes == ty.lane_type().bytes() as usize
            && lane.start.is_multiple_of(lane.bytes)
            && (ty.is_int() || bytes::is_vector(ty));
        let wraps_alike = lane.bytes == self.ty.bytes() as usize;
        match dfg.insts[inst].opcode() {
            opcode if opcode == self.opcode && is_one_lane && wraps_alike => {
                Some([0, 1].map(|side| Lane { value: operand(side), ..lane }).into())
            }
            _ if self.opcode != Opcode::Iadd => {
                self.moved(lane).filter(|parts| parts.len() == 1 && parts[0].bytes == lane.bytes)
            }
            Opcode::IaddPairwise if is_one_lane => {
                // Two widened lanes cannot overflow. The sum of unsigned ones is positive, however it is extended.
                let is_exact = self.matcher.pair_sums(lane.value).is_some_and(|(_, signed)| lane.signed || !signed);
                let (value, start) = (operand(lane.start / 8), lane.start % 8 * 2);
                (wraps_alike || is_exact)
                    .then(|| [start, start + lane.bytes].map(|start| Lane { value, start, ..lane }).into())
            }
            opcode @ (Opcode::SwidenLow | Opcode::SwidenHigh) if is_one_lane && (wraps_alike || lane.signed) => {
                let start = lane.start / 2 + if opcode == Opcode::SwidenHigh { 8 } else { 0 };
                Some(smallvec![Lane { value: operand(0), start, bytes: lane.bytes / 2, signed: true }])
            }
            _ => self.moved(lane),
        }
    }

    /// Where `lane` was moved from, less the zeros at its top. Nothing, if it is all zeros.
    fn moved(&self, lane: Lane) -> Option<SmallVec<[Lane; 2]>> {
        let origins = &self.facts.origins(self.matcher.dfg(), lane.value)?[lane.start..][..lane.bytes];
        let Some(last) = origins.iter().rposition(|&byte| byte != Byte::ZERO) else { return Some(smallvec![]) };
        let Byte::Of(value, start) = origins[0] else { return None };
        let is_moved = origins[..=last].iter().zip(start..).all(|(&byte, index)| byte == Byte::Of(value, index));
        let moved = Lane { value, start: start.into(), bytes: last + 1, signed: lane.signed && last + 1 == lane.bytes };
        (is_moved && value != lane.value).then(|| smallvec![moved])
    }

    /// The terms that are plain scalars, and no part of any vector.
    pub(super) fn scalars(&self) -> SmallVec<[Value; 2]> {
        self.lanes.iter().filter(|lane| self.is_scalar(lane)).map(|lane| lane.value).collect()
    }

    fn is_scalar(&self, lane: &Lane) -> bool {
        self.matcher.ty(lane.value) == self.ty && lane.bytes == self.ty.bytes() as usize
    }

    /// The other terms. `None` unless they make up whole vectors and halves of vectors.
    pub(super) fn groups(&self) -> Option<SmallVec<[Group; 4]>> {
        let mut sets: SmallVec<[(Lane, ByteSet); 4]> = smallvec![];
        for &lane in self.lanes.iter().filter(|lane| !self.is_scalar(lane)) {
            let is_regular = lane.bytes.is_power_of_two() && lane.start.is_multiple_of(lane.bytes);
            if !is_regular || !bytes::is_vector(self.matcher.ty(lane.value)) {
                return None;
            }
            let covered = (((1u32 << lane.bytes) - 1) << lane.start) as ByteSet;
            let is_alike =
                |other: &Lane| (other.value, other.bytes, other.signed) == (lane.value, lane.bytes, lane.signed);
            match sets.iter_mut().find(|(other, set)| is_alike(other) && set & covered == 0) {
                Some((_, set)) => *set |= covered,
                None => sets.push((lane, covered)),
            }
        }
        let groups = sets.into_iter().map(|(lane, set)| {
            let half = [(0xffff, None), (0x00ff, Some(false)), (0xff00, Some(true))]
                .into_iter()
                .find(|whole| whole.0 == set)?
                .1;
            Some(Group { vector: lane.value, lane_bytes: lane.bytes as u32, signed: lane.signed, half })
        });
        groups.collect()
    }
}
