//! `Outrigger::wrap`, and what a JIT can get wrong without it.

use anyhow::Result;
use cranelift_codegen::Context;
use cranelift_codegen::ir::{Function, Opcode};
use cranelift_codegen::settings::{self, Configurable, Flags};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Linkage, Module, ModuleError, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};
use outrigger::{Error, ModuleInfo, OptimizingModule, Outrigger};
use outrigger_exec::Machine;
use outrigger_testkit::machine_code::{Listing, reference_isa};

use crate::function;

const QUOTIENT: &str = "v2 = fdiv v0, v1\nreturn v2";
const SUM: &str = "v2 = fadd v0, v1\nv3 = fadd v2, v1\nv4 = fadd v3, v1\nv5 = fadd v4, v1\nreturn v5";
const CALL: &str = "v2 = call fn0(v0, v1)\nreturn v2";

/// Its `fn0` is the module's first function.
fn of_floats(body: &str) -> Function {
    function(&format!(
        "function %f(f64, f64) -> f64 system_v {{\nfn0 = colocated u0:0(f64, f64) -> f64 system_v\nblock0(v0: f64, v1: f64):\n{body}\n}}"
    ))
}

fn constant(number: u8) -> Function {
    of_floats(&format!("v2 = f64const 0x{number}.0\nreturn v2"))
}

fn plain_jit() -> JITModule {
    JITModule::new(JITBuilder::new(default_libcall_names()).unwrap())
}

fn wrapped(spec: &str) -> Result<OptimizingModule<JITModule>> {
    Ok(Outrigger::for_host(spec.parse()?)?.wrap(plain_jit())?)
}

fn declare(module: &mut dyn Module) -> Result<FuncId> {
    Ok(module.declare_anonymous_function(&constant(0).signature)?)
}

/// As code that knows only the trait does it.
fn define(module: &mut dyn Module, id: FuncId, func: Function) -> Result<Context> {
    let mut ctx = Context::for_function(func);
    module.define_function(id, &mut ctx)?;
    Ok(ctx)
}

fn calls(func: &Function) -> bool {
    let mut insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
    insts.any(|inst| func.dfg.insts[inst].opcode() == Opcode::Call)
}

#[expect(unsafe_code, reason = "calls compiled code")]
fn call(module: &JITModule, id: FuncId, a: f64, b: f64) -> f64 {
    // SAFETY: every function that is called here has this signature.
    let function =
        unsafe { std::mem::transmute::<*const u8, extern "C" fn(f64, f64) -> f64>(module.get_finalized_function(id)) };
    function(a, b)
}

#[test]
fn a_wrapped_module_inlines_what_was_defined_earlier() -> Result<()> {
    for (spec, is_callee_first, inlines) in
        [("on", true, true), ("on", false, false), ("no-inline", true, false), ("off", true, false)]
    {
        let mut module = wrapped(spec)?;
        let [callee, caller] = [declare(&mut module)?, declare(&mut module)?];
        let early = is_callee_first.then(|| define(&mut module, callee, of_floats(QUOTIENT))).transpose()?;
        assert_eq!(calls(&define(&mut module, caller, of_floats(CALL))?.func), !inlines, "{spec}");
        if early.is_none() {
            define(&mut module, callee, of_floats(QUOTIENT))?;
        }
        module.finalize_definitions()?;
        assert_eq!(call(&module, caller, 6.0, 4.0), 1.5);
    }
    Ok(())
}

#[test]
fn functions_that_are_defined_together_are_compiled_callees_first() -> Result<()> {
    let mut module = wrapped("on")?;
    let [callee, caller] = [declare(&mut module)?, declare(&mut module)?];
    let mut functions =
        [(caller, CALL), (callee, QUOTIENT)].map(|(id, body)| (id, Context::for_function(of_floats(body))));
    module.define_functions(&mut functions)?;
    module.finalize_definitions()?;
    assert!(!calls(&functions[0].1.func));
    assert_eq!(call(&module, caller, 6.0, 4.0), 1.5);
    Ok(())
}

#[test]
fn a_caller_keeps_values_in_what_a_local_callee_leaves_alone() -> Result<()> {
    const KEEPS_ITS_ARGUMENTS: &str = "v2 = call fn0(v0, v1)\nv3 = fadd v2, v1\nreturn v3";
    for machine in Machine::both().iter().filter(|_| crate::can_check_backend()) {
        for (spec, linkage, spills) in [
            ("no-inline", Linkage::Local, false),
            ("no-inline", Linkage::Export, true),
            ("no-inline+no-conventions", Linkage::Local, true),
        ] {
            let outrigger = Outrigger::new(reference_isa(machine), spec.parse()?)?;
            let isa = outrigger.isa();
            let object = ObjectModule::new(ObjectBuilder::new(isa.clone(), "test", default_libcall_names())?);
            let mut module = outrigger.wrap(object)?;
            let callee = module.declare_function("callee", linkage, &constant(0).signature)?;
            define(&mut module, callee, of_floats(QUOTIENT))?;
            let caller = declare(&mut module)?;
            let ctx = define(&mut module, caller, of_floats(KEEPS_ITS_ARGUMENTS))?;
            let listing = Listing::decode(ctx.compiled_code().unwrap().code_buffer(), &isa)?;
            assert_eq!(listing.spills() > 0, spills, "{spec} {linkage:?}\n{listing}");
        }
    }
    Ok(())
}

#[test]
fn a_function_that_the_linker_may_replace_is_not_inlined() -> Result<()> {
    for (linkage, inlines) in [(Linkage::Export, true), (Linkage::Preemptible, false)] {
        let outrigger = Outrigger::for_host("on".parse()?)?;
        let mut module =
            outrigger.wrap(ObjectModule::new(ObjectBuilder::new(outrigger.isa(), "test", default_libcall_names())?))?;
        let (callee, caller) =
            (module.declare_function("callee", linkage, &constant(0).signature)?, declare(&mut module)?);
        define(&mut module, callee, constant(1))?;
        assert_eq!(calls(&define(&mut module, caller, of_floats(CALL))?.func), !inlines);
        assert!(!module.into_inner().finish().emit()?.is_empty());
    }
    Ok(())
}

#[test]
fn a_structure_that_is_passed_by_value_is_still_copied() -> Result<()> {
    let callee =
        "function %clear(i64 sarg(8)) system_v {\nblock0(v0: i64):\nv1 = iconst.i64 0\nstore v1, v0\nreturn\n}";
    let caller =
        "function %f(i64) system_v {\nfn0 = u0:0(i64 sarg(8)) system_v\nblock0(v0: i64):\ncall fn0(v0)\nreturn\n}";
    for (purpose, inlines) in [(" sarg(8)", false), ("", true)] {
        let mut ctx = Context::for_function(function(&caller.replace(" sarg(8)", purpose)));
        let callee = |_: &_| Some(function(&callee.replace(" sarg(8)", purpose)));
        Outrigger::for_host("on".parse()?)?.prepare(&mut ctx, &ModuleInfo::default(), callee)?;
        assert_eq!(calls(&ctx.func), !inlines);
    }
    Ok(())
}

#[test]
fn a_callers_fast_math_never_reaches_a_strict_callee() -> Result<()> {
    // Each addition by itself is lost in rounding.
    const LARGE: f64 = (1u64 << 53) as f64;
    for (of_callee, inlines) in [("on", false), ("off", false), ("on+fast-math", true)] {
        let mut module = wrapped("on")?;
        let [callee, caller] = [declare(&mut module)?, declare(&mut module)?];
        module.set_spec(callee, of_callee.parse()?)?;
        module.set_spec(caller, "on+fast-math".parse()?)?;
        define(&mut module, callee, of_floats(SUM))?;
        assert_eq!(calls(&define(&mut module, caller, of_floats(CALL))?.func), !inlines);
        module.finalize_definitions()?;
        assert_eq!(call(&module, caller, LARGE, 1.0) == LARGE, !inlines, "{of_callee}");
    }
    for (spec, callee, inlines) in
        [("fast-math", of_floats(SUM), false), ("fast-math", constant(1), true), ("on", of_floats(SUM), true)]
    {
        let mut ctx = Context::for_function(of_floats(CALL));
        Outrigger::for_host(spec.parse()?)?.prepare(&mut ctx, &ModuleInfo::default(), |_| Some(callee.clone()))?;
        assert_eq!(calls(&ctx.func), !inlines, "{spec}");
    }
    Ok(())
}

#[test]
fn a_wrapped_module_gives_the_errors_of_the_one_inside() -> Result<()> {
    let mut module = wrapped("on")?;
    let [callee, caller] = [declare(&mut module)?, declare(&mut module)?];
    let invalid = module.define_function(callee, &mut Context::for_function(of_floats("return")));
    assert!(matches!(invalid, Err(ModuleError::Compilation(_))));
    define(&mut module, callee, constant(1))?;
    let again = module.define_function(callee, &mut Context::for_function(constant(2)));
    assert!(matches!(again, Err(ModuleError::DuplicateDefinition(_))));
    define(&mut module, caller, of_floats(CALL))?;
    module.finalize_definitions()?;
    assert_eq!(call(&module, caller, 0.0, 0.0), 1.0);

    let foreign = JITModule::new(JITBuilder::with_flags(&[("opt_level", "speed")], default_libcall_names())?);
    assert!(matches!(Outrigger::for_host("on".parse()?)?.wrap(foreign), Err(Error::ForeignModule { .. })));
    Ok(())
}

#[test]
fn a_module_info_never_gives_a_second_module_the_code_of_the_first() -> Result<()> {
    let (outrigger, known) = (Outrigger::for_host("on".parse()?)?, ModuleInfo::default());
    for number in [1, 2] {
        let mut module = plain_jit();
        let [callee, caller] = [declare(&mut module)?, declare(&mut module)?];
        outrigger.define_function(&mut module, callee, &mut Context::for_function(constant(number)))?;
        let mut ctx = Context::for_function(of_floats(CALL));
        outrigger.prepare(&mut ctx, &known, |_| Some(constant(number)))?;
        assert!(!calls(&ctx.func));
        outrigger.define_function(&mut module, caller, &mut ctx)?;
        module.finalize_definitions()?;
        assert_eq!(call(&module, caller, 0.0, 0.0), f64::from(number));
    }
    Ok(())
}

#[test]
fn a_failure_while_inlining_leaves_the_function_as_it_was() -> Result<()> {
    let (outrigger, mut ctx) = (Outrigger::for_host("on".parse()?)?, Context::for_function(of_floats(CALL)));
    outrigger.prepare(&mut ctx, &ModuleInfo::default(), |_| panic!("a planted failure"))?;
    let code = |func: &Function| func.to_string().split_once("block0").unwrap().1.to_owned();
    assert_eq!(code(&ctx.func), code(&of_floats(CALL)));
    assert!(outrigger.compile_with_report(&mut ctx)?.remarks().iter().any(|remark| remark.rule() == "broken-pass"));

    let (verifying, mut ctx) = (Outrigger::for_host("verify".parse()?)?, Context::for_function(of_floats(CALL)));
    let failed = verifying.prepare(&mut ctx, &ModuleInfo::default(), |_| panic!("a planted failure"));
    assert!(matches!(failed, Err(Error::BrokenPass { pass: "inline", .. })));
    Ok(())
}

#[test]
fn nans_are_canonicalised_once_by_every_route() -> Result<()> {
    const CANONICAL: u64 = 0x7ff8 << 48;
    let mut flags = settings::builder();
    flags.enable("enable_nan_canonicalization")?;
    flags.set("opt_level", "speed")?;
    let isa = Machine::host().isa(Flags::new(flags))?;
    let [on, off] = ["on", "off"].map(|spec| Outrigger::new(isa.clone(), spec.parse().unwrap()).unwrap());
    let mut module = JITModule::new(JITBuilder::with_isa(on.isa(), default_libcall_names()));
    for outrigger in [None, Some(&on), Some(&off)] {
        let (id, mut ctx) = (declare(&mut module)?, Context::for_function(of_floats(QUOTIENT)));
        match outrigger {
            Some(outrigger) => outrigger.define_function(&mut module, id, &mut ctx)?,
            None => module.define_function(id, &mut ctx)?,
        }
        module.finalize_definitions()?;
        assert_eq!(ctx.func.to_string().matches("fcmp").count(), 1, "{}", ctx.func);
        for (a, b) in [(0.0, 0.0), (f64::from_bits(u64::MAX), 1.0)] {
            assert_eq!(call(&module, id, a, b).to_bits(), CANONICAL);
        }
    }
    let mut ctx = Context::for_function(of_floats(QUOTIENT));
    on.compile(&mut ctx)?;
    assert_eq!(ctx.func.to_string().matches("fcmp").count(), 1, "{}", ctx.func);
    Ok(())
}

#[test]
fn for_host_runs_cranelifts_optimiser() -> Result<()> {
    let mut ctx = Context::for_function(of_floats("v2 = fneg v0\nv3 = fneg v2\nreturn v3"));
    Outrigger::for_host("on".parse()?)?.optimize(&mut ctx)?;
    assert!(!ctx.func.to_string().contains("fneg"), "{}", ctx.func);
    Ok(())
}
