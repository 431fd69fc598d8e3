//! Has the next `Context::compile` go to the tier. A `Module` and the incremental cache call that themselves.

use std::hash::BuildHasher;
use std::sync::Arc;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::doors::ExternalBackend;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::machinst::CompiledCodeStencil;
use cranelift_codegen::{CodegenResult, Context, FxHashSet};
use outrigger_ir::warning::warn;

use super::Tier;
use crate::hints::Hints;
use crate::{Holder, TIER_HASH};

struct Plan {
    tier: Arc<Tier>,
    hints: Hints,
    /// Of the function and the ISA that the hints are for, if the embedder could change those.
    seal: Option<u64>,
}

impl Tier {
    pub fn hand_over(self: &Arc<Self>, ctx: &mut Context, hints: Hints, holder: Holder) {
        let seal = (holder == Holder::Embedder).then(|| seal(&ctx.func, self.isa()));
        ctx.backend = Some(Arc::new(Plan { tier: self.clone(), hints, seal }));
    }

    /// Forgets what the tier was told of the function that `ctx` had.
    pub fn withdraw(ctx: &mut Context) {
        ctx.backend = None;
    }
}

fn seal(func: &Function, isa: &dyn TargetIsa) -> u64 {
    let settings = (isa.triple(), isa.flags(), isa.isa_flags_hash_key());
    FxHashSet::<()>::default().hasher().hash_one((&func.stencil, settings))
}

impl ExternalBackend for Plan {
    fn compile(
        &self,
        ctx: &mut Context,
        isa: &dyn TargetIsa,
        ctrl_plane: &mut ControlPlane,
    ) -> Option<CodegenResult<CompiledCodeStencil>> {
        if self.seal.is_some_and(|sealed| sealed != seal(&ctx.func, isa)) {
            let name = &ctx.func.name;
            warn(format_args!("{name} or its ISA changed after Outrigger ran, so it does without the backend tier"));
            ctx.backend = None;
            // The verifier would compare these with the function.
            ctx.flowgraph();
            return None;
        }
        if !ctx.domtree.is_valid() {
            ctx.flowgraph();
        }
        Some(self.tier.compile(ctx, &self.hints, ctrl_plane))
    }

    fn cache_key(&self) -> Vec<u8> {
        format!("{TIER_HASH:?} {:?} {:?}", self.seal, self.hints).into()
    }
}
