//! Functions as a register allocator sees them: any graph, and every kind of operand that Cranelift asks for.

use regalloc2::{
    Block, Function, Inst, InstRange, MachineEnv, Operand, OperandConstraint, OperandKind, OperandPos, PReg, PRegSet,
    RegClass, VReg,
};

use super::Choices;

#[derive(Clone, Debug, Default)]
pub struct Instruction {
    pub operands: Vec<Operand>,
    clobbers: PRegSet,
    pub is_constant: bool,
    /// The operand that may be in memory.
    pub folds: Option<usize>,
}

#[derive(Clone, Debug, Default)]
struct BasicBlock {
    insts: std::ops::Range<usize>,
    params: Vec<VReg>,
    successors: Vec<Block>,
    predecessors: Vec<Block>,
    /// Only a block with one successor passes any.
    arguments: Vec<VReg>,
}

#[derive(Debug)]
pub struct AbstractCode {
    pub env: MachineEnv,
    pub frequencies: Vec<f32>,
    pub insts: Vec<Instruction>,
    blocks: Vec<BasicBlock>,
    values: usize,
}

const CLASSES: [RegClass; 3] = [RegClass::Int, RegClass::Int, RegClass::Float];

/// Calls clobber these of each class, and only these are ever fixed.
const CALLER_SAVED: usize = 5;

impl AbstractCode {
    pub(crate) fn generate(choices: &mut Choices) -> Self {
        let counts = [choices.pick(&[6, 8, 14, 27]), choices.pick(&[5, 16])];
        let set = |class: usize, numbers: std::ops::Range<usize>| {
            numbers.map(|number| PReg::new(number, CLASSES[class + 1])).collect()
        };
        let env = MachineEnv {
            preferred_regs_by_class: [set(0, 0..CALLER_SAVED), set(1, 0..CALLER_SAVED), PRegSet::empty()],
            non_preferred_regs_by_class: [
                set(0, CALLER_SAVED..counts[0]),
                set(1, CALLER_SAVED..counts[1]),
                PRegSet::empty(),
            ],
            scratch_by_class: [None; 3],
            fixed_stack_slots: Vec::new(),
        };
        let mut this = Self { env, frequencies: Vec::new(), insts: Vec::new(), blocks: graph(choices), values: 0 };
        for index in 1..this.blocks.len() {
            let wanted = if let [only] = this.blocks[index].predecessors[..] {
                usize::from(this.block_succs(only).len() == 1)
            } else {
                7
            };
            this.blocks[index].params =
                (0..choices.below(wanted + 1)).map(|_| this.fresh(choices.pick(&CLASSES))).collect();
        }
        let (dominators, mut defined) = (this.dominators(), Vec::<Vec<VReg>>::new());
        for (index, dominators) in dominators.into_iter().enumerate() {
            let inherited = (0..index).filter(|above| dominators >> above & 1 == 1).flat_map(|above| &defined[above]);
            let mut visible: Vec<VReg> = inherited.copied().collect();
            let (first, start) = (visible.len(), this.insts.len());
            visible.extend(&this.blocks[index].params);
            if index == 0 {
                let arguments = [0, 1, 2].map(|number| this.fixed_result(number, CLASSES[number]));
                this.push(Instruction { operands: arguments.into(), ..Default::default() }, &mut visible);
            }
            for _ in 0..choices.pick(&[0, 0, 1, 3, 8, 30]) {
                let inst = this.instruction(choices, &visible);
                this.push(inst, &mut visible);
            }
            let terminator = match this.blocks[index].successors[..] {
                [next] => {
                    this.blocks[index].arguments =
                        this.block_params(next).iter().map(|param| pick(choices, &visible, param.class())).collect();
                    Instruction::default()
                }
                [_, _, ..] if choices.one_in(4) => this.call(choices, &visible),
                _ => Instruction {
                    operands: vec![Operand::reg_use(pick(choices, &visible, RegClass::Int))],
                    ..Default::default()
                },
            };
            this.push(terminator, &mut visible);
            this.blocks[index].insts = start..this.insts.len();
            this.frequencies.push(choices.pick(&[1.0, 0.5, 12.0, 1e-4, 500.0]));
            defined.push(visible.split_off(first));
        }
        this
    }

    fn dominators(&self) -> Vec<u128> {
        let mut sets: Vec<u128> = (0..self.blocks.len()).map(|index| if index == 0 { 1 } else { !0 }).collect();
        loop {
            let before = sets.clone();
            for (index, block) in self.blocks.iter().enumerate().skip(1) {
                sets[index] =
                    block.predecessors.iter().fold(!0, |common, other| common & sets[other.index()]) | 1 << index;
            }
            if sets == before {
                return sets;
            }
        }
    }

    fn push(&mut self, inst: Instruction, visible: &mut Vec<VReg>) {
        visible.extend(
            inst.operands.iter().filter(|operand| operand.kind() == OperandKind::Def).map(|operand| operand.vreg()),
        );
        self.insts.push(inst);
    }

    fn fresh(&mut self, class: RegClass) -> VReg {
        self.values += 1;
        VReg::new(self.values - 1, class)
    }

    fn fixed_result(&mut self, number: usize, class: RegClass) -> Operand {
        Operand::reg_fixed_def(self.fresh(class), PReg::new(number, class))
    }

    fn instruction(&mut self, choices: &mut Choices, visible: &[VReg]) -> Instruction {
        let class = choices.pick(&CLASSES);
        let [a, b, c] = [(); 3].map(|()| pick(choices, visible, class));
        let (plain, register) = (Operand::reg_use, |number| PReg::new(number, class));
        let (operands, folds) = match choices.below(12) {
            0 | 1 => {
                return Instruction {
                    operands: vec![Operand::reg_def(self.fresh(class))],
                    is_constant: true,
                    ..Default::default()
                };
            }
            2 => return self.call(choices, visible),
            3 | 4 => (vec![Operand::reg_def(self.fresh(class)), plain(a), plain(b)], Some(2)),
            5 | 6 => (vec![plain(a), Operand::reg_reuse_def(self.fresh(class), 0), plain(b)], Some(2)),
            7 => (
                vec![plain(a), Operand::reg_reuse_def(self.fresh(class), 0), Operand::reg_fixed_use(b, register(1))],
                None,
            ),
            8 => {
                let dividend =
                    [Operand::reg_fixed_use(a, register(0)), Operand::reg_fixed_use(b, register(2)), plain(c)];
                ([&dividend[..], &[self.fixed_result(0, class), self.fixed_result(2, class)]].concat(), Some(2))
            }
            9 => (
                vec![
                    Operand::reg_def_at_start(self.fresh(class)),
                    Operand::reg_def(self.fresh(class)),
                    plain(a),
                    Operand::reg_use_at_end(b),
                ],
                None,
            ),
            10 => (vec![Operand::fixed_nonallocatable(register(31)), Operand::any_use(a)], None),
            _ => (vec![plain(a), plain(b), plain(c)], None),
        };
        Instruction { operands, folds, ..Default::default() }
    }

    fn call(&mut self, choices: &mut Choices, visible: &[VReg]) -> Instruction {
        let arguments = (0..choices.below(CALLER_SAVED)).map(|number| {
            let class = choices.pick(&CLASSES);
            Operand::reg_fixed_use(pick(choices, visible, class), PReg::new(number, class))
        });
        let mut operands: Vec<Operand> = arguments.collect();
        if choices.one_in(3) {
            operands.push(Operand::reg_use(pick(choices, visible, RegClass::Int)));
        }
        let mut clobbers = self.env.preferred_regs_by_class[0] | self.env.preferred_regs_by_class[1];
        if choices.one_in(4) {
            clobbers = PRegSet::from(&self.env);
        }
        for number in 0..choices.below(3) {
            let class = choices.pick(&CLASSES);
            clobbers.remove(PReg::new(number, class));
            operands.push(self.fixed_result(number, class));
        }
        for _ in 0..choices.pick(&[0, 0, 0, 1, 9]) {
            operands.push(Operand::new(
                self.fresh(choices.pick(&CLASSES)),
                OperandConstraint::Any,
                OperandKind::Def,
                OperandPos::Late,
            ));
        }
        Instruction { operands, clobbers, ..Default::default() }
    }
}

/// Recent values are the likelier. The entry has defined one of each class.
fn pick(choices: &mut Choices, visible: &[VReg], class: RegClass) -> VReg {
    let fitting: Vec<VReg> = visible.iter().rev().copied().filter(|value| value.class() == class).collect();
    let reach = choices.pick(&[3, 20, 250]).min(fitting.len());
    fitting[choices.below(reach)]
}

/// Each block has an earlier predecessor, and any others. A branch's every edge gets a block of its own.
fn graph(choices: &mut Choices) -> Vec<BasicBlock> {
    let count = choices.pick(&[1, 2, 4, 6, 12, 20]);
    let mut edges = vec![Vec::new(); count];
    for block in 1..count {
        edges[block - 1 - choices.below(block.min(3))].push(block);
        for _ in 0..choices.below(3) {
            edges[choices.below(count)].push(block);
        }
    }
    let sizes = edges.iter().map(|targets| 1 + if targets.len() > 1 { targets.len() } else { 0 });
    let starts: Vec<usize> = sizes.scan(0, |next, size| Some(std::mem::replace(next, *next + size))).collect();
    let mut blocks = Vec::new();
    for (targets, start) in edges.iter().zip(&starts) {
        let jumps = targets
            .iter()
            .map(|&target| BasicBlock { successors: vec![Block::new(starts[target])], ..Default::default() });
        let successors = (1..=targets.len()).map(|edge| Block::new(start + edge)).collect();
        blocks.extend(
            (targets.len() != 1).then(|| BasicBlock { successors, ..Default::default() }).into_iter().chain(jumps),
        );
    }
    for from in 0..blocks.len() {
        for to in blocks[from].successors.clone() {
            blocks[to.index()].predecessors.push(Block::new(from));
        }
    }
    blocks
}

impl AbstractCode {
    fn ended_by(&self, inst: Inst) -> Option<&BasicBlock> {
        self.blocks.iter().find(|block| block.insts.end == inst.index() + 1)
    }
}

impl Function for AbstractCode {
    fn num_insts(&self) -> usize {
        self.insts.len()
    }

    fn num_blocks(&self) -> usize {
        self.blocks.len()
    }

    fn num_vregs(&self) -> usize {
        self.values
    }

    fn entry_block(&self) -> Block {
        Block::new(0)
    }

    fn block_insns(&self, block: Block) -> InstRange {
        let range = &self.blocks[block.index()].insts;
        InstRange::new(Inst::new(range.start), Inst::new(range.end))
    }

    fn block_succs(&self, block: Block) -> &[Block] {
        &self.blocks[block.index()].successors
    }

    fn block_preds(&self, block: Block) -> &[Block] {
        &self.blocks[block.index()].predecessors
    }

    fn block_params(&self, block: Block) -> &[VReg] {
        &self.blocks[block.index()].params
    }

    fn is_ret(&self, inst: Inst) -> bool {
        self.ended_by(inst).is_some_and(|block| block.successors.is_empty())
    }

    fn is_branch(&self, inst: Inst) -> bool {
        self.ended_by(inst).is_some_and(|block| !block.successors.is_empty())
    }

    fn branch_blockparams(&self, block: Block, _: Inst, _: usize) -> &[VReg] {
        &self.blocks[block.index()].arguments
    }

    fn inst_operands(&self, inst: Inst) -> &[Operand] {
        &self.insts[inst.index()].operands
    }

    fn inst_clobbers(&self, inst: Inst) -> PRegSet {
        self.insts[inst.index()].clobbers
    }

    fn spillslot_size(&self, class: RegClass) -> usize {
        if class == RegClass::Int { 1 } else { 2 }
    }
}
