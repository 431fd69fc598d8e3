//! The library as an embedder sees it.

use anyhow::Result;
use cranelift_codegen::ir::{ExternalName, Function, TrapCode, UserExternalName};
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable, Flags};
use cranelift_codegen::{Context, FinalizedMachExceptionHandler};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Linkage, Module, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};
use object::{Object, ObjectSection};
use outrigger::{Error, Outrigger, Report};
use outrigger_exec::Machine;
use outrigger_testkit::machine_code::{isa_with, reference_isa};

use crate::function;

const OPT_LEVELS: [&str; 3] = ["none", "speed", "speed_and_size"];

const PRODUCT: &str = "function %product(i64, i64, i64, i64) -> i64 system_v {
    block0(v0: i64, v1: i64, v2: i64, v3: i64):
        v4 = imul v0, v1
        v5 = imul v4, v2
        v6 = imul v5, v3
        return v6
    }";

/// A chain, a load that can trap, a safepoint, and a call with a handler.
const EVERYTHING: &str = "function %everything(i64, i64, i64, i64) -> i64 tail {
        ss0 = explicit_slot 8
        sig0 = (i64) -> i64 tail
        fn0 = colocated u0:0 sig0
    block0(v0: i64, v1: i64, v2: i64, v3: i64):
        v4 = imul v0, v1
        v5 = imul v4, v2
        v6 = imul v5, v3
        v7 = load.i64 user5 v0
        v8 = stack_addr.i64 ss0
        store notrap v7, v8
        v9 = call fn0(v6), stack_map=[i64 @ ss0+0]
        try_call fn0(v9), sig0, block1(ret0), [ tag3: block2(exn0) ]
    block1(v10: i64):
        return v10
    block2(v11: i64):
        return v11
    }";

fn host_isa(opt_level: &str) -> OwnedTargetIsa {
    let mut flags = settings::builder();
    flags.set("opt_level", opt_level).unwrap();
    flags.enable("preserve_frame_pointers").unwrap();
    Machine::host().isa(Flags::new(flags)).unwrap()
}

fn plugin(isa: &OwnedTargetIsa, spec: &str) -> Outrigger {
    Outrigger::new(isa.clone(), spec.parse().unwrap()).unwrap()
}

fn jit(outrigger: &Outrigger) -> JITModule {
    JITModule::new(JITBuilder::with_isa(outrigger.isa(), default_libcall_names()))
}

fn define(outrigger: &Outrigger, module: &mut dyn Module, func: Function) -> Result<(FuncId, Context, Report), Error> {
    let id = module.declare_anonymous_function(&func.signature).unwrap();
    let mut ctx = Context::for_function(func);
    let report = outrigger.define_function_with_report(module, id, &mut ctx)?;
    Ok((id, ctx, report))
}

fn splits_a_chain(report: &Report) -> bool {
    report
        .remarks()
        .iter()
        .any(|remark| (remark.pass(), remark.rule()) == ("chains", "split-chain") && remark.gain() > Some(0.0))
}

fn code(outrigger: &Outrigger, text: &str) -> Vec<u8> {
    outrigger.compile(&mut Context::for_function(function(text))).unwrap().code_buffer().into()
}

fn cranelifts_own(isa: &OwnedTargetIsa, text: &str) -> Vec<u8> {
    Context::for_function(function(text)).compile(&**isa, &mut Default::default()).unwrap().code_buffer().into()
}

#[expect(unsafe_code, reason = "calls compiled code")]
fn call(module: &JITModule, id: FuncId, [a, b, c, d]: [i64; 4]) -> i64 {
    // SAFETY: every function that is called here has this signature.
    let function = unsafe {
        std::mem::transmute::<*const u8, extern "C" fn(i64, i64, i64, i64) -> i64>(module.get_finalized_function(id))
    };
    function(a, b, c, d)
}

#[test]
fn a_jit_runs_rewritten_code_at_every_opt_level() -> Result<()> {
    for opt_level in OPT_LEVELS {
        let outrigger = plugin(&host_isa(opt_level), "on");
        let mut module = jit(&outrigger);
        let (id, _, report) = define(&outrigger, &mut module, function(PRODUCT))?;
        module.finalize_definitions()?;
        assert!(splits_a_chain(&report), "{opt_level}: {report}");
        assert_eq!(call(&module, id, [2, 3, 5, -7]), -210);
    }
    Ok(())
}

#[test]
fn an_object_module_holds_the_code_that_a_bare_context_gets() -> Result<()> {
    for (machine, opt_level) in Machine::both().iter().flat_map(|machine| OPT_LEVELS.map(|level| (machine, level))) {
        let isa = isa_with(machine, &[&format!("opt_level={opt_level}")], &[]);
        let outrigger = plugin(&isa, "on");
        let mut module = ObjectModule::new(ObjectBuilder::new(outrigger.isa(), "test", default_libcall_names())?);
        let mut ctx = Context::for_function(function(PRODUCT));
        let id = module.declare_function("product", Linkage::Export, &ctx.func.signature)?;
        outrigger.define_function(&mut module, id, &mut ctx)?;
        let bytes = module.finish().emit()?;
        let text = object::File::parse(&*bytes)?.section_by_name(".text").unwrap().data()?.to_vec();
        assert_eq!(text, code(&outrigger, PRODUCT));
        assert_ne!(text, cranelifts_own(&isa, PRODUCT));
    }
    Ok(())
}

fn assert_has_everything(ctx: &Context, isa: &OwnedTargetIsa) {
    let code = ctx.compiled_code().expect("the context keeps its code");
    assert!(code.buffer.traps().iter().any(|trap| trap.code == TrapCode::unwrap_user(5)));
    let [(_, _, stack_map)] = code.buffer.user_stack_maps() else { panic!("there is one safepoint with a map") };
    assert_eq!(stack_map.entries().count(), 1);
    assert!(code.create_unwind_info(&**isa).unwrap().is_some());
    assert!(code.vcode.as_ref().is_some_and(|text| text.contains("mul") || text.contains("madd")));
    let handlers: Vec<_> = code.buffer.call_sites().flat_map(|site| site.exception_handlers).collect();
    assert!(matches!(handlers[..], [FinalizedMachExceptionHandler::Tag(tag, _)] if tag.as_u32() == 3));
}

#[test]
fn traps_stack_maps_unwind_information_disassembly_and_handlers_survive() -> Result<()> {
    for (machine, opt_level) in Machine::both().iter().flat_map(|machine| OPT_LEVELS.map(|level| (machine, level))) {
        let isa = isa_with(machine, &[&format!("opt_level={opt_level}"), "unwind_info=true"], &[]);
        let outrigger = plugin(&isa, "on");
        let mut ctx = Context::for_function(function(EVERYTHING));
        ctx.set_disasm(true);
        assert!(splits_a_chain(&outrigger.compile_with_report(&mut ctx)?));
        assert_has_everything(&ctx, &isa);

        let mut module = ObjectModule::new(ObjectBuilder::new(outrigger.isa(), "test", default_libcall_names())?);
        let mut ctx = Context::for_function(function(EVERYTHING));
        let id = module.declare_function("everything", Linkage::Export, &ctx.func.signature)?;
        ctx.set_disasm(true);
        outrigger.define_function(&mut module, id, &mut ctx)?;
        assert_has_everything(&ctx, &isa);
    }
    Ok(())
}

#[test]
fn try_call_returns_through_its_normal_edge_in_a_jit() -> Result<()> {
    let outrigger = plugin(&host_isa("speed"), "on");
    let mut module = jit(&outrigger);
    let double = "function %double(i64) -> i64 tail {\nblock0(v0: i64):\nv1 = iadd v0, v0\nreturn v1\n}";
    let (double, ..) = define(&outrigger, &mut module, function(double))?;
    let mut caller = function(
        &EVERYTHING.replacen("-> i64 tail {", "-> i64 system_v {", 1).replace("load.i64 user5 v0", "iconst.i64 0"),
    );
    let name = caller.declare_imported_user_function(UserExternalName::new(0, double.as_u32()));
    caller.dfg.ext_funcs.values_mut().for_each(|callee| callee.name = ExternalName::user(name));
    let (caller, _, report) = define(&outrigger, &mut module, caller)?;
    module.finalize_definitions()?;
    assert!(splits_a_chain(&report));
    assert_eq!(call(&module, caller, [2, 3, 5, 7]), 840);
    Ok(())
}

#[test]
fn off_and_other_targets_give_cranelifts_own_code() -> Result<()> {
    for machine in Machine::both() {
        let isa = reference_isa(&machine);
        assert_eq!(code(&plugin(&isa, "off"), EVERYTHING), cranelifts_own(&isa, EVERYTHING));
    }
    for other in ["riscv64", "s390x", "pulley64"] {
        let isa = isa_with(&other.parse()?, &["opt_level=speed"], &[]);
        assert_eq!(code(&plugin(&isa, "on"), PRODUCT), cranelifts_own(&isa, PRODUCT), "{other}");
    }
    Ok(())
}

#[test]
fn blocks_are_joined_unless_a_debugger_is_served() -> Result<()> {
    const TWO_BLOCKS: &str = "function %f(i64) -> i64 {\nblock0(v0: i64):\njump block1\nblock1:\nreturn v0\n}";
    for (is_debugging, blocks) in [(false, 1), (true, 2)] {
        let mut ctx = Context::for_function(function(TWO_BLOCKS));
        if is_debugging {
            ctx.func.collect_debug_info();
        }
        plugin(&host_isa("speed"), "on").optimize(&mut ctx)?;
        assert_eq!(ctx.func.layout.blocks().count(), blocks);
    }
    Ok(())
}

#[test]
fn several_specs_serve_one_module() -> Result<()> {
    let isa = host_isa("speed");
    let floats = PRODUCT.replace("i64", "f64").replace("imul", "fmul");
    let mut module = jit(&plugin(&isa, "on"));
    for (spec, splits) in [("on", false), ("on+fast-math", true), ("off", false)] {
        let (.., report) = define(&plugin(&isa, spec), &mut module, function(&floats))?;
        assert_eq!(splits_a_chain(&report), splits, "{spec}");
    }
    Ok(())
}

#[test]
fn a_module_on_another_isa_is_refused_by_name() {
    let isa = host_isa("speed");
    let mut module = JITModule::new(JITBuilder::with_isa(isa.clone(), default_libcall_names()));
    let message = define(&plugin(&isa, "on"), &mut module, function(PRODUCT)).err().unwrap().to_string();
    assert!(message.contains("`opt_level` is speed") && message.contains("outrigger.isa()"), "{message}");
}

#[test]
fn a_cpu_of_the_other_architecture_is_refused() {
    let [x64, _] = Machine::both();
    let error = Outrigger::new(reference_isa(&x64), "cpu=apple-m1".parse().unwrap()).unwrap_err();
    assert_eq!(error.to_string(), "`cpu=apple-m1` is not a CPU of the target, which is x86_64");
}

#[test]
fn an_invalid_function_is_an_error() {
    let mut ctx = Context::for_function(function("function %f() -> i32 {\nblock0:\nreturn\n}"));
    assert!(matches!(plugin(&host_isa("speed"), "on").compile(&mut ctx), Err(Error::Codegen(_))));
}

#[test]
fn the_fingerprint_follows_the_spec_and_the_resolved_cpu() {
    let isa = isa_with(&"aarch64".parse().unwrap(), &[], &["has_lse"]);
    let fingerprint = |spec| plugin(&isa, spec).fingerprint();
    assert_eq!(fingerprint("on"), fingerprint("max-width=8"));
    let mut distinct = ["on", "off", "no-order", "fast-math", "max-width=2", "cpu=apple-m1"].map(fingerprint).to_vec();
    distinct.sort_unstable();
    distinct.dedup();
    assert_eq!(distinct.len(), 6);
}

#[test]
fn threads_share_one_outrigger_and_get_the_same_code() {
    let outrigger = plugin(&host_isa("speed"), "on");
    let compile = || code(&outrigger, EVERYTHING);
    std::thread::scope(|scope| {
        let threads = [scope.spawn(compile), scope.spawn(compile)];
        threads.into_iter().for_each(|thread| assert_eq!(thread.join().unwrap(), compile()));
    });
}

#[test]
fn for_host_has_the_settings_of_a_plain_jit() -> anyhow::Result<()> {
    let plain =
        cranelift_jit::JITModule::new(cranelift_jit::JITBuilder::new(cranelift_module::default_libcall_names())?);
    let settings = |isa: &dyn cranelift_codegen::isa::TargetIsa| -> Vec<String> {
        isa.flags().iter().chain(isa.isa_flags()).map(|flag| flag.to_string()).collect()
    };
    assert_eq!(settings(&*Outrigger::for_host("on".parse()?)?.isa()), settings(plain.isa()));
    Ok(())
}
