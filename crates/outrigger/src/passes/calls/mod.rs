//! The rewrites that need the module round a function. They come before Cranelift's optimiser, which then simplifies what
//! they leave, so they have no editor. Their rows of the pipeline only report what they did.

mod callee;
mod direct;
mod fuel;
mod inline;
mod metering;
mod weights;

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, FuncRef, Function, Inst, InstructionData, SourceLoc};
use outrigger_backend::hints::{attach_bytes, attached_bytes};

pub(crate) use self::callee::Callee;
pub(crate) use self::inline::{Callees, inline};
use crate::analysis::index::Kinds;
use crate::analysis::measured::Measured;
use crate::edit::{Editor, Pass, Scope};
use crate::model::module::{Facts, Profile};
use crate::model::report::Outcome;
use crate::model::rules::{Refusal, Rewrite, rewrites};

rewrites! {
    INLINE_CALL: ControlFlow = "inline-call", "inlined a small or hot function";
    INLINE_PRODUCT: ControlFlow = "inline-product", "inlined a routine that computes a 128-bit product";
    DIRECT_CALL: ControlFlow = "direct-call", "tested for an indirect call's likely target, and called that directly";
}

/// What a call and its return cost.
const CALL_CYCLES: f64 = 4.0;

/// The word and the outcome of each kind of note.
const NOTES: [(&str, Outcome); 5] = [
    ("profile", Outcome::Refused(Refusal::StaleProfile)),
    ("inline", Outcome::Refused(Refusal::BrokenPass)),
    ("inline", Outcome::Rewrote(INLINE_CALL, CALL_CYCLES)),
    ("wide", Outcome::Rewrote(INLINE_PRODUCT, 4.0 * CALL_CYCLES)),
    ("calls", Outcome::Rewrote(DIRECT_CALL, CALL_CYCLES)),
];
const STALE_PROFILE: u32 = 0;
const BROKEN_PASS: u32 = 1;
const TAG: [u8; 4] = *b"done";

const fn row(name: &'static str, word: &'static str, rewrites: &'static [Rewrite]) -> Pass {
    Pass { name, word, scope: Scope::Function, needs: Kinds::ALL, run: report, rewrites }
}

pub(crate) const PROFILE: Pass = row("profile", "profile", &[]);
pub(crate) const DIRECT: Pass = row("direct-calls", "calls", &[]);
pub(crate) const INLINE: Pass = row("inline", "inline", REWRITES);
pub(crate) const ROUTINES: Pass = row("inline-products", "wide", &[]);

/// A function that has just been translated.
pub(crate) struct Caller<'a> {
    facts: &'a Facts,
    runs: &'a dyn Fn(&str) -> bool,
    /// Is shown the function before each rewrite, so that it can keep a copy to fall back on.
    before_edit: &'a dyn Fn(&Function),
    measured: Measured,
    /// A position in `NOTES`, a source location and a callee for each.
    notes: Vec<[u32; 3]>,
}

impl<'a> Caller<'a> {
    /// Does all that a function needs whether it is compiled or inlined.
    pub(crate) fn new(
        func: &mut Function,
        facts: &'a Facts,
        runs: &'a dyn Fn(&str) -> bool,
        before_edit: &'a dyn Fn(&Function),
    ) -> Self {
        let mut this = Self { facts, runs, before_edit, measured: Measured::attached_to(func), notes: Vec::new() };
        if runs("layout") {
            metering::mark_refuelling_cold(func, &facts.runtime);
        }
        let Some((wasm, body)) = facts.wasm.as_ref().and_then(|wasm| Some((wasm, wasm.body(func.name.get_user()?)?)))
        else {
            return this;
        };
        match body.profile {
            _ if !runs("profile") => {}
            Profile::Stale => this.notes.push([STALE_PROFILE, body.range.start as u32, u32::MAX]),
            _ => this.measured = weights::read(func, wasm, body),
        }
        if runs("calls") && !facts.runtime.is_debugged && !this.measured.never_ran() {
            direct::run(func, &mut this, wasm, body);
        }
        this
    }

    fn note(&mut self, func: &Function, call: Inst, rewrite: Rewrite) {
        let kind = NOTES.iter().position(|note| matches!(note.1, Outcome::Rewrote(own, _) if own == rewrite));
        if let (Some(kind), InstructionData::Call { func_ref, .. }) = (kind, func.dfg.insts[call]) {
            self.notes.push([kind as u32, func.srcloc(call).bits(), func_ref.as_u32()]);
        }
    }

    /// Leaves in the function what the pipeline will need.
    pub(crate) fn finish(self, func: &mut Function) {
        self.measured.attach(func);
        if !self.notes.is_empty() {
            attach_notes(func, &self.notes);
        }
    }
}

/// Has the function's report say that these rewrites failed, and were undone.
pub(crate) fn note_failure(func: &mut Function) {
    attach_notes(func, &[[BROKEN_PASS, SourceLoc::default().bits(), u32::MAX]]);
}

fn attach_notes(func: &mut Function, notes: &[[u32; 3]]) {
    attach_bytes(func, TAG, &Vec::from_iter(notes.as_flattened().iter().flat_map(|word| word.to_le_bytes())));
}

fn report(cx: &mut Editor) {
    cx.with_remarks(|report| {
        let (func, frequencies) = (cx.func(), cx.frequencies());
        let Some(bytes) = attached_bytes(func, TAG) else { return };
        // What a call became has its source location, and starts first in the layout.
        let blocks =
            func.layout.blocks().flat_map(|block| func.layout.block_insts(block).map(move |inst| (inst, block)));
        let mut places: Vec<(u32, f32)> =
            blocks.map(|(inst, block)| (func.srcloc(inst).bits(), frequencies.of(block))).collect();
        places.sort_by_key(|place| place.0);
        for note in bytes.as_chunks().0.as_chunks::<3>().0 {
            let [kind, at, callee] = note.map(u32::from_le_bytes);
            if let Some(&(word, outcome)) = NOTES.get(kind as usize).filter(|note| note.0 == cx.word) {
                let frequency = places.get(places.partition_point(|place| place.0 < at)).map_or(1.0, |place| place.1);
                report.add_for_call(word, FuncRef::with_number(callee), SourceLoc::new(at), outcome, frequency);
            }
        }
    });
}

/// The blocks from the target of a branch backwards to that branch. In a function as a front end lays it out, those are
/// its loops, at a fraction of the cost of finding dominators.
fn blocks_in_loops(func: &Function) -> EntitySet<Block> {
    let (mut inside, mut passed, mut open) = (EntitySet::new(), EntitySet::new(), EntitySet::new());
    let (mut next, mut count) = (func.layout.last_block(), 0);
    while let Some(block) = next {
        count += func.block_successors(block).filter(|&target| !passed.contains(target) && open.insert(target)).count();
        inside.extend((count > 0).then_some(block));
        count -= usize::from(open.contains(block));
        passed.insert(block);
        next = func.layout.prev_block(block);
    }
    inside
}

fn insts(func: &Function) -> impl Iterator<Item = Inst> {
    func.layout.blocks().flat_map(|block| func.layout.block_insts(block))
}
