//! What is known of the module round a function: its other functions, its profile and its runtime.

#![cfg_attr(not(feature = "wasm"), allow(dead_code, reason = "only a wasm module fills most of this in"))]

use std::ops::Range;

use cranelift_codegen::ir::{ExternalName, Function, Inst, InstructionData, UserExternalName};

#[derive(Debug, Default)]
pub(crate) struct Facts {
    /// `None` for a module that is not WebAssembly.
    pub wasm: Option<Wasm>,
    pub runtime: Runtime,
}

#[derive(Debug, Default)]
pub(crate) struct Wasm {
    /// The name of the first body in CLIF. The others follow it.
    pub first: UserExternalName,
    pub imported_functions: u32,
    pub bodies: Vec<Body>,
    pub has_memory32: bool,
    /// The instructions that the profile's runs executed.
    pub work: f32,
    /// Of all the bodies.
    pub code_bytes: usize,
    /// How many bodies have a call that the profile or a hint has counted.
    pub profiled_callers: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Body {
    /// In source locations, from the declarations of its locals.
    pub range: Range<usize>,
    /// Set only for a small body.
    pub is_leaf: bool,
    /// A leaf with no loop and several 64-bit multiplications.
    pub may_be_routine: bool,
    pub profile: Profile,
    /// By offset.
    pub indirect_calls: Vec<IndirectCall>,
}

#[derive(Debug, Default)]
pub(crate) enum Profile {
    #[default]
    Absent,
    /// The module has a profile, but not of this body.
    Stale,
    Counted(Counts),
    /// Another toolchain's hints, as counts for `HINTED_CALLS` calls. A branch has only its odds.
    Hinted(Counts),
}

pub(crate) const HINTED_CALLS: u64 = 1 << 10;

/// What one function did in some runs. Not a stable interface.
#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counts {
    pub calls: u64,
    /// The instructions that it executed.
    pub work: u64,
    /// By offset in the body.
    pub sites: Vec<(u32, Site)>,
}

/// What one instruction did. Not a stable interface.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq)]
pub enum Site {
    /// How often the condition held, and how often not.
    Branch([u64; 2]),
    /// The indices of a `br_table` that were used. The default is the one past the last.
    Table(Vec<(u32, u64)>),
    /// How often an indirect call ran, and its commonest slots, each with at most its count.
    Targets(u64, Vec<(u32, u64)>),
    /// A direct call or a loop's header.
    Runs(u64),
}

/// A `call_indirect` that is likely to use a slot which always holds one function, of the right type.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IndirectCall {
    pub offset: u32,
    pub slot: u32,
    /// A position in `bodies`.
    pub callee: u32,
    pub share: f32,
    pub is_from_profile: bool,
}

/// Where a new loop may step a pointer of its own, which speculation can carry past the last turn. Not a stable interface.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Stepping {
    /// There is no sandbox.
    #[default]
    Anywhere,
    /// Only those have guard regions.
    InMemories,
    /// Even theirs are too thin.
    Nowhere,
}

/// What Wasmtime's CLIF means. Not a stable interface.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct Runtime {
    /// A debugger could tell that a call was not made.
    pub is_debugged: bool,
    /// Code of other modules may be inlined later, so what is known of this one's memories does not hold.
    pub mixes_modules: bool,
    /// A function of the module never reads its second parameter, which is its caller's context.
    pub ignores_caller: bool,
    /// Set only if fuel is counted.
    pub out_of_gas: Option<UserExternalName>,
    /// Set only if the epoch is polled.
    pub new_epoch: Option<UserExternalName>,
    pub memory_copy: Option<UserExternalName>,
    pub memory_fill: Option<UserExternalName>,
    pub lazy_table_entry: Option<UserExternalName>,
    /// Where the context has the base and the current length of the module's only memory, which never shrinks.
    pub memory_fields: Option<[i32; 2]>,
    pub stepping: Stepping,
}

impl Wasm {
    pub(crate) fn body(&self, name: &UserExternalName) -> Option<&Body> {
        let position = name.index.checked_sub(self.first.index).filter(|_| name.namespace == self.first.namespace)?;
        self.bodies.get(position as usize)
    }

    /// In the module, counting the imports first.
    pub(crate) fn index(&self, name: &UserExternalName) -> Option<u32> {
        self.body(name).map(|_| name.index - self.first.index + self.imported_functions)
    }
}

/// The function that a plain call names.
pub(crate) fn callee_of(func: &Function, inst: Inst) -> Option<&UserExternalName> {
    let InstructionData::Call { func_ref, .. } = func.dfg.insts[inst] else { return None };
    let ExternalName::User(name) = func.dfg.ext_funcs[func_ref].name else { return None };
    func.params.user_named_funcs().get(name)
}

/// Whether `inst` calls `name`, if there is one.
pub(crate) fn calls(func: &Function, inst: Inst, name: &Option<UserExternalName>) -> bool {
    name.is_some() && callee_of(func, inst) == name.as_ref()
}
