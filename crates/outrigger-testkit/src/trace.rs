//! Checks memory accesses by watching them happen, and so shares no reasoning with the passes.
//!
//! The function is instrumented before and after the passes, to log the address of each access and each effect that
//! no access may cross. Between two such effects, every byte must then see the same runs of reads and writes.
//! Where a store was forwarded, runs may be missing, but none may be new or out of order, and what was written still is.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, bail, ensure};
use cranelift_codegen::Context;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{Function, Inst, InstBuilder, InstructionData, MemFlagsData, Opcode, types};
use outrigger::Outrigger;
use outrigger_exec::MEMORY_SIZE;

use crate::generate::{Case, Input, LOG};
use crate::oracle::Oracle;

const ENTRY_BYTES: usize = 16;
const CAPACITY: usize = (LOG.end - LOG.start) / ENTRY_BYTES - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Read = 1,
    Write = 2,
    Boundary = 3,
}

#[derive(Clone, Copy, Debug)]
struct Event {
    kind: Kind,
    /// From the start of memory.
    offset: u64,
    bytes: u64,
}

/// `inputs` must be ones that do not trap.
pub(crate) fn check(oracle: &mut Oracle, case: &Case, inputs: &[Input]) -> Result<()> {
    let outrigger = Outrigger::new(case.isa.clone(), case.spec.clone())?;
    let [mut before, mut after] = [(); 2].map(|()| Context::for_function(case.functions[0].clone()));
    before.optimize(&*case.isa, &mut Default::default())?;
    // Only this report will do: by another route NaNs are canonicalised earlier, and other rewrites fire.
    let report = outrigger.optimize_with_report(&mut after)?;
    let did = |rules: &[&str]| report.remarks().iter().any(|remark| rules.contains(&remark.rule()));
    // The log cannot show what `memset` and `memmove` touched.
    if did(&["inline-fill", "short-ranges"]) {
        return Ok(());
    }
    // A check that cannot fail is no boundary, once a pass has dropped some.
    let drops_checks = did(&[
        "implied-check",
        "repeat-of-promoted",
        "expose-constants",
        "vectorise-loop",
        "unroll-loop",
        "unroll-steps",
        "interleave-turns",
        "lift-checks",
        "peel-loop",
        "share-division",
    ]);
    // A vector loop leaves out a load that nothing uses and that cannot trap.
    let may_forward = did(&[
        "forward-store",
        "carry-field",
        "broadcast-load",
        "extending-load",
        "reuse-access",
        "peel-loop",
        "vectorise-loop",
    ]);

    let memory = oracle.memory();
    let mut inputs = inputs.to_vec();
    for input in inputs.iter_mut() {
        input.memory[LOG].fill(0);
    }
    let mut trace = |func: Function, spec: &str| -> Result<Vec<Vec<Event>>> {
        let mut functions = case.functions.clone();
        functions[0] = instrument(func, memory + LOG.start as u64, drops_checks);
        let (behaviours, _) = oracle.run(&outrigger.isa(), &spec.parse()?, &functions, &inputs)?;
        Ok(behaviours.iter().map(|behaviour| read_log(&behaviour.memory[LOG], memory)).collect())
    };
    // Only the backend tier can lower the carries that the passes may have made.
    let (before, after) = (trace(before.func, "off")?, trace(after.func, "backend")?);
    before
        .iter()
        .zip(&after)
        .filter(|(before, _)| before.len() < CAPACITY)
        .try_for_each(|(before, after)| compare(before, after, may_forward))
        .with_context(|| report.to_string())
}

fn instrument(mut func: Function, log: u64, drops_checks: bool) -> Function {
    let insts: Vec<Inst> = func.layout.blocks().flat_map(|block| func.layout.block_insts(block)).collect();
    for inst in insts {
        let is_check = func.dfg.insts[inst].opcode().can_trap();
        let Some((kind, bytes)) = describe(&func, inst).filter(|_| !(drops_checks && is_check)) else { continue };
        let pointer = func.dfg.inst_args(inst).last().copied().filter(|_| kind != Kind::Boundary);
        let offset = func.dfg.insts[inst].load_store_offset().unwrap_or(0);
        let mut at = FuncCursor::new(&mut func).at_inst(inst);
        let flags = MemFlagsData::trusted();
        let [base, step, limit, offset, tag] = [
            log as i64,
            ENTRY_BYTES as i64,
            (CAPACITY * ENTRY_BYTES) as i64,
            offset.into(),
            (kind as i64) << 8 | bytes,
        ]
        .map(|constant| at.ins().iconst(types::I64, constant));
        // The log's first word is the offset of its last entry.
        let used = at.ins().load(types::I64, flags, base, 0);
        let used = at.ins().iadd(used, step);
        let used = at.ins().umin(used, limit);
        at.ins().store(flags, used, base, 0);
        let entry = at.ins().iadd(base, used);
        let address = pointer.map_or(base, |pointer| at.ins().iadd(pointer, offset));
        at.ins().store(flags, address, entry, 0);
        at.ins().store(flags, tag, entry, 8);
    }
    func
}

fn describe(func: &Function, inst: Inst) -> Option<(Kind, i64)> {
    let dfg = &func.dfg;
    let opcode = dfg.insts[inst].opcode();
    let (kind, value) = match dfg.insts[inst] {
        InstructionData::Load { flags, .. } if dfg.mem_flags[flags].can_move() => return None,
        InstructionData::Load { .. } => (Kind::Read, dfg.first_result(inst)),
        InstructionData::Store { args: [data, _], .. } => (Kind::Write, data),
        _ if opcode.is_call() || opcode.can_trap() || opcode.other_side_effects() => return Some((Kind::Boundary, 0)),
        _ => return None,
    };
    let bytes = match opcode {
        Opcode::Load | Opcode::Store => dfg.value_type(value).bytes().into(),
        // The name gives the size in bits, as in `uload16` or `sload8x8`.
        _ => {
            opcode
                .to_string()
                .trim_start_matches(char::is_alphabetic)
                .split('x')
                .flat_map(str::parse::<i64>)
                .product::<i64>()
                / 8
        }
    };
    Some((kind, bytes))
}

fn read_log(log: &[u8], memory: u64) -> Vec<Event> {
    let words: Vec<u64> = log.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
    let entries = words[2..].chunks(2).take(words[0] as usize / ENTRY_BYTES);
    let event = |entry: &[u64]| {
        let kind = [Kind::Read, Kind::Write, Kind::Boundary][(entry[1] >> 8) as usize - 1];
        Event { kind, offset: entry[0].wrapping_sub(memory), bytes: entry[1] & 0xff }
    };
    entries.map(event).collect()
}

fn compare(before: &[Event], after: &[Event], may_forward: bool) -> Result<()> {
    let (before, after) = (histories(before), histories(after));
    ensure!(before.len() == after.len(), "{} calls, fences and checks became {}", before.len() - 1, after.len() - 1);
    for (stretch, (before, after)) in before.iter().zip(&after).enumerate() {
        let agrees = |byte: &&u64| {
            let [old, new] = [before, after].map(|history| history.get(byte).map_or(&[][..], Vec::as_slice));
            let mut rest = old.iter();
            let is_part = new.iter().all(|kind| rest.any(|old| old == kind));
            old == new || (may_forward && is_part && old.contains(&Kind::Write) == new.contains(&Kind::Write))
        };
        if let Some(byte) = before.keys().chain(after.keys()).find(|byte| !agrees(byte)) {
            bail!(
                "after boundary {stretch}, byte {byte} saw {:?} and now sees {:?}",
                before.get(byte),
                after.get(byte)
            );
        }
    }
    Ok(())
}

/// For each stretch between boundaries, what happened to each byte. Repeated reads or writes count as one.
fn histories(events: &[Event]) -> Vec<BTreeMap<u64, Vec<Kind>>> {
    let stretches = events.split(|event| event.kind == Kind::Boundary).map(|stretch| {
        let mut history: BTreeMap<u64, Vec<Kind>> = BTreeMap::new();
        // The stack lies outside the memory, and its frames differ between the two compilations.
        for event in stretch.iter().filter(|event| event.offset < MEMORY_SIZE as u64) {
            for byte in event.offset..event.offset + event.bytes {
                history.entry(byte).or_default().push(event.kind);
            }
        }
        history.values_mut().for_each(Vec::dedup);
        history
    });
    stretches.collect()
}

#[cfg(test)]
mod tests {
    use super::Kind::*;
    use super::*;

    fn verdict(before: &[(Kind, u64, u64)], after: &[(Kind, u64, u64)]) -> bool {
        verdict_if(false, before, after)
    }

    fn verdict_if(may_forward: bool, before: &[(Kind, u64, u64)], after: &[(Kind, u64, u64)]) -> bool {
        let events = |list: &[(Kind, u64, u64)]| {
            Vec::from_iter(list.iter().map(|&(kind, offset, bytes)| Event { kind, offset, bytes }))
        };
        compare(&events(before), &events(after), may_forward).is_ok()
    }

    #[test]
    fn merging_and_moving_past_other_bytes_pass() {
        assert!(verdict(&[(Read, 0, 1), (Write, 8, 4), (Read, 1, 1)], &[(Read, 0, 2), (Write, 8, 4)]));
    }

    #[test]
    fn only_forwarding_may_drop_a_read_and_nothing_a_write() {
        let both = [(Write, 0, 8), (Read, 0, 8)];
        assert!(verdict_if(true, &both, &both[..1]) && !verdict(&both, &both[..1]));
        assert!(!verdict_if(true, &both, &both[1..]) && !verdict_if(true, &both, &[both[1], both[0]]));
    }

    #[test]
    fn new_bytes_and_illegal_moves_fail() {
        assert!(!verdict(&[(Read, 0, 1), (Read, 1, 2)], &[(Read, 0, 4)]));
        assert!(!verdict(&[(Read, 0, 1), (Write, 1, 1), (Read, 1, 1)], &[(Read, 0, 2), (Write, 1, 1)]));
        assert!(!verdict(&[(Write, 0, 1), (Boundary, 0, 0), (Write, 1, 1)], &[(Boundary, 0, 0), (Write, 0, 2)]));
        assert!(!verdict(&[(Boundary, 0, 0)], &[]));
    }
}
