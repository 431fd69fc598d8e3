//! The rewrites that need the module round a function. They come before Cranelift's optimiser, which then simplifies what
//! they leave, so they have no editor.

mod callee;
mod direct;
mod fuel;
mod inline;
mod metering;
mod weights;

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, SourceLoc};
use outrigger_ir::refusals;

pub(crate) use self::callee::Callee;
pub(crate) use self::inline::{Callees, inline};
use crate::analysis::measured::Measured;
use crate::edit::Editor;
use crate::model::Cycles;
use crate::model::module::{Facts, Profile};
use crate::model::notes::{BlockCounts, Event, EventKind};
use crate::model::refusals::BROKEN_PASS;
use crate::model::report::Outcome;
use crate::model::rules::rewrites;

rewrites! {
    INLINE_CALL: ControlFlow = "inline-call", "inlined a small or hot function";
    INLINE_PRODUCT: ControlFlow = "inline-product", "inlined a routine that computes a 128-bit product";
    DIRECT_CALL: ControlFlow = "direct-call", "tested for an indirect call's likely target, and called that directly";
}

refusals! {
    STALE_PROFILE = "stale-profile", "the module has a profile, but this function has changed since it was recorded";
}

/// What a call and its return cost.
const CALL_CYCLES: Cycles = Cycles(4.0);

/// The words of a SPEC that these rewrites belong to.
pub(crate) const WORDS: [&str; 4] = ["profile", "calls", "inline", "wide"];

/// A function that has just been translated.
pub(crate) struct Caller<'a> {
    facts: &'a Facts,
    runs: &'a dyn Fn(&str) -> bool,
    /// Is shown the function before each rewrite, so that it can keep a copy to fall back on.
    before_edit: &'a dyn Fn(&Function),
    measured: Measured,
    events: Vec<Event>,
}

impl<'a> Caller<'a> {
    /// Does all that a function needs whether it is compiled or inlined.
    pub(crate) fn new(
        func: &mut Function,
        facts: &'a Facts,
        counts: &BlockCounts,
        runs: &'a dyn Fn(&str) -> bool,
        before_edit: &'a dyn Fn(&Function),
    ) -> Self {
        let mut this =
            Self { facts, runs, before_edit, measured: Measured::from_blocks(counts, func), events: Vec::new() };
        if runs("layout") {
            metering::mark_refuelling_cold(func, &facts.runtime);
        }
        let Some((wasm, body)) = facts.wasm.as_ref().and_then(|wasm| Some((wasm, wasm.body(func.name.get_user()?)?)))
        else {
            return this;
        };
        match body.profile {
            _ if !runs("profile") => {}
            Profile::Stale => {
                let srcloc = SourceLoc::new(body.range.start as u32);
                this.events.push(Event { kind: EventKind::StaleProfile, srcloc, callee: None });
            }
            _ => this.measured = weights::read(func, wasm, body),
        }
        if runs("calls") && !facts.runtime.is_debugged && !this.measured.never_ran() {
            direct::run(func, &mut this, wasm, body);
        }
        this
    }

    fn note(&mut self, func: &Function, call: Inst, kind: EventKind) {
        if let InstructionData::Call { func_ref, .. } = func.dfg.insts[call] {
            self.events.push(Event { kind, srcloc: func.srcloc(call), callee: Some(func_ref) });
        }
    }

    /// What the pipeline will need.
    pub(crate) fn finish(self, func: &Function) -> (BlockCounts, Vec<Event>) {
        (self.measured.by_block(func), self.events)
    }
}

/// Adds what was done before the pipeline to the function's report.
pub(crate) fn report(cx: &Editor, events: &[Event]) {
    cx.with_remarks(|report| {
        let (func, frequencies) = (cx.func(), cx.frequencies());
        // What a call became has its source location, and starts first in the layout.
        let mut places: Vec<(u32, f32)> = Vec::new();
        for block in func.layout.blocks() {
            places.extend(func.layout.block_insts(block).map(|inst| (func.srcloc(inst).bits(), frequencies.of(block))));
        }
        places.sort_by_key(|place| place.0);
        for kind in EventKind::ALL {
            let (word, outcome) = match kind {
                EventKind::StaleProfile => ("profile", Outcome::Refused(STALE_PROFILE)),
                EventKind::MadeDirect => ("calls", Outcome::Rewrote(DIRECT_CALL, CALL_CYCLES)),
                EventKind::Failed => ("inline", Outcome::Refused(BROKEN_PASS)),
                EventKind::Inlined => ("inline", Outcome::Rewrote(INLINE_CALL, CALL_CYCLES)),
                EventKind::InlinedProduct => ("wide", Outcome::Rewrote(INLINE_PRODUCT, 4.0 * CALL_CYCLES)),
            };
            for event in events.iter().filter(|event| event.kind == kind) {
                let place = places.get(places.partition_point(|place| place.0 < event.srcloc.bits()));
                report.add_for_call(word, event.callee, event.srcloc, outcome, place.map_or(1.0, |place| place.1));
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
        if count > 0 {
            inside.insert(block);
        }
        count -= usize::from(open.contains(block));
        passed.insert(block);
        next = func.layout.prev_block(block);
    }
    inside
}

fn insts(func: &Function) -> impl Iterator<Item = Inst> {
    func.layout.blocks().flat_map(|block| func.layout.block_insts(block))
}
