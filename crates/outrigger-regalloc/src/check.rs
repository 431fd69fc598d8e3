//! Checks an allocation in one walk. A wrong register is a way out of a sandbox, so this always runs, and it shares no
//! code or table with the allocator.
//!
//! The allocation claims where values are as each block starts. Each block is run symbolically from its claims: every
//! operand must find its value, and every edge must make its successor's claims true. The entry has no claims, so by
//! induction over any path all of them hold. A value from an earlier turn of a loop cannot pass for the present one,
//! since a block cannot be entered with a claim on a value that it defines, unless that is a parameter.

use regalloc2::{
    Allocation, Block, Edit, Function, Inst, Operand, OperandConstraint, OperandKind, OperandPos, PReg, PRegSet,
    ProgPoint, RegClass, VReg,
};

use crate::api::{Allocated, Machine, REMATERIALIZED_STRIDE};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub block: usize,
    pub problem: &'static str,
}

type Verdict<T = ()> = Result<T, &'static str>;

fn require(holds: bool, problem: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(problem) }
}

/// What a register or a word of the frame holds.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Cell {
    /// The block, counted from 1, in which it was written. What any other wrote is unknown.
    block: u32,
    name: u32,
    /// Which word of the value.
    part: u32,
}

struct Checker<'a, F> {
    code: &'a F,
    machine: Machine<'a>,
    allocated: &'a Allocated,
    allocatable: PRegSet,
    /// By virtual register, what it is called: itself, or what a block's only edge passes for it. `None` until defined.
    names: Vec<Option<u32>>,
    /// By virtual register, the block with several edges that has it as a parameter, and its position.
    parameters: Vec<Option<(Block, u32)>>,
    registers: [Cell; PReg::NUM_INDEX],
    frame: Vec<Cell>,
    block: u32,
    next_edit: usize,
}

pub fn check(code: &impl Function, machine: Machine, allocated: &Allocated) -> Result<(), Fault> {
    let mut checker = Checker {
        code,
        machine,
        allocated,
        allocatable: machine.env.into(),
        names: vec![None; code.num_vregs()],
        parameters: vec![None; code.num_vregs()],
        registers: [Cell::default(); PReg::NUM_INDEX],
        frame: vec![Cell::default(); allocated.output.num_spillslots],
        block: 0,
        next_edit: 0,
    };
    let blocks = || (0..code.num_blocks()).map(Block::new);
    let at = |block: Block| move |problem| Fault { block: block.index(), problem };
    checker.check_shape().map_err(at(code.entry_block()))?;
    blocks().try_for_each(|block| checker.name_parameters(block).map_err(at(block)))?;
    blocks().try_for_each(|block| checker.run(block).map_err(at(block)))?;
    require(checker.next_edit == allocated.output.edits.len(), "a move is out of order").map_err(at(code.entry_block()))
}

impl<F: Function> Checker<'_, F> {
    fn check_shape(&self) -> Verdict {
        let (code, Allocated { output, claim_starts, claims, rematerialized, .. }) = (self.code, self.allocated);
        let ends = output.inst_alloc_offsets.iter().skip(1).map(|&end| end as usize).chain([output.allocs.len()]);
        let mut sizes = output.inst_alloc_offsets.iter().zip(ends).map(|(&start, end)| end.checked_sub(start as usize));
        let fit =
            (0..code.num_insts()).all(|inst| sizes.next() == Some(Some(code.inst_operands(Inst::new(inst)).len())));
        require(fit && sizes.next().is_none(), "the operands and their places do not match")?;
        let is_listed = claim_starts.len() == code.num_blocks() + 1 && claim_starts.is_sorted();
        require(is_listed && claim_starts.last() == Some(&(claims.len() as u32)), "the claims are malformed")?;
        require(self.claims(code.entry_block()).is_empty(), "something is claimed at the entry")?;
        let can_repeat = |&inst: &Inst| {
            let is_alone = |operands: &[Operand]| matches!(operands, [only] if only.kind() == OperandKind::Def);
            inst.index() < code.num_insts()
                && is_alone(code.inst_operands(inst))
                && (self.machine.can_rematerialize)(inst)
        };
        require(rematerialized.iter().all(can_repeat), "an instruction cannot be run again")
    }

    fn name_parameters(&mut self, block: Block) -> Verdict {
        if self.code.block_preds(block).len() > 1 {
            for (&param, position) in self.code.block_params(block).iter().zip(0..) {
                self.introduce(param, param.vreg() as u32)?;
                self.parameters[param.vreg()] = Some((block, position));
            }
        }
        Ok(())
    }

    fn introduce(&mut self, register: VReg, name: u32) -> Verdict {
        require(self.names[register.vreg()].replace(name).is_none(), "a value is defined twice")
    }

    fn name(&self, register: VReg) -> Verdict<u32> {
        self.names.get(register.vreg()).copied().flatten().ok_or("a value is used before it is defined")
    }

    fn claims(&self, block: Block) -> &[(VReg, Allocation)] {
        let starts = &self.allocated.claim_starts[block.index()..];
        &self.allocated.claims[starts[0] as usize..starts[1] as usize]
    }

    /// The instruction that a slot past the frame stands for.
    fn repeated(&self, place: Allocation) -> Option<Inst> {
        let beyond = place.as_stack()?.index().checked_sub(self.frame.len())?;
        self.allocated
            .rematerialized
            .get(beyond / REMATERIALIZED_STRIDE)
            .copied()
            .filter(|_| beyond % REMATERIALIZED_STRIDE == 0)
    }

    /// The value that `place` holds whole, if it is known and could be of this class.
    fn read(&self, place: Allocation, class: RegClass) -> Option<u32> {
        if let Some(register) = place.as_reg() {
            let cell = self.registers[register.index()];
            return (cell.block == self.block && register.class() == class).then_some(cell.name);
        } else if let Some(inst) = self.repeated(place) {
            let result = self.code.inst_operands(inst)[0];
            return (result.class() == class).then_some(result.vreg().vreg() as u32);
        }
        let cells = self.frame.get(place.as_stack()?.index()..)?.get(..self.code.spillslot_size(class))?;
        let is_part = |(cell, part): (&Cell, u32)| *cell == Cell { block: self.block, name: cells[0].name, part };
        cells.iter().zip(Self::parts(class)).all(is_part).then(|| cells[0].name)
    }

    /// The words of each class are numbered apart, so that one of a float cannot pass for an integer.
    fn parts(class: RegClass) -> std::ops::RangeFrom<u32> {
        (class as u32) << 16..
    }

    fn write(&mut self, place: Allocation, class: RegClass, name: Option<u32>) -> Verdict {
        let cell = |part| name.map_or(Cell::default(), |name| Cell { block: self.block, name, part });
        if let Some(register) = place.as_reg() {
            require(
                register.class() == class && self.allocatable.contains(register),
                "that register may not be written",
            )?;
            self.registers[register.index()] = cell(0);
            return Ok(());
        }
        let words = place
            .as_stack()
            .and_then(|slot| self.frame.get_mut(slot.index()..)?.get_mut(..self.code.spillslot_size(class)));
        for (word, part) in words.ok_or("a slot is outside the frame")?.iter_mut().zip(Self::parts(class)) {
            *word = cell(part);
        }
        Ok(())
    }

    fn run(&mut self, block: Block) -> Verdict {
        let (code, allocated) = (self.code, self.allocated);
        self.block = block.index() as u32 + 1;
        let starts = &allocated.claim_starts[block.index()..];
        for &(value, place) in &allocated.claims[starts[0] as usize..starts[1] as usize] {
            self.write(place, value.class(), Some(self.name(value)?))?;
        }
        let insts = code.block_insns(block);
        for inst in insts.iter() {
            self.run_moves(ProgPoint::before(inst))?;
            self.run_instruction(inst)?;
            // Nothing after a terminator would run.
            if inst != insts.last() {
                self.run_moves(ProgPoint::after(inst))?;
            }
        }
        for (edge, &successor) in code.block_succs(block).iter().enumerate() {
            let passed = code.branch_blockparams(block, insts.last(), edge);
            match code.block_preds(successor) {
                [_, _, ..] => {}
                _ if successor.index() <= block.index() => return Err("a block comes before its only predecessor"),
                _ => code
                    .block_params(successor)
                    .iter()
                    .zip(passed)
                    .try_for_each(|(&param, &argument)| self.introduce(param, self.name(argument)?))?,
            }
            for &(value, place) in self.claims(successor) {
                let name = self.name(value)?;
                let wanted = match self.parameters[name as usize] {
                    Some((owner, position)) if owner == successor => self.name(passed[position as usize])?,
                    _ => name,
                };
                require(
                    self.repeated(place).is_none() && self.read(place, value.class()) == Some(wanted),
                    "an edge does not keep a claim",
                )?;
                if self.machine.handlers.get(successor.index()) == Some(&true) && place.is_reg() {
                    let (operands, places) =
                        (code.inst_operands(insts.last()), allocated.output.inst_allocs(insts.last()));
                    let mut results = self::allocated(operands, places, OperandKind::Def);
                    require(
                        results.any(|(_, own)| own == place),
                        "a handler expects a register that it will not find",
                    )?;
                }
            }
        }
        Ok(())
    }

    fn run_moves(&mut self, point: ProgPoint) -> Verdict {
        while let Some(&(_, Edit::Move { from, to })) =
            self.allocated.output.edits.get(self.next_edit).filter(|edit| edit.0 == point)
        {
            self.next_edit += 1;
            let class = from.as_reg().or(to.as_reg()).ok_or("a move has no register")?.class();
            let is_within =
                |slot: regalloc2::SpillSlot| slot.index() + self.code.spillslot_size(class) <= self.frame.len();
            let is_readable = match self.repeated(from) {
                Some(_) => self.read(from, class).is_some(),
                None => from.as_reg().is_some() || from.as_stack().is_some_and(is_within),
            };
            require(is_readable, "a move reads outside the frame")?;
            self.write(to, class, self.read(from, class))?;
        }
        Ok(())
    }

    fn run_instruction(&mut self, inst: Inst) -> Verdict {
        let (operands, places) = (self.code.inst_operands(inst), self.allocated.output.inst_allocs(inst));
        let clobbers = self.code.inst_clobbers(inst);
        // An instruction that overwrites an operand may write any result before it has read the others.
        let (mut reused, mut has_folded) = (PRegSet::empty(), false);
        let (mut results, mut has_early_result, mut has_late_operand) = (0, false, false);
        for (index, (operand, &place)) in operands.iter().zip(places).enumerate() {
            let is_result = operand.kind() == OperandKind::Def;
            results += usize::from(is_result);
            has_early_result |= is_result && operand.pos() == OperandPos::Early;
            has_late_operand |= !is_result && operand.pos() == OperandPos::Late;
            let is_met = match operand.constraint() {
                OperandConstraint::FixedReg(register) => place.as_reg() == Some(register),
                OperandConstraint::Reuse(input) => {
                    if let Some(register) = place.as_reg() {
                        reused.add(register);
                    }
                    place.is_reg() && places.get(input) == Some(&place)
                }
                OperandConstraint::Reg if place.is_reg() => true,
                OperandConstraint::Reg if operand.kind() == OperandKind::Def => self.repeated(place) == Some(inst),
                OperandConstraint::Reg => {
                    !std::mem::replace(&mut has_folded, true)
                        && (self.repeated(place).is_none() || operand.class() == RegClass::Float)
                        && (self.machine.can_fold)(inst, index)
                }
                OperandConstraint::Any => self.repeated(place).is_none() && (is_result || place.is_stack()),
                _ => false,
            };
            require(is_met, "an operand's constraint is not met")?;
        }
        // An early result is written before any operand is read, and a late operand read after all are written.
        if has_early_result {
            self.write_results(operands, places, OperandPos::Early, clobbers)?;
        }
        for (operand, place) in allocated(operands, places, OperandKind::Use) {
            self.read_operand(operand, place)?;
        }
        if clobbers != PRegSet::empty() {
            for register in clobbers {
                self.registers[register.index()] = Cell::default();
            }
        }
        if results > 0 {
            self.write_results(operands, places, OperandPos::Late, clobbers)?;
        }
        let has_reuse = reused != PRegSet::empty();
        if has_late_operand || has_reuse {
            for (operand, place) in allocated(operands, places, OperandKind::Use) {
                let is_beside_a_reuse = has_reuse && place.as_reg().is_some_and(|own| !reused.contains(own));
                if operand.pos() == OperandPos::Late
                    || (is_beside_a_reuse && operand.constraint() == OperandConstraint::Reg)
                {
                    self.read_operand(operand, place)?;
                }
            }
        }
        // Nothing was written after an instruction's only result, if that is late.
        if results > 1 || has_early_result {
            for (result, place) in allocated(operands, places, OperandKind::Def) {
                require(
                    self.read(place, result.class()) == Some(result.vreg().vreg() as u32),
                    "two results share a place",
                )?;
            }
        }
        Ok(())
    }

    fn read_operand(&self, operand: Operand, place: Allocation) -> Verdict {
        let name = self.name(operand.vreg())?;
        require(self.read(place, operand.class()) == Some(name), "an operand does not hold its value")
    }

    fn write_results(
        &mut self,
        operands: &[Operand],
        places: &[Allocation],
        position: OperandPos,
        clobbers: PRegSet,
    ) -> Verdict {
        for (result, place) in
            allocated(operands, places, OperandKind::Def).filter(|(result, _)| result.pos() == position)
        {
            let name = result.vreg().vreg() as u32;
            self.introduce(result.vreg(), name)?;
            let is_clobbered = place.as_reg().is_some_and(|register| clobbers.contains(register));
            require(
                !is_clobbered || matches!(result.constraint(), OperandConstraint::FixedReg(_)),
                "a result is clobbered",
            )?;
            if self.repeated(place).is_none() {
                self.write(place, result.class(), Some(name))?;
            }
        }
        Ok(())
    }
}

/// The operands of this kind that the allocator placed, with their places.
fn allocated(
    operands: &[Operand],
    places: &[Allocation],
    kind: OperandKind,
) -> impl Iterator<Item = (Operand, Allocation)> {
    let all = operands.iter().copied().zip(places.iter().copied());
    all.filter(move |(operand, _)| operand.kind() == kind && operand.as_fixed_nonallocatable().is_none())
}
