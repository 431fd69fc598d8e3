//! Lets our allocator keep values in registers across a `try_call`, for the path on which nothing is thrown.
//!
//! Under the `tail` convention a handler finds no register as it was, so Cranelift has such a call clobber them all. Our
//! allocator is told which blocks are handlers instead, and stores only what those need.

use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::CallConv;
use cranelift_codegen::machinst::{ABIMachineSpec, BlockIndex, InsnIndex, MachTerminator, VCode};

use super::conventions::{clobbers_of_call, integers};
use super::regalloc2::{Function as _, PRegSet};
use super::target::MachineInst;
use crate::hints::Hints;

#[derive(Default)]
pub(super) struct Handlers {
    /// By block. It is empty if there is none.
    pub blocks: Vec<bool>,
    /// Each call, with the clobbers that Cranelift gave it.
    calls: Vec<(InsnIndex, PRegSet)>,
}

impl Handlers {
    /// Gives each `try_call` the clobbers of a plain call.
    pub(super) fn narrow_clobbers<I: MachineInst>(vcode: &mut VCode<I>, func: &Function, hints: &Hints) -> Self {
        let mut this = Self::default();
        for block in (0..vcode.num_blocks()).map(BlockIndex::new).filter(|_| !func.dfg.exception_tables.is_empty()) {
            let Some(call) = vcode.block_order.succ_indices(block).0 else { continue };
            let Some(table) = func.dfg.insts[call].exception_table() else { continue };
            if func.dfg.signatures[func.dfg.exception_tables[table].signature()].call_conv != CallConv::Tail {
                continue;
            }
            let (_normal, handlers) = vcode.block_succs(block).split_last().expect("a `try_call` can return");
            this.blocks.resize(vcode.num_blocks(), false);
            for handler in handlers {
                this.blocks[handler.index()] = true;
            }
            let mut usual = I::ABIMachineSpec::get_regs_clobbered_by_call(CallConv::Tail, false);
            if let Some(calls) = &hints.calls
                && let Some((convention, _)) = calls.of_call(func, call)
            {
                usual = clobbers_of_call::<I>(calls, convention, usual);
            }
            let inst = vcode.block_insns(block).last();
            let clobbers = vcode.clobbers.get_mut(&inst).expect("the call ends its block");
            this.calls.push((inst, *clobbers));
            *clobbers = *clobbers & usual;
        }
        this
    }

    /// For regalloc2, which knows nothing of handlers.
    pub(super) fn restore_clobbers<I: MachineInst>(&self, vcode: &mut VCode<I>) {
        vcode.clobbers.extend(self.calls.iter().copied());
    }

    /// After our allocation. A function that can return from a handler must save every register of its caller's.
    pub(super) fn set_clobbers_to_save<I: MachineInst>(&self, vcode: &mut VCode<I>) {
        if self.can_return(vcode) {
            return self.restore_clobbers(vcode);
        }
        // A call preserves as much of a vector register as our caller expects of us.
        for (inst, _) in &self.calls {
            vcode.clobbers.entry(*inst).and_modify(|clobbers| *clobbers = integers(*clobbers));
        }
    }

    fn can_return<I: MachineInst>(&self, vcode: &VCode<I>) -> bool {
        let mut is_seen = self.blocks.clone();
        let mut pending = Vec::from_iter((0..is_seen.len()).filter(|&block| is_seen[block]).map(BlockIndex::new));
        while let Some(block) = pending.pop() {
            let last = &vcode.insts[vcode.block_insns(block).last().index()];
            if matches!(last.is_term(), MachTerminator::Ret | MachTerminator::RetCall) {
                return true;
            }
            for &successor in vcode.block_succs(block) {
                if !std::mem::replace(&mut is_seen[successor.index()], true) {
                    pending.push(successor);
                }
            }
        }
        false
    }
}
