//! The convention of calls within a WebAssembly module.
//!
//! ```text
//! mov rdi, r12; mov [rsp], eax; call f             call f
//! f: check the stack; push r12; mov r12, rdi       f: mov eax, [rsi + rax]
//!    mov r11, [rdi + base]; mov eax, [rbp + 16]
//!    mov eax, [r11 + rax]
//! ```
//!
//! It is Cranelift's `tail` convention with these changes:
//!
//! | | x86_64 | aarch64 |
//! |---|---|---|
//! | The context, on entry and on return | `rdi` | `x15` |
//! | Likewise the first memory's base, in place of the caller's context | `rsi` | `x14` |
//! | The first arguments that would be on the stack, while they are integers | `rax`, `r11` | `x8`, `x10` to `x13`, `x9` |
//!
//! Arguments leave the stack in pairs, so the others stay aligned. A 32-bit argument or result in a register has zeros
//! above it. A function that outsiders can call starts with a public entry, which sets all this up and falls through.

use std::sync::{Arc, OnceLock};

use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{
    FuncRef, Function, Inst, InstructionData, Opcode, SigRef, UserExternalNameRef, Value, types,
};
use outrigger_ir::effects::is_constant_memory;
use outrigger_ir::pattern;

/// A relocation to a name of the embedder's.
pub struct Reference {
    pub offset: u32,
    pub kind: Reloc,
    pub name: UserExternalNameRef,
    /// How far past its callee's entry a tail call leads.
    pub skipped: u32,
}

/// Both targets pass this many arguments of each kind in registers, besides the first two.
pub const REGISTER_INTEGERS: usize = 6;
pub const REGISTER_FLOATS: usize = 8;

/// More results would need the registers of the base and the context.
pub const MAX_RESULTS: usize = 3;

/// A function that makes no call may use this much stack with no check, as Cranelift lets it use a frame record.
pub const LEAF_FRAME_BYTES: u32 = 256;

/// Integer registers are bits 0 to 31, and float registers 32 to 63.
pub type Clobbers = u64;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Convention {
    pub has_public_entry: bool,
    /// Every caller has checked that this many bytes of stack are free below the function's entry.
    pub stack_allowance: u32,
    /// `None` for those of any call.
    pub clobbers: Option<Clobbers>,
}

/// Where a memory's base is kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BaseAddress {
    /// The offset in the context of a pointer to the memory's definition, unless the context holds that itself.
    pub definition: Option<i32>,
    pub offset: i32,
}

impl BaseAddress {
    /// Whether `inst` loads the base.
    pub fn is_loaded_by(self, func: &Function, inst: Inst, context: Value) -> bool {
        let pointer_of = |inst: Inst, wanted: i32| match func.dfg.insts[inst] {
            InstructionData::Load { opcode: Opcode::Load, arg, flags, offset } => {
                let is_whole = func.dfg.ctrl_typevar(inst) == types::I64 && i32::from(offset) == wanted;
                (is_whole && is_constant_memory(func.dfg.mem_flags[flags])).then_some(arg)
            }
            _ => None,
        };
        let Some(pointer) = pointer_of(inst, self.offset) else { return false };
        match self.definition {
            None => pointer == context,
            Some(offset) => pattern::def(&func.dfg, pointer).and_then(|load| pointer_of(load, offset)) == Some(context),
        }
    }
}

/// How a function of a module is called, and how it calls. Its first parameter is the context.
#[derive(Clone, Debug, Default)]
pub struct CallHints {
    /// `None` for the convention of its signature. That goes for the callees too.
    pub own: Option<Convention>,
    pub callees: SecondaryMap<FuncRef, Option<Convention>>,
    /// An indirect call with one of these signatures goes to a private entry.
    pub table_calls: EntitySet<SigRef>,
    /// Where the module's functions find the base, if they pass it on.
    pub base_address: Option<BaseAddress>,
    /// A value that holds the base throughout, if this function has one.
    pub base: Option<Value>,
    pub prologue_checks_stack: bool,
}

/// What functions that are compiled one after another learn of each other.
#[derive(Clone, Debug, Default)]
pub struct ClobberHints {
    /// Of callees that keep their signature's convention.
    pub of_callees: SecondaryMap<FuncRef, Option<Clobbers>>,
    /// Set if the callers want to learn the function's own. One that has only a private entry may then clobber any.
    pub own: Option<Arc<OnceLock<Clobbers>>>,
}

impl CallHints {
    /// The convention of a call, and the signature that it is for.
    pub fn of_call(&self, func: &Function, inst: Inst) -> Option<(Convention, SigRef)> {
        use InstructionData::*;
        let signature = match func.dfg.insts[inst] {
            Call { func_ref, .. } | TryCall { func_ref, .. } => {
                return Some((self.callees[func_ref]?, func.dfg.ext_funcs[func_ref].signature));
            }
            CallIndirect { sig_ref, .. } => sig_ref,
            TryCallIndirect { exception, .. } => func.dfg.exception_tables[exception].signature(),
            _ => return None,
        };
        self.table_calls.contains(signature).then_some((Convention::default(), signature))
    }

    /// The stack that its check must leave for callees which have none of their own.
    pub fn stack_reserve(&self) -> u32 {
        self.callees.values().flatten().map(|callee| callee.stack_allowance).max().unwrap_or(0)
    }
}
