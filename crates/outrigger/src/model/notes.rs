//! What is known of a function besides its CLIF: its profile, its module's promises, and what `prepare` did to it.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, ExternalName, FuncRef, Function, SigRef, SourceLoc, UserExternalNameRef};
use smallvec::SmallVec;

/// It goes beside a function from `prepare` to the passes. For Outrigger's own tools. Not a stable interface.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct Notes {
    /// The function's index in its wasm module.
    pub(crate) wasm_index: Option<u32>,
    pub(crate) counts: BlockCounts,
    /// The SPEC's word of that name, for this function.
    pub(crate) memory32: bool,
    pub(crate) runtime: RuntimeNotes,
    /// The callees that never read their second parameter.
    pub(crate) ignore_second_argument: EntitySet<FuncRef>,
    /// An indirect call with one of these signatures goes through our copy of the table.
    pub(crate) table_calls: EntitySet<SigRef>,
    pub(crate) events: Vec<Event>,
}

/// A profile, with each branch named by its block. Cranelift's optimiser may replace a branch, but keeps its block.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct BlockCounts {
    /// How often the function was called. `None` if nothing says.
    pub calls: Option<f32>,
    /// The instructions that the whole program executed, if every branch that ran was counted.
    pub program_work: Option<f32>,
    pub branches: Vec<(Block, Runs)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Runs {
    /// `None` if only the odds are known.
    pub total: Option<f32>,
    /// In the branch's order. It may be empty.
    pub edges: SmallVec<[(Block, f32); 2]>,
}

/// What the passes are told of Wasmtime's runtime.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct RuntimeNotes {
    /// These take the context, and then the arguments of `memmove` and `memset`.
    pub memory_copy: Option<UserExternalNameRef>,
    pub memory_fill: Option<UserExternalNameRef>,
    /// Where the context has the base and the current length of the module's only memory, which never shrinks.
    pub memory_fields: Option<[i32; 2]>,
    pub stepping: super::module::Stepping,
}

impl RuntimeNotes {
    /// Whether `callee` copies memory, or else fills it, if it does either.
    pub(crate) fn copies(&self, func: &Function, callee: FuncRef) -> Option<bool> {
        match func.dfg.ext_funcs[callee].name {
            ExternalName::User(name) if Some(name) == self.memory_fill => Some(false),
            ExternalName::User(name) if Some(name) == self.memory_copy => Some(true),
            _ => None,
        }
    }
}

/// Something that `prepare` did or refused, for the function's report.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Event {
    pub kind: EventKind,
    pub srcloc: SourceLoc,
    pub callee: Option<FuncRef>,
}

/// In the order that a report lists them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum EventKind {
    StaleProfile,
    MadeDirect,
    ThroughTable,
    MadePlain,
    KnownGlobal,
    Failed,
    Inlined,
    InlinedProduct,
}

impl EventKind {
    pub(crate) const ALL: [Self; 8] = [
        Self::StaleProfile,
        Self::MadeDirect,
        Self::ThroughTable,
        Self::MadePlain,
        Self::KnownGlobal,
        Self::Failed,
        Self::Inlined,
        Self::InlinedProduct,
    ];
}
