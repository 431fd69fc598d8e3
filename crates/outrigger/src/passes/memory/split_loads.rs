//! Loads each part of a vector where it is needed, if the vector is only taken apart and a load can do that by itself.
//!
//! ```text
//! v1 = load.i8x16 p
//! v2 = shuffle v1, v1, [lane 0 four times]        v2 = splat (load.i32 p)
//! v3 = swiden_high v1                             v3 = sload8x8 p+8
//! ```
//!
//! Safe because: the load may sink to its last user, and if it can trap then both its ends are still loaded.
//! Pays when: the target is x86_64, where the vector then holds no register and its shuffles no port. A broadcast load
//! takes AVX and the backend tier's `peephole`.

use std::collections::BTreeMap;

use cranelift_codegen::ir::{Endianness, Function, Inst, InstBuilder, InstructionData, Opcode, Type, Value, types};
use outrigger_ir::flags::are_known;
use outrigger_ir::refusal::{OUT_OF_RANGE, TOO_FAR, TRAP_ORDER};
use smallvec::SmallVec;

use crate::analysis::effects::Effect;
use crate::analysis::index::Kinds;
use crate::analysis::pattern;
use crate::analysis::uses::Uses;
use crate::edit::{self, Editor, Pass, Scope};
use crate::model::refusals::WOULD_SPILL;
use crate::model::rules::{Refusal, rewrites};

rewrites! {
    BROADCAST_LOAD: Values = "broadcast-load", "loaded each lane that is broadcast, in place of shuffling the vector";
    EXTENDING_LOAD: Values = "extending-load", "loaded each half that is widened, in place of shuffling the vector";
}

/// Without one of these there is no shuffle to save.
const SHUFFLES: Kinds = Kinds::vectors(&[Opcode::Shuffle, Opcode::SwidenHigh, Opcode::UwidenHigh]);
const USERS: Kinds = SHUFFLES.or(Kinds::vectors(&[Opcode::SwidenLow, Opcode::UwidenLow]));

pub(crate) const PASS: Pass =
    Pass { name: "split-loads", word: "memory", scope: Scope::HotBlocks, needs: SHUFFLES, run, rewrites: REWRITES };

/// Caps the instructions from a load to its last user.
const MAX_DISTANCE: usize = 256;

/// Caps the loads of whole vectors that a broadcast sinks past. Loads keep their order, so those are then all live at once.
const MAX_PASSED: usize = 3;
const LOADS: Kinds = Kinds::vectors(&[Opcode::Load]);

#[derive(Clone, Copy)]
enum Kind {
    /// Of a lane of this type.
    Broadcast(Type),
    /// By this extending load.
    Widening(Opcode),
}

struct Part {
    user: Inst,
    kind: Kind,
    bytes: std::ops::Range<u8>,
}

fn run(cx: &mut Editor) {
    if !(cx.target.machine.has_memory_operands && cx.target.has_wide_lanes()) {
        return;
    }
    let can_broadcast = cx.target.avx && cx.target.backend.is_some() && (cx.runs)("peephole");
    let (mut by_load, uses) = (BTreeMap::<Inst, SmallVec<[Part; 4]>>::new(), cx.uses());
    for (load, part) in cx.candidates(&USERS).into_iter().filter_map(|inst| Part::at(cx.func(), inst)) {
        let is_possible = match part.kind {
            Kind::Broadcast(_) => can_broadcast,
            // Otherwise it is part of a product or a sum that one instruction does.
            Kind::Widening(_) => cx.lowering().is_emitted(part.user),
        };
        if is_possible {
            by_load.entry(load).or_default().push(part);
        }
    }
    for (load, parts) in by_load {
        let first = parts.iter().find(|part| SHUFFLES.has(&cx.func().dfg, part.user));
        let Some(first) = first.filter(|_| are_only_users(cx.func(), &uses, load, &parts)) else { continue };
        let rewrite = if matches!(first.kind, Kind::Broadcast(_)) { BROADCAST_LOAD } else { EXTENDING_LOAD };
        match plan(cx.func(), load, &parts) {
            Ok(passed) if passed > MAX_PASSED && matches!(first.kind, Kind::Broadcast(_)) && !cx.options.stress => {
                cx.refuse(load, WOULD_SPILL)
            }
            Ok(_) => _ = cx.rewrite(load, rewrite, cx.target.cpu.issue_slot(), |func| apply(func, load, &parts)),
            Err(refusal) => cx.refuse(load, refusal),
        }
    }
}

impl Part {
    /// With the load that it is a part of.
    fn at(func: &Function, user: Inst) -> Option<(Inst, Self)> {
        use Opcode::*;
        let (dfg, opcode) = (&func.dfg, func.dfg.insts[user].opcode());
        let (vector, kind, bytes) = if opcode == Shuffle {
            [types::I32, types::I64].into_iter().find_map(|lane| {
                let size = lane.bytes() as u8;
                let (vector, index) = pattern::repeated_lane(dfg, user, size)?;
                Some((vector, Kind::Broadcast(lane), index * size..(index + 1) * size))
            })?
        } else {
            let vector = dfg.inst_args(user)[0];
            let width =
                [types::I8X16, types::I16X8, types::I32X4].iter().position(|&ty| ty == dfg.value_type(vector))?;
            let loads = match opcode {
                SwidenLow | SwidenHigh => [Sload8x8, Sload16x4, Sload32x2],
                _ => [Uload8x8, Uload16x4, Uload32x2],
            };
            (vector, Kind::Widening(loads[width]), if matches!(opcode, SwidenLow | UwidenLow) { 0..8 } else { 8..16 })
        };
        let load = pattern::def(dfg, pattern::uncast(dfg, vector))?;
        let InstructionData::Load { opcode: Load, flags, .. } = dfg.insts[load] else { return None };
        let is_little = dfg.mem_flags[flags].explicit_endianness() != Some(Endianness::Big);
        (is_little && are_known(dfg.mem_flags[flags])).then_some((load, Self { user, kind, bytes }))
    }
}

/// Directly, or through casts that nothing else uses.
fn are_only_users(func: &Function, uses: &Uses, load: Inst, parts: &[Part]) -> bool {
    let (dfg, mut counts) = (&func.dfg, BTreeMap::<Value, u32>::new());
    for operand in parts.iter().flat_map(|part| dfg.inst_args(part.user).iter().copied()) {
        for value in std::iter::successors(Some(operand), |&value| pattern::cast_operand(dfg, value)) {
            let count = counts.entry(value).or_default();
            *count += 1;
            if *count != uses.count(value) {
                break;
            }
        }
    }
    counts.get(&dfg.first_result(load)) == Some(&uses.count(dfg.first_result(load)))
}

/// Gives the loads of whole vectors that the last part would pass.
fn plan(func: &Function, load: Inst, parts: &[Part]) -> Result<usize, Refusal> {
    let (effect, data) = (Effect::of(func, load), func.dfg.insts[load]);
    let has_byte = |byte| parts.iter().any(|part| part.bytes.contains(&byte));
    if matches!(effect, Effect::Load(access) if access.trap.is_some()) && !(has_byte(0) && has_byte(15)) {
        return Err(TRAP_ORDER);
    }
    data.load_store_offset().and_then(|offset| offset.checked_add(16)).ok_or(OUT_OF_RANGE)?;
    let (mut left, mut passed) = (parts.len(), 0);
    for inst in std::iter::successors(Some(load), |&inst| func.layout.next_inst(inst)).skip(1).take(MAX_DISTANCE) {
        effect.hazard(&Effect::of(func, inst)).map_or(Ok(()), Err)?;
        left -= usize::from(USERS.has(&func.dfg, inst) && parts.iter().any(|part| part.user == inst));
        passed += usize::from(LOADS.has(&func.dfg, inst));
        if left == 0 {
            return Ok(passed);
        }
    }
    Err(TOO_FAR)
}

fn apply(func: &mut Function, load: Inst, parts: &[Part]) {
    let InstructionData::Load { arg, flags, offset, .. } = func.dfg.insts[load] else { unreachable!("it is a load") };
    let (flags, pointer) = (outrigger_ir::flags::unaligned(func.dfg.mem_flags[flags]), func.dfg.value_type(arg));
    for &Part { user, kind, ref bytes } in parts {
        let (at, offset) = (&mut edit::cursor(func, user, load), i32::from(offset) + i32::from(bytes.start));
        let value = match kind {
            Kind::Broadcast(lane) => {
                let scalar = at.ins().load(lane, flags, arg, offset);
                let splat = at.ins().splat(if lane == types::I32 { types::I32X4 } else { types::I64X2 }, scalar);
                edit::convert(at, types::I8X16, splat)
            }
            Kind::Widening(opcode) => {
                let flags = at.func.dfg.mem_flags.insert_unchecked(flags);
                let (inst, dfg) = at.ins().Load(opcode, pointer, flags, offset.into(), arg);
                dfg.first_result(inst)
            }
        };
        edit::alias(func, user, value);
    }
    func.layout.remove_inst(load);
}
