//! An accumulator that is kept in memory, as `*total += a[i]` keeps it. The vector loop stores it once, at its end.
//!
//! Safe because: the limits keep every stream away from it, and nothing else in the loop stores or can trap.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Endianness, Function, Inst, InstBuilder, MemFlagsData, Type, Value};

use super::model::{Counted, Limit, Stream};
use super::prefix::Prefix;
use super::scalars::integer;
use crate::analysis::effects::Effect;
use crate::analysis::linear::Linear;
use crate::analysis::loop_path::{MAX_CARRIED, Step};
use crate::edit;

#[derive(Clone)]
pub(super) struct Cell {
    /// Its loads and its stores, in order. The last is a store.
    pub accesses: Vec<Inst>,
    /// The position that it takes, after the header's parameters.
    pub index: usize,
    pub ty: Type,
    pub flags: MemFlagsData,
    pointer: Value,
    offset: i32,
    address: Linear,
}

impl Cell {
    /// If the accesses that are in no stream are all to one place, and are in every turn.
    pub(super) fn of(func: &Function, counted: &Counted) -> Option<Self> {
        let accesses = Vec::from_iter(counted.accesses(func).filter(|inst| !counted.places.contains_key(inst)));
        let &last = accesses.last()?;
        let (Effect::Store(store), &[data, pointer]) = (Effect::of(func, last), func.dfg.inst_args(last)) else {
            return None;
        };
        let (address, data, index) =
            (counted.address(func, last)?, func.dfg.value_type(data), func.dfg.num_block_params(counted.inner.header));
        let is_alike = |&inst: &Inst| {
            let (Effect::Load(own) | Effect::Store(own)) = Effect::of(func, inst) else { return false };
            let is_in_every_turn =
                |step: &Step| matches!(*step, Step::Compute { inst: other, is_conditional: false } if other == inst);
            (own.bytes, own.flags) == (store.bytes, store.flags)
                && !func.dfg.ctrl_typevar(inst).is_vector()
                && counted.address(func, inst).as_ref() == Some(&address)
                && counted.path.steps.iter().any(is_in_every_turn)
        };
        // The new code uses the pointer itself, with any guard against speculation that is in it.
        let pointer = counted.path.resolve(pointer);
        let is_plain = counted.evolution.is_invariant(pointer)
            && store.bytes <= 8
            && store.flags.explicit_endianness() != Some(Endianness::Big)
            && index < MAX_CARRIED
            && accesses.iter().all(is_alike);
        let (ty, offset) = (
            if data.is_float() { data } else { integer(8 * store.bytes.min(8)) },
            func.dfg.insts[last].load_store_offset()?,
        );
        is_plain.then_some(Self { accesses, index, ty, flags: store.flags, pointer, offset, address: address.0 })
    }

    /// The limit under which `stream` does not touch it.
    pub(super) fn limit(&self, stream: &Stream) -> Limit {
        let (bytes, stride) = (i64::from(self.ty.bytes()), stream.step.abs());
        // From where the stream starts to the cell, in the stream's direction.
        let gap = match stream.step > 0 {
            true => self.address.clone().plus(-1, &stream.start),
            false => stream.start.clone().offset(stream.extent - bytes).plus(-1, &self.address),
        };
        let beyond = (stream.extent - stride).max(0);
        let sides = [gap.clone().offset(bytes - 1), Linear::constant(beyond + bytes - 1, 64)];
        Limit {
            first: Some((IntCC::UnsignedGreaterThanOrEqual, sides)),
            distance: Some((gap.offset(-beyond), stride as u64)),
        }
    }

    pub(super) fn load(&self, prefix: &mut Prefix) -> Value {
        let pointer = prefix.value(self.pointer);
        prefix.at_place_of(self.accesses[0]).ins().load(self.ty, self.flags, pointer, self.offset)
    }

    pub(super) fn store(&self, prefix: &mut Prefix, total: Value) {
        let (pointer, data) = (prefix.value(self.pointer), edit::convert(&mut prefix.at(), self.ty, total));
        prefix.at_place_of(self.accesses[0]).ins().store(self.flags, data, pointer, self.offset);
    }
}
