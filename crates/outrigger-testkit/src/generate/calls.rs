//! Calls of every kind and calling convention, with arguments and results in registers and on the stack.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{
    AbiParam, BlockArg, BlockCall, ExceptionTableData, ExceptionTableItem, ExceptionTag, ExtFuncData, ExternalName,
    FuncRef, Function, InstBuilder, MemFlagsData, Signature, Type, UserFuncName, Value,
};
use cranelift_codegen::isa::CallConv;

use super::writer::Writer;

fn import(into: &mut Function, callee: &Function) -> FuncRef {
    let UserFuncName::Testcase(name) = &callee.name else { unreachable!("every callee has a name") };
    let (name, signature) = (ExternalName::TestCase(name.clone()), into.import_signature(callee.signature.clone()));
    into.import_function(ExtFuncData { name, signature, colocated: true, patchable: false })
}

impl Writer<'_, '_, '_> {
    /// Adds `callee` to the case, under a name of its own that starts with `kind`.
    pub(super) fn declare(&mut self, kind: &str, mut callee: Function) -> FuncRef {
        callee.name = UserFuncName::testcase(format!("{kind}{}", self.callees.len()));
        import(self.builder.func, self.callees.push_mut(callee))
    }

    /// Calls a function that complements the word at `address`.
    pub(super) fn call_complement(&mut self, address: Value) {
        let callee = one_block(signature(CallConv::SystemV, &[I64], &[]), |at, params| {
            let old = at.ins().load(I64, MemFlagsData::new().with_notrap(), params[0], 0);
            let new = at.ins().bnot(old);
            at.ins().store(MemFlagsData::new().with_notrap(), new, params[0], 0);
            at.ins().return_(&[]);
        });
        let callee = self.declare("complement", callee);
        self.builder.ins().call(callee, &[address]);
    }

    /// A function's whole body: empty blocks that branch, to returns and to calls that nothing outlives. Its late
    /// prologues have no code, and most of its jumps can be removed.
    pub(super) fn bare_calls(&mut self) {
        let callee = one_block(signature(CallConv::SystemV, &[], &[]), |at, _| _ = at.ins().return_(&[]));
        let callee = self.declare("nothing", callee);
        let (branches, exits) = (2 + self.choices.below(8), 2 + self.choices.below(2));
        let blocks = Vec::from_iter((0..branches + exits).map(|_| self.builder.create_block()));
        self.builder.ins().jump(blocks[0], &[]);
        for (index, &block) in blocks.iter().enumerate() {
            self.builder.switch_to_block(block);
            if index < branches {
                let later = &blocks[index + 1..];
                let (condition, taken) = (self.choices.pick(&self.values), self.choices.pick(later));
                let other = if self.choices.one_in(2) { taken } else { later[0] };
                self.builder.ins().brif(condition, taken, &[], other, &[]);
                continue;
            }
            if index > branches {
                // Indirect, so that it is not inlined.
                let (address, signature) =
                    (self.builder.ins().func_addr(I64, callee), self.builder.func.dfg.ext_funcs[callee].signature);
                self.builder.ins().call_indirect(signature, address, &[]);
            }
            let result = self.builder.ins().iconst(I64, index as i64);
            self.builder.ins().return_(&[result]);
        }
    }

    pub(super) fn any_call(&mut self) {
        use CallConv::*;
        let own = if self.is_x64 { [WindowsFastcall, Winch] } else { [AppleAarch64, Fast] };
        let convention = self.choices.pick(&[SystemV, Tail, Tail, Fast, PreserveAll, own[0], own[1]]);
        let (callee, passed) = self.permuting_callee(convention);
        let call = if self.choices.one_in(3) {
            let (address, signature) =
                (self.builder.ins().func_addr(I64, callee), self.builder.func.dfg.ext_funcs[callee].signature);
            self.builder.ins().call_indirect(signature, address, &passed)
        } else {
            self.builder.ins().call(callee, &passed)
        };
        for result in self.builder.inst_results(call).to_vec() {
            self.values.push(result);
            if !self.choices.one_in(4) {
                self.publish(result);
            }
        }
    }

    /// Ends the block with a call that may throw, though it never does, and publishes its results on the way to `normal`.
    pub(super) fn try_call(&mut self, normal: BlockCall, caught: BlockCall) {
        let convention = self.choices.pick(&[CallConv::Tail, CallConv::SystemV]);
        let (callee, passed) = self.permuting_callee(convention);
        let (signature, [returned, handler]) =
            (self.builder.func.dfg.ext_funcs[callee].signature, [(); 2].map(|()| self.builder.create_block()));
        let types: Vec<Type> =
            self.builder.func.dfg.signatures[signature].returns.iter().map(|ret| ret.value_type).collect();
        types.iter().for_each(|&ty| _ = self.builder.append_block_param(returned, ty));
        self.builder.append_block_param(handler, I64);
        let results: Vec<BlockArg> = (0..types.len() as u32).map(BlockArg::TryCallRet).collect();
        let context = self.choices.one_in(2).then(|| ExceptionTableItem::Context(self.value(I64)));
        let dfg = &mut self.builder.func.dfg;
        let edges = [dfg.block_call(returned, &results), dfg.block_call(handler, &[BlockArg::TryCallExn(0)])];
        let items = context.into_iter().chain([ExceptionTableItem::Tag(ExceptionTag::from_u32(1), edges[1])]);
        let table = dfg.exception_tables.push(ExceptionTableData::new(signature, edges[0], items));
        self.builder.ins().try_call(callee, &passed, table);
        for (block, edge) in [(returned, normal), (handler, caught)] {
            self.builder.switch_to_block(block);
            for value in self.builder.block_params(block).to_vec() {
                self.publish(value);
            }
            let lists = &self.builder.func.dfg.value_lists;
            let (target, passed) = (edge.block(lists), Vec::from_iter(edge.args(lists)));
            self.builder.ins().jump(target, &passed);
        }
    }

    /// A function that returns some of its parameters, perhaps by way of a tail call, and arguments for it.
    fn permuting_callee(&mut self, convention: CallConv) -> (FuncRef, Vec<Value>) {
        let count = self.choices.pick(&[1, 2, 3, 5, 9, 14]);
        let types: Vec<Type> = (0..count).map(|_| self.choices.pick(&[I64, I32, I64, I8, I32X4])).collect();
        let results = match convention {
            CallConv::PreserveAll => 0,
            CallConv::Winch => 1,
            _ => self.choices.pick(&[1, 1, 0, 2, 3, 11]),
        };
        let picked: Vec<usize> = (0..results).map(|_| self.choices.below(count)).collect();
        let returns: Vec<Type> = picked.iter().map(|&index| types[index]).collect();
        let pick = |params: &[Value]| Vec::from_iter(picked.iter().map(|&index| params[index]));
        let callee = if convention == CallConv::Tail && self.isa.flags().preserve_frame_pointers() {
            let last = one_block(signature(convention, &returns, &returns), |at, params| _ = at.ins().return_(params));
            self.declare("last", last);
            one_block(signature(convention, &types, &returns), |at, params| {
                let last = import(at.func, self.callees.last().expect("it was just declared"));
                at.ins().return_call(last, &pick(params));
            })
        } else {
            one_block(signature(convention, &types, &returns), |at, params| _ = at.ins().return_(&pick(params)))
        };
        (self.declare("callee", callee), types.into_iter().map(|ty| self.value(ty)).collect())
    }
}

fn signature(call_conv: CallConv, params: &[Type], returns: &[Type]) -> Signature {
    let list = |types: &[Type]| types.iter().copied().map(AbiParam::new).collect();
    Signature { params: list(params), returns: list(returns), call_conv }
}

fn one_block(signature: Signature, body: impl FnOnce(&mut FuncCursor, &[Value])) -> Function {
    let mut func = Function::with_name_signature(UserFuncName::default(), signature.clone());
    let block = func.dfg.make_block();
    func.layout.append_block(block);
    let params: Vec<Value> =
        signature.params.iter().map(|param| func.dfg.append_block_param(block, param.value_type)).collect();
    body(&mut FuncCursor::new(&mut func).at_bottom(block), &params);
    func
}
