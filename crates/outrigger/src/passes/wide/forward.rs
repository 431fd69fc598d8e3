//! Takes a product's halves from their registers, where a routine returned them through memory.
//!
//! ```text
//! store lo, heap + uextend(sp + 16)
//! store hi, heap + uextend(sp + 16) + 8
//! ...other products' stores...
//! v1 = load heap + uextend(sp) + 16        load heap + uextend(sp) + 24      ; only for its trap
//! v2 = load heap + uextend(sp) + 24        v1 = lo, v2 = hi
//! ```
//!
//! `sp + 16` is computed in 32 bits and the load's offset is not, so the two addresses are equal or 2^32 apart. Either
//! way, a store at another distance from `sp` cannot overlap the load. Under `memory32` they are equal if an access at
//! the larger offset does not trap. So of each run of such loads one stays, at the highest of their addresses.
//!
//! Safe because: the load would read the bytes that the store wrote, or else the one that stays traps in its place.

use std::collections::{BTreeMap, HashMap};

use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, TrapCode, Value, types};

use super::FORWARD_STORE;
use super::MAY_WRAP;
use crate::analysis::address::{Base, Part};
use crate::analysis::effects::{Access, Effect};
use crate::analysis::pattern;
use crate::edit::{self, Editor};

/// Caps the constants that are taken off an index.
const MAX_PEELED: usize = 4;

/// Offsets and steps are smaller than this, so that distances that differ also differ modulo 2^32.
const NEAR: i64 = 1 << 24;

/// `base`, with `step` added to its index in 32 bits and `offset` to the whole in 64.
#[derive(Clone, Copy)]
struct SplitAddress {
    base: Base,
    step: i64,
    offset: i64,
}

impl SplitAddress {
    fn of(func: &Function, access: &Access) -> Option<Self> {
        let (dfg, mut base, mut step) = (&func.dfg, access.address.base, 0);
        let mut indexes =
            base.0.iter_mut().filter_map(|part| if let Part::Extended(index) = part { Some(index) } else { None });
        if let (Some(index), None) = (indexes.next(), indexes.next())
            && dfg.value_type(*index) == types::I32
        {
            for _ in 0..MAX_PEELED {
                let by = |opcode, sign: i64| {
                    let [inner, constant] = pattern::operands(dfg, *index, opcode)?;
                    Some((inner, sign * pattern::signed(dfg, constant)?))
                };
                let Some((inner, amount)) = by(Opcode::Iadd, 1).or(by(Opcode::Isub, -1)) else { break };
                (*index, step) = (inner, step + amount);
            }
        }
        let offset = access.address.offset;
        (step.abs() < NEAR && offset.abs() < NEAR).then_some(Self { base, step, offset })
    }

    fn distance(&self) -> i64 {
        self.step + self.offset
    }
}

/// A word that is known to be in memory.
struct Stored {
    value: Value,
    access: Access,
    place: SplitAddress,
}

#[derive(Default)]
struct State {
    /// By distance. They are all on one base, and none overlaps another.
    stored: BTreeMap<i64, Stored>,
    /// For a base and a step, the end of the highest access that has not trapped.
    reached: HashMap<(Base, i64), i64>,
    /// The load that stays for its trap, while only loads with its trap code have followed it.
    probe: Option<(Inst, SplitAddress)>,
}

pub(super) fn run(cx: &mut Editor, block: Block) {
    let is_promised = cx.options.linear_memory && cx.options.memory32;
    let mut state = State::default();
    for inst in cx.func().layout.block_insts(block).collect::<Vec<_>>() {
        let (func, effect) = (cx.func(), Effect::of(cx.func(), inst));
        let (access, is_load) = match effect {
            Effect::Pure => continue,
            Effect::Load(access) => (access, true),
            Effect::Store(access) => (access, false),
            Effect::Trap | Effect::Barrier => {
                state.probe = None;
                if matches!(effect, Effect::Barrier) {
                    state.stored.clear();
                }
                continue;
            }
        };
        let (place, is_bounded) =
            (SplitAddress::of(func, &access), is_promised && access.trap == Some(TrapCode::HEAP_OUT_OF_BOUNDS));
        if !(is_load && is_bounded) {
            state.probe = None;
        }
        match place {
            _ if !is_load => state.store(func, inst, access, place),
            Some(place) => state.load(cx, inst, &access, place, is_bounded),
            None => {}
        }
        if let Some(place) = place.filter(|_| is_bounded) {
            let reached = state.reached.entry((place.base, place.step)).or_insert(0);
            *reached = access.end().max(*reached);
        }
    }
}

impl State {
    fn store(&mut self, func: &Function, inst: Inst, access: Access, place: Option<SplitAddress>) {
        // Every known word has the same base and flags, so the first shows whether this store may alias any of them.
        if let Some(known) = self.stored.values().next() {
            let is_alike =
                place.is_some_and(|place| place.base == known.place.base) && access.flags == known.access.flags;
            let regions = access.flags.alias_region().zip(known.access.flags.alias_region());
            // A store of the fuel, which cannot trap, must not displace words of the heap.
            let is_less_use = !is_word(func, inst) || (access.trap.is_none() && known.access.trap.is_some());
            if regions.is_some_and(|(one, other)| one != other) && is_less_use {
                return;
            } else if !is_alike {
                self.stored.clear();
            }
        }
        let Some(place) = place else { return };
        self.stored
            .extract_if(place.distance() - 7..place.distance() + i64::from(access.bytes), |_, _| true)
            .for_each(drop);
        if is_word(func, inst) {
            self.stored.insert(place.distance(), Stored { value: func.dfg.inst_args(inst)[0], access, place });
        }
    }

    fn load(&mut self, cx: &mut Editor, inst: Inst, access: &Access, place: SplitAddress, is_bounded: bool) {
        let is_same = |known: &&Stored| {
            known.place.base == place.base && known.access.flags == access.flags && is_word(cx.func(), inst)
        };
        let Some(&Stored { value, place: written, .. }) = self.stored.get(&place.distance()).filter(is_same) else {
            return;
        };
        if written.step != place.step && !(is_bounded && written.offset.min(place.offset) >= 0) {
            return cx.refuse(inst, MAY_WRAP);
        }
        cx.rewrite(inst, FORWARD_STORE, cx.target.cpu.issue_slot(), |func| {
            self.forward(func, inst, value, [written, place])
        });
    }

    fn forward(&mut self, func: &mut Function, inst: Inst, value: Value, [written, place]: [SplitAddress; 2]) {
        // If the store has the larger offset, it is the access that did not trap.
        let reached = self.reached.get(&(place.base, place.step)).copied().unwrap_or(0);
        if written.step <= place.step || reached > written.step - place.step {
            return edit::alias(func, inst, value);
        }
        if let Some((probe, at)) = self.probe.as_mut().filter(|(_, at)| (at.base, at.step) == (place.base, place.step))
            && let InstructionData::Load { offset, .. } = &mut func.dfg.insts[*probe]
            && let Some(further) = offset.try_add_i64((place.offset - at.offset).max(0))
        {
            (*offset, at.offset) = (further, place.offset.max(at.offset));
            return edit::alias(func, inst, value);
        }
        let loaded = func.dfg.first_result(inst);
        func.dfg.replace_result(loaded, types::I64);
        func.dfg.change_to_alias(loaded, value);
        self.probe = Some((inst, place));
    }
}

/// Whether `inst` loads or stores a whole `i64`.
fn is_word(func: &Function, inst: Inst) -> bool {
    matches!(func.dfg.insts[inst].opcode(), Opcode::Load | Opcode::Store) && func.dfg.ctrl_typevar(inst) == types::I64
}
