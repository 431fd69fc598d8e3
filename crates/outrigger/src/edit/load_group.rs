//! Neighbouring loads that one wider load may replace.

use cranelift_codegen::ir::{Function, Inst, InstBuilder, Type, Value, types};
use smallvec::SmallVec;

use super::place::MergedAddress;
use crate::analysis::sequence::Sequence;
use crate::analysis::uses::Uses;
use crate::edit;
use crate::model::rules::Refusal;

pub(crate) struct LoadGroup {
    /// Positions in the sequence, in order.
    pub members: SmallVec<[usize; 8]>,
    pub place: MergedAddress,
}

impl LoadGroup {
    /// One load of `bytes` in place of `members`, which between them read every one of those bytes.
    /// `None` if they read others too, which might be what traps.
    pub(crate) fn plan(
        func: &Function,
        sequence: &Sequence,
        mut members: SmallVec<[usize; 8]>,
        bytes: std::ops::Range<i64>,
    ) -> Option<Result<Self, Refusal>> {
        members.sort_unstable();
        members.dedup();
        let loads: SmallVec<[_; 8]> = members.iter().map(|&member| sequence.load(member)).collect::<Option<_>>()?;
        let check = || {
            let place = MergedAddress::new(func, sequence.entries[members[0]].inst, loads[0], &loads, bytes.start)?;
            sequence.check_hoist(&members)?;
            sequence.check_forwarding(members[0], bytes.clone())?;
            Ok(place)
        };
        let is_exact = loads.iter().all(|load| bytes.start <= load.address.offset && load.end() <= bytes.end);
        is_exact.then(check).map(|place| place.map(|place| Self { members, place }))
    }

    /// Writes the wide load before the first member. `extend_to` is the type that its user would like.
    pub(crate) fn emit(&self, func: &mut Function, sequence: &Sequence, ty: Type, extend_to: Type) -> Value {
        let (first, MergedAddress { flags, pointer, offset }) = (sequence.entries[self.members[0]].inst, self.place);
        let mut at = edit::cursor(func, first, first);
        match ty {
            types::I16 if extend_to.bits() > 16 => at.ins().uload16(extend_to, flags, pointer, offset),
            types::I32 if extend_to == types::I64 => at.ins().uload32(flags, pointer, offset),
            _ => at.ins().load(ty, flags, pointer, offset),
        }
    }

    /// Removes the narrow loads that nothing uses any more: the wide one traps whenever one of them would have.
    pub(crate) fn retire(&self, func: &mut Function, uses: &mut Uses, sequence: &mut Sequence, wide: Inst) {
        for &member in &self.members {
            let inst = sequence.entries[member].inst;
            if uses.count(func.dfg.first_result(inst)) == 0 {
                if !uses.is_dead(&func.dfg, inst) {
                    uses.remove(&func.dfg, inst);
                }
                func.layout.remove_inst(inst);
                sequence.clear(member);
            }
        }
        // The wide load stands just before the first member, and takes its entry: it has every hazard that one had.
        sequence.set(func, self.members[0], wide);
    }
}
