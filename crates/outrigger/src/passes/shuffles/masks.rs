//! Makes each mask once, and outside the loops that use it.
//!
//! On aarch64 every mask is a constant in a register. On x64 a `shuffle` reads its own copy of its mask from memory,
//! which costs no register, so masks are shared there only while registers are to spare.

use std::collections::HashMap;

use cranelift_codegen::ir::{Block, DataFlowGraph, Function, Inst, InstBuilder, Opcode, Value, types};

use crate::analysis::block_graph::BlockGraph;
use crate::analysis::bytes::{self, shuffle_mask};
use crate::analysis::index::Kinds;
use crate::analysis::pattern;
use crate::analysis::pressure::live_counts;
use crate::edit::{self, Editor, Pass, Scope};
use crate::model::RegClass;
use crate::model::rules::rewrites;
use crate::model::shuffle::{Mask, ShuffleCosts};

/// Caps the loops that a mask is hoisted out of.
const MAX_LOOP_DEPTH: usize = 8;

/// Left for the values that only pass through a block, which its own count misses.
const RESERVED_REGISTERS: i32 = 3;

/// With this many uses of one mask in a block, aarch64's two shared tables are cheaper than its general shuffle.
const MIN_REPEATS: u32 = 3;

/// Which of a block's shuffles can count on their recipes' constants being shared.
pub(super) enum Sharing {
    All,
    /// How often each mask occurs.
    Repeated(HashMap<Mask, u32>),
}

impl Sharing {
    pub(super) fn forecast(func: &Function, cx: &Editor, block: Block) -> Self {
        let mut counts = HashMap::new();
        if !cx.target.machine.encodes_masks {
            if home(cx, block) != block {
                return Self::All;
            }
            let masks = func.layout.block_insts(block).filter_map(|inst| shuffle_mask(&func.dfg, inst));
            for mask in masks {
                *counts.entry(mask).or_default() += 1;
            }
        }
        Self::Repeated(counts)
    }

    pub(super) fn covers(&self, dfg: &DataFlowGraph, root: Inst) -> bool {
        match self {
            Self::All => true,
            Self::Repeated(counts) => {
                // Folding it with an inner shuffle would change its mask, which it could then no longer share.
                let is_plain = |&arg: &Value| pattern::opcode(dfg, bytes::uncast(dfg, arg)) != Some(Opcode::Shuffle);
                let repeats = shuffle_mask(dfg, root).and_then(|mask| counts.get(&mask));
                repeats >= Some(&MIN_REPEATS) && dfg.inst_args(root).iter().all(is_plain)
            }
        }
    }
}

/// The block to make `block`'s masks in: the one before its outermost loop, or else itself.
fn home(cx: &Editor, block: Block) -> Block {
    let innermost = cx.flow.loops.innermost_loop(block).filter(|_| cx.target.may_hoist);
    let outermost =
        std::iter::successors(innermost, |&inner| cx.flow.loops.loop_parent(inner)).take(MAX_LOOP_DEPTH).last();
    outermost.and_then(|outermost| cx.flow.domtree.idom(cx.flow.loops.loop_header(outermost))).unwrap_or(block)
}

/// The instructions that make one mask and could share a home.
struct Group {
    mask: Mask,
    home: Block,
    makers: Vec<Inst>,
}

rewrites! {
    SHARE_MASK: Values = "share-mask", "made a mask once, outside any loop";
}

pub(crate) const PASS: Pass = Pass {
    name: "share-masks",
    word: "shuffles",
    scope: Scope::HotBlocks,
    needs: Kinds::vectors(&[Opcode::Vconst, Opcode::Shuffle]),
    run,
    rewrites: REWRITES,
};

fn run(cx: &mut Editor) {
    let (func, mut groups) = (cx.func(), find_groups(cx.func(), cx));
    groups.retain(|group| group.makers.len() > 1 || func.layout.inst_block(group.makers[0]) != Some(group.home));
    if cx.target.machine.encodes_masks && !groups.is_empty() {
        groups.sort_by_key(|group| std::cmp::Reverse(group.makers.len()));
        groups.truncate(spare_registers(func, cx));
    }
    for Group { mask, home, makers } in groups {
        cx.rewrite(makers[0], SHARE_MASK, makers.len() as f64 * cx.target.cpu.issue_slot(), |func| {
            let first_at_home = makers.iter().copied().find(|&maker| func.layout.inst_block(maker) == Some(home));
            let place = first_at_home.or(func.layout.last_inst(home)).expect("a block ends in a terminator");
            let shared = edit::vector_constant(&mut edit::cursor(func, place, makers[0]), mask);
            for &maker in makers.iter() {
                use_shared(func, maker, shared);
            }
        });
    }
}

fn find_groups(func: &Function, cx: &Editor) -> Vec<Group> {
    let dfg = &func.dfg;
    let mut costs = None;
    let (mut groups, mut numbers) = (Vec::<Group>::new(), HashMap::new());
    for block in func.layout.blocks().filter(|&block| cx.offers(block, &PASS.needs)) {
        for inst in func.layout.block_insts(block) {
            let mask = match (dfg.insts[inst].opcode(), dfg.inst_args(inst)) {
                // The embedder's own constants, and copies of them in other types, are where they are wanted.
                (Opcode::Vconst, _) if !edit::is_older(inst, cx.plugin_insts) => {
                    let constant = dfg.first_result(inst);
                    bytes::vector_constant(dfg, constant).filter(|_| dfg.value_type(constant) == types::I8X16)
                }
                (Opcode::Shuffle, [a, b]) if a == b && cx.target.ssse3 => {
                    let costs = costs.get_or_insert_with(|| ShuffleCosts::new(cx.target));
                    shuffle_mask(dfg, inst)
                        .filter(|mask| !costs.is_one_instruction(mask))
                        .map(|mask| mask.map(|index| index % 16))
                }
                _ => None,
            };
            let Some(mask) = mask else { continue };
            let home = home(cx, block);
            let number = *numbers.entry((mask, home)).or_insert(groups.len());
            if number == groups.len() {
                groups.push(Group { mask, home, makers: Vec::new() });
            }
            groups[number].makers.push(inst);
        }
    }
    groups
}

/// Vector registers that are free throughout the function. A call leaves none.
fn spare_registers(func: &Function, cx: &Editor) -> usize {
    let lowering = cx.lowering();
    let mut graph = BlockGraph::default();
    let limit = cx.target.registers(RegClass::Vector) as i32 - RESERVED_REGISTERS;
    let spare = func.layout.blocks().map(|block| {
        graph.build(func, &cx.flow, cx.target, &lowering, block);
        let calls = graph.nodes.iter().any(|node| node.is_call) && !func.layout.is_cold(block);
        if calls { 0 } else { limit - live_counts(&graph, RegClass::Vector).into_iter().max().unwrap_or(0) }
    });
    spare.min().unwrap_or(0).max(0) as usize
}

fn use_shared(func: &mut Function, maker: Inst, shared: Value) {
    let result = func.dfg.first_result(maker);
    match pattern::operands(&func.dfg, result, Opcode::Shuffle) {
        Some([source, _]) => _ = func.replace(maker).x86_pshufb(source, shared),
        None => edit::alias(func, maker, shared),
    }
}
