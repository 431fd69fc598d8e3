//! Accumulators that a loop only adds to, so that it may keep them in another form until it ends.

use std::collections::HashMap;

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::{BlockArg, Function, Inst, Value};

use crate::analysis::loops::InnerLoop;
use crate::analysis::pattern;
use crate::edit::{self, Editor};

/// Caps the instructions after the loop that read an accumulator, since each is given its own total, and the
/// parameters of the header.
const MAX_READERS: usize = 4;
const MAX_PARAMS: usize = 32;

pub(crate) struct Accumulator<'a> {
    pub inner: &'a InnerLoop,
    /// One instruction of the loop reads it.
    pub param: Value,
    /// Only the way back reads it, within the loop.
    pub next: Value,
    /// Outside the loop, they read either.
    readers: Vec<Inst>,
}

impl<'a> Accumulator<'a> {
    /// Those whose next value is `wanted`. None if a debugger could show one.
    pub(crate) fn all(cx: &Editor, loops: &'a [InnerLoop], wanted: impl Fn(Value) -> bool) -> Vec<Self> {
        let (func, flow, mut found) = (cx.func(), &*cx.flow, Vec::new());
        for inner in loops.iter().filter(|_| func.dfg.values_labels.is_none()) {
            let (&[latch], params) = (&inner.latches[..], func.dfg.block_params(inner.header)) else { continue };
            for &param in params.iter().filter(|_| params.len() <= MAX_PARAMS) {
                let incoming = cx.incoming();
                let [nexts, starts] =
                    [latch, inner.entry].map(|branch| Vec::from_iter(incoming.passed_by(&func.dfg, branch, param)));
                if let (&[next], &[_]) = (&nexts[..], &starts[..])
                    && pattern::def(&func.dfg, next).is_some()
                    && inner.defines(func, flow, next)
                    && wanted(next)
                {
                    found.push(Self { inner, param, next, readers: Vec::new() });
                }
            }
        }
        let mut users: HashMap<Value, Vec<Inst>> =
            found.iter().flat_map(|one| [one.param, one.next]).map(|value| (value, Vec::new())).collect();
        for inst in
            func.layout.blocks().take_while(|_| !found.is_empty()).flat_map(|block| func.layout.block_insts(block))
        {
            pattern::for_each_operand(&func.dfg, inst, |value| {
                if let Some(users) = users.get_mut(&value) {
                    users.push(inst);
                }
            });
        }
        // Rewriting a loop may copy its start, so the loop that gives that start goes first.
        let rank: HashMap<_, usize> =
            cx.flow.domtree.cfg_rpo().take_while(|_| found.len() > 1).copied().zip(0..).collect();
        found.sort_by_key(|one| rank.get(&one.inner.header));
        found.retain_mut(|one| {
            let is_outside =
                |user: &Inst| func.layout.inst_block(*user).is_some_and(|block| one.inner.is_around(flow, block));
            let users = [one.param, one.next].map(|value| &users[&value]);
            one.readers = users.into_iter().flatten().copied().filter(is_outside).collect();
            one.readers.sort_unstable();
            one.readers.dedup();
            one.readers.len() <= MAX_READERS
                && users.iter().all(|users| users.iter().filter(|user| !is_outside(user)).count() == 1)
        });
        found
    }

    /// As it is now: rewriting an earlier loop may have changed it.
    pub(crate) fn start(&self, func: &Function) -> Value {
        let start = self.inner.passed_in(func, func.dfg.value_def(self.param).num());
        func.dfg.resolve_aliases(start.expect("the loop is entered"))
    }

    /// Adds a parameter that begins as `start`. `pass_back` must follow.
    pub(crate) fn add_param(&self, func: &mut Function, start: Value) -> Value {
        edit::change_edges(func, self.inner.entry, |_, target, arguments| {
            if target == self.inner.header {
                arguments.push(BlockArg::from(start));
            }
        });
        let ty = func.dfg.value_type(start);
        func.dfg.append_block_param(self.inner.header, ty)
    }

    /// Passes `own` back in place of the next value, and `added` for the new parameters.
    pub(crate) fn pass_back(&self, func: &mut Function, own: Value, added: &[Value]) {
        let index = func.dfg.value_def(self.param).num();
        edit::change_edges(func, self.inner.latches[0], |_, target, arguments| {
            if target == self.inner.header {
                arguments[index] = own.into();
                arguments.extend(added.iter().map(|&value| BlockArg::from(value)));
            }
        });
    }

    /// Gives each reader after the loop what `total` makes of the parameter, or of the next value.
    pub(crate) fn finish(&self, func: &mut Function, mut total: impl FnMut(&mut FuncCursor, Value) -> Value) {
        for &reader in &self.readers {
            for old in [self.param, self.next] {
                if func.dfg.inst_values(reader).any(|value| value == old) {
                    let new = total(&mut edit::cursor(func, reader, reader), old);
                    edit::replace_operand(func, reader, old, new);
                }
            }
        }
    }
}
