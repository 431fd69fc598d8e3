//! Decodes what can be reached from a function's entry. Constants, tables and padding are never taken for code.

use std::ops::Range;

use foldhash::HashMap;

use super::lists::Lists;
use super::{Learnt, Subject, tables};
use crate::artifact::Part;
use crate::machine::{Callee, Flow, Lifter, Op, Ops, Register};
use crate::report::{Checked, broken, require};

pub(crate) type BlockId = u32;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Exit {
    /// To any of the successors. A call under a handler has two: the call, and what happens if it throws.
    Jump,
    /// To the first successor if the register is not zero, and otherwise to the second.
    Branch(Register),
    Table {
        target: Register,
        table: u32,
        entries: u32,
    },
    Return(Register),
    TailCall(Callee),
    Trap,
}

pub(crate) struct Block {
    pub ops: Range<u32>,
    pub exit: Exit,
    pub exit_address: u32,
}

/// The entry is block 0, and has no predecessor.
pub(crate) struct Graph {
    pub blocks: Vec<Block>,
    pub ops: Vec<(u32, Op)>,
    pub successors: Lists,
    pub predecessors: Lists,
}

struct Instruction {
    address: u32,
    first_op: u32,
    starts_block: bool,
    exit: Option<Exit>,
}

#[derive(Clone, Copy)]
enum Destination {
    Address(u32),
    Instruction(u32),
}

/// In `Discovery::owners`, a byte that has not been decoded, and one that is not the first of its instruction.
const UNSEEN: u32 = u32::MAX;
const INSIDE: u32 = u32::MAX - 1;

struct Discovery<'a> {
    subject: Subject<'a>,
    learnt: &'a Learnt,
    lifter: Box<dyn Lifter + 'a>,
    ops: Ops,
    instructions: Vec<Instruction>,
    /// By byte, the instruction that starts there.
    owners: Vec<u32>,
    /// From an instruction. Those from one are together.
    edges: Vec<(u32, Destination)>,
    /// What `fork_of_table` has given.
    forks: HashMap<(i64, u32), (u32, u32)>,
}

impl Graph {
    pub(super) fn discover(subject: Subject, learnt: &Learnt) -> Checked<Self> {
        let (function, settings) = (subject.function, &subject.artifact.settings);
        let bytes = (function.end - function.start) as usize;
        subject.budget.spend(8 * bytes)?;
        let mut discovery = Discovery {
            subject,
            learnt,
            lifter: settings.target.lifter(&subject.artifact.text[..function.end as usize], &settings.features),
            ops: Ops::with_capacity(bytes / 2),
            instructions: Vec::with_capacity(bytes / 4),
            owners: vec![UNSEEN; bytes],
            edges: Vec::new(),
            forks: HashMap::default(),
        };
        discovery.decode_from(function.start)?;
        let mut next = 0;
        while let Some(&(from, destination)) = discovery.edges.get(next) {
            if let Destination::Address(address) = destination {
                let from = discovery.instructions[from as usize].address;
                discovery.decode_from(address).map_err(|problem| problem.at(from))?;
            }
            next += 1;
        }
        Ok(discovery.into_graph())
    }

    pub(crate) fn block(&self, id: BlockId) -> &Block {
        &self.blocks[id as usize]
    }

    pub(crate) fn ops_of(&self, id: BlockId) -> &[(u32, Op)] {
        let Range { start, end } = self.block(id).ops;
        &self.ops[start as usize..end as usize]
    }

    /// Such a block reads nothing, and may be shared by paths with different frames.
    pub(crate) fn only_traps(&self, id: BlockId) -> bool {
        matches!(self.block(id), Block { ops, exit: Exit::Trap, .. } if ops.is_empty())
    }
}

impl Discovery<'_> {
    fn owner(&self, address: u32) -> Checked<u32> {
        match self.owners.get(address.wrapping_sub(self.subject.function.start) as usize) {
            None => Err(broken("control leaves the function")),
            Some(&INSIDE) => Err(broken("control goes into the middle of an instruction")),
            Some(&owner) => Ok(owner),
        }
    }

    /// Goes on until control does not, or until it meets what has been decoded.
    fn decode_from(&mut self, mut address: u32) -> Checked {
        if self.owner(address)? != UNSEEN {
            return Ok(());
        }
        let run_start = self.ops.list.len();
        loop {
            let next = self.decode(address, run_start).map_err(|problem| problem.at(address))?;
            let last = self.instructions.len() as u32 - 1;
            let Some(next) = next else { return Ok(()) };
            let function = self.subject.function;
            if function.part == Part::PublicEntry
                && next == function.end
                && self.instructions[last as usize].exit.is_none()
            {
                self.end_block(last, Exit::TailCall(Callee::Direct(next.into())), []);
                return Ok(());
            }
            if self.owner(next).map_err(|problem| problem.at(address))? != UNSEEN {
                if self.instructions[last as usize].exit.is_none() {
                    self.end_block(last, Exit::Jump, [Destination::Address(next)]);
                }
                return Ok(());
            }
            address = next;
        }
    }

    fn add_instruction(&mut self, address: u32, first_op: usize) -> u32 {
        self.instructions.push(Instruction { address, first_op: first_op as u32, starts_block: false, exit: None });
        self.instructions.len() as u32 - 1
    }

    fn end_block(&mut self, last: u32, exit: Exit, destinations: impl IntoIterator<Item = Destination>) {
        self.instructions[last as usize].exit = Some(exit);
        self.edges.extend(destinations.into_iter().map(|destination| (last, destination)));
    }

    /// Gives the address of the next instruction, if control can fall through to it.
    fn decode(&mut self, address: u32, run_start: usize) -> Checked<Option<u32>> {
        let (function, mut first_op) = (self.subject.function, self.ops.list.len());
        self.ops.start_instruction(address);
        let (length, flow) = self.lifter.lift(address, &mut self.ops)?;
        let (next, bytes) =
            (address + length, &mut self.owners[(address - function.start) as usize..][..length as usize]);
        require(bytes.iter().all(|&owner| owner == UNSEEN), "the instruction overlaps another")?;
        bytes.fill(INSIDE);
        bytes[0] = self.instructions.len() as u32;

        if let Some((_, Op::Call { .. })) = self.ops.list[first_op..].last()
            && let Some(handlers) = self.subject.artifact.records.handlers.get(&next)
        {
            self.subject.budget.spend(handlers.addresses.len())?;
            self.ops.list.insert(first_op, (address, Op::Unwind { return_address: next }));
            let (fork, landing) = (self.add_instruction(address, first_op), self.add_instruction(address, first_op));
            self.end_block(fork, Exit::Jump, [landing + 1, landing].map(Destination::Instruction));
            self.end_block(landing, Exit::Jump, distinct(handlers.addresses.clone()));
            first_op += 1;
        }
        let own = self.add_instruction(address, first_op);
        // Nothing else goes back to the entry, since the frame is made there.
        let inside =
            |target: i64| u32::try_from(target).ok().filter(|&target| function.start < target && target < function.end);
        match flow {
            Flow::Next => return Ok(Some(next)),
            Flow::Branch(condition, target) => {
                if let Some(target) = inside(target) {
                    self.end_block(own, Exit::Branch(condition), [target, next].map(Destination::Address));
                    return Ok(Some(next));
                }
                // Since 52, and without signals, that is how the check of the stack limit fails.
                let tail_call = self.add_instruction(address, self.ops.list.len());
                self.end_block(
                    own,
                    Exit::Branch(condition),
                    [Destination::Instruction(tail_call), Destination::Address(next)],
                );
                self.end_block(tail_call, Exit::TailCall(Callee::Direct(target)), []);
            }
            Flow::Jump(target) => match inside(target) {
                Some(target) => self.end_block(own, Exit::Jump, [Destination::Address(target)]),
                None => self.end_block(own, Exit::TailCall(Callee::Direct(target)), []),
            },
            Flow::JumpTo(target) => match tables::guess(&self.ops.list[run_start..], target) {
                Some((table, guessed)) => {
                    let guessed = if self.learnt.guesses_tables { guessed } else { 0 };
                    let entries = self.learnt.table_entries.get(&address).copied().unwrap_or(guessed);
                    let (table, fork) = self.fork_of_table(address, table, entries)?;
                    self.end_block(own, Exit::Table { target, table, entries }, [Destination::Instruction(fork)]);
                }
                None => self.end_block(own, Exit::TailCall(Callee::Indirect(target)), []),
            },
            Flow::Return(target) => self.end_block(own, Exit::Return(target), []),
            Flow::Trap => self.end_block(own, Exit::Trap, []),
        }
        Ok(None)
    }

    /// An empty block that goes to all of a table's targets. An interpreter has hundreds of jumps through one table, and
    /// they share it. Also gives the table's address.
    fn fork_of_table(&mut self, jump: u32, table: i64, entries: u32) -> Checked<(u32, u32)> {
        if let Some(&known) = self.forks.get(&(table, entries)) {
            return Ok(known);
        }
        let (start, targets) = tables::read(self.subject, table, entries)?;
        let fork = self.add_instruction(jump, self.ops.list.len());
        self.end_block(fork, Exit::Jump, distinct(targets));
        self.forks.insert((table, entries), (start, fork));
        Ok((start, fork))
    }

    fn into_graph(mut self) -> Graph {
        let start = self.subject.function.start;
        let mut edges = Vec::with_capacity(self.edges.len() + self.edges.len() / 2);
        for &(from, destination) in &self.edges {
            let to = match destination {
                Destination::Address(address) => self.owners[(address - start) as usize],
                Destination::Instruction(index) => index,
            };
            self.instructions[to as usize].starts_block = true;
            edges.push((from, to));
        }
        let (mut blocks, mut block_of, mut first_op) = (Vec::new(), Vec::with_capacity(self.instructions.len()), 0);
        for (index, instruction) in self.instructions.iter().enumerate() {
            block_of.push(blocks.len() as BlockId);
            let next = self.instructions.get(index + 1);
            if instruction.exit.is_none() {
                if !next.is_some_and(|next| next.starts_block) {
                    continue;
                }
                edges.push((index as u32, index as u32 + 1));
            }
            let end = next.map_or(self.ops.list.len() as u32, |next| next.first_op);
            blocks.push(Block {
                ops: first_op..end,
                exit: instruction.exit.unwrap_or(Exit::Jump),
                exit_address: instruction.address,
            });
            first_op = end;
        }
        for (from, to) in &mut edges {
            (*from, *to) = (block_of[*from as usize], block_of[*to as usize]);
        }
        // In the order of their blocks, so that an edge's position among the predecessors can be searched for.
        let successors = Lists::new(blocks.len(), edges.iter().copied());
        let in_order = (0..blocks.len() as u32).flat_map(|from| successors.of(from).iter().map(move |&to| (to, from)));
        let predecessors = Lists::new(blocks.len(), in_order);
        Graph { blocks, ops: self.ops.list, successors, predecessors }
    }
}

fn distinct(mut addresses: Vec<u32>) -> impl Iterator<Item = Destination> {
    addresses.sort_unstable();
    addresses.dedup();
    addresses.into_iter().map(Destination::Address)
}
