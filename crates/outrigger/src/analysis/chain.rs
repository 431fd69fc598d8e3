//! Finds chains: which instructions are links, and which terms each tree of links sums.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, DataFlowGraph, Function, Inst, Opcode, Type, Value};

use super::index::Kinds;
use super::pattern;
use super::uses::Uses;

pub(crate) struct Chain {
    pub root: Inst,
    /// The associative operation. Subtractions belong to the chain of their addition.
    pub opcode: Opcode,
    pub ty: Type,
    /// In the order they are written, left to right.
    pub terms: Vec<Leaf>,
    /// Operands before their users, and so the root last.
    pub links: Vec<Link>,
    /// Terms on the longest path from the root.
    pub depth: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Leaf {
    pub operand: Operand,
    pub negated: bool,
    /// The link that takes it, and as which operand.
    pub link: Inst,
    pub index: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum Operand {
    Value(Value),
    /// The factors of an `fma`.
    Product(Value, Value),
}

pub(crate) struct Link {
    pub inst: Inst,
    pub operands: [Item; 2],
}

/// A term or a partial result, by its index.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Item {
    Term(u32),
    Partial(u32),
}

/// The subtraction that goes with an addition.
pub(crate) fn inverse(opcode: Opcode) -> Option<Opcode> {
    match opcode {
        Opcode::Iadd => Some(Opcode::Isub),
        Opcode::Fadd => Some(Opcode::Fsub),
        _ => None,
    }
}

pub(crate) const LINKS: Kinds = {
    use Opcode::*;
    Kinds::any(&[Iadd, Isub, Fadd, Fsub, Fma, Imul, Band, Bor, Bxor, Smin, Smax, Umin, Umax, Fmul, Fmin, Fmax])
};

/// The associative operation that `inst` is a step of. Saturating and trapping additions are not associative.
pub(crate) fn family(dfg: &DataFlowGraph, inst: Inst) -> Option<Opcode> {
    use Opcode::*;
    let family = match dfg.insts[inst].opcode() {
        Iadd | Isub => Iadd,
        Fadd | Fsub | Fma => Fadd,
        opcode @ (Imul | Band | Bor | Bxor | Smin | Smax | Umin | Umax | Fmul | Fmin | Fmax) => opcode,
        _ => return None,
    };
    Some(family)
}

/// Whether `link` is float arithmetic, which is associative only under `fast-math`.
pub(crate) fn is_float(dfg: &DataFlowGraph, link: Inst) -> bool {
    matches!(family(dfg, link), Some(Opcode::Fadd | Opcode::Fmul | Opcode::Fmin | Opcode::Fmax))
}

/// A link's accumulating operands: for an `fma`, only the addend.
fn summands(dfg: &DataFlowGraph, inst: Inst) -> &[Value] {
    let args = dfg.inst_args(inst);
    if dfg.insts[inst].opcode() == Opcode::Fma { &args[2..] } else { args }
}

#[derive(Default)]
pub(crate) struct Links {
    /// Links whose one user is the next link.
    inner: EntitySet<Inst>,
    /// Links with an inner link for an operand. Those that are not inner themselves are roots.
    outer: EntitySet<Inst>,
    blocks: EntitySet<Block>,
}

impl Links {
    /// `may_join(user, link)` decides whether a chain runs on from `link` to its only user.
    pub(crate) fn find(
        func: &Function,
        uses: &Uses,
        users: &[Inst],
        mut may_join: impl FnMut(Inst, Inst) -> bool,
    ) -> Self {
        let dfg = &func.dfg;
        let mut links = Self::default();
        for &user in users {
            if let Some((opcode, block)) = family(dfg, user).zip(func.layout.inst_block(user)) {
                for &operand in summands(dfg, user).iter().filter(|&&operand| uses.count(operand) == 1) {
                    let continues = |&link: &Inst| {
                        family(dfg, link) == Some(opcode)
                            && !dfg.value_type(operand).is_dynamic_vector()
                            && func.layout.inst_block(link) == Some(block)
                    };
                    if let Some(link) = pattern::def(dfg, operand).filter(continues)
                        && may_join(user, link)
                    {
                        links.inner.insert(link);
                        links.outer.insert(user);
                        links.blocks.insert(block);
                    }
                }
            }
        }
        links
    }

    pub(crate) fn has_chains(&self) -> bool {
        !self.blocks.is_empty()
    }

    pub(crate) fn has_chains_in(&self, block: Block) -> bool {
        self.blocks.contains(block)
    }

    /// The chain that `root` ends, if it ends one.
    pub(crate) fn chain_at(&self, func: &Function, root: Inst) -> Option<Chain> {
        if !self.outer.contains(root) || self.inner.contains(root) {
            return None;
        }
        enum Task {
            Open { leaf: Leaf, depth: u32 },
            Close(Inst),
        }
        let dfg = &func.dfg;
        let (opcode, ty) = (family(dfg, root)?, dfg.ctrl_typevar(root));
        let mut chain = Chain { root, opcode, ty, terms: Vec::new(), links: Vec::new(), depth: 0 };
        let whole = Leaf { operand: Operand::Value(dfg.first_result(root)), negated: false, link: root, index: 0 };
        let (mut steps, mut items) = (vec![Task::Open { leaf: whole, depth: 1 }], Vec::new());
        while let Some(step) = steps.pop() {
            match step {
                Task::Open { leaf, depth } => {
                    let link = match leaf.operand {
                        Operand::Value(value) => pattern::def(dfg, value),
                        Operand::Product(..) => None,
                    };
                    let Some(link) = link.filter(|&link| link == root || self.inner.contains(link)) else {
                        items.push(Item::Term(chain.terms.len() as u32));
                        chain.terms.push(leaf);
                        chain.depth = chain.depth.max(depth);
                        continue;
                    };
                    let (left, right) = match *dfg.inst_args(link) {
                        [a, b, addend] => ((Operand::Value(addend), 2), (Operand::Product(a, b), 0)),
                        ref args => ((Operand::Value(args[0]), 0), (Operand::Value(args[1]), 1)),
                    };
                    let subtracts = Some(dfg.insts[link].opcode()) == inverse(opcode);
                    let open = |(operand, index), negated| Task::Open {
                        leaf: Leaf { operand, negated, link, index },
                        depth: depth + 1,
                    };
                    steps.extend([Task::Close(link), open(right, leaf.negated ^ subtracts), open(left, leaf.negated)]);
                }
                Task::Close(inst) => {
                    let (right, left) = (items.pop()?, items.pop()?);
                    items.push(Item::Partial(chain.links.len() as u32));
                    chain.links.push(Link { inst, operands: [left, right] });
                }
            }
        }
        Some(chain)
    }
}
