//! Keeps in registers what a JIT keeps in stack slots, like LLVM's `mem2reg`.
//!
//! ```text
//! block1:                          block1(v2: f64):
//!     v1 = stack_addr ss0
//!     v2 = load.f64 v1
//!     v3 = fadd v2, v0                 v3 = fadd v2, v0
//!     store v3, v1
//!     brif v4, block1, block2          brif v4, block1(v3), block2
//! ```
//!
//! Safe because: the slot's address goes only into plain loads and stores, each of a whole field, and no stack map or
//! debugger knows of it. So nothing else can read or write it, unless a call returns twice, which `promotion` rules out.
//! Pays when: always, since the register allocator can do no worse than put the value back.

mod fields;
mod promotion;
mod repeats;

use std::collections::{BTreeMap, HashMap};

use cranelift_codegen::ir::{Block, BlockArg, Function, Inst, InstructionData, Opcode, Type, Value};
use outrigger_ir::refusals;

use self::promotion::{Definition, Planner, Promotion};
use crate::analysis::index::Kinds;
use crate::edit::{self, Editor, Pass, Scope};
use crate::model::Cycles;
use crate::model::rules::rewrites;

rewrites! {
    PROMOTE_SLOT: Values = "promote-slot", "kept a stack slot's contents in registers";
    REPEATED_AFTER_PROMOTION: ControlFlow = "repeat-of-promoted", "an earlier load or check is the same, now that their slot is a value";
}

refusals! {
    ESCAPES = "escapes", "something else may reach the slot: a pointer, a stack map or a debugger";
    RETURNS_TWICE = "returns-twice", "the slot changes after a call that it lives across, which might be a `setjmp`";
}

pub(crate) const PASS: Pass = Pass {
    name: "slots",
    word: "slots",
    scope: Scope::UsedFunction,
    needs: Kinds::words(&[Opcode::StackAddr]),
    run,
    rewrites: REWRITES,
};

pub(crate) const REPEATS: Pass =
    Pass { name: "repeats-of-slots", needs: Kinds::ALL, run: repeats::run, rewrites: &[], ..PASS };

fn run(cx: &mut Editor) {
    let (flow, mut promotions, mut permit) = (cx.flow.clone(), Vec::new(), None);
    let mut emptied = Vec::new();
    // Wasm has no `setjmp`.
    let mut planner = Planner::new(cx.func(), &flow, cx.runtime.sandbox.is_some());
    for (first, fields) in fields::survey(cx.func(), &flow.domtree) {
        let planned: Result<Vec<Promotion>, _> =
            fields.and_then(|fields| fields.into_iter().map(|field| planner.plan(field)).collect());
        match planned {
            Ok(planned) => {
                // The slot is worth promoting if any access is warm.
                let is_warm = |&inst: &Inst| cx.func().layout.inst_block(inst).is_some_and(|block| !cx.is_cold(block));
                let accesses = planned.iter().flat_map(|promotion| &promotion.accesses).map(|access| access.0);
                let at = [first].into_iter().chain(accesses).find(is_warm).unwrap_or(first);
                let Some(accepted) = cx.accept(at, PROMOTE_SLOT, Cycles(1.0)) else { continue };
                permit = Some(accepted);
                promotions.extend(planned);
                if let InstructionData::StackAddr { stack_slot, .. } = cx.func().dfg.insts[first] {
                    emptied.push(stack_slot);
                }
            }
            Err(refusal) => cx.refuse(first, refusal),
        }
    }
    if let Some(accepted) = permit {
        cx.has_promoted_slots = true;
        cx.apply(accepted, |func| {
            apply(func, &Vec::from_iter(flow.domtree.cfg_rpo().copied()), &promotions);
            // Cranelift makes room even for a slot that nothing uses. One with a key may be looked up by its embedder.
            for slot in emptied {
                let data = &mut func.sized_stack_slots[slot];
                data.size = if data.key.is_some() { data.size } else { 0 };
            }
        });
    }
}

/// All fields go together and in dominance order, so that no chain of aliases forms and each branch changes once.
fn apply(func: &mut Function, order: &[Block], promotions: &[Promotion]) {
    let mut values: HashMap<(usize, Definition), Value> = HashMap::new();
    let mut accesses: HashMap<Inst, (usize, Definition)> = HashMap::new();
    let mut phis: BTreeMap<Block, Vec<usize>> = BTreeMap::new();
    for (field, promotion) in promotions.iter().enumerate() {
        accesses.extend(promotion.accesses.iter().map(|&(inst, definition)| (inst, (field, definition))));
        for &block in &promotion.phis {
            values.insert((field, Definition::Phi(block)), func.dfg.append_block_param(block, promotion.ty));
            phis.entry(block).or_default().push(field);
        }
        if promotion.may_be_unwritten {
            values.insert((field, Definition::Undefined), zero(func, promotion.ty));
        }
    }
    for &block in order {
        for inst in func.layout.block_insts(block).collect::<Vec<_>>() {
            let Some(&key) = accesses.get(&inst) else { continue };
            if func.dfg.insts[inst].opcode() == Opcode::Store {
                let data = func.dfg.resolve_aliases(func.dfg.inst_args(inst)[0]);
                values.insert(key, edit::convert(&mut edit::cursor(func, inst, inst), promotions[key.0].ty, data));
                func.layout.remove_inst(inst);
            } else {
                let loaded = func.dfg.ctrl_typevar(inst);
                let value = edit::convert(&mut edit::cursor(func, inst, inst), loaded, values[&key]);
                edit::alias(func, inst, value);
            }
        }
        if func.block_successors(block).any(|target| phis.contains_key(&target)) {
            let branch = func.layout.last_inst(block).expect("a block ends in a terminator");
            edit::change_edges(func, branch, |_, target, arguments| {
                let passed = |&field: &usize| BlockArg::from(values[&(field, promotions[field].leaving[&block])]);
                arguments.extend(phis.get(&target).into_iter().flatten().map(passed));
            });
        }
    }
}

/// Any value will do for a field that was never written.
fn zero(func: &mut Function, ty: Type) -> Value {
    let first = func.layout.entry_block().and_then(|entry| func.layout.first_inst(entry)).expect("there is code");
    let mut at = edit::cursor(func, first, first);
    let bits =
        if ty.is_vector() { edit::vector_constant(&mut at, [0; 16]) } else { edit::constant(&mut at, ty.as_int(), 0) };
    edit::convert(&mut at, ty, bits)
}
