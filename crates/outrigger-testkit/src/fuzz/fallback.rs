//! Makes lowering fail once, to check that the fallback works whatever the passes had done and whatever the settings.

use anyhow::{Result, anyhow, ensure};
use cranelift_codegen::ir::UserFuncName;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{Context, isa};
use outrigger::{Outrigger, Report, Request};

use crate::generate::Case;

pub(super) fn check(case: &Case) -> Result<()> {
    // The verifier is what reads the analyses that a broken pass leaves behind.
    let mut flags = settings::builder();
    case.isa.flags().iter().try_for_each(|flag| flags.set(flag.name, &flag.value_string()))?;
    flags.enable("enable_verifier")?;
    let isa = isa::Builder::from_target_isa(&*case.isa).finish(settings::Flags::new(flags))?;
    let outrigger =
        Outrigger::new(isa, case.spec.to_string().replace("+verify", "").replace("+small-limits", "").parse()?)?;
    let (mut ctx, mut report) = (Context::for_function(case.functions[0].clone()), Report::default());
    // The fallback warns, and this name tells that warning from a real one.
    ctx.func.name = UserFuncName::testcase("planted_failure");
    let mut has_failed = false;
    outrigger.compile_by(&mut ctx, Request::reporting(&mut report), |ctx, isa| {
        ensure!(std::mem::replace(&mut has_failed, true), "a planted failure");
        ctx.compile(isa, &mut Default::default()).map(drop).map_err(|error| anyhow!("{:?}", error.inner))
    })??;
    ensure!(report.remarks().iter().map(|remark| remark.rule()).eq(["broken-pass"]), "{report}");
    Ok(())
}
