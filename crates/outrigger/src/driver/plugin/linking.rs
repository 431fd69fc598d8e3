//! The route for a compiler that links a whole module, and so lets its functions have private conventions. For the
//! Wasmtime flag. Not a stable interface.

#![allow(missing_docs, reason = "it is for Outrigger's own tools")]

use std::sync::Arc;

use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Function, InstBuilder, SigRef, UserExternalName, Value, types};
use cranelift_codegen::settings::ProbestackStrategy;
use cranelift_codegen::{CodegenResult, CompiledCode, Context};
use outrigger_backend::calls::{BaseAddress, CallHints, ClobberHints, Clobbers, Convention};
use outrigger_backend::hints::Hints;
use outrigger_backend::{Tier, trap_exit};

use super::{ModuleInfo, Outrigger};
use crate::model::module::{Facts, TableEntry, name_of};
use crate::passes::calls::{direct_callee, table};
use crate::passes::short_ranges;

/// For each slot of a module's copy of its table, its tag and its function.
pub(super) type TableCopy = Arc<[(u32, Option<UserExternalName>)]>;

/// What the linker needs to know of a function.
#[derive(Debug, Default)]
pub struct Linkage {
    /// `None` for Wasmtime's own.
    pub convention: Option<Convention>,
    /// Where it is in the function's code.
    pub private_entry: u32,
    /// Whether the module's private functions are given a memory's base.
    pub passes_base: bool,
    /// The relocations that may not lead to their function's start. A call is to lead so many bytes past its private entry.
    pub calls: Vec<(u32, Reloc, UserExternalName, u32)>,
    /// Those that are to give the address of the module's copy of its table. They have been taken out of the code's own.
    pub table_references: Vec<(u32, Reloc)>,
    /// It is set only if there is such a reference.
    pub table: Option<TableCopy>,
}

/// The module round a function that is being compiled.
pub struct Link<'a> {
    pub module: &'a ModuleInfo,
    /// What a callee that is compiled early has turned out to clobber.
    pub clobbers_of: &'a dyn Fn(&UserExternalName) -> Option<Clobbers>,
    /// Whether the callers wait to learn that of this function.
    pub is_early: bool,
    /// Of the last attempt to compile it.
    hints: Option<(CallHints, ClobberHints, u32)>,
}

impl Outrigger {
    /// Whether a module's functions may have private conventions. A call that probes the stack would overwrite an argument.
    #[doc(hidden)]
    pub fn has_private_conventions(&self) -> bool {
        let flags = self.isa.flags();
        self.active.as_ref().is_some_and(|active| active.target.backend.is_some())
            && self.spec.runs("conventions")
            && (!flags.enable_probestack() || flags.probestack_strategy() == ProbestackStrategy::Inline)
    }

    #[doc(hidden)]
    pub fn handles_short_ranges(&self) -> bool {
        self.active.is_some() && self.spec.runs("calls")
    }

    /// Adds the code for short ranges to the runtime's trampoline for `memory.copy`, or else for `memory.fill`.
    #[doc(hidden)]
    pub fn handle_short_ranges(&self, trampoline: &mut Function, copies: bool) {
        if self.handles_short_ranges() {
            short_ranges::add_to(trampoline, copies);
        }
    }

    /// Has `lower` compile one of the runtime's trampolines, so that no trap leaves it with wide values in registers.
    #[doc(hidden)]
    pub fn compile_trampoline<E>(
        &self,
        ctx: &mut Context,
        lower: impl FnOnce(&mut Context) -> Result<CompiledCode, E>,
    ) -> Result<CompiledCode, E> {
        if !self.active.as_ref().is_some_and(|active| active.target.has_wide_vectors())
            || !self.spec.runs("revectorise")
        {
            return lower(ctx);
        }
        let placeholders = trap_exit::reserve(&mut ctx.func);
        let mut code = lower(ctx)?;
        if let Some(placeholders) = placeholders {
            placeholders.fill(&mut code);
        }
        Ok(code)
    }
}

#[doc(hidden)]
impl ModuleInfo {
    /// For a function that is to be compiled before its callers, a number greater than that of any of its callees.
    pub fn early_height(&self, name: &UserExternalName) -> Option<u32> {
        self.facts.plan.as_ref()?.early_heights[self.facts.wasm.as_ref()?.position(name)? as usize]
    }

    fn table(&self) -> Option<TableCopy> {
        let (wasm, plan) = (self.facts.wasm.as_ref()?, self.facts.plan.as_ref()?);
        let slot = |&entry: &TableEntry| match entry {
            TableEntry::Function { class, body } if plan.conventions[class as usize].is_some() => {
                (table::tag(wasm, entry), Some(wasm.name(body)))
            }
            TableEntry::Null => (table::tag(wasm, entry), None),
            _ => (table::tag(wasm, TableEntry::Other), None),
        };
        Some(self.table.get_or_init(|| wasm.table.iter().map(slot).collect()).clone())
    }
}

impl<'a> Link<'a> {
    /// `None` if the module's functions all keep their conventions.
    pub fn new(
        module: &'a ModuleInfo,
        clobbers_of: &'a dyn Fn(&UserExternalName) -> Option<Clobbers>,
        is_early: bool,
    ) -> Option<Self> {
        module.facts.plan.is_some().then_some(Self { module, clobbers_of, is_early, hints: None })
    }

    pub(super) fn facts(&self) -> &'a Facts {
        &self.module.facts
    }

    /// For a function that is about to be lowered.
    pub(super) fn add_hints(
        &mut self,
        all: &mut Hints,
        func: &mut Function,
        table_calls: &EntitySet<SigRef>,
        tier: &Tier,
    ) -> CodegenResult<()> {
        let facts = self.facts();
        let linking = facts.runtime.linking.as_ref().expect("the plan was made from it");
        let mut hints = CallHints {
            own: func.name.get_user().and_then(|name| facts.convention(name)),
            table_calls: table_calls.clone(),
            base_address: linking.base,
            prologue_checks_stack: linking.has_signals,
            ..CallHints::default()
        };
        let mut has_private_call = false;
        for inst in func.layout.blocks().flat_map(|block| func.layout.block_insts(block)) {
            if !func.dfg.insts[inst].opcode().is_call() {
                continue;
            }
            if let Some(callee) = direct_callee(func, inst)
                && let Some(name) = name_of(func, callee)
                && let Some(convention) = facts.convention(name)
            {
                hints.callees[callee] = Some(Convention { clobbers: (self.clobbers_of)(name), ..convention });
            }
            has_private_call |= hints.of_call(func, inst).is_some();
        }
        let params = func.dfg.block_params(func.layout.entry_block().expect("a function has an entry"));
        hints.base = match linking.base {
            Some(_) if hints.own.is_some() => Some(params[1]),
            Some(address) if has_private_call => Some(load_base_first(func, address)),
            _ => None,
        };
        all.clobbers.own = self.is_early.then(Arc::default);
        self.hints = Some((hints.clone(), all.clobbers.clone(), tier.private_entry(func, &hints)?));
        all.calls = Some(hints);
        Ok(())
    }

    /// Once `func` has been compiled to `code`.
    pub fn finish(self, func: &Function, code: &mut CompiledCode) -> Linkage {
        let (hints, clobbers, private_entry) = self.hints.as_ref().expect("the function has been compiled");
        let clobbers = clobbers.own.as_ref().and_then(|told| told.get().copied());
        let mut linkage = Linkage {
            convention: hints.own.map(|own| Convention { clobbers, ..own }),
            private_entry: *private_entry,
            passes_base: hints.base_address.is_some(),
            ..Linkage::default()
        };
        Tier::take_references(code, |reference| {
            let (offset, kind, name) =
                (reference.offset, reference.kind, &func.params.user_named_funcs()[reference.name]);
            if *name == table::NAME {
                linkage.table_references.push((offset, kind));
            } else if reference.skipped > 0
                || self.facts().convention(name).is_some_and(|callee| callee.has_public_entry)
            {
                linkage.calls.push((offset, kind, name.clone(), reference.skipped));
            }
            *name == table::NAME
        });
        if !linkage.table_references.is_empty() {
            linkage.table = self.module.table();
        }
        linkage
    }
}

fn load_base_first(func: &mut Function, address: BaseAddress) -> Value {
    let entry = func.layout.entry_block().expect("a function has an entry");
    let (mut pointer, flags) = (func.dfg.block_params(entry)[0], outrigger_ir::flags::constant(true));
    let mut at = FuncCursor::new(func).at_first_insertion_point(entry);
    for offset in address.definition.into_iter().chain([address.offset]) {
        pointer = at.ins().load(types::I64, flags, pointer, offset);
    }
    pointer
}
