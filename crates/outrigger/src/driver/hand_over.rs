//! Asks for the parts of the backend tier, and reports what they will do.

use cranelift_codegen::ir::{Function, Opcode};
use outrigger_backend::Remark;

use crate::Report;
use crate::analysis::index::Kinds;
use crate::edit::{Editor, Pass, Scope};
use crate::model::report::Outcome;
use crate::model::rules::{Rewrite, rewrites};
use crate::model::target::Target;

rewrites! {
    ALLOCATE: Order = "allocate-registers", "allocated registers by how often each block runs";
    WRAP_FRAME: Order = "wrap-frame", "made the frame only on the paths that need it, and shortened its code";
    PRIVATE_CONVENTION: Order = "private-convention", "is called within its module by a convention of our own";
    PEEPHOLES: Order = "peepholes", "chose shorter scalar instructions, and dropped repeated extensions and comparisons";
}

const fn row(word: &'static str, run: fn(&mut Editor), rewrites: &'static [Rewrite]) -> Pass {
    Pass { name: word, word, scope: Scope::Function, needs: Kinds::ALL, run, rewrites }
}

pub(super) const REGALLOC: Pass = row("regalloc", ask_for_allocator, REWRITES);
pub(super) const FRAMES: Pass = row("frames", ask_for_frames, &[]);
pub(super) const PEEPHOLE: Pass = row("peephole", ask_for_peepholes, &[]);
pub(super) const SELECTION: Pass = Pass { name: "selection", ..row("", ask_for_selection, &[]) };

/// The words that would do nothing without `backend`, and so bring it with them.
pub(super) const PARTS_OF_THE_TIER: [&str; 5] =
    [REGALLOC.word, FRAMES.word, PEEPHOLE.word, "conventions", "revectorise"];

const LIMBS: Kinds = Kinds::any(&[Opcode::UaddOverflowCin, Opcode::UsubOverflowBin]);

fn ask_for_allocator(cx: &mut Editor) {
    if cx.target.backend.is_some() && cx.decide_for_function(ALLOCATE) {
        cx.hints.allocates = true;
        cx.hints.is_cold = cx.measured.never_ran();
        cx.hints.verifies = cx.options.verify;
        cx.hint_frequencies();
    }
}

fn ask_for_frames(cx: &mut Editor) {
    if cx.target.backend.is_some() && cx.target.unwinds_anywhere && cx.decide_for_function(WRAP_FRAME) {
        cx.hints.wraps_frame = true;
        cx.hint_frequencies();
    }
}

fn ask_for_peepholes(cx: &mut Editor) {
    if cx.target.backend.is_some() && cx.decide_for_function(PEEPHOLES) {
        cx.hints.peepholes = true;
        cx.hint_frequencies();
    }
}

fn ask_for_selection(cx: &mut Editor) {
    if !cx.hints.wide_loops.is_empty() {
        cx.hint_frequencies();
    }
    let Some(backend) = cx.target.backend else { return };
    cx.hints.limbs = cx.index.kinds.meets(&LIMBS);
    // With none of these the tier has nothing to select, and would only cost time.
    let has_work = cx.target.machine.has_access_pairs || cx.hints.limbs || cx.index.kinds.meets(&Kinds::VECTORS);
    if !has_work || !cx.take_step() {
        return;
    }
    cx.hints.selects = true;
    cx.hints.pairs = (cx.runs)("memory");
    (cx.hints.linear_memory, cx.hints.relaxed_traps) = (cx.options.linear_memory, cx.options.relaxed_traps);
    // Each rewrite saves at least an instruction.
    cx.with_remarks(|report| {
        let (func, lowering, frequencies) = (cx.func(), cx.lowering(), cx.frequencies());
        for block in func.layout.blocks() {
            for inst in func.layout.block_insts(block).filter(|&inst| lowering.is_emitted(inst)) {
                if let Some((rewrite, _)) = lowering.matcher(func).and_then(|matcher| backend.select(matcher, inst)) {
                    let outcome = Outcome::Rewrote(rewrite.into(), cx.target.cpu.issue_slot());
                    report.add(func, "backend", inst, outcome, frequencies.of(block));
                }
            }
        }
    });
}

pub(super) fn report_pairs(remarks: Vec<Remark>, func: &Function, target: &Target, report: &mut Report) {
    for (inst, outcome) in remarks {
        let outcome = match outcome {
            Ok(rewrite) => Outcome::Rewrote(rewrite.into(), target.cpu.issue_slot()),
            Err(refusal) => Outcome::Refused(refusal),
        };
        report.add(func, "backend", inst, outcome, 1.0);
    }
}

pub(super) fn report_convention(func: &Function, target: &Target, report: &mut Report) {
    report.add_for_function(func, "conventions", Outcome::Rewrote(PRIVATE_CONVENTION, target.cpu.issue_slot()));
}
