//! Compiles an optimised function with Cranelift's own parts, in place of `TargetIsa::compile_function`.
//!
//! ```text
//! wide_loops -> block_order -> lowering, conventions -> extensions -> allocation -> saves, frames, emission -> buffer
//! ```
//!
//! `target` says what these steps ask of `x64` and `aarch64`, and `series` holds what differs between Cranelift's series.

#[cfg(patched_aarch64)]
mod aarch64;
mod allocation;
mod block_order;
mod buffer;
mod conventions;
mod emission;
mod extensions;
mod frames;
mod hand_over;
mod handlers;
mod labels;
mod lowering;
mod references;
mod saves;
mod series;
mod sink;
mod summaries;
mod target;
#[cfg(test)]
mod tests;
#[cfg(patched_x64)]
mod x64;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::doors::regalloc2;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::machinst::CompiledCodeStencil;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{CodegenResult, Context};

use self::allocation::Code;
use self::lowering::Lowered;
use self::target::Target;
use crate::Remark;
use crate::calls::CallHints;
use crate::hints::Hints;
use crate::wide_loops::{self, Roles};

/// The backend tier for one ISA.
pub enum Tier {
    #[cfg(patched_x64)]
    X64(x64::Isa),
    #[cfg(patched_aarch64)]
    Aarch64(aarch64::Isa),
}

/// Evaluates `$body` with `$isa` bound to the tier's own type of ISA.
macro_rules! with_isa {
    ($tier:expr, $isa:ident => $body:expr) => {
        match $tier {
            #[cfg(patched_x64)]
            Tier::X64($isa) => $body,
            #[cfg(patched_aarch64)]
            Tier::Aarch64($isa) => $body,
        }
    };
}

impl Tier {
    /// `None` for a target that the tier does not have.
    pub fn new(isa: &dyn TargetIsa) -> Option<Self> {
        match isa.name() {
            #[cfg(patched_x64)]
            "x64" => Some(Self::X64(x64::like(isa))),
            #[cfg(patched_aarch64)]
            "aarch64" => Some(Self::Aarch64(aarch64::like(isa))),
            _ => None,
        }
    }

    /// The one entry: `ctx` has the function, with no alias and no unreachable block, and its dominator tree.
    fn compile(
        &self,
        ctx: &mut Context,
        hints: &Hints,
        ctrl_plane: &mut ControlPlane,
    ) -> CodegenResult<CompiledCodeStencil> {
        ctx.verify_if(self.isa())?;
        with_isa!(self, isa => compile(isa, ctx, hints, ctrl_plane))
    }

    /// What the passes over VCode will do, which only lowering can tell. A function that cannot be lowered has none.
    pub fn remarks(&self, ctx: &Context, hints: &Hints) -> Vec<Remark> {
        let ctrl_plane = &mut ControlPlane::default();
        with_isa!(self, isa => {
            let lowered = lowering::lower(isa, (&ctx.func, None), &ctx.domtree, hints, ctrl_plane);
            lowered.map(|lowered| lowered.remarks).unwrap_or_default()
        })
    }

    /// Where the private entry of `func` will be in its code.
    pub fn private_entry(&self, func: &Function, calls: &CallHints) -> CodegenResult<u32> {
        with_isa!(self, isa => conventions::private_entry(isa, func, calls))
    }

    fn isa(&self) -> &dyn TargetIsa {
        with_isa!(self, isa => isa)
    }
}

fn compile<T: Target>(
    isa: &T,
    ctx: &mut Context,
    hints: &Hints,
    ctrl_plane: &mut ControlPlane,
) -> CodegenResult<CompiledCodeStencil> {
    let (Context { func, domtree, regalloc_ctx, want_disasm, .. }, flags) = (ctx, isa.flags());
    let is_ours = emission::is_ours(func, hints, flags);
    let mut lower =
        |func: &Function, roles: Option<&Roles>| lowering::lower(isa, (func, roles), domtree, hints, ctrl_plane);
    let Lowered { mut vcode, extended, encodings, .. } = if is_ours && !hints.wide_loops.is_empty() {
        wide_loops::with_merged(func, &hints.wide_loops, |func, roles| lower(func, Some(roles)))?
    } else {
        lower(func, None)?
    };
    let emitted = if is_ours {
        let mut code = Code::new(vcode, encodings, func, hints);
        if hints.peepholes {
            code.remove_extensions(&extended);
        }
        code.allocate(func, flags, regalloc_ctx);
        code.emit(&regalloc_ctx.output, &isa.emit_info(), *want_disasm, flags, ctrl_plane)?
    } else {
        allocation::run_regalloc2(&vcode, flags, regalloc_ctx);
        if hints.calls.is_some() {
            saves::add_clobbers_of_callees(&mut vcode);
        }
        vcode.emit(&regalloc_ctx.output, *want_disasm, flags, ctrl_plane)?
    };
    Ok(series::stencil(emitted))
}

/// Sets `isa`'s own flags in the builder of its target.
fn copy_isa_flags(isa: &dyn TargetIsa, mut builder: settings::Builder) -> settings::Builder {
    for flag in isa.isa_flags() {
        builder.set(flag.name, &flag.value_string()).expect("Cranelift accepts the settings that it lists");
    }
    builder
}
