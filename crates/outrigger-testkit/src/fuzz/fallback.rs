//! Makes lowering fail once, to check that the fallback works whatever the passes had done and whatever the settings.

use anyhow::{Result, anyhow, ensure};
use cranelift_codegen::Context;
use outrigger::{Outrigger, Report};

use crate::generate::Case;

pub(super) fn check(case: &Case) -> Result<()> {
    let outrigger = Outrigger::new(case.isa.clone(), case.spec.to_string().replace("+verify", "").parse()?)?;
    let (mut ctx, mut report) = (Context::for_function(case.functions[0].clone()), Report::default());
    let mut has_failed = false;
    outrigger.compile_by(&mut ctx, Some(&mut report), |ctx, isa| {
        ensure!(std::mem::replace(&mut has_failed, true), "a planted failure");
        ctx.compile(isa, &mut Default::default()).map(drop).map_err(|error| anyhow!("{:?}", error.inner))
    })??;
    ensure!(report.remarks().iter().map(|remark| remark.rule()).eq(["broken-pass"]), "{report}");
    Ok(())
}
