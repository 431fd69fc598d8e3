//! Keeps x86_64 from needing an alignment that a vector load does not have.
//!
//! A legacy SSE instruction faults on an unaligned memory operand. Any pass may leave a load with one user, into which
//! lowering then folds it, so three things that are harmless in Cranelift's own output are not in ours:
//!
//! - Wasmtime marks the loads of an inline `memory.copy` as `aligned`, trusting that only stores will use them.
//! - Lowering takes an operand in a stack slot for aligned, whatever its offset, and the backend tier makes such operands.
//! - Cranelift's assembler does not know that `cmpps` and `cmppd` need alignment. Every other instruction asks for it.

use cranelift_codegen::ir::{Function, Inst, InstBuilder, InstructionData, MemFlagsData, Opcode};
use outrigger_ir::flags::{are_known, unaligned};

use crate::analysis::address::{Address, Part};
use crate::analysis::index::Kinds;
use crate::analysis::pattern;
use crate::edit::{self, Editor, Pass, Scope};
use crate::model::rules::Spoils;

const AT_RISK: Kinds = Kinds::vectors(&[Opcode::Load, Opcode::Fcmp]);

pub(crate) const PASS: Pass =
    Pass { name: "protect-alignment", word: "", scope: Scope::Function, needs: AT_RISK, run, rewrites: &[] };

fn run(cx: &mut Editor) {
    // VEX instructions take any address.
    if cx.target.machine.has_memory_operands && !cx.target.avx {
        cx.maintain(Spoils::Values, protect);
    }
}

/// In cold blocks too, since their operands may have changed.
fn protect(func: &mut Function) {
    let insts: Vec<Inst> = func.layout.blocks().flat_map(|block| func.layout.block_insts(block)).collect();
    for inst in insts {
        match func.dfg.insts[inst] {
            InstructionData::Load { opcode: Opcode::Load, arg, flags, offset } => {
                let (flags, ty) = (func.dfg.mem_flags[flags], func.dfg.ctrl_typevar(inst));
                if !ty.is_vector() {
                    continue;
                }
                if flags.aligned() && are_known(flags) {
                    func.replace(inst).load(ty, unaligned(flags), arg, offset);
                }
                let is_slot = |part: &Part| matches!(part, Part::Slot(_));
                if !are_known(flags) || Address::of(func, arg, offset.into()).base.0.iter().any(is_slot) {
                    let result = func.dfg.first_result(inst);
                    let (loaded, next) = (
                        func.dfg.replace_result(result, ty),
                        func.layout.next_inst(inst).expect("it is no terminator"),
                    );
                    edit::cursor(func, next, inst).ins().with_result(result).bitcast(ty, MemFlagsData::new(), loaded);
                }
            }
            InstructionData::FloatCompare { args, .. } if func.dfg.value_type(args[0]).is_vector() => {
                for (index, operand) in args.into_iter().enumerate() {
                    if pattern::opcode(&func.dfg, operand) == Some(Opcode::Load) {
                        // Lowering folds no load through a cast, and emits nothing for this one.
                        let ty = func.dfg.value_type(operand);
                        let cast = edit::cursor(func, inst, inst).ins().bitcast(ty, MemFlagsData::new(), operand);
                        func.dfg.inst_args_mut(inst)[index] = cast;
                    }
                }
            }
            _ => {}
        }
    }
}
