//! Loads the address of a counter that callees change too, such as Wasmtime's fuel, again in each block and after each call.
//!
//! ```text
//! p = load readonly context+8          p = load readonly context+8
//! store fuel, p                        store fuel, p
//! call f                               call f
//!                                      q = load readonly context+8
//! fuel = load p                        fuel = load q
//! ```
//!
//! Safe because: the address is loaded from memory that never changes.
//! Pays when: always. The address needs no saved register. And the load is slow on Zen 5 if a callee has changed the word
//! and left the address's register alone, as private conventions let it. That was measured. The likely cause is that the
//! core predicts a load from the last store with the same register and offset.

use cranelift_codegen::ir::{Function, Inst, InstructionData, Opcode, Value};

use crate::analysis::effects::is_constant_memory;
use crate::analysis::index::Kinds;
use crate::analysis::pattern;
use crate::edit::{Editor, Pass, Scope};
use crate::model::rules::rewrites;

rewrites! {
    RELOAD_POINTER: Values = "reload-pointer", "loaded the address of a counter that callees share where it is needed, and kept it across no call";
}

const CALLS: Kinds = Kinds::any(&[Opcode::Call, Opcode::CallIndirect, Opcode::TryCall, Opcode::TryCallIndirect]);

pub(crate) const PASS: Pass =
    Pass { name: "shared-counter", word: "calls", scope: Scope::UsedFunction, needs: CALLS, run, rewrites: REWRITES };

/// A word whose address the function loads from its parameter.
#[derive(Clone, Copy, PartialEq)]
struct Counter {
    pointer: Value,
    offset: i32,
}

impl Counter {
    /// What `inst` loads or stores, if that cannot trap.
    fn accessed_by(func: &Function, inst: Inst) -> Option<Self> {
        let (pointer, offset, flags) = match func.dfg.insts[inst] {
            InstructionData::Load { opcode: Opcode::Load, arg, offset, flags } => (arg, offset, flags),
            InstructionData::Store { opcode: Opcode::Store, args: [_, pointer], offset, flags } => {
                (pointer, offset, flags)
            }
            _ => return None,
        };
        let flags = func.dfg.mem_flags[flags];
        (flags.notrap() && !flags.readonly()).then_some(Self { pointer, offset: offset.into() })
    }

    fn has_constant_address(self, func: &Function) -> bool {
        let Some(InstructionData::Load { arg, flags, .. }) =
            pattern::def(&func.dfg, self.pointer).map(|inst| func.dfg.insts[inst])
        else {
            return false;
        };
        is_constant_memory(func.dfg.mem_flags[flags]) && pattern::def(&func.dfg, arg).is_none()
    }
}

fn run(cx: &mut Editor) {
    let func = cx.func();
    let entry = func.layout.entry_block().expect("a function has a block");
    // It is loaded on entry, and no other block need be searched for it.
    let first = func.layout.block_insts(entry).find_map(|inst| {
        Some((inst, Counter::accessed_by(func, inst).filter(|counter| counter.has_constant_address(func))?))
    });
    let Some((first, counter)) = first else { return };

    // Each group has the accesses of one block that no call parts.
    let (mut groups, mut is_stored) = (Vec::<Vec<Inst>>::new(), false);
    for block in func.layout.blocks() {
        let mut starts_group = true;
        for inst in func.layout.block_insts(block) {
            if CALLS.has(&func.dfg, inst) {
                starts_group = true;
            } else if Counter::accessed_by(func, inst) == Some(counter) {
                is_stored |= func.dfg.insts[inst].opcode().can_store();
                match groups.last_mut() {
                    Some(group) if !starts_group => group.push(inst),
                    _ => groups.push(vec![inst]),
                }
                starts_group = false;
            }
        }
    }
    if !is_stored || groups.len() < 2 {
        return;
    }
    let address = func.dfg.value_def(counter.pointer).unwrap_inst();
    cx.rewrite(first, RELOAD_POINTER, cx.target.cpu.issue_slot(), |func| {
        for group in &groups[1..] {
            let again = func.dfg.clone_inst(address);
            func.layout.insert_inst(again, group[0]);
            let pointer = func.dfg.first_result(again);
            for &access in group {
                *func.dfg.inst_args_mut(access).last_mut().expect("it has an address") = pointer;
            }
        }
    });
}
