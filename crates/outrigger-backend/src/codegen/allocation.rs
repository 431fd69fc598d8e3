//! Allocates registers with our allocator, or with regalloc2 where that declines.

use cranelift_codegen::ir::{Function, Opcode};
use cranelift_codegen::machinst::{BlockIndex, LoweredBlock, Reg, VCode, VCodeInst};
use cranelift_codegen::settings::{Flags, RegallocAlgorithm};
use cranelift_codegen::timing;
use outrigger_ir::warning::warn;
use outrigger_regalloc::api::{Declined, Machine, REMATERIALIZED_STRIDE, allocate};
use outrigger_regalloc::labels::LabelRange;
use outrigger_regalloc::second_opinion;

use super::conventions::homes;
use super::handlers::Handlers;
use super::regalloc2::checker::Checker;
use super::regalloc2::{self, Algorithm, Allocation, Function as _, Inst, Output, PRegSet, RegallocOptions, SpillSlot};
use super::summaries::FrameUse;
use super::target::{Encoding, Home, MachineInst};
use crate::hints::Hints;

/// A function that we emit ourselves, from lowering to emission.
pub(super) struct Code<'a, I: MachineInst> {
    pub vcode: VCode<I>,
    pub hints: &'a Hints,
    /// By block.
    pub frequencies: Vec<f32>,
    /// The defaults of jump tables, in order. They are reached through the table, but Cranelift gives them no landing pad.
    pub table_defaults: Vec<BlockIndex>,
    /// `None` if the frame stays as Cranelift makes it.
    pub frame_use: Option<FrameUse>,
    /// Whether the allocator was asked to keep some path from needing the frame.
    pub has_frameless_path: bool,
    /// The arguments and results of calls that are extended as they arrive, in order.
    pub extended: Vec<u32>,
    /// Only our allocator gives these.
    pub label_ranges: Vec<LabelRange>,
    /// By instruction. It is empty unless the function has a wide loop.
    encodings: Vec<Encoding>,
    /// The instruction that each spill slot past the frame's stands for.
    constants: Vec<(I, Encoding)>,
}

/// As Cranelift calls it.
pub(super) fn run_regalloc2<I: VCodeInst>(vcode: &VCode<I>, flags: &Flags, ctx: &mut regalloc2::Ctx) {
    let _timer = timing::regalloc();
    let algorithm = match flags.regalloc_algorithm() {
        RegallocAlgorithm::Backtracking => Algorithm::Ion,
        RegallocAlgorithm::SinglePass => Algorithm::Fastalloc,
    };
    let options =
        RegallocOptions { verbose_log: flags.regalloc_verbose_logs(), validate_ssa: cfg!(debug_assertions), algorithm };
    regalloc2::run_with_ctx(vcode, vcode.abi.machine_env(), &options, ctx).expect("regalloc2 takes any VCode");
    if flags.regalloc_checker() {
        let mut checker = Checker::new(vcode, vcode.abi.machine_env());
        checker.prepare(&ctx.output);
        checker.run().expect("regalloc2 accepts its own allocation");
    }
}

impl<'a, I: MachineInst> Code<'a, I> {
    pub(super) fn new(vcode: VCode<I>, encodings: Vec<Encoding>, func: &Function, hints: &'a Hints) -> Self {
        Self {
            frequencies: frequencies(&vcode, hints),
            table_defaults: table_defaults(&vcode, func),
            frame_use: if hints.wraps_frame { FrameUse::of(&vcode, func) } else { None },
            has_frameless_path: false,
            extended: Vec::new(),
            label_ranges: Vec::new(),
            constants: Vec::new(),
            vcode,
            encodings,
            hints,
        }
    }

    /// Leaves the allocation in `ctx.output`.
    pub(super) fn allocate(&mut self, func: &Function, flags: &Flags, ctx: &mut regalloc2::Ctx) {
        // Whoever chose the single-pass allocator wants it.
        if self.hints.allocates && flags.regalloc_algorithm() == RegallocAlgorithm::Backtracking {
            let handlers = Handlers::narrow_clobbers(&mut self.vcode, func, self.hints);
            match self.try_our_allocator(&handlers.blocks, self.hints.verifies || flags.regalloc_checker()) {
                Ok(output) => {
                    handlers.set_clobbers_to_save(&mut self.vcode);
                    ctx.output = output;
                    return;
                }
                Err(Declined::TooLive) => {
                    log::info!("{} has too many long live ranges for Outrigger's allocator", func.name)
                }
                Err(problem) if self.hints.verifies => panic!("Outrigger's register allocator failed: {problem:?}"),
                Err(problem) => {
                    warn(format_args!("{} was left to regalloc2; please report this. {problem:?}", func.name))
                }
            }
            handlers.restore_clobbers(&mut self.vcode);
        }
        run_regalloc2(&self.vcode, flags, ctx);
    }

    fn try_our_allocator(&mut self, handlers: &[bool], asks_regalloc2: bool) -> Result<Output, Declined> {
        let _timer = timing::regalloc();
        let (insts, env) = (&self.vcode.insts, self.vcode.abi.machine_env());
        let mut callee_saved = PRegSet::empty();
        for &registers in &env.non_preferred_regs_by_class {
            callee_saved.union_from(registers);
        }
        let (frameless, check_registers) = self.frameless_blocks();
        self.has_frameless_path = !frameless.is_empty();
        let machine = Machine {
            env,
            callee_saved,
            homes: self.hints.calls.as_ref().map_or(PRegSet::empty(), homes::<I>),
            frequencies: &self.frequencies,
            frameless: (&frameless, check_registers),
            handlers,
            can_rematerialize: &|inst: Inst| insts[inst.index()].is_constant(),
            can_fold: &|inst: Inst, operand| can_fold(&insts[inst.index()], operand),
            is_cold: self.hints.is_cold,
            small_limits: self.hints.small_limits,
        };
        let allocated = allocate(&self.vcode, machine)?;
        if asks_regalloc2 && let Err(errors) = second_opinion::check(&self.vcode, env, &allocated) {
            panic!("regalloc2 rejects Outrigger's allocation: {errors:?}");
        }
        self.constants =
            allocated.rematerialized.iter().map(|&inst| (insts[inst.index()].clone(), self.encoding(inst))).collect();
        self.label_ranges = allocated.label_ranges;
        Ok(allocated.output)
    }

    pub(super) fn encoding(&self, inst: Inst) -> Encoding {
        self.encodings.get(inst.index()).copied().unwrap_or_default()
    }

    /// By block, whether a wide value may be live as it starts. It is empty if none ever is.
    pub(super) fn wide_blocks(&self) -> Vec<bool> {
        let (vcode, mut is_wide) = (&self.vcode, Vec::new());
        for wide_loop in self.hints.wide_loops.iter() {
            let [entry, body] = [wide_loop.entry, wide_loop.body]
                .map(|block| vcode.block_order.lowered_index_for_block(block).expect("it is reachable"));
            is_wide.resize(vcode.num_blocks(), false);
            // The successors are the way out and the split back edge.
            for block in [entry, body].iter().chain(vcode.block_succs(body)) {
                is_wide[block.index()] = true;
            }
        }
        is_wide
    }

    /// The instruction that `place` stands for, if it is a slot past the frame's.
    pub(super) fn constant_at(&self, regalloc: &Output, place: Allocation) -> Option<&(I, Encoding)> {
        let past_frame = place.as_stack()?.index().checked_sub(regalloc.num_spillslots)?;
        self.constants.get(past_frame / REMATERIALIZED_STRIDE)
    }
}

/// Whether `inst` could read the operand at this index from a spill slot.
pub(super) fn can_fold<I: MachineInst>(inst: &I, operand: usize) -> bool {
    let (mut trial, mut index) = (inst.clone(), 0);
    trial.get_operands(&mut |register: &mut Reg, _, _, _| {
        if index == operand {
            *register = SpillSlot::new(0).into();
        }
        index += 1;
    });
    trial.fold_spill_slot(&|_| Home::Frame(0))
}

fn table_defaults<I: VCodeInst>(vcode: &VCode<I>, func: &Function) -> Vec<BlockIndex> {
    let mut defaults = Vec::new();
    if vcode.abi.is_forward_edge_cfi_enabled() {
        for block in (0..vcode.num_blocks()).map(BlockIndex::new) {
            let (branch, successors) = vcode.block_order.succ_indices(block);
            if branch.is_some_and(|branch| func.dfg.insts[branch].opcode() == Opcode::BrTable) {
                defaults.push(successors[0]);
            }
        }
    }
    defaults.sort_unstable();
    defaults
}

fn frequencies<I: VCodeInst>(vcode: &VCode<I>, hints: &Hints) -> Vec<f32> {
    let (order, mut frequencies) = (&vcode.block_order, vec![1.0; vcode.num_blocks()]);
    for hint in hints.blocks.iter() {
        let Some(block) = order.lowered_index_for_block(hint.block) else { continue };
        frequencies[block.index()] = hint.frequency;
        for (edge, &successor) in order.succ_indices(block).1.iter().enumerate() {
            if matches!(order.lowered_order()[successor.index()], LoweredBlock::CriticalEdge { .. }) {
                frequencies[successor.index()] = hint.edge_frequency(edge);
            }
        }
    }
    frequencies
}
