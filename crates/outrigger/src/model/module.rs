//! What is known of the module round a function: its other functions, its profile and its runtime.

#![cfg_attr(not(feature = "wasm"), allow(dead_code, reason = "only a wasm module fills most of this in"))]

use std::ops::Range;
use std::sync::Arc;

use cranelift_codegen::ir::{ExternalName, FuncRef, Function, Inst, InstructionData, UserExternalName};
use outrigger_backend::calls::{BaseAddress, Convention};

use super::call_graph::CallGraph;
use super::conventions::{Plan, Setting};

/// A function with a longer body is not compiled before its turn, since its CLIF would be kept until then.
const MAX_EARLY_BYTES: usize = 1 << 13;

/// What each global takes in Wasmtime's context.
pub(crate) const GLOBAL_BYTES: u32 = 16;

#[derive(Debug, Default)]
pub(crate) struct Facts {
    /// `None` for a module that is not WebAssembly.
    pub wasm: Option<Wasm>,
    pub runtime: Runtime,
    /// `None` if every function keeps the convention of its signature.
    pub plan: Option<Plan>,
}

#[derive(Debug, Default)]
pub(crate) struct Wasm {
    /// The name of the first body in CLIF. The others follow it.
    pub first: UserExternalName,
    pub imported_functions: u32,
    pub bodies: Vec<Body>,
    pub start_body: Option<u32>,
    pub graph: CallGraph,
    /// Table 0. It is empty unless nothing can change it.
    pub table: Arc<[TableEntry]>,
    pub has_memory32: bool,
    pub has_continuations: bool,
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
    /// Without the code that runs straight into a trap or a throw.
    pub warm_bytes: usize,
    /// Only speed depends on it.
    pub can_return: bool,
    /// Whether it runs only on the way to a trap or a throw. Only speed depends on it.
    pub is_cold: bool,
    /// A leaf with no loop and several 64-bit multiplications.
    pub may_be_routine: bool,
    pub profile: Profile,
    /// By offset.
    pub indirect_calls: Vec<IndirectCall>,
    /// The offset of each call through table 0 whose type has a class, with the node of that.
    pub table_calls: Vec<(u32, u32)>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum TableEntry {
    Null,
    /// With the node of its class.
    Function {
        class: u32,
        body: u32,
    },
    /// An import, or a function whose type has no class.
    Other,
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

/// How Wasmtime keeps accesses in bounds. Not a stable interface.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sandbox {
    /// Whether guard regions catch a pointer that speculation has stepped past a loop's last turn.
    pub guards_memories: bool,
    pub guards_gc_heap: bool,
    /// The first memory is never shorter than this.
    pub min_memory_bytes: u32,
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
    /// The offset in the context of the module's own first global, and that global's index.
    pub globals: Option<(i32, u32)>,
    /// Set only if functions may have private conventions.
    pub linking: Option<Linking>,
    pub sandbox: Option<Sandbox>,
    /// It takes the context and two types' ids, and changes nothing that compiled code reads.
    pub subtype_test: Option<UserExternalName>,
    /// By position in the context's array of types' ids, the module's proper subtypes, if there are only a few.
    pub subtypes: Vec<Vec<u32>>,
}

/// What a compiler that links the whole module itself knows of it. Not a stable interface.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Linking {
    /// By body, whether a reference to it can be made, or it is exported.
    pub escapes: Vec<bool>,
    /// Of the first memory, if that never moves.
    pub base: Option<BaseAddress>,
    /// Whether traps are machine instructions, and the prologue checks the stack.
    pub has_signals: bool,
    pub has_lazy_tables: bool,
    /// Whether every function is really compiled, and none is taken from a cache of functions.
    pub compiles_all: bool,
}

impl Facts {
    pub(crate) fn plan_conventions(&mut self) {
        let (Some(wasm), Some(linking)) = (&self.wasm, &self.runtime.linking) else { return };
        if wasm.has_continuations || wasm.bodies.len() != linking.escapes.len() {
            return;
        }
        let setting = Setting {
            escapes: &|body| linking.escapes[body as usize] || wasm.start_body == Some(body),
            can_be_early: &|body| linking.compiles_all && wasm.bodies[body as usize].range.len() <= MAX_EARLY_BYTES,
            has_own_table: linking.has_signals && linking.has_lazy_tables,
            prologue_checks_stack: linking.has_signals,
        };
        self.plan = Some(Plan::new(&wasm.graph, &setting));
    }

    /// That of a function of this module, if it is private.
    pub(crate) fn convention(&self, name: &UserExternalName) -> Option<Convention> {
        self.plan.as_ref()?.conventions[self.wasm.as_ref()?.position(name)? as usize]
    }
}

/// A function is hot if it did this share of the work in a profile's runs.
const HOT_SHARE: f32 = 0.005;

impl Wasm {
    pub(crate) fn is_hot(&self, body: &Body) -> bool {
        matches!(&body.profile, Profile::Counted(counts) if counts.work as f32 >= HOT_SHARE * self.work.max(1.0))
    }

    /// In `bodies`, and in the graph.
    pub(crate) fn position(&self, name: &UserExternalName) -> Option<u32> {
        let position = name.index.checked_sub(self.first.index).filter(|_| name.namespace == self.first.namespace)?;
        ((position as usize) < self.bodies.len()).then_some(position)
    }

    pub(crate) fn name(&self, position: u32) -> UserExternalName {
        UserExternalName::new(self.first.namespace, self.first.index + position)
    }

    pub(crate) fn body(&self, name: &UserExternalName) -> Option<&Body> {
        Some(&self.bodies[self.position(name)? as usize])
    }

    /// In the module, counting the imports first.
    pub(crate) fn index(&self, name: &UserExternalName) -> Option<u32> {
        self.body(name).map(|_| name.index - self.first.index + self.imported_functions)
    }
}

/// The function that a plain call names.
pub(crate) fn callee_of(func: &Function, inst: Inst) -> Option<&UserExternalName> {
    let InstructionData::Call { func_ref, .. } = func.dfg.insts[inst] else { return None };
    name_of(func, func_ref)
}

pub(crate) fn name_of(func: &Function, func_ref: FuncRef) -> Option<&UserExternalName> {
    let ExternalName::User(name) = func.dfg.ext_funcs[func_ref].name else { return None };
    func.params.user_named_funcs().get(name)
}

/// Whether `inst` calls `name`, if there is one.
pub(crate) fn calls(func: &Function, inst: Inst, name: &Option<UserExternalName>) -> bool {
    name.is_some() && callee_of(func, inst) == name.as_ref()
}
