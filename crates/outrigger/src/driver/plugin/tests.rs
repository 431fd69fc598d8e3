//! What an embedder gets when a pass is broken, or a function is too large.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{Function, Inst, InstBuilder, InstructionData, Opcode, types};

use super::run::MAX_INSTS;
use super::*;
use crate::edit::{Editor, Pass};

const TEXT: &str = "function %f(i64) -> i64 {
    block0(v0: i64):
        v1 = load.i64 v0
        fence
        v3 = load.i64 v0+8
        v4 = load.i64 notrap v0+16
        v2 = iadd v1, v3
        return v2
    }";

fn outrigger(spec: &str) -> Outrigger {
    let isa = cranelift_native::builder().unwrap().finish(settings::Flags::new(settings::builder())).unwrap();
    Outrigger::new(isa, spec.parse().unwrap()).unwrap()
}

fn context() -> Context {
    Context::for_function(cranelift_reader::parse_functions(TEXT).unwrap().remove(0))
}

fn find(func: &Function, opcode: Opcode) -> Inst {
    let mut insts = func.layout.block_insts(func.layout.entry_block().unwrap());
    insts.find(|&inst| func.dfg.insts[inst].opcode() == opcode).unwrap()
}

fn remove(func: &mut Function, opcode: Opcode) -> Inst {
    let inst = find(func, opcode);
    func.layout.remove_inst(inst);
    inst
}

fn panics(func: &mut Function) {
    remove(func, Opcode::Fence);
    panic!("half done");
}

fn loses_a_definition(func: &mut Function) {
    remove(func, Opcode::Iadd);
}

fn loses_the_fence(func: &mut Function) {
    remove(func, Opcode::Fence);
}

fn passes_the_fence(func: &mut Function) {
    let (load, sum) = (remove(func, Opcode::Load), find(func, Opcode::Iadd));
    func.layout.insert_inst(load, sum);
}

fn changes_the_trap(func: &mut Function) {
    let load = find(func, Opcode::Load);
    let other = cranelift_codegen::ir::MemFlagsData::new().with_trap_code(cranelift_codegen::ir::TrapCode::user(7));
    let InstructionData::Load { arg, .. } = func.dfg.insts[load] else { unreachable!() };
    func.replace(load).load(types::I64, other, arg, 0);
}

fn passes_its_null_check(func: &mut Function) {
    let loads: Vec<Inst> = func.layout.block_insts(func.layout.entry_block().unwrap()).skip(2).take(2).collect();
    func.layout.remove_inst(loads[1]);
    func.layout.insert_inst(loads[1], loads[0]);
}

thread_local!(static BREAK: std::cell::Cell<fn(&mut Function)> = const { std::cell::Cell::new(panics) });

fn compile(spec: &str, break_it: fn(&mut Function)) -> Result<(Vec<u8>, Report), Error> {
    let (mut ctx, mut report) = (context(), Report::default());
    BREAK.set(break_it);
    let run = |cx: &mut Editor| cx.maintain(crate::model::rules::Spoils::Order, BREAK.get());
    outrigger(spec).run_table(
        &[Pass { run, word: "order", ..crate::passes::layout::PASS }],
        Holder::Outrigger,
        &mut ctx,
        Request::reporting(&mut report),
        lower,
    )??;
    Ok((ctx.compiled_code().unwrap().code_buffer().to_vec(), report))
}

#[test]
fn a_broken_pass_leaves_the_original_function_and_a_remark() {
    let (original, _) = compile("off", panics).unwrap();
    for (run, culprit) in [(panics as fn(&mut Function), "order"), (loses_a_definition, "pipeline")] {
        let (code, report) = compile("on", run).unwrap();
        assert_eq!(code, original);
        let remarks: Vec<_> = report.remarks().iter().map(|remark| (remark.pass(), remark.rule())).collect();
        assert_eq!(remarks, [(culprit, "broken-pass")]);
    }
}

#[test]
fn verify_names_the_pass_and_what_it_broke() {
    for (run, problem) in [
        (panics as fn(&mut Function), "half done"),
        (loses_a_definition, "v2"),
        (loses_the_fence, "was added or removed"),
        (passes_the_fence, "has passed a call"),
        (passes_its_null_check, "changed places with a trap"),
        (changes_the_trap, "a new kind of trap"),
    ] {
        let message = compile("verify", run).unwrap_err().to_string();
        assert!(message.contains("`order`") && message.contains(problem), "{message}");
    }
}

#[test]
fn a_function_past_the_limit_is_compiled_without_the_passes() {
    let mut ctx = context();
    let fence = find(&ctx.func, Opcode::Fence);
    while ctx.func.dfg.num_insts() <= MAX_INSTS {
        let nop = FuncCursor::new(&mut ctx.func).at_inst(fence).ins().nop();
        ctx.func.layout.remove_inst(nop);
    }
    let report = outrigger("on").compile_with_report(&mut ctx).unwrap();
    assert_eq!(report.remarks().iter().map(|remark| remark.rule()).collect::<Vec<_>>(), ["too-large"]);
    assert_eq!(ctx.compiled_code().unwrap().code_buffer(), compile("off", panics).unwrap().0);
}
