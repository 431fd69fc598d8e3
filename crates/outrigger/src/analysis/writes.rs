//! What may write what: whether an instruction can change the bytes that a load reads.

use cranelift_codegen::ir::{ArgumentPurpose, ExternalName, Function, Inst, InstructionData, Opcode, TrapCode};
use outrigger_ir::refusal::MAY_ALIAS;

use super::address::{Base, Part};
use super::effects::{Access, Effect};
use crate::model::call_graph::Effects;
use crate::model::notes::Notes;

#[derive(Clone, Copy)]
pub(crate) enum Writes {
    Nothing,
    Bytes(Access),
    /// What the call graph says of a function of the module.
    ByCall(Effects),
    Anything,
}

impl Writes {
    pub(crate) fn of(func: &Function, notes: &Notes, inst: Inst) -> Self {
        match (Effect::of(func, inst), func.dfg.insts[inst]) {
            (Effect::Store(access), _) => Self::Bytes(access),
            (Effect::Pure | Effect::Load(_) | Effect::Trap, _) => Self::Nothing,
            (_, InstructionData::Call { opcode: Opcode::Call, func_ref, .. }) => {
                match func.dfg.ext_funcs[func_ref].name {
                    ExternalName::User(name) if Some(name) == notes.runtime.subtype_test => Self::Nothing,
                    _ => notes.callee_effects[func_ref].map_or(Self::Anything, Self::ByCall),
                }
            }
            (_, data) if matches!(data.opcode(), Opcode::Jump | Opcode::Brif | Opcode::BrTable) => Self::Nothing,
            _ => Self::Anything,
        }
    }

    pub(crate) fn may_change(&self, func: &Function, notes: &Notes, load: &Access) -> bool {
        match *self {
            Self::Nothing => false,
            Self::Bytes(store) => Effect::Store(store).hazard(&Effect::Load(*load)) == Some(MAY_ALIAS),
            Self::ByCall(effects) => call_may_change(effects, func, notes, load),
            Self::Anything => true,
        }
    }
}

/// A memory's base counts as changed, since the checker of artifacts takes any call to move a memory that can move.
fn call_may_change(effects: Effects, func: &Function, notes: &Notes, load: &Access) -> bool {
    let (context, offset) = (func.special_param(ArgumentPurpose::VMContext), load.address.offset);
    match load.address.base {
        Base([Part::Value(pointer), Part::None, _]) if Some(pointer) == context => match notes.runtime.memory_fields {
            Some([_, length]) if offset == length.into() => effects.grows_memory,
            // That covers a collection, which changes the globals that hold references, and the fields after the globals.
            _ if effects.writes_memory => true,
            _ => notes.runtime.global_at(offset).is_none_or(|bit| effects.changed_globals & bit != 0),
        },
        _ => effects.writes_memory || load.trap != Some(TrapCode::HEAP_OUT_OF_BOUNDS),
    }
}
