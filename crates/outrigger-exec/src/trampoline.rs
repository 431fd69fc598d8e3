//! The entry points that the host calls: each unpacks a function's arguments from a buffer and packs its results.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{AbiParam, Function, InstBuilder, MemFlagsData, Signature, UserFuncName, types};
use cranelift_codegen::isa::CallConv;

/// The bytes that the buffer gives each value. The first slot holds the callee's address.
pub const SLOT: usize = 16;

pub fn trampoline(callee: &Signature, host_convention: CallConv) -> Function {
    let mut signature = Signature::new(host_convention);
    signature.params.push(AbiParam::new(types::I64));
    let mut func = Function::with_name_signature(UserFuncName::default(), signature);
    let callee_signature = func.import_signature(callee.clone());
    let block = func.dfg.make_block();
    let buffer = func.dfg.append_block_param(block, types::I64);
    func.layout.append_block(block);

    let mut at = FuncCursor::new(&mut func).at_bottom(block);
    let flags = MemFlagsData::trusted();
    let offsets = || (SLOT as i32..).step_by(SLOT);
    let address = at.ins().load(types::I64, flags, buffer, 0);
    let params = callee.params.iter().zip(offsets());
    let arguments: Vec<_> =
        params.map(|(param, offset)| at.ins().load(param.value_type, flags, buffer, offset)).collect();
    let call = at.ins().call_indirect(callee_signature, address, &arguments);
    for (result, offset) in at.func.dfg.inst_results(call).to_vec().into_iter().zip(offsets()) {
        at.ins().store(flags, result, buffer, offset);
    }
    at.ins().return_(&[]);
    func
}
