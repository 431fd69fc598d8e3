//! Every Rust item and SPEC word that has been released. Nothing is ever removed from these lists.

use std::fmt::{Debug, Display};

use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Linkage, Module, default_libcall_names};
use outrigger::cranelift_codegen::ir::{Function, Inst, SourceLoc, UserExternalName};
use outrigger::cranelift_codegen::isa::OwnedTargetIsa;
use outrigger::cranelift_codegen::{CompiledCode, Context};
use outrigger::{BranchCounts, Error, ModuleInfo, Outrigger, Remark, Report, Spec, SpecError};

type Call<T> = fn(&Outrigger, &mut Context) -> Result<T, Error>;
type Described = (&'static str, &'static str, Option<f64>, SourceLoc);
type Definition<T> = fn(&Outrigger, &mut JITModule, FuncId, &mut Context) -> Result<T, Error>;

// These hold if they compile.
const _: fn(OwnedTargetIsa, Spec) -> Result<Outrigger, Error> = Outrigger::new;
const _: fn(&Outrigger) -> u64 = Outrigger::fingerprint;
const _: for<'a> fn(&Outrigger, &'a mut Context) -> Result<&'a CompiledCode, Error> = Outrigger::compile;
const _: [Call<Report>; 2] = [Outrigger::compile_with_report, Outrigger::optimize_with_report];
const _: Call<()> = Outrigger::optimize;
const _: Definition<()> = Outrigger::define_function;
const _: fn(Spec) -> Result<Outrigger, Error> = Outrigger::for_host;
const _: fn(&Outrigger, &mut Context) -> Result<(), Error> =
    |outrigger, ctx| outrigger.prepare(ctx, &ModuleInfo::default(), |_: &UserExternalName| None::<Function>);
const _: fn(&[u8], usize, UserExternalName) -> ModuleInfo = ModuleInfo::from_wasm;
const _: fn(Inst, &mut Function) = |branch, func| {
    let mut counts = BranchCounts::new(1u64);
    counts.set(branch, [1u64, 0]);
    counts.attach(func);
};
const _: fn(&Spec) -> bool = Spec::is_off;
const _: fn() -> &'static [&'static str] = outrigger::tiers;
const _: fn(&Remark) -> Described = |it| (it.pass(), it.rule(), it.gain(), it.srcloc());
const _: fn(Error) -> String = |error| match error {
    Error::ForeignCpu { cpu, architecture, .. } => architecture + cpu,
    Error::ForeignModule { difference, .. } => difference,
    Error::BrokenPass { pass, problem, .. } => problem + pass,
    Error::Codegen(error) => error.to_string(),
    Error::Module(error) => error.to_string(),
    other => other.to_string(),
};
const _: () = {
    const fn is_shared<T: Clone + Debug + Send + Sync>() {}
    const fn is_shown<T: Clone + Debug + Display + Send + Sync>() {}
    const fn is_compared<T: Eq>() {}
    const fn is_error<T: std::error::Error + Send + Sync>() {}
    is_shared::<Outrigger>();
    is_shown::<Spec>();
    is_shown::<Report>();
    is_shown::<Remark>();
    is_compared::<(Spec, SpecError)>();
    is_error::<SpecError>();
    is_error::<Error>();
};

const WORDS: &str = "on chains order halves counters shuffles pairs memory reductions backend wide idioms loops slots no-chains \
    profile inline calls branches vectorise layout regalloc frames peephole \
    no-backend cpu=generic min-depth=4 max-width=2 fast-math contract relaxed-traps linear-memory memory32 verify stress chaos=7 \
    stop-after=u0:0@1 off";
const CPUS: &str = "skylake golden-cove zen3 zen4 zen5 neoverse-n1 neoverse-n2 neoverse-v2 apple-m1";

#[test]
fn every_word_still_compiles_a_function() -> anyhow::Result<()> {
    CPUS.split(' ').try_for_each(|cpu| format!("cpu={cpu}").parse::<Spec>().map(drop))?;
    for word in WORDS.split(' ') {
        let outrigger = Outrigger::for_host(word.parse()?)?;
        let mut module = JITModule::new(JITBuilder::with_isa(outrigger.isa(), default_libcall_names()));
        let mut ctx =
            Context::for_function(crate::function("function %f(i64) -> i64 {\nblock0(v0: i64):\nreturn v0\n}"));
        let id = module.declare_function("f", Linkage::Export, &ctx.func.signature)?;
        let define: Definition<Report> = Outrigger::define_function_with_report;
        let report = define(&outrigger, &mut module, id, &mut ctx)?;
        assert!(
            report.remarks().iter().all(|remark| remark.rule() != "broken-pass") && ctx.compiled_code().is_some(),
            "{word}"
        );
    }
    Ok(())
}
