//! Whether the Cranelift that is linked has the backend tier.
//!
//! A patched `Context` has inherent items with these names, and Rust prefers those to a trait's.

use cranelift_codegen::Context;
use cranelift_codegen::ir::Inst;
use cranelift_codegen::isa::TargetIsa;

/// The name of a rewrite or of a refusal.
type Remark = (Inst, Result<&'static str, &'static str>);

#[allow(dead_code, reason = "a patched Cranelift shadows all of it")]
trait Unpatched {
    const OUTRIGGER_BACKEND: Option<&str> = None;

    fn outrigger_remarks(&self, _: &dyn TargetIsa) -> Vec<Remark> {
        Vec::new()
    }
}

impl Unpatched for Context {}

/// The backend tier's hash, if it is there.
pub(crate) const BACKEND: Option<&str> = Context::OUTRIGGER_BACKEND;

/// What the passes over VCode will do to `ctx.func`.
pub(crate) fn vcode_remarks(ctx: &Context, isa: &dyn TargetIsa) -> Vec<Remark> {
    ctx.outrigger_remarks(isa)
}

/// The tiers that this program has: `clif`, and `backend` too if its Cranelift was patched by `outrigger patch`.
///
/// ```
/// assert_eq!(outrigger::tiers()[0], "clif");
/// ```
pub fn tiers() -> &'static [&'static str] {
    if BACKEND.is_some() { &["clif", "backend"] } else { &["clif"] }
}
