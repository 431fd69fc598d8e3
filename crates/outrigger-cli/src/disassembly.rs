//! A compiled function as text.

use anyhow::{Context as _, Result, anyhow};
use cranelift_codegen::Context;
use cranelift_codegen::isa::TargetIsa;

/// `compile` must leave the code in `ctx`.
pub(crate) fn of(
    ctx: &mut Context,
    isa: &dyn TargetIsa,
    compile: impl FnOnce(&mut Context) -> Result<()>,
) -> Result<String> {
    let mut capstone = isa.to_capstone().ok();
    // Capstone lacks a few instructions, such as AVX-VNNI's, and would stop at the first.
    capstone.iter_mut().try_for_each(|capstone| capstone.set_skipdata(true)).map_err(|error| anyhow!("{error}"))?;
    ctx.set_disasm(capstone.is_none());
    compile(ctx)?;
    let code = ctx.compiled_code().context("there is no code")?;
    match &capstone {
        Some(capstone) => Ok(code.disassemble(Some(&ctx.func.params), capstone)?),
        None => code.vcode.clone().context("there is no disassembler for the target"),
    }
}
