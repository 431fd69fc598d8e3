//! What is known of a function besides its CLIF: its profile, its module's promises, and what `prepare` did to it.

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{
    ArgumentPurpose, Block, ExternalName, FuncRef, Function, InstructionData, Opcode, SigRef, SourceLoc,
    UserExternalNameRef, Value, types,
};
use smallvec::SmallVec;

use super::call_graph::{Effects, global_bit};
use super::module::{GLOBAL_BYTES, Sandbox};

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
    /// What each callee can do. Nothing is known of one that is missing.
    pub(crate) callee_effects: SecondaryMap<FuncRef, Option<Effects>>,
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
    pub subtype_test: Option<UserExternalNameRef>,
    /// As in `Runtime`.
    pub globals: Option<(i32, u32)>,
    /// `None` outside Wasmtime.
    pub sandbox: Option<Sandbox>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MemoryField {
    Base,
    Length,
}

impl RuntimeNotes {
    /// The `global_bit` of the global that the context has at this offset. Other fields come after the globals.
    pub(crate) fn global_at(&self, offset: i64) -> Option<u64> {
        let (start, first) = self.globals?;
        Some(global_bit(first.saturating_add(u32::try_from(offset - i64::from(start)).ok()? / GLOBAL_BYTES)))
    }

    /// Which of `memory_fields` a value was loaded from.
    pub(crate) fn memory_field(&self, func: &Function, value: Value) -> Option<MemoryField> {
        let InstructionData::Load { opcode: Opcode::Load, arg, offset, .. } =
            func.dfg.insts[func.dfg.value_def(value).inst()?]
        else {
            return None;
        };
        let position = self.memory_fields?.iter().position(|&field| field == i32::from(offset))?;
        let is_field =
            Some(arg) == func.special_param(ArgumentPurpose::VMContext) && func.dfg.value_type(value) == types::I64;
        is_field.then_some([MemoryField::Base, MemoryField::Length][position])
    }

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
    Cold,
    MadeDirect,
    ThroughTable,
    MadePlain,
    KnownGlobal,
    KnownSubtype,
    Failed,
    Inlined,
    InlinedProduct,
}

impl EventKind {
    pub(crate) const ALL: [Self; 10] = [
        Self::StaleProfile,
        Self::Cold,
        Self::MadeDirect,
        Self::ThroughTable,
        Self::MadePlain,
        Self::KnownGlobal,
        Self::KnownSubtype,
        Self::Failed,
        Self::Inlined,
        Self::InlinedProduct,
    ];
}
