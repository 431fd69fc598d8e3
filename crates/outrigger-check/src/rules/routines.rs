//! The trampolines that copy or fill short ranges themselves touch only the ranges that they are given.
//!
//! Their way into the runtime is Wasmtime's own code, and is believed as other trampolines are.

use super::Rules;
use super::bounds::Span;
use crate::code::{Access, JUNK, Node, Value};
use crate::facts::Kind;
use crate::report::{Checked, require};

/// The runtime's fields are no further from the context.
const MAX_LOADS: usize = 3;

impl Rules<'_> {
    pub(super) fn check_routine(&mut self) {
        for access in &self.facts.code.ssa.accesses {
            self.note(self.check_routines_access(access), access.block, access.address);
        }
        self.check_requirements();
    }

    fn check_routines_access(&self, access: &Access) -> Checked {
        let region = match self.facts.shape(access.base).kind {
            Kind::Region { region, .. } => region,
            Kind::Code => return self.check_constant(access),
            _ => {
                return require(self.is_from_context(access.base), "the address is in neither of the routine's ranges");
            }
        };
        require(region == 0 || access.stored.is_none(), "the store is to the routine's source")?;
        // The two ranges have one length.
        let mut prover = self.prover(access.block);
        prover.set_region(0, JUNK);
        let is_inside = self.is_inside(&Span::of(access), self.subject.instance.region(0), false, &mut prover);
        require(
            is_inside && !self.facts.shape(access.base).may_be_null,
            "the access may be outside the routine's range",
        )
    }

    fn is_from_context(&self, pointer: Value) -> bool {
        let loaded_from = |&value: &Value| match self.facts.node(value) {
            Node::Load(access) => Some(self.facts.code.ssa.accesses[access as usize].base),
            _ => None,
        };
        std::iter::successors(Some(pointer), loaded_from).take(MAX_LOADS).any(|value| self.facts.is_own_context(value))
    }
}
