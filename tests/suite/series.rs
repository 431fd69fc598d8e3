//! What must hold on every series of Cranelift. `cargo xtask test-series` builds this file alone on the later ones, some
//! of which have no published parser of CLIF, so functions are built by hand.

use cranelift_codegen::Context;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{AbiParam, InstBuilder, MemFlagsData, StackSlotData, StackSlotKind, Value};
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Linkage, Module, default_libcall_names};
use outrigger::Outrigger;

/// Given a pointer and a number, it builds up to the function's result.
type Body<'a> = &'a dyn Fn(&mut FunctionBuilder, Value, Value) -> Value;

fn isa(architecture: &str) -> OwnedTargetIsa {
    let mut flags = settings::builder();
    flags.set("opt_level", "speed").unwrap();
    isa::lookup_by_name(&format!("{architecture}-unknown-linux-gnu"))
        .unwrap()
        .finish(settings::Flags::new(flags))
        .unwrap()
}

fn build(isa: &dyn isa::TargetIsa, body: Body) -> Context {
    let (mut ctx, mut scratch) = (Context::new(), FunctionBuilderContext::new());
    ctx.func.signature.call_conv = isa.default_call_conv();
    ctx.func.signature.params = vec![AbiParam::new(I64); 2];
    ctx.func.signature.returns = vec![AbiParam::new(I64)];
    let mut builder = FunctionBuilder::new(&mut ctx.func, &mut scratch);
    let entry = builder.create_block();
    builder.append_block_params_for_function_params(entry);
    builder.switch_to_block(entry);
    let &[pointer, number] = builder.block_params(entry) else { unreachable!() };
    let result = body(&mut builder, pointer, number);
    builder.ins().return_(&[result]);
    builder.seal_all_blocks();
    builder.finalize(isa.frontend_config());
    ctx
}

/// The names of the rewrites, and the machine code as text.
fn compile(architecture: &str, body: Body) -> (Vec<&'static str>, String) {
    let mut ctx = build(&*isa(architecture), body);
    ctx.set_disasm(true);
    let report = Outrigger::new(isa(architecture), "on+verify".parse().unwrap()).unwrap().compile_with_report(&mut ctx);
    let rules = report.unwrap().remarks().iter().filter(|remark| remark.gain().is_some()).map(|it| it.rule()).collect();
    (rules, ctx.compiled_code().unwrap().vcode.clone().unwrap())
}

#[expect(unsafe_code, reason = "it calls the code that it has compiled")]
fn execute(spec: &str, body: Body, memory: &[u32], numbers: &[i64]) -> Vec<i64> {
    let outrigger = Outrigger::for_host(spec.parse().unwrap()).unwrap();
    let mut module =
        outrigger.wrap(JITModule::new(JITBuilder::with_isa(outrigger.isa(), default_libcall_names()))).unwrap();
    let mut ctx = build(module.isa(), body);
    let id = module.declare_function("f", Linkage::Export, &ctx.func.signature).unwrap();
    module.define_function(id, &mut ctx).unwrap();
    module.finalize_definitions().unwrap();
    // SAFETY: that is its signature, and each body stays within the memory that its test gives it.
    let code: extern "C" fn(*mut u32, i64) -> i64 = unsafe { std::mem::transmute(module.get_finalized_function(id)) };
    numbers.iter().map(|&number| code(memory.to_vec().as_mut_ptr(), number)).collect()
}

fn has_backend() -> bool {
    outrigger::tiers().contains(&"backend")
}

fn sum(builder: &mut FunctionBuilder, array: Value, count: Value) -> Value {
    let [header, body, exit] = [(); 3].map(|()| builder.create_block());
    let (index, total) = (builder.append_block_param(header, I64), builder.append_block_param(header, I32));
    let zeros = [I64, I32].map(|ty| builder.ins().iconst(ty, 0).into());
    builder.ins().jump(header, &zeros);
    builder.switch_to_block(header);
    let goes_on = builder.ins().icmp(IntCC::UnsignedLessThan, index, count);
    builder.ins().brif(goes_on, body, &[], exit, &[]);
    builder.switch_to_block(body);
    let [one, four] = [1, 4].map(|number| builder.ins().iconst(I64, number));
    let offset = builder.ins().imul(index, four);
    let address = builder.ins().iadd(array, offset);
    let element = builder.ins().load(I32, MemFlagsData::new().with_notrap(), address, 0);
    let next = [builder.ins().iadd(index, one).into(), builder.ins().iadd(total, element).into()];
    builder.ins().jump(header, &next);
    builder.switch_to_block(exit);
    builder.ins().uextend(I64, total)
}

#[test]
fn a_loop_is_vectorised_and_gives_its_sum() {
    let (memory, counts) = (Vec::from_iter((0..100).map(|index| index * index)), Vec::from_iter(0..=100));
    let expected = Vec::from_iter(counts.iter().map(|&count| i64::from(memory[..count as usize].iter().sum::<u32>())));
    for spec in ["off", "on+verify", "on+no-backend+verify"] {
        assert_eq!(execute(spec, &sum, &memory, &counts), expected, "{spec}");
    }
    assert!(compile("aarch64", &sum).0.contains(&"vectorise-loop"));
}

/// `None` on a series that has no such flag.
fn volatile() -> Option<MemFlagsData> {
    let mut flags = MemFlagsData::new().with_notrap();
    flags.set_by_name("volatile").unwrap().then_some(flags)
}

#[test]
fn a_volatile_access_is_not_merged_paired_promoted_or_forwarded() {
    let neighbours = |flags| {
        move |builder: &mut FunctionBuilder, pointer: Value, _| {
            let [low, high] = [0, 4].map(|offset| builder.ins().uload32(flags, pointer, offset));
            let amount = builder.ins().iconst(I64, 32);
            let high = builder.ins().ishl(high, amount);
            builder.ins().bor(low, high)
        }
    };
    let words = |flags| {
        move |builder: &mut FunctionBuilder, pointer: Value, _| {
            let [first, second] = [0, 8].map(|offset| builder.ins().load(I64, flags, pointer, offset));
            builder.ins().imul(first, second)
        }
    };
    let in_a_slot = |flags| {
        move |builder: &mut FunctionBuilder, _, number: Value| {
            let slot = builder.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 8, 3));
            let address = builder.ins().stack_addr(I64, slot, 0);
            builder.ins().store(flags, number, address, 0);
            builder.ins().load(I64, flags, address, 0)
        }
    };
    let plain = MemFlagsData::new().with_notrap();
    assert!(compile("x86_64", &neighbours(plain)).0.contains(&"merge-loads"));
    assert!(compile("aarch64", &words(plain)).0.contains(&"pair-loads"));
    assert!(compile("x86_64", &in_a_slot(plain)).0.contains(&"promote-slot"));
    let Some(volatile) = volatile() else {
        return eprintln!("skipped the rest: Cranelift {} has no `volatile`", cranelift_codegen::VERSION);
    };
    assert!(!compile("x86_64", &neighbours(volatile)).0.contains(&"merge-loads"));
    assert!(!compile("aarch64", &words(volatile)).0.contains(&"pair-loads"));
    let (rules, code) = compile("x86_64", &in_a_slot(volatile));
    assert!(!rules.contains(&"promote-slot") && code.matches("(%").count() >= 2, "{code}");
}

/// Adds a word of memory to the number, and gives -1 if that overflows. With `reuses_flag`, the flag is added too.
fn checked_sum(reuses_flag: bool) -> impl Fn(&mut FunctionBuilder, Value, Value) -> Value {
    move |builder, pointer, number| {
        let [overflowed, fits] = [(); 2].map(|()| builder.create_block());
        let word = builder.ins().load(I64, MemFlagsData::new().with_notrap(), pointer, 0);
        let (sum, flag) = builder.ins().sadd_overflow(number, word);
        builder.ins().brif(flag, overflowed, &[], fits, &[]);
        builder.switch_to_block(overflowed);
        let failure = if reuses_flag { builder.ins().sextend(I64, flag) } else { builder.ins().iconst(I64, -1) };
        builder.ins().return_(&[failure]);
        builder.switch_to_block(fits);
        sum
    }
}

#[test]
fn a_branch_on_overflow_is_fused_with_its_addition_and_its_load() {
    for (reuses_flag, failure) in [(false, -1), (true, 1)] {
        assert_eq!(execute("on+verify", &checked_sum(reuses_flag), &[5, 0], &[2, i64::MAX]), [7, failure]);
    }
    let code = compile("x86_64", &checked_sum(false)).1;
    if !has_backend() {
        return eprintln!("skipped the rest: it needs the backend tier");
    }
    assert!(code.contains("jo ") && !code.contains("seto"), "{code}");
    // No series of Cranelift fuses this one by itself.
    let on_arm = compile("aarch64", &checked_sum(false)).1;
    assert!(on_arm.contains("b.vs") && !on_arm.contains("cset"), "{on_arm}");
    // Since 0.137 Cranelift itself folds no load into an instruction whose two results are both used.
    let mut alone = build(&*isa("x86_64"), &checked_sum(false));
    alone.set_disasm(true);
    let own = alone.compile(&*isa("x86_64"), &mut Default::default()).unwrap().vcode.clone().unwrap();
    assert!(code.contains("addq (%rdi)") || !own.contains("addq (%rdi)"), "{code}");
}

#[test]
fn a_function_that_changes_after_the_passes_is_still_compiled_right() {
    let outrigger = Outrigger::new(isa("x86_64"), "on".parse().unwrap()).unwrap();
    let mut ctx = build(&*isa("x86_64"), &sum);
    outrigger.optimize(&mut ctx).unwrap();
    ctx.func = build(&*isa("x86_64"), &checked_sum(false)).func;
    ctx.flowgraph();
    let mut fresh = Context::for_function(ctx.func.clone());
    let code =
        |ctx: &mut Context| ctx.compile(&*outrigger.isa(), &mut Default::default()).unwrap().code_buffer().to_vec();
    assert_eq!(code(&mut ctx), code(&mut fresh));
}
