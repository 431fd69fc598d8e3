//! The live ranges of the physical registers in an allocation.

use regalloc2::{Allocation, Block, Edit, Function, Inst, OperandConstraint, OperandKind, OperandPos, ProgPoint};

use crate::api::{Allocated, Analyses};
use crate::program::NONE;
use crate::registers::{COUNT, Mask, Reg, bit, members, number};
use crate::table::Table;

/// Segments that must have one register: those that meet on an edge, and an operand with the result that overwrites it.
/// It is named by one of them.
pub(super) type Node = u32;

/// One value's time in one register, within a block.
pub(super) struct Segment {
    /// Inclusive. Positions count backwards, two to an instruction or a move.
    last_use: u32,
    definition: u32,
    pub block: u32,
    pub node: Node,
    /// The next of its node.
    next: u32,
}

impl Segment {
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.last_use <= other.definition && other.last_use <= self.definition
    }
}

/// From one register to another.
#[derive(Clone, Copy)]
pub(super) struct Copy {
    /// The segments that it reads and writes.
    pub ends: [u32; 2],
    pub frequency: f32,
}

#[derive(Default)]
pub(super) struct Graph {
    pub segments: Table<Segment>,
    /// Block b's segments run from `block_starts[b]` to the next's.
    block_starts: Table<u32>,
    pub moves: Table<Copy>,
    /// By node: its register, those that it may not have, and the first of its moves' ends.
    pub colours: Table<Reg>,
    pub forbidden: Table<Mask>,
    first_ends: Table<u32>,
    /// By twice a move's index, plus one for its destination: the next end in the same node.
    next_ends: Table<u32>,
    /// The segments of the places in the allocation, or `NONE` where there is no register.
    pub of_operands: Table<u32>,
    pub of_edits: Table<[u32; 2]>,
    pub of_claims: Table<u32>,
}

/// Goes backwards through a block.
struct Walk {
    graph: Graph,
    block: u32,
    /// Those that no node of this block may take.
    shunned: Mask,
    position: u32,
    live: Mask,
    /// By live register.
    open: [u32; COUNT],
}

fn register(place: Allocation) -> Option<Reg> {
    place.as_reg().map(number)
}

impl Graph {
    pub(super) fn build(code: &impl Function, analyses: Analyses, allocated: &Allocated) -> Self {
        let (Analyses { program, registers, .. }, output) = (analyses, &allocated.output);
        let graph = Self {
            of_operands: Table::filled(NONE, output.allocs.len()),
            of_edits: Table::filled([NONE; 2], output.edits.len()),
            of_claims: Table::filled(NONE, allocated.claims.len()),
            ..Self::default()
        };
        let mut walk = Walk { graph, block: 0, shunned: 0, position: 0, live: 0, open: [NONE; COUNT] };
        // A block's claims on registers come before those on slots.
        let claims = |block: Block| {
            let all = allocated.claim_starts[block.index()]..allocated.claim_starts[block.index() + 1];
            all.map_while(|claim| Some((claim as usize, register(allocated.claims[claim as usize].1)?)))
        };
        let (mut exits, mut edits_end) = (Table::default(), 0);
        for (block, facts) in (0..).map(Block::new).zip(program.blocks.iter()) {
            walk.graph.block_starts.push(walk.graph.segments.len() as u32);
            (walk.block, walk.shunned) =
                (block.index() as u32, if facts.is_frameless { registers.of_frame } else { 0 });
            for (claim, register) in code.block_succs(block).iter().flat_map(|&successor| claims(successor)) {
                exits.push((claim, walk.read(register, walk.position)));
            }
            edits_end +=
                output.edits[edits_end..].partition_point(|edit| (edit.0.inst().index() as u32) < facts.insts.end);
            let mut edits = output.edits[..edits_end].iter().enumerate().rev().peekable();
            let mut events =
                program.events[facts.events.start as usize..facts.events.end as usize].iter().rev().peekable();
            for inst in facts.insts.clone().rev().map(|inst| Inst::new(inst as usize)) {
                for point in [ProgPoint::after(inst), ProgPoint::before(inst)] {
                    if point == ProgPoint::before(inst) {
                        let written =
                            events.next_if(|event| event.inst as usize == inst.index()).map_or(0, |it| it.written);
                        walk.instruction(code, allocated, inst, written);
                    }
                    while let Some((index, &(_, Edit::Move { from, to }))) = edits.next_if(|(_, edit)| edit.0 == point)
                    {
                        walk.edit(index, [from, to], facts.frequency);
                    }
                }
            }
            walk.position += 1;
            for (claim, register) in claims(block) {
                walk.graph.of_claims[claim] = walk.write(register, walk.position);
            }
        }
        let mut this = walk.graph;
        this.block_starts.push(this.segments.len() as u32);
        for &(claim, segment) in exits.iter() {
            this.unite(segment, this.of_claims[claim]);
        }
        this.link();
        this
    }

    fn find(&mut self, mut segment: u32) -> Node {
        while self.node(segment) != segment {
            self.segments[segment as usize].node = self.node(self.node(segment));
            segment = self.node(segment);
        }
        segment
    }

    fn unite(&mut self, a: u32, b: u32) {
        let (a, b) = (self.find(a), self.find(b));
        self.segments[a.max(b) as usize].node = a.min(b);
    }

    /// Makes the lists of each node.
    fn link(&mut self) {
        for segment in 0..self.segments.len() as u32 {
            let node = self.find(segment);
            if node != segment {
                let next = std::mem::replace(&mut self.segments[node as usize].next, segment);
                (self.segments[segment as usize].node, self.segments[segment as usize].next) = (node, next);
                self.forbidden[node as usize] |= self.forbidden[segment as usize];
            }
        }
        self.first_ends = Table::filled(NONE, self.segments.len());
        for (segment, end) in self.moves.iter().flat_map(|one| one.ends).zip(0..) {
            let first = &mut self.first_ends[self.segments[segment as usize].node as usize];
            self.next_ends.push(std::mem::replace(first, end));
        }
    }

    pub(super) fn node(&self, segment: u32) -> Node {
        self.segments[segment as usize].node
    }

    pub(super) fn in_block(&self, block: u32) -> &[Segment] {
        &self.segments[self.block_starts[block as usize] as usize..self.block_starts[block as usize + 1] as usize]
    }

    pub(super) fn segments_of(&self, node: Node) -> impl Iterator<Item = &Segment> {
        std::iter::successors(self.segments.get(node as usize), |segment| self.segments.get(segment.next as usize))
    }

    /// The nodes that it is copied to or from, and how often.
    pub(super) fn partners(&self, node: Node) -> impl Iterator<Item = (Node, f32)> {
        let listed = |end: u32| (end != NONE).then_some(end as usize);
        let ends =
            std::iter::successors(listed(self.first_ends[node as usize]), move |&end| listed(self.next_ends[end]));
        ends.map(|end| (self.node(self.moves[end / 2].ends[1 - end % 2]), self.moves[end / 2].frequency))
    }
}

impl Walk {
    fn read(&mut self, register: Reg, position: u32) -> u32 {
        if self.live & bit(register) == 0 {
            let (graph, block) = (&mut self.graph, self.block);
            let node = graph.segments.len() as u32;
            graph.segments.push(Segment { last_use: position, definition: position, block, node, next: NONE });
            graph.colours.push(register);
            graph.forbidden.push(self.shunned);
            self.live |= bit(register);
            self.open[usize::from(register)] = node;
        }
        let segment = self.open[usize::from(register)];
        let last_use = &mut self.graph.segments[segment as usize].last_use;
        *last_use = position.min(*last_use);
        segment
    }

    fn write(&mut self, register: Reg, position: u32) -> u32 {
        let segment = self.read(register, position);
        self.graph.segments[segment as usize].definition = position;
        self.live &= !bit(register);
        segment
    }

    /// The positions at which results are written and operands read, unless they say otherwise.
    fn advance(&mut self) -> [u32; 2] {
        self.position += 2;
        [self.position - 1, self.position]
    }

    fn edit(&mut self, index: usize, [from, to]: [Allocation; 2], frequency: f32) {
        let [late, early] = self.advance();
        let to = register(to).map_or(NONE, |register| self.write(register, late));
        let ends = [register(from).map_or(NONE, |register| self.read(register, early)), to];
        self.graph.of_edits[index] = ends;
        if !ends.contains(&NONE) {
            self.graph.moves.push(Copy { ends, frequency });
        }
    }

    /// `written` has its clobbers.
    fn instruction(&mut self, code: &impl Function, allocated: &Allocated, inst: Inst, written: Mask) {
        let ([late, early], operands) = (self.advance(), code.inst_operands(inst));
        let start = allocated.output.inst_alloc_offsets[inst.index()] as usize;
        for register in members(if written == 0 { 0 } else { self.live }) {
            self.graph.forbidden[self.open[usize::from(register)] as usize] |= written;
        }
        let mut reused = 0u64;
        for kind in [OperandKind::Def, OperandKind::Use] {
            for (index, operand) in operands.iter().enumerate().filter(|own| own.1.kind() == kind) {
                let place = register(allocated.output.allocs[start + index]);
                let Some(register) = place.filter(|_| operand.as_fixed_nonallocatable().is_none()) else { continue };
                // An instruction that overwrites an operand may write any result before it has read the others.
                let outlasts_reuse = kind == OperandKind::Use && reused != 0 && reused & 1 << index.min(63) == 0;
                let position = if operand.pos() == OperandPos::Late || outlasts_reuse { late } else { early };
                let segment = match kind {
                    // Even one that nothing reads lasts to the instruction's end.
                    OperandKind::Def => {
                        self.read(register, late);
                        self.write(register, position)
                    }
                    OperandKind::Use => self.read(register, position),
                };
                self.graph.of_operands[start + index] = segment;
                self.graph.forbidden[segment as usize] |= match operand.constraint() {
                    OperandConstraint::FixedReg(_) => !0,
                    _ if position == late || kind == OperandKind::Def => written,
                    _ => 0,
                };
                if let OperandConstraint::Reuse(input) = operand.constraint() {
                    reused |= 1 << input.min(63);
                }
            }
        }
        for (index, operand) in operands.iter().enumerate().filter(|_| reused != 0) {
            if let OperandConstraint::Reuse(input) = operand.constraint() {
                self.graph.unite(self.graph.of_operands[start + index], self.graph.of_operands[start + input]);
            }
        }
    }
}
