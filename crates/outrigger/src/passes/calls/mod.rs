//! The rewrites that need the module round a function. They come before Cranelift's optimiser, which then simplifies what
//! they leave, so they have no editor.

mod callee;
mod casts;
mod direct;
mod fast_path;
mod fuel;
pub(crate) mod globals;
mod inline;
mod lookup;
mod metering;
mod outcomes;
pub(crate) mod table;
mod weights;

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, FuncRef, Function, Inst, InstructionData, SigRef, SourceLoc};
use outrigger_ir::refusals;

pub(crate) use self::callee::Callee;
pub(crate) use self::inline::{Callees, inline, is_small_callee};
use crate::analysis::measured::Measured;
use crate::edit::Editor;
use crate::model::Cycles;
use crate::model::module::{Body, Facts, Profile};
use crate::model::notes::{BlockCounts, Event, EventKind, Notes};
use crate::model::refusals::BROKEN_PASS;
use crate::model::report::Outcome;
use crate::model::rules::rewrites;

rewrites! {
    INLINE_CALL: ControlFlow = "inline-call", "inlined a small or hot function";
    INLINE_PRODUCT: ControlFlow = "inline-product", "inlined a routine that computes a 128-bit product";
    DIRECT_CALL: ControlFlow = "direct-call", "tested for an indirect call's likely target, and called that directly";
    TABLE_CALL: ControlFlow = "table-call", "called through a copy of a constant table, with one load";
    KNOWN_GLOBAL: Values = "known-global", "used the value that was stored in a global, which no call since has changed";
    KNOWN_SUBTYPE: ControlFlow = "known-subtype", "compared with the module's own subtypes before asking the runtime about a cast";
    PLAIN_CALL: ControlFlow = "plain-call", "dropped the handlers of a call that cannot throw";
}

refusals! {
    STALE_PROFILE = "stale-profile", "the module has a profile, but this function has changed since it was recorded";
    COLD_FUNCTION = "cold-function", "the function runs only on the way to a trap or a throw, so it was compiled the quickest way";
}

/// What a call and its return cost.
const CALL_CYCLES: Cycles = Cycles(4.0);

/// The words of a SPEC that these rewrites belong to.
pub(crate) const WORDS: [&str; 5] = ["profile", "calls", "conventions", "inline", "wide"];

/// A function that has just been translated.
pub(crate) struct Caller<'a> {
    facts: &'a Facts,
    runs: &'a dyn Fn(&str) -> bool,
    /// Is shown the function before each rewrite, so that it can keep a copy to fall back on.
    before_edit: &'a dyn Fn(&Function),
    measured: Measured,
    events: Vec<Event>,
    /// The signatures of the calls through our copy of the table.
    table_calls: EntitySet<SigRef>,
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
        let measured = Measured::from_blocks(counts, func);
        let (events, table_calls) = Default::default();
        let mut this = Self { facts, runs, before_edit, measured, events, table_calls };
        if runs("layout") {
            metering::mark_refuelling_cold(func, &facts.runtime);
        }
        let Some((wasm, body)) = facts.wasm.as_ref().and_then(|wasm| Some((wasm, wasm.body(func.name.get_user()?)?)))
        else {
            return this;
        };
        match body.profile {
            _ if !runs("profile") => {}
            Profile::Stale => this.note_for_function(body, EventKind::StaleProfile),
            _ => this.measured = weights::read(func, wasm, body),
        }
        if body.is_cold && runs("calls") && this.measured.calls.is_none() {
            this.measured = Measured::of_cold_function();
            this.note_for_function(body, EventKind::Cold);
        }
        if runs("layout") {
            outcomes::mark_dead_ends_cold(func, wasm);
        }
        let rewrites_calls = runs("calls") && !facts.runtime.is_debugged && !this.measured.never_ran();
        let has_table_calls = facts.plan.is_some() && !body.table_calls.is_empty();
        if has_table_calls || (rewrites_calls && !body.indirect_calls.is_empty()) {
            func.dfg.resolve_all_aliases();
            let lookups = lookup::find_all(func, &facts.runtime, body);
            if rewrites_calls {
                direct::run(func, &mut this, wasm, body, &lookups);
            }
            for call in table::run(func, facts, body, &lookups, &mut this.table_calls) {
                this.note(func, call, EventKind::ThroughTable);
            }
        }
        if rewrites_calls {
            outcomes::run(func, &mut this, wasm);
            casts::run(func, &mut this);
        }
        this
    }

    fn note(&mut self, func: &Function, call: Inst, kind: EventKind) {
        self.events.push(Event { kind, srcloc: func.srcloc(call), callee: direct_callee(func, call) });
    }

    fn note_for_function(&mut self, body: &Body, kind: EventKind) {
        self.events.push(Event { kind, srcloc: SourceLoc::new(body.range.start as u32), callee: None });
    }

    /// What the pipeline will need.
    pub(crate) fn finish(self, func: &Function, notes: &mut Notes) {
        (notes.counts, notes.events, notes.table_calls) = (self.measured.by_block(func), self.events, self.table_calls);
    }
}

/// Does only what the conventions of its module need of a function that has just been translated. Gives the signatures of
/// the calls through our copy of the table.
pub(crate) fn prepare_for_conventions(func: &mut Function, facts: &Facts) -> EntitySet<SigRef> {
    Caller::new(func, facts, &BlockCounts::default(), &|_| false, &|_| {}).table_calls
}

pub(crate) fn direct_callee(func: &Function, call: Inst) -> Option<FuncRef> {
    match func.dfg.insts[call] {
        InstructionData::Call { func_ref, .. } | InstructionData::TryCall { func_ref, .. } => Some(func_ref),
        _ => None,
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
                EventKind::Cold => ("calls", Outcome::Refused(COLD_FUNCTION)),
                EventKind::MadeDirect => ("calls", Outcome::Rewrote(DIRECT_CALL, CALL_CYCLES)),
                EventKind::ThroughTable => ("conventions", Outcome::Rewrote(TABLE_CALL, 0.5 * CALL_CYCLES)),
                EventKind::MadePlain => ("calls", Outcome::Rewrote(PLAIN_CALL, CALL_CYCLES)),
                EventKind::KnownGlobal => ("calls", Outcome::Rewrote(KNOWN_GLOBAL, 0.25 * CALL_CYCLES)),
                EventKind::KnownSubtype => ("calls", Outcome::Rewrote(KNOWN_SUBTYPE, 4.0 * CALL_CYCLES)),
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
