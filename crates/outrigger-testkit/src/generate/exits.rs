//! What a function's frame depends on: its stack check, and the early returns that let a prologue come late.

use cranelift_codegen::ir::Opcode::Isub;
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{ArgumentPurpose, Function, GlobalValueData, InstBuilder, MemFlagsData, Value};

use super::STACK_LIMIT;
use super::writer::Writer;

/// Has `func` find its stack's limit through its first parameter, as Wasmtime's functions do.
pub(super) fn check_stack(func: &mut Function) {
    func.signature.params[0].purpose = ArgumentPurpose::VMContext;
    let (base, flags) = (
        func.create_global_value(GlobalValueData::VMContext),
        func.dfg.mem_flags.insert_unchecked(MemFlagsData::trusted()),
    );
    let limit = GlobalValueData::Load { base, offset: (STACK_LIMIT as i32).into(), global_type: I64, flags };
    func.stack_limit = Some(func.create_global_value(limit));
}

impl Writer<'_, '_, '_> {
    /// Returns under a condition. Gives values that were made before that, for the code after it to keep.
    pub(super) fn early_return(&mut self) -> Vec<Value> {
        let (count, place) = (self.choices.pick(&[0, 1, 2, 3, 4, 6]), self.place(false));
        let held = Vec::from_iter((0..count).map(|index| self.load(I64, place, 8 * index)));
        let (condition, (early, []), (rest, [])) = (self.condition(), self.block_with([]), self.block_with([]));
        let first = self.value(I64);
        self.builder.ins().brif(condition, early, &[], rest, &[]);
        self.builder.switch_to_block(early);
        let result = held.iter().fold(first, |total, &term| self.binary(Isub, term, total));
        self.builder.ins().return_(&[result]);
        self.builder.switch_to_block(rest);
        held
    }
}
