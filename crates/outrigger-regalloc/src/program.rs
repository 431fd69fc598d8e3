//! The function in flat tables, read in one walk.

use std::ops::Range;

use regalloc2::{Block, Function, Inst, OperandConstraint, OperandKind, PRegSet, RegClass, VReg};
use smallvec::SmallVec;

use crate::api::{Declined, Machine};
use crate::registers::{Mask, NO_REG, Reg, Registers, bit, mask_of, members, number};
use crate::table::Table;

/// A virtual register's number. A parameter of a block with one predecessor is no value of its own, but its argument.
pub(crate) type Value = u32;

pub(crate) const NONE: u32 = u32::MAX;

/// An instruction that clobbers at least this many registers is taken for a call.
const CALL_CLOBBERS: u32 = 6;

/// Caps the sets of clobbers that are told apart.
const MAX_KINDS_OF_CALL: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Undefined,
    /// With its position among its block's parameters.
    Phi(u32),
    Result,
    /// The result of this instruction, which can be run again in place of a reload.
    Constant(Inst),
    /// The result of a terminator, after which there is no place to store it.
    Terminator,
}

#[derive(Clone, Copy)]
pub(crate) struct Facts {
    pub origin: Origin,
    pub block: u32,
    pub is_float: bool,
    /// How often it is read or written.
    pub weight: f32,
    /// The fixed register that it is most often wanted in, and how often.
    pub fixed: (Reg, f32),
    /// The register that calls or returns expect it in, and leave it in.
    pub home: Reg,
}

/// An instruction that has its own plans for some registers.
#[derive(Clone, Copy)]
pub(crate) struct Event {
    pub inst: u32,
    /// Clobbers and fixed results.
    pub written: Mask,
    /// Fixed operands.
    pub wanted: Mask,
    pub is_call: bool,
}

/// A value that a block reads and another, or its own parameter list, defines.
#[derive(Clone, Copy)]
pub(crate) struct Live {
    pub value: Value,
    /// Instructions to its next use.
    pub distance: u32,
    /// How likely that use is to come before any call.
    pub chance: f32,
}

pub(crate) struct BlockFacts {
    pub insts: Range<u32>,
    pub frequency: f32,
    pub events: Range<u32>,
    pub exposed: Range<u32>,
    pub has_call: bool,
    pub is_frameless: bool,
    /// For a loop's header, the last block that goes back to it.
    pub last_latch: Option<u32>,
}

pub(crate) struct Program {
    pub blocks: Table<BlockFacts>,
    pub values: Table<Facts>,
    /// By virtual register.
    names: Table<Value>,
    /// Where each instruction's operands start in `operands`, and where the last one's end.
    pub operand_starts: Table<u32>,
    /// `NONE` for a register that is not allocated.
    pub operands: Table<Value>,
    pub events: Table<Event>,
    pub exposed: Table<Live>,
    /// The registers that most of the calls leave alone.
    pub kept_by_calls: Mask,
    /// Those that some instruction clobbers.
    pub clobbered: Mask,
}

pub(crate) fn is_join(code: &impl Function, block: Block) -> bool {
    code.block_preds(block).len() > 1
}

/// What `block`, which has one successor, passes to it.
pub(crate) fn arguments(code: &impl Function, block: Block) -> &[VReg] {
    code.branch_blockparams(block, code.block_insns(block).last(), 0)
}

impl Program {
    pub(crate) fn read(code: &impl Function, machine: Machine, registers: &Registers) -> Result<Self, Declined> {
        let unknown = Facts {
            origin: Origin::Undefined,
            block: 0,
            is_float: false,
            weight: 0.0,
            fixed: (NO_REG, 0.0),
            home: NO_REG,
        };
        let mut this = Self {
            blocks: Table::default(),
            values: Table::filled(unknown, code.num_vregs()),
            names: (0..code.num_vregs() as u32).collect(),
            operand_starts: Table::default(),
            operands: Table::default(),
            events: Table::default(),
            exposed: Table::default(),
            kept_by_calls: 0,
            clobbered: 0,
        };
        // The last block that each value was exposed in, and the last set of clobbers with its mask.
        let (mut exposed_in, mut clobbers) = (Table::filled(NONE, code.num_vregs()), (PRegSet::empty(), 0));
        for block in (0..code.num_blocks()).map(Block::new) {
            let (range, index) = (code.block_insns(block), block.index() as u32);
            let frequency =
                machine.frequencies.get(block.index()).filter(|it| !it.is_nan()).map_or(1.0, |it| it.clamp(1e-9, 1e12));
            let (first_event, first_exposed) = (this.events.len() as u32, this.exposed.len() as u32);
            if range.first().index() != this.operand_starts.len() || (index == 0) != (block == code.entry_block()) {
                return Err(Declined::Unsupported("blocks that are not in the order of their instructions"));
            }
            for (&param, position) in code.block_params(block).iter().zip(0..).filter(|_| is_join(code, block)) {
                this.define(param, Origin::Phi(position), index)?;
            }
            let mut has_call = false;
            for inst in range.iter() {
                this.operand_starts.push(this.operands.len() as u32);
                let set = code.inst_clobbers(inst);
                if set != PRegSet::empty() && set != clobbers.0 {
                    clobbers = (set, mask_of(set) & registers.allocatable);
                }
                let clobbered = if set == PRegSet::empty() { 0 } else { clobbers.1 };
                this.clobbered |= clobbered;
                let is_call = clobbered.count_ones() >= CALL_CLOBBERS;
                let mut event = Event { inst: inst.index() as u32, written: clobbered, wanted: 0, is_call };
                let operands = code.inst_operands(inst);
                for operand in operands {
                    if operand.as_fixed_nonallocatable().is_some() {
                        this.operands.push(NONE);
                        continue;
                    }
                    let (value, is_def) = (this.name(operand.vreg()), operand.kind() == OperandKind::Def);
                    this.operands.push(value);
                    if is_def {
                        let origin = match operands {
                            _ if inst == range.last() => Origin::Terminator,
                            [only]
                                if only.constraint() == OperandConstraint::Reg && (machine.can_rematerialize)(inst) =>
                            {
                                Origin::Constant(inst)
                            }
                            _ => Origin::Result,
                        };
                        this.define(operand.vreg(), origin, index)?;
                    }
                    let facts = &mut this.values[value as usize];
                    facts.weight += frequency;
                    match operand.constraint() {
                        OperandConstraint::FixedReg(register) if bit(number(register)) & registers.allocatable != 0 => {
                            *(if is_def { &mut event.written } else { &mut event.wanted }) |= bit(number(register));
                            let is_home = bit(number(register)) & registers.homes & !clobbered != 0;
                            if is_home && !is_def {
                                facts.home = number(register);
                            }
                            if frequency >= facts.fixed.1 {
                                facts.fixed = (number(register), frequency);
                            }
                        }
                        // It may have to be in a real slot.
                        OperandConstraint::Any if matches!(facts.origin, Origin::Constant(_)) => {
                            facts.origin = Origin::Result
                        }
                        OperandConstraint::Reg | OperandConstraint::Reuse(_) | OperandConstraint::Any => {}
                        _ => return Err(Declined::Unsupported("an operand's constraint")),
                    }
                    if facts.origin == Origin::Undefined {
                        return Err(Declined::Unsupported("a use before its definition"));
                    }
                    let is_outside = facts.block != index || matches!(facts.origin, Origin::Phi(_));
                    if is_outside && std::mem::replace(&mut exposed_in[value as usize], index) != index {
                        let distance = (inst.index() - range.first().index()) as u32;
                        this.exposed.push(Live { value, distance, chance: if has_call { 0.0 } else { 1.0 } });
                    }
                }
                has_call |= is_call;
                if event.written | event.wanted != 0 {
                    this.events.push(event);
                }
            }
            this.blocks.push(BlockFacts {
                insts: range.first().index() as u32..range.last().index() as u32 + 1,
                frequency,
                events: first_event..this.events.len() as u32,
                exposed: first_exposed..this.exposed.len() as u32,
                has_call,
                is_frameless: machine.frameless.0.get(block.index()) == Some(&true),
                last_latch: None,
            });
            this.read_edges(code, block)?;
        }
        this.operand_starts.push(this.operands.len() as u32);
        this.kept_by_calls = this.find_kept(registers);
        Ok(this)
    }

    fn find_kept(&self, registers: &Registers) -> Mask {
        // Most functions have one or two kinds of call.
        let (mut kinds, mut total) = (SmallVec::<[(Mask, f32); MAX_KINDS_OF_CALL]>::new(), 0.0);
        for block in self.blocks.iter().filter(|block| block.has_call) {
            for call in
                self.events[block.events.start as usize..block.events.end as usize].iter().filter(|it| it.is_call)
            {
                total += block.frequency;
                if let Some(kind) = kinds.iter_mut().find(|kind| kind.0 == call.written) {
                    kind.1 += block.frequency;
                } else if kinds.len() < MAX_KINDS_OF_CALL {
                    kinds.push((call.written, block.frequency));
                }
            }
        }
        let mut kept = 0;
        for register in members(registers.allocatable) {
            let lost: f32 = kinds.iter().filter(|kind| kind.0 & bit(register) != 0).map(|kind| kind.1).sum();
            kept |= if lost < 0.5 * total { bit(register) } else { 0 };
        }
        kept
    }

    fn read_edges(&mut self, code: &impl Function, block: Block) -> Result<(), Declined> {
        let (successors, last) = (code.block_succs(block), code.block_insns(block).last());
        for (edge, &successor) in successors.iter().enumerate() {
            let passed = code.branch_blockparams(block, last, edge);
            if passed.iter().any(|&argument| self.values[self.name(argument) as usize].origin == Origin::Undefined) {
                return Err(Declined::Unsupported("a use before its definition"));
            } else if !is_join(code, successor) && successor > block {
                for (param, &argument) in code.block_params(successor).iter().zip(passed) {
                    self.names[param.vreg()] = self.name(argument);
                }
            } else if successors.len() > 1
                || !code.inst_operands(last).is_empty()
                || code.inst_clobbers(last) != PRegSet::empty()
            {
                return Err(Declined::Unsupported("an edge that has no place for its moves"));
            } else if successor <= block {
                self.blocks[successor.index()].last_latch = Some(block.index() as u32);
            }
        }
        Ok(())
    }

    fn define(&mut self, register: VReg, origin: Origin, block: u32) -> Result<(), Declined> {
        let facts = &mut self.values[register.vreg()];
        if facts.origin != Origin::Undefined || register.class() == RegClass::Vector {
            return Err(Declined::Unsupported("a second definition, or a third class of registers"));
        }
        *facts = Facts { origin, block, is_float: register.class() == RegClass::Float, ..*facts };
        Ok(())
    }

    #[inline]
    pub(crate) fn name(&self, register: VReg) -> Value {
        self.names[register.vreg()]
    }

    #[inline]
    pub(crate) fn facts(&self, value: Value) -> &Facts {
        &self.values[value as usize]
    }

    #[inline]
    pub(crate) fn is_constant(&self, value: Value) -> bool {
        matches!(self.facts(value).origin, Origin::Constant(_))
    }

    /// The value that becomes `value` on the edge into `join` that passes `arguments`.
    #[inline]
    pub(crate) fn source(&self, value: Value, join: Block, arguments: &[VReg]) -> Value {
        match self.facts(value) {
            &Facts { origin: Origin::Phi(position), block, .. } if block as usize == join.index() => {
                self.name(arguments[position as usize])
            }
            _ => value,
        }
    }

    #[inline]
    pub(crate) fn is_phi_of(&self, value: Value, block: Block) -> bool {
        matches!(self.facts(value).origin, Origin::Phi(_)) && self.facts(value).block as usize == block.index()
    }
}
