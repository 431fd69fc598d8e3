//! Makes a loop's constants before it, while there are registers for them.
//!
//! ```text
//!                                     v1 = f64const 0x1.8p0
//! block1: v1 = f64const 0x1.8p0       block1:
//!         v2 = fmul v0, v1                    v2 = fmul v0, v1
//! ```
//!
//! Safe because: a constant is the same anywhere.
//! Pays when: it is no immediate. Cranelift's optimiser makes each again in every block that uses it.

use cranelift_codegen::ir::{Inst, InstructionData, Opcode};

use crate::analysis::index::Kinds;
use crate::analysis::pattern;
use crate::edit::{self, Editor, Pass, Scope};
use crate::model::RegClass;
use crate::model::refusals::WOULD_SPILL;
use crate::model::rules::rewrites;

rewrites! {
    HOIST_CONSTANT: Values = "hoist-constant", "made a constant once, before its loop";
}

const CONSTANTS: Kinds = Kinds::any(&[Opcode::F32const, Opcode::F64const, Opcode::Iconst]);

pub(crate) const PASS: Pass =
    Pass { name: "hoist-constants", word: "loops", scope: Scope::HotBlocks, needs: CONSTANTS, run, rewrites: REWRITES };

fn run(cx: &mut Editor) {
    if !cx.target.may_hoist {
        return;
    }
    for inner in cx.inner_loops().iter() {
        let func = cx.func();
        let needs_making = |&inst: &Inst| match func.dfg.insts[inst] {
            InstructionData::UnaryImm { .. } => pattern::signed(&func.dfg, func.dfg.first_result(inst))
                .is_some_and(|number| !cx.target.machine.immediates.contains(&number)),
            _ => CONSTANTS.has(&func.dfg, inst),
        };
        let blocks = inner.blocks.iter().filter(|&&block| cx.offers(block, &CONSTANTS));
        let constants = Vec::from_iter(blocks.flat_map(|&block| func.layout.block_insts(block)).filter(needs_making));
        if constants.is_empty() || inner.calls(func) {
            continue;
        }
        let mut free =
            [RegClass::Int, RegClass::Vector].map(|class| inner.free_registers(func, &cx.flow, cx.target, class));
        let mut hoisted: Vec<Inst> = Vec::new();
        for inst in constants {
            let dfg = &cx.func().dfg;
            let describe = |own: Inst| (dfg.insts[own], dfg.ctrl_typevar(own));
            let twin = hoisted.iter().find(|&&own| describe(own) == describe(inst)).map(|&own| dfg.first_result(own));
            let free = &mut free[RegClass::of(dfg.value_type(dfg.first_result(inst))) as usize];
            if twin.is_none() && *free <= 0 {
                cx.refuse(inst, WOULD_SPILL);
                continue;
            }
            cx.rewrite(inst, HOIST_CONSTANT, cx.target.cpu.issue_slot(), |func| match twin {
                Some(twin) => edit::alias(func, inst, twin),
                None => {
                    func.layout.remove_inst(inst);
                    func.layout.insert_inst(inst, inner.entry);
                    hoisted.push(inst);
                    *free -= 1;
                }
            });
        }
    }
}
