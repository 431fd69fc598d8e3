//! One function's control-flow graph and values.
//!
//! | Step | Gives |
//! |---|---|
//! | `graph` | The instructions that can be reached from the entry, in blocks |
//! | `frames` | The stack pointer's place at each, and so which accesses are to the frame |
//! | `dominators`, `phis`, `ssa` | A value for each register and each slot of the frame |
//! | `numbering` | One value for those that are always equal, such as a register and its spill |

mod dominators;
mod frames;
mod graph;
mod lists;
mod numbering;
mod phis;
mod ssa;
mod tables;

use foldhash::HashMap;

pub(crate) use self::dominators::Dominators;
pub(crate) use self::frames::{CallSite, Called, Frames};
pub(crate) use self::graph::{BlockId, Exit, Graph};
pub(crate) use self::ssa::{Access, Call, Generations, JUNK, Node, Ssa, Value, ZERO};
use crate::artifact::{Artifact, Function, Instance, Part, Signature, Terms, TypeId};
use crate::report::{Budget, Checked, undecided};

/// The function that is being checked, and what surrounds it.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub artifact: &'a Artifact<'a>,
    pub function: &'a Function,
    pub instance: &'a Instance,
    pub budget: &'a Budget,
}

impl<'a> Subject<'a> {
    pub(crate) fn own_signature(&self) -> Checked<&'a Signature> {
        match self.function.part {
            Part::Routine(_) => Ok(&self.artifact.types.routine),
            _ => self.signature(self.function.ty, self.function.terms),
        }
    }

    pub(crate) fn signature(&self, ty: TypeId, terms: Terms) -> Checked<&'a Signature> {
        let signature = self.artifact.types.signature(ty, terms.is_private);
        signature.ok_or(undecided("the signature has a continuation, or a function reference among many results"))
    }
}

/// What the graph depends on, but only the values can show. Each is by the address of an indirect jump or call. The first
/// attempt guesses, and the function is read again if a guess was short.
#[derive(Default)]
pub(crate) struct Learnt {
    /// Otherwise a table starts with no entries.
    pub guesses_tables: bool,
    pub table_entries: HashMap<u32, u32>,
    pub callee_types: HashMap<u32, (TypeId, Terms)>,
}

pub(crate) struct Code<'a> {
    pub graph: Graph,
    pub frames: Frames<'a>,
    pub dominators: Dominators,
    pub ssa: Ssa,
}

impl<'a> Code<'a> {
    pub(crate) fn read(subject: Subject<'a>, learnt: &Learnt) -> Checked<Self> {
        let mut graph = Graph::discover(subject, learnt)?;
        let frames = Frames::follow(subject, learnt, &mut graph)?;
        let dominators = Dominators::compute(&graph);
        let mut ssa = Ssa::build(subject, &graph, &frames, &dominators)?;
        numbering::run(&mut ssa, &graph, &dominators, subject.budget)?;
        Ok(Self { graph, frames, dominators, ssa })
    }

    /// The operands of a phi, each with the block that it comes from.
    pub(crate) fn incoming(&self, block: BlockId, first: u32) -> impl Iterator<Item = (BlockId, Value)> + Clone {
        self.graph.predecessors.of(block).iter().copied().zip(self.ssa.phi_operands[first as usize..].iter().copied())
    }
}
