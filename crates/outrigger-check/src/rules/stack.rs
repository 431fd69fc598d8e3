//! The stack limit is checked before the stack is used, and the caller gets back what it lent.

use super::Rules;
use crate::artifact::Builtin;
use crate::code::{Called, Node};
use crate::facts::{Kind, Place, Relation, RelationKind};
use crate::machine::Role;
use crate::report::{Checked, broken, require, undecided};

/// The frame record is written before any check.
const RECORD_BYTES: i64 = 16;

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
            let is_exempt = site.is_tail || matches!(site.called, Called::Builtin(Builtin::Trap));
            let is_checked = is_exempt || checked[call.block as usize].is_some();
            self.note(
                require(is_checked, "the stack limit has not been checked before the call"),
                call.block,
                site.address,
            );
        }
        for own in &code.ssa.requirements {
            let is_same = self.facts.node(own.value) == Node::Entry(own.role);
            let checked = match own.role {
                Role::Reference(ty) => self.require_reference(own.value, ty, own.block),
                Role::Context => {
                    require(self.facts.is_own_context(own.value), "the handler would not find the instance's context")
                }
                Role::ReturnAddress => require(is_same, "the return address is not where it must be"),
                Role::Saved(_) | Role::ResultArea => {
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
            None if depth <= RECORD_BYTES => Ok(()),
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
