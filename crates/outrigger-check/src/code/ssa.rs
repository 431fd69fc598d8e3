//! Gives every register and slot a value that never changes, so that what a branch shows of one stays true below it.

use foldhash::HashMap;

use super::graph::{BlockId, Exit, Graph};
use super::phis::{Variable, Variables};
use super::{Called, Dominators, Frames, Subject};
use crate::artifact::{Builtin, Location, Part};
use crate::machine::{
    Arithmetic, Comparison, Condition, FLAGS, GC_GENERATION, GENERATION, Op, Operand, Operator, REGISTER_COUNT,
    Register, Registers, Role, mask, members,
};
use crate::report::{Checked, broken};

/// An index into the nodes. Apart from a phi's, a node's inputs come before it.
pub(crate) type Value = u32;

/// What a variable holds until it is read. Unlike any other value, it is not equal to itself.
pub(crate) const JUNK: Value = 0;
pub(crate) const ZERO: Value = 1;

/// The registers that carry arguments have lower numbers.
const ARGUMENT_REGISTERS: usize = 16;

/// Most are as the operation of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Node {
    Unknown {
        bits: u8,
    },
    Constant(u64),
    Frame(i32),
    Code(i64),
    Entry(Role),
    Binary(Arithmetic, Value, Value),
    Extend {
        from: Value,
        bits: u8,
        is_signed: bool,
    },
    Partial {
        from: Value,
        bits: u8,
    },
    Flags {
        comparison: Comparison,
        bits: u8,
        left: Value,
        right: Value,
    },
    FlagsIf {
        condition: Value,
        flags: Value,
        nzcv: u8,
    },
    Test {
        flags: Value,
        condition: Condition,
        holds: bool,
    },
    Select {
        condition: Value,
        then: Value,
        otherwise: Value,
    },
    /// An index into the accesses.
    Load(u32),
    Returned {
        call: u32,
        register: Register,
    },
    /// Its operands start at `first`, with one for each predecessor.
    Phi {
        block: BlockId,
        first: u32,
    },
    /// Another value has taken its place.
    Unused,
}

/// A load or a store that is not to the frame.
pub(crate) struct Access {
    pub address: u32,
    pub block: BlockId,
    pub base: Value,
    pub offset: i32,
    pub bytes: u8,
    /// For a store, which may be of junk.
    pub stored: Option<Value>,
    pub generations: Generations,
}

pub(crate) struct Call {
    /// An index into the frames' calls.
    pub site: u32,
    pub block: BlockId,
    pub target: Value,
    /// By register.
    pub arguments: [Value; ARGUMENT_REGISTERS],
    pub generations: Generations,
}

pub(crate) struct Requirement {
    pub address: u32,
    pub block: BlockId,
    pub value: Value,
    pub role: Role,
}

#[derive(Clone, Copy)]
pub(crate) struct Generations(pub(super) [Value; 2]);

impl Generations {
    /// Junk for a region that cannot move.
    pub(crate) fn of(self, register: Option<Register>) -> Value {
        register.map_or(JUNK, |register| self.0[usize::from(register == GC_GENERATION)])
    }
}

/// The lists are in the order of the dominator tree.
#[derive(Default)]
pub(crate) struct Ssa {
    pub nodes: Vec<Node>,
    pub phi_operands: Vec<Value>,
    pub accesses: Vec<Access>,
    pub calls: Vec<Call>,
    pub requirements: Vec<Requirement>,
    /// By block, the condition of its branch or the target of its table.
    pub exits: Vec<Value>,
    /// By block. Every value that it makes is this or later, and every value of a block that dominates it is earlier.
    pub first_values: Vec<Value>,
    /// By register.
    pub on_entry: Vec<Value>,
}

struct Builder<'a> {
    subject: Subject<'a>,
    frames: &'a Frames<'a>,
    variables: &'a Variables,
    ssa: Ssa,
    current: Vec<Value>,
    /// What to put back on leaving a subtree of the dominator tree.
    undo_log: Vec<(Variable, Value)>,
    /// Constants and addresses have one value each from the start, so that phis of them can go.
    constants: HashMap<Node, Value>,
}

impl Ssa {
    pub(super) fn build(subject: Subject, graph: &Graph, frames: &Frames, dominators: &Dominators) -> Checked<Self> {
        let variables = &Variables::find(subject, graph, frames, dominators)?;
        let (mut first_operands, mut operands) = (Vec::with_capacity(graph.blocks.len()), 0);
        for block in 0..graph.blocks.len() as BlockId {
            first_operands.push(operands);
            operands += variables.phis.of(block).len() * graph.predecessors.of(block).len();
        }
        subject.budget.spend(4 * operands)?;
        let ssa = Self {
            nodes: Vec::with_capacity(graph.ops.len()),
            phi_operands: vec![JUNK; operands],
            exits: vec![JUNK; graph.blocks.len()],
            first_values: vec![JUNK; graph.blocks.len()],
            ..Self::default()
        };
        let (current, undo_log, constants) = (vec![JUNK; variables.count()], Vec::new(), HashMap::default());
        let mut builder = Builder { subject, frames, variables, ssa, current, undo_log, constants };
        builder.enter_function()?;

        let mut path: Vec<(BlockId, usize)> = Vec::new();
        for &block in &dominators.order {
            while let Some((_, length)) = path.pop_if(|&mut (above, _)| !dominators.dominates(above, block)) {
                for (variable, value) in builder.undo_log.drain(length..).rev() {
                    builder.current[variable as usize] = value;
                }
            }
            path.push((block, builder.undo_log.len()));
            builder.ssa.first_values[block as usize] = builder.ssa.nodes.len() as Value;
            for (index, &variable) in variables.phis.of(block).iter().enumerate() {
                let first = (first_operands[block as usize] + index * graph.predecessors.of(block).len()) as u32;
                let phi = builder.add(Node::Phi { block, first });
                builder.set(variable, phi);
            }
            for index in graph.block(block).ops.clone() {
                if !variables.is_dead[index as usize] {
                    let (address, op) = graph.ops[index as usize];
                    builder.op(block, address, op)?;
                }
            }
            if let Exit::Branch(register) | Exit::Table { target: register, .. } = graph.block(block).exit {
                builder.ssa.exits[block as usize] = builder.read(register.into());
            }
            for &successor in graph.successors.of(block) {
                builder.fill_phis(graph, (block, successor), first_operands[successor as usize]);
            }
        }
        Ok(builder.ssa)
    }

    pub(crate) fn node(&self, value: Value) -> Node {
        self.nodes[value as usize]
    }

    pub(crate) fn constant(&self, value: Value) -> Option<u64> {
        if let Node::Constant(constant) = self.node(value) { Some(constant) } else { None }
    }
}

impl Builder<'_> {
    fn add(&mut self, node: Node) -> Value {
        self.ssa.nodes.push(node);
        self.ssa.nodes.len() as Value - 1
    }

    fn intern(&mut self, node: Node) -> Value {
        let next = self.ssa.nodes.len() as Value;
        let value = *self.constants.entry(node).or_insert(next);
        if value == next { self.add(node) } else { value }
    }

    fn set(&mut self, variable: Variable, value: Value) {
        let old = std::mem::replace(&mut self.current[variable as usize], value);
        if old != value {
            self.undo_log.push((variable, old));
        }
    }

    fn read(&mut self, variable: Variable) -> Value {
        if self.current[variable as usize] == JUNK {
            let value = self.add(Node::Unknown { bits: 64 });
            self.set(variable, value);
        }
        self.current[variable as usize]
    }

    fn operand(&mut self, operand: Operand) -> Value {
        match operand {
            Operand::Register(register) => self.read(register.into()),
            Operand::Immediate(value) => self.intern(Node::Constant(i64::from(value) as u64)),
        }
    }

    fn spoil(&mut self, registers: Registers) {
        for register in members(registers & mask(REGISTER_COUNT as u8)) {
            self.set(register.into(), JUNK);
        }
    }

    fn generations(&mut self) -> Generations {
        let moving = self.subject.instance.generations;
        Generations(
            [GENERATION, GC_GENERATION].map(|own| if moving >> own & 1 != 0 { self.read(own.into()) } else { JUNK }),
        )
    }

    fn enter_function(&mut self) -> Checked {
        assert_eq!([self.add(Node::Unknown { bits: 64 }), self.intern(Node::Constant(0))], [JUNK, ZERO]);
        let (convention, signature) =
            (self.subject.artifact.settings.target.convention(), self.subject.own_signature()?);
        let (variables, Subject { function, instance, .. }) = (self.variables, self.subject);
        let mut give = |variable: Option<Variable>, role| {
            if let Some(variable) = variable {
                self.current[variable as usize] = self.add(Node::Entry(role));
            }
        };
        let (terms, given) = (function.terms, |position: usize| Some(convention.arguments[position].into()));
        // A preserved register may hold an argument too, whose role then replaces this.
        for register in members(terms.preserved) {
            give(Some(register.into()), Role::Saved(register));
        }
        for register in members(signature.narrow_arguments) {
            give(Some(register.into()), Role::Narrow);
        }
        if terms.is_given_base {
            let memory = instance.fixed_memory();
            give(
                Some(convention.private_base.into()),
                Role::Base(memory.ok_or(broken("the memory has no fixed base"))?),
            );
        }
        if let Part::Routine(builtin) = function.part {
            give(given(1), Role::Base(0));
            give(given(2).filter(|_| builtin == Builtin::Copy), Role::Base(1));
            give(given(3), Role::Length(0));
        }
        // The caller's context is junk, since a call within a module need not pass it.
        give(Some(signature.callee_context.into()), Role::Context);
        give(signature.result_area.map(|(register, _)| register.into()), Role::ResultArea);
        give(convention.link.map(Variable::from).or(variables.slot(0)), Role::ReturnAddress);
        for &(location, ty) in &signature.references {
            let variable = match location {
                Location::Register(register) => Some(register.into()),
                Location::Stack(offset) => variables.slot(convention.first_stack_argument() as i32 + offset as i32),
            };
            give(variable, Role::Reference(ty));
        }
        self.ssa.on_entry = self.current[..REGISTER_COUNT].to_vec();
        self.generations();
        self.subject.budget.spend(signature.references.len() / 8)
    }

    fn fill_phis(&mut self, graph: &Graph, (from, to): (BlockId, BlockId), first: usize) {
        let (phis, predecessors) = (self.variables.phis.of(to), graph.predecessors.of(to));
        if phis.is_empty() {
            return;
        }
        // Both ways of a branch may lead to the same block.
        let positions =
            predecessors.partition_point(|&own| own < from)..predecessors.partition_point(|&own| own <= from);
        for position in positions {
            for (index, &variable) in phis.iter().enumerate() {
                self.ssa.phi_operands[first + index * predecessors.len() + position] = self.current[variable as usize];
            }
        }
    }

    fn extend(&mut self, mut from: Value, bits: u8, is_signed: bool) -> Value {
        if let Node::Partial { from: whole, bits: valid } = self.ssa.node(from)
            && bits <= valid
        {
            from = whole;
        }
        let width = match self.ssa.node(from) {
            Node::Constant(value) if !is_signed => return self.intern(Node::Constant(value & mask(bits))),
            Node::Unknown { bits }
            | Node::Extend { bits, is_signed: false, .. }
            | Node::Binary(Arithmetic { bits, .. }, ..) => bits,
            Node::Load(access) => 8 * self.ssa.accesses[access as usize].bytes.min(8),
            Node::Entry(Role::Narrow) => 32,
            Node::Test { .. } => 1,
            _ => 64,
        };
        if width <= bits - u8::from(is_signed) { from } else { self.add(Node::Extend { from, bits, is_signed }) }
    }

    fn binary(&mut self, arithmetic: Arithmetic, left: Value, right: Value) -> Value {
        match (self.ssa.constant(left), self.ssa.constant(right)) {
            (Some(left), Some(right)) => self.intern(Node::Constant(arithmetic.apply(left, right))),
            (_, Some(0)) if arithmetic.operator == Operator::Add => self.extend(left, arithmetic.bits, false),
            (Some(0), _) if arithmetic.operator == Operator::Add => self.extend(right, arithmetic.bits, false),
            _ => self.add(Node::Binary(arithmetic, left, right)),
        }
    }

    fn call(&mut self, block: BlockId, index: u32) {
        let (site, (read, overwritten)) = (&self.frames.calls[index as usize], self.variables.calls[index as usize]);
        let target = if let Called::Indirect(register) = site.called { self.read(register.into()) } else { JUNK };
        // A register that is not live may hold a value from another path.
        let arguments =
            std::array::from_fn(|register| if read >> register & 1 != 0 { self.current[register] } else { JUNK });
        let generations =
            if matches!(site.called, Called::Builtin(_)) { self.generations() } else { Generations([JUNK; 2]) };
        let call = self.ssa.calls.len() as u32;
        self.ssa.calls.push(Call { site: index, block, target, arguments, generations });
        self.spoil(overwritten);

        let first_result = self.subject.artifact.settings.target.convention().results[0];
        let mut give = |register: Register| {
            let result = self.add(Node::Returned { call, register });
            self.set(register.into(), result);
        };
        match site.signature {
            Some(signature) => signature.results.iter().for_each(|&(register, _)| give(register)),
            None if matches!(site.called, Called::Builtin(_)) => give(first_result),
            None => {}
        }
        for register in members(site.signature.map_or(0, |signature| signature.narrow_results)) {
            let result = self.add(Node::Unknown { bits: 32 });
            self.set(register.into(), result);
        }
    }

    fn write_frame(&mut self, offset: i32, bytes: u32, value: Option<Operand>) -> Checked {
        let slots = self.variables.slots_in(offset, bytes);
        self.subject.budget.spend(slots.len())?;
        for slot in slots {
            let value = match value.filter(|_| offset % 8 == 0).map(|value| self.operand(value)) {
                Some(whole) if bytes == 8 => whole,
                Some(from) if bytes < 8 => self.add(Node::Partial { from, bits: 8 * bytes as u8 }),
                _ => JUNK,
            };
            self.set(slot, value);
        }
        Ok(())
    }

    fn access(
        &mut self,
        (block, address): (BlockId, u32),
        base: Register,
        offset: i32,
        bytes: u8,
        stored: Option<Value>,
    ) -> u32 {
        let (base, generations) = (self.read(base.into()), self.generations());
        self.ssa.accesses.push(Access { address, block, base, offset, bytes, stored, generations });
        self.ssa.accesses.len() as u32 - 1
    }

    /// One constant may have several entries in the pool, and be an immediate too. The entries of tables must stay loads,
    /// for their own rules: those of a jump table are narrower.
    fn pool_constant(&self, load: &Access) -> Option<u64> {
        let (Node::Code(address), artifact) = (self.ssa.node(load.base), self.subject.artifact) else { return None };
        let is_entry = load.bytes != 8 || artifact.call_table_at(address as u64).is_some();
        if is_entry { None } else { artifact.constant_at(i128::from(address) + i128::from(load.offset), load.bytes) }
    }

    fn op(&mut self, block: BlockId, address: u32, op: Op) -> Checked {
        let Some(to) = op.registers().0 else {
            match op {
                Op::Load { base, offset, bytes, .. } => _ = self.access((block, address), base, offset, bytes, None),
                Op::Store { value, base, offset, bytes } => {
                    let stored = value.map_or(JUNK, |value| self.operand(value));
                    self.access((block, address), base, offset, bytes, Some(stored));
                }
                Op::WriteFrame { offset, bytes, value } => self.write_frame(offset, bytes, value)?,
                Op::Require { register, role } => {
                    let value = self.current[usize::from(register)];
                    if self.ssa.node(value) != Node::Entry(role) {
                        self.ssa.requirements.push(Requirement { address, block, value, role });
                    }
                }
                Op::CallSite(index) => self.call(block, index),
                Op::Unwind { .. } => self.spoil(!0),
                _ => unreachable!("`frames` leaves no other"),
            }
            return Ok(());
        };
        let value = self.result((block, address), op);
        self.set(to.into(), value);
        Ok(())
    }

    fn result(&mut self, place: (BlockId, u32), op: Op) -> Value {
        let node = match op {
            Op::Copy { from, .. } => return self.operand(from),
            Op::Constant { value, .. } => return self.intern(Node::Constant(value)),
            Op::CodeAddress { address, .. } => return self.intern(Node::Code(address)),
            Op::FrameAddress { offset, .. } => return self.intern(Node::Frame(offset)),
            Op::Binary { arithmetic, left, right, .. } => {
                let (left, right) = (self.operand(left), self.operand(right));
                return self.binary(arithmetic, left, right);
            }
            Op::Extend { from, bits, is_signed, .. } => {
                let from = self.operand(from);
                return self.extend(from, bits, is_signed);
            }
            Op::ReadFrame { offset, bytes, .. } => match self.variables.slot(offset).filter(|_| bytes <= 8) {
                Some(slot) => {
                    let whole = self.read(slot);
                    return self.extend(whole, 8 * bytes, false);
                }
                None => Node::Unknown { bits: 8 * bytes.min(8) },
            },
            Op::Unknown { bits, .. } => Node::Unknown { bits },
            Op::Partial { from, bits, .. } => Node::Partial { from: self.operand(from), bits },
            Op::Compare { comparison, bits, left, right } => {
                let (left, right) = (self.operand(left), self.operand(right));
                // The masked value may be computed only after its test, and numbering looks for it before. A whole
                // byte is how aarch64 tests a boolean, which must stay a test of that.
                if comparison == Comparison::And && self.ssa.constant(right).is_some_and(|own| own != mask(8)) {
                    self.binary(Arithmetic { operator: Operator::And, bits }, left, right);
                }
                Node::Flags { comparison, bits, left, right }
            }
            Op::KeepFlagsIf { condition, nzcv } => {
                Node::FlagsIf { condition: self.read(condition.into()), flags: self.read(FLAGS.into()), nzcv }
            }
            Op::Test { condition, holds, .. } => Node::Test { flags: self.read(FLAGS.into()), condition, holds },
            Op::Select { condition, then, otherwise, .. } => Node::Select {
                condition: self.read(condition.into()),
                then: self.operand(then),
                otherwise: self.operand(otherwise),
            },
            Op::Load { base, offset, bytes, .. } => {
                let access = self.access(place, base, offset, bytes, None);
                if let Some(value) = self.pool_constant(&self.ssa.accesses[access as usize]) {
                    return self.intern(Node::Constant(value));
                }
                Node::Load(access)
            }
            _ => unreachable!("no other has a result"),
        };
        self.add(node)
    }
}
