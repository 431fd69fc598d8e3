//! The traits through which Cranelift calls code in another crate. `outrigger patch` added this file.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use regalloc2::{OperandConstraint, OperandKind, OperandPos};
pub use {cranelift_assembler_x64, regalloc2};

use crate::control::ControlPlane;
use crate::isa::TargetIsa;
use crate::machinst::{CompiledCodeStencil, MachBuffer, Reg, VCodeInst};
use crate::{CodegenResult, Context};

/// Compiles a context's function, which is optimised already.
pub trait ExternalBackend: Send + Sync {
    /// `None` leaves the function to Cranelift.
    fn compile(
        &self,
        context: &mut Context,
        isa: &dyn TargetIsa,
        ctrl_plane: &mut ControlPlane,
    ) -> Option<CodegenResult<CompiledCodeStencil>>;

    /// All that its code depends on, besides the function and the ISA.
    fn cache_key(&self) -> Vec<u8>;
}

/// A machine instruction that Cranelift lacks.
pub trait ExternalInst<I: VCodeInst>: core::fmt::Debug + Send + Sync {
    fn boxed(&self) -> Box<dyn ExternalInst<I>>;
    fn visit_operands(&mut self, visit: &mut dyn FnMut(&mut Reg, OperandConstraint, OperandKind, OperandPos));
    fn emit(&self, sink: &mut MachBuffer<I>);
    fn text(&self) -> String;
}

impl<I: VCodeInst> Clone for Box<dyn ExternalInst<I>> {
    fn clone(&self) -> Self {
        self.boxed()
    }
}

/// Changes to a function's prologue.
pub struct Prologue<I> {
    pub before: Vec<I>,
    /// The stack check asks for this many more bytes.
    pub stack_reserve: u32,
    /// Is shown each of Cranelift's own instructions.
    pub edit: Option<fn(&mut I)>,
}

impl<I: Clone> Prologue<I> {
    pub const UNCHANGED: Self = Self { before: Vec::new(), stack_reserve: 0, edit: None };

    pub fn apply<List: FromIterator<I> + IntoIterator<Item = I>>(&self, usual: List) -> List {
        let edited = usual.into_iter().map(|mut inst| {
            self.edit.inspect(|edit| edit(&mut inst));
            inst
        });
        self.before.iter().cloned().chain(edited).collect()
    }
}
