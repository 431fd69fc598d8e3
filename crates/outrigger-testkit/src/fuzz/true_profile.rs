//! Gives a case the branch counts that its inputs really have.

use anyhow::Result;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Function, Inst, InstBuilder, InstructionData, MemFlagsData};
use outrigger::BranchCounts;

use crate::generate::{Case, LOG};
use crate::oracle::Oracle;

/// Each counted branch, and where the counters of its edges are among the words of the log.
type Counters = Vec<(Inst, std::ops::Range<usize>)>;

pub(super) fn attach(oracle: &mut Oracle, case: &mut Case) -> Result<()> {
    let mut functions = case.functions.clone();
    let counters = instrument(&mut functions[0], oracle.memory() + LOG.start as u64);
    let (behaviours, _) = oracle.run(&case.isa, &"off".parse()?, &functions, &case.inputs)?;
    // Enough runs for the passes to believe.
    const REPEATS: u64 = 500;
    let total = |word: usize| -> u64 {
        behaviours.iter().map(|run| REPEATS * u64::from_le_bytes(run.memory[LOG].as_chunks().0[word])).sum()
    };
    let mut counts = BranchCounts::new(REPEATS * behaviours.len() as u64);
    for (branch, words) in counters {
        counts.set(branch, words.map(total));
    }
    counts.attach(&mut case.functions[0]);
    Ok(())
}

fn instrument(func: &mut Function, log: u64) -> Counters {
    let (mut counters, mut used) = (Counters::new(), 0);
    for block in Vec::from_iter(func.layout.blocks()) {
        let (branch, edges) =
            (func.layout.last_inst(block).expect("it has a terminator"), func.block_successors(block).count());
        let (data, mut at) = (func.dfg.insts[branch], FuncCursor::new(func).at_inst(branch));
        let [zero, one, last, eight] = [0, 1, edges.max(1) as i64 - 1, 8].map(|number| at.ins().iconst(I32, number));
        let edge = match data {
            _ if 8 * (used + edges) > LOG.len() => break,
            InstructionData::Brif { arg, .. } => at.ins().select(arg, zero, one),
            InstructionData::BranchTable { arg, .. } => {
                let (entry, is_entry) = (at.ins().iadd(arg, one), at.ins().icmp(IntCC::UnsignedLessThan, arg, last));
                at.ins().select(is_entry, entry, zero)
            }
            _ => continue,
        };
        let (offset, first) = (at.ins().imul(edge, eight), at.ins().iconst(I64, log as i64 + 8 * used as i64));
        let (offset, increment) = (at.ins().uextend(I64, offset), at.ins().iconst(I64, 1));
        let counter = at.ins().iadd(first, offset);
        let count = at.ins().load(I64, MemFlagsData::trusted(), counter, 0);
        let count = at.ins().iadd(count, increment);
        at.ins().store(MemFlagsData::trusted(), count, counter, 0);
        counters.push((branch, used..used + edges));
        used += edges;
    }
    counters
}
