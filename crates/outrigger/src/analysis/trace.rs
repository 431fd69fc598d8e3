//! Traces the bytes of a value back through the instructions that only move them.
//!
//! A `Cone` says where each byte has been traced to, and which of the instructions on the way would be dead code if the
//! bytes were taken straight from there.

use cranelift_codegen::ir::{DataFlowGraph, Inst, Value};
use smallvec::SmallVec;

use super::bytes::{self, Byte, ByteFacts, Bytes};
use super::pattern;
use super::uses::Uses;

#[derive(Clone, Copy)]
pub(crate) struct Tracer<'a> {
    pub dfg: &'a DataFlowGraph,
    pub facts: &'a ByteFacts,
    pub uses: &'a Uses,
}

#[derive(Clone)]
pub(crate) struct Cone {
    pub bytes: Bytes,
    /// The instructions traced through that nothing else uses.
    pub dying: SmallVec<[Inst; 8]>,
    /// How many of each value's uses are by those instructions.
    released: SmallVec<[(Value, u32); 8]>,
}

impl Cone {
    /// `bytes`, wanted in place of one use of each of `used`.
    pub(crate) fn new(tracer: Tracer, bytes: Bytes, used: impl IntoIterator<Item = Value>) -> Self {
        let mut cone = Self { bytes, dying: SmallVec::new(), released: SmallVec::new() };
        for value in used {
            cone.release(value);
        }
        cone.skip_casts(tracer);
        cone
    }

    /// The bytes in `wanted` of `root`, traced through its own instruction.
    pub(crate) fn of(tracer: Tracer, root: Value, wanted: bytes::ByteSet) -> Option<Self> {
        let released = SmallVec::from_elem((root, tracer.uses.count(root)), 1);
        let mut cone = Self { bytes: bytes::whole(root, wanted), dying: SmallVec::new(), released };
        cone.expand(tracer, root).then_some(cone)
    }

    pub(crate) fn sources(&self) -> SmallVec<[Value; 4]> {
        bytes::sources(&self.bytes)
    }

    /// Whether only dying instructions use `value`.
    pub(crate) fn owns(&self, tracer: Tracer, value: Value) -> bool {
        self.released.iter().any(|&(released, count)| released == value && count >= tracer.uses.count(value))
    }

    /// The values that only dying instructions use, and that no traced byte comes from.
    pub(crate) fn dropped<'a>(&'a self, tracer: Tracer<'a>) -> impl Iterator<Item = Inst> + 'a {
        let unread = move |value: &Value| {
            self.owns(tracer, *value) && !self.bytes.iter().any(|byte| byte.source() == Some(*value))
        };
        self.released
            .iter()
            .map(|&(value, _)| value)
            .filter(unread)
            .filter_map(move |value| pattern::def(tracer.dfg, value))
    }

    /// Traces the bytes of `source` one step further, and through any casts after that. Returns false, changing
    /// nothing, if one of them is computed there.
    pub(crate) fn expand(&mut self, tracer: Tracer, source: Value) -> bool {
        let expanded = self.step(tracer, source);
        self.skip_casts(tracer);
        expanded
    }

    /// Expands a source that `allowed` lets it. Those that would die go first, and the deepest of them, so that a
    /// value with two users among them is reached by both before its own turn.
    pub(crate) fn advance(&mut self, tracer: Tracer, allowed: impl Fn(&Self, Value) -> bool) -> bool {
        let mut sources = self.sources();
        sources.retain(|source| allowed(self, *source));
        sources
            .sort_by_cached_key(|&source| std::cmp::Reverse((self.owns(tracer, source), tracer.facts.depth(source))));
        sources.into_iter().any(|source| self.expand(tracer, source))
    }

    fn step(&mut self, tracer: Tracer, source: Value) -> bool {
        let Some(origins) = tracer.facts.origins(tracer.dfg, source) else { return false };
        let traced = self.bytes.map(|byte| match byte {
            Byte::Of(value, index) if value == source => origins[usize::from(index)],
            other => other,
        });
        if traced.iter().any(|byte| byte.source() == Some(source)) {
            return false;
        }
        self.bytes = traced;
        if self.owns(tracer, source) {
            let inst = tracer.dfg.value_def(source).unwrap_inst();
            self.released.retain(|(value, _)| *value != source);
            self.dying.push(inst);
            for &operand in tracer.dfg.inst_args(inst).iter() {
                self.release(tracer.dfg.resolve_aliases(operand));
            }
        }
        true
    }

    fn skip_casts(&mut self, tracer: Tracer) {
        for mut source in self.sources() {
            let end = bytes::uncast(tracer.dfg, source);
            while source != end && self.step(tracer, source) {
                source = bytes::cast_operand(tracer.dfg, source).expect("`uncast` went this way");
            }
        }
    }

    fn release(&mut self, used: Value) {
        match self.released.iter_mut().find(|(value, _)| *value == used) {
            Some((_, count)) => *count += 1,
            None => self.released.push((used, 1)),
        }
    }
}
