//! Brings the constants that decide a test to the test's own block, from where `threading` can send them past it.
//!
//! ```text
//! block1: jump block2(1)                  block1: jump block3(1)
//! block2(v1): jump block3(v1)
//! block3(v2): trapz v2                    block3(v2): brif v2, block4, block5
//!                                         block5 cold: trap
//! ```
//!
//! Safe because: a block that is bypassed only passes values on, and the branch traps when the check did.
//! Pays when: an edge passes a constant. Nested blocks of wasm and Wasmtime's casts give such chains.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, InstructionData, Opcode, Value, ValueDef};
use smallvec::{SmallVec, smallvec};

use super::threading::MAX_LENGTH;
use super::{BRANCH_CYCLES, EXPOSE_CONSTANTS};
use crate::analysis::pattern;
use crate::edit::{self, Editor, control_flow};

/// Caps the blocks that are bypassed for one test, and the edges that are looked at for each.
const MAX_BYPASSED: usize = 6;
const MAX_EDGES: usize = 16;

/// The nearest to the test first.
type Bypassed = SmallVec<[Block; MAX_BYPASSED]>;

pub(super) fn run(cx: &mut Editor) {
    let (func, flow, mut plans) = (cx.func(), cx.flow.clone(), Vec::new());
    if func.dfg.values_labels.is_some() {
        return;
    }
    for &block in flow.domtree.cfg_rpo().filter(|&&block| func.dfg.num_block_params(block) > 0) {
        if flow.loops.is_loop_header(block).is_none()
            && let Some((test, position)) = test_of_parameter(cx, block)
            && let Some(bypassed) = plan(cx, block, position)
            && (!bypassed.is_empty() || !func.dfg.insts[test].opcode().is_branch())
        {
            plans.extend(cx.accept(test, EXPOSE_CONSTANTS, BRANCH_CYCLES).map(|token| (token, test, bypassed)));
        }
    }
    for (token, test, bypassed) in plans {
        cx.apply(token, |func| {
            for block in bypassed {
                for from in flow.cfg.pred_iter(block) {
                    bypass(func, from.inst, block);
                }
            }
            branch_to_trap(func, test);
        });
    }
}

/// A check that `block` starts with, or the branch of a short one, and the parameter that it tests.
fn test_of_parameter(cx: &Editor, block: Block) -> Option<(Inst, usize)> {
    let (func, first) = (cx.func(), cx.func().layout.first_inst(block)?);
    let (test, tested) = match (func.dfg.insts[first], func.layout.last_inst(block)?) {
        (InstructionData::CondTrap { arg, .. }, _) => (first, arg),
        _ if cx.index.blocks[block].length > MAX_LENGTH => return None,
        (_, last) => match func.dfg.insts[last] {
            InstructionData::BranchTable { arg, .. } => (last, arg),
            InstructionData::Brif { arg, .. } => match pattern::comparison(&func.dfg, arg) {
                Some((_, [left, right])) => (last, pattern::unsigned(&func.dfg, right).map(|_| left)?),
                None => (last, arg),
            },
            _ => return None,
        },
    };
    Some((test, position_in(func, block, tested)?))
}

fn position_in(func: &Function, block: Block, value: Value) -> Option<usize> {
    match func.dfg.value_def(value) {
        ValueDef::Param(home, position) if home == block => Some(position),
        _ => None,
    }
}

/// `None` unless some path passes a constant for that parameter.
fn plan(cx: &Editor, join: Block, position: usize) -> Option<Bypassed> {
    let (func, mut has_constant) = (cx.func(), false);
    let (mut blocks, mut next): (SmallVec<[(Block, usize); 8]>, _) = (smallvec![(join, position)], 0);
    while let Some(&(block, position)) = blocks.get(next) {
        next += 1;
        for from in cx.flow.cfg.pred_iter(block).take(MAX_EDGES).filter(|from| is_plain(func, from.inst)) {
            let edges = pattern::edges(&func.dfg, from.inst).iter();
            for edge in edges.filter(|edge| edge.block(&func.dfg.value_lists) == block) {
                let passed = edge.args(&func.dfg.value_lists).nth(position)?.as_value()?;
                has_constant |= pattern::unsigned(&func.dfg, passed).is_some();
                if let Some(own) = position_in(func, from.block, passed)
                    && blocks.len() <= MAX_BYPASSED
                    && only_passes_on(cx, from.block, block)
                {
                    blocks.push((from.block, own));
                }
            }
        }
    }
    has_constant.then(|| blocks[1..].iter().map(|&(block, _)| block).collect())
}

fn is_plain(func: &Function, branch: Inst) -> bool {
    matches!(func.dfg.insts[branch].opcode(), Opcode::Jump | Opcode::Brif)
}

/// Whether `block` has only a jump to `target`, which is then all that reads its parameters.
fn only_passes_on(cx: &Editor, block: Block, target: Block) -> bool {
    let (func, mut predecessors) = (cx.func(), cx.flow.cfg.pred_iter(block));
    func.layout.first_inst(block).is_some_and(|first| func.dfg.insts[first].opcode() == Opcode::Jump)
        && cx.flow.domtree.idom(target) != Some(block)
        && func.layout.is_cold(block) == func.layout.is_cold(target)
        && predecessors.by_ref().take(MAX_EDGES).all(|from| is_plain(func, from.inst))
        && predecessors.next().is_none()
}

fn bypass(func: &mut Function, branch: Inst, block: Block) {
    let (next, passed_on) = control_flow::edge(func, func.layout.last_inst(block).expect("it has a jump"), 0);
    edit::redirect_edges(func, branch, |at, target, arguments| {
        if *target == block {
            let own = std::mem::take(arguments);
            for &passed in &passed_on {
                let position = passed.as_value().and_then(|value| position_in(at.func, block, value));
                arguments.push(position.map_or(passed, |position| own[position]));
            }
            *target = next;
        }
    });
}

fn branch_to_trap(func: &mut Function, test: Inst) {
    let InstructionData::CondTrap { opcode, arg, code } = func.dfg.insts[test] else { return };
    let (rest, trapping) = (control_flow::split_after(func, test), func.dfg.make_block());
    let [nonzero, zero] = if opcode == Opcode::Trapz { [rest, trapping] } else { [trapping, rest] };
    let jump = func.layout.next_inst(test).expect("the block was split there");
    func.layout.remove_inst(jump);
    func.replace(test).brif(arg, nonzero, &[], zero, &[]);
    func.layout.insert_block(trapping, rest);
    func.layout.set_cold(trapping);
    edit::cursor(func, test, test).at_bottom(trapping).ins().trap(code);
}
