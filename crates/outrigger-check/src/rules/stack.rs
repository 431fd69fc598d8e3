//! The stack limit is checked before the stack is used, and the caller gets back what it lent.

use super::Rules;
use crate::artifact::Builtin;
use crate::code::{CallSite, Called, JUNK, Node};
use crate::facts::{Kind, Place, Relation, RelationKind};
use crate::machine::Role;
use crate::report::{Checked, broken, require, undecided};

/// How far a function may go with no check, if it then makes no call: its frame record, and a small frame.
const UNCHECKED_BYTES: i64 = 16 + 256;

/// How far a function may go below what it has checked. Probes round its frame up to pages, and the host keeps much more
/// than this beyond the limit.
const SLACK_BYTES: i64 = 8192;

impl Rules<'_> {
    pub(super) fn check_stack(&mut self) {
        let (code, mut checked) = (self.facts.code, self.checked_depths());
        if self.subject.function.index.is_none() {
            // The host calls this once, with all of the stack still free, and Wasmtime gives it no check.
            checked.fill(Some(0));
        }
        for (depth, block) in code.frames.depths.iter().zip(0..) {
            if let Some(depth) = depth {
                self.note(self.check_depth(-i64::from(depth.offset), checked[block as usize]), block, depth.address);
            }
        }
        for call in &code.ssa.calls {
            let site = &code.frames.calls[call.site as usize];
            self.note(self.check_room_for(site, checked[call.block as usize]), call.block, site.address);
        }
    }

    /// An allowance shrinks with every call that relies on it, so no recursion goes unchecked.
    fn check_room_for(&self, site: &CallSite, checked: Option<i64>) -> Checked {
        let wanted = i64::from(site.terms.stack_allowance);
        if site.is_tail || matches!(site.called, Called::Builtin(Builtin::Trap)) {
            return require(wanted == 0, "a tail call's callee expects a check of the stack limit");
        }
        let callee_entry = self.subject.artifact.settings.target.convention().first_stack_argument()
            - i64::from(site.stack_arguments.start);
        let known = checked.unwrap_or(0).max(self.subject.function.terms.stack_allowance.into());
        require(
            callee_entry + wanted <= known || (wanted == 0 && checked.is_some()),
            "the stack limit has not been checked before the call",
        )
    }

    pub(super) fn check_requirements(&mut self) {
        for own in &self.facts.code.ssa.requirements {
            let is_same = match own.role {
                Role::Saved(register) => {
                    own.value != JUNK && own.value == self.facts.code.ssa.on_entry[usize::from(register)]
                }
                role => self.facts.node(own.value) == Node::Entry(role),
            };
            let checked = match own.role {
                Role::Reference(ty) => self.require_reference(own.value, ty, own.block),
                Role::Context => {
                    require(self.facts.is_own_context(own.value), "the instance's context is not where it must be")
                }
                Role::Base(_) => {
                    require(self.facts.is_fixed_base(own.value), "the memory's base is not where it must be")
                }
                Role::Narrow => require(self.facts.is_narrow(own.value), "a result may have more than 32 bits"),
                Role::ReturnAddress => require(is_same, "the return address is not where it must be"),
                Role::Saved(_) | Role::ResultArea | Role::Length(_) => {
                    require(is_same, "a register of the caller's is not where it must be")
                }
            };
            self.note(checked, own.block, own.address);
        }
    }

    fn check_depth(&self, depth: i64, checked: Option<i64>) -> Checked {
        match checked {
            Some(checked) => require(
                depth <= checked + SLACK_BYTES,
                "the frame is larger than the check of the stack limit allows for",
            ),
            None if depth <= UNCHECKED_BYTES + i64::from(self.subject.function.terms.stack_allowance) => Ok(()),
            None if self.subject.artifact.settings.catches_faults() => {
                Err(broken("the stack is used before its limit is checked"))
            }
            // Without signals the check is ordinary code, and may come after the frame is made.
            None if depth <= SLACK_BYTES => Ok(()),
            None => Err(undecided("a large frame is made before the stack limit is checked")),
        }
    }

    /// By block, how far below the entry's stack pointer the limit is known to be, on every path.
    fn checked_depths(&self) -> Vec<Option<i64>> {
        const UNREACHED: Option<i64> = Some(i64::MAX);
        let (facts, graph) = (self.facts, &self.facts.code.graph);
        let deepest =
            facts.code.frames.depths.iter().flatten().map(|depth| -i64::from(depth.offset)).max().unwrap_or(0);
        let (mut checked, mut pending) = (vec![UNREACHED; graph.blocks.len()], vec![0]);
        checked[0] = None;
        while let Some(from) = pending.pop() {
            if self.subject.budget.spend(graph.successors.of(from).len()).is_err() {
                return vec![None; graph.blocks.len()];
            }
            for &to in graph.successors.of(from) {
                let on_edge = match checked[from as usize] {
                    Some(depth) if depth + SLACK_BYTES >= deepest => Some(depth),
                    before => before.max(self.depth_checked_by(facts.edge(from, to))),
                };
                if on_edge < checked[to as usize] {
                    checked[to as usize] = on_edge;
                    pending.push(to);
                }
            }
        }
        checked
    }

    fn depth_checked_by(&self, edge: Place) -> Option<i64> {
        self.facts.implied_by(edge.outcome?).relations.into_iter().find_map(|relation| {
            let Relation { kind: RelationKind::Below, holds, left, right, bits: 64 } = relation else { return None };
            let (lower, upper) = if holds { (left, right) } else { (right, left) };
            let (limit, Node::Frame(offset)) = (self.facts.shape(lower), self.facts.node(upper)) else { return None };
            let added = i32::try_from(limit.range.constant()?).ok().filter(|_| limit.kind == Kind::StackLimit)?;
            Some(i64::from(added) - i64::from(offset))
        })
    }
}
