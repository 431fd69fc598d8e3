//! How a value that a loop carries depends on what it was a turn before.

use std::collections::HashMap;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Opcode, Type, Value, types};

use super::choices::Choice;
use super::compared_floats::Replaces;
use super::graph::{Graph, Id, Op, Range, View};
use super::positions::Position;

/// Caps the terms that one turn joins to an accumulator.
const MAX_TERMS: usize = 64;

/// Caps the power of an invariant that one turn multiplies by.
const MAX_POWER: u32 = 4;

/// With whether it is subtracted.
pub(super) type Contribution = (Id, bool);

/// `next = op(param, terms)`, where no term depends on anything that is carried.
pub(super) struct Reduction {
    /// Of the parameter.
    pub index: usize,
    pub ty: Type,
    pub op: Op,
    pub terms: Vec<Contribution>,
    /// The bits of the parameter that are joined. The terms of a minimum or a maximum fit them.
    pub view: View,
    pub purpose: Purpose,
}

/// What the parameter gets from the joined terms.
#[derive(Clone)]
pub(super) enum Purpose {
    /// Just those.
    Value,
    /// Nothing: they bound the terms of a sum that must not overflow.
    Magnitude {
        is_signed: bool,
    },
    Position(Position),
    Choice(Choice),
    Compared(Replaces),
    /// Nothing, but they must be zero, or else the original loop starts again.
    Absence,
}

impl Reduction {
    pub(super) fn of(graph: &mut Graph, index: usize, next: Id, ty: Type) -> Option<Self> {
        let own = 1 << index;
        if graph[next].carried != own || ty.is_vector() || ty.bits() > 64 {
            return None;
        }
        let links = Vec::from_iter(graph.reach([next]).into_iter().filter(|&id| graph[id].carried == own));
        let mut joins = links.iter().filter(|&&id| narrowing(graph, id).is_none());
        let op = joins.find_map(|&id| match graph[id].op {
            Op::Sub => Some(Op::Add),
            Op::Float(Opcode::Fsub, ty) => Some(Op::Float(Opcode::Fadd, ty)),
            ref op @ (Op::Add
            | Op::Mul
            | Op::And
            | Op::Or
            | Op::Xor
            | Op::Min
            | Op::Max
            | Op::Float(Opcode::Fadd | Opcode::Fmul | Opcode::Fmin | Opcode::Fmax, _)) => Some(op.clone()),
            _ => None,
        })?;
        let is_ordered = matches!(op, Op::Min | Op::Max);
        let mut views = links.iter().filter_map(|&id| Some(narrowing(graph, id)?.0));
        let view = match is_ordered {
            true => views.find(|view| view.bits > 1),
            // The low bits of such a join depend on no others, so a turn must only end with no more than those.
            false => match views.map(|view| view.bits).min().filter(|&bits| bits < ty.bits()) {
                Some(bits) => {
                    let both = [false, bits > 1].map(|is_signed| View { bits, is_signed });
                    Some(both.into_iter().find(|&view| graph[next].range.fits(view) && ty.is_int())?)
                }
                None => None,
            },
        };
        let view = view.unwrap_or(View { bits: ty.bits(), is_signed: false });
        let is_of_its_type = if let Op::Float(_, own) = op { own == ty } else { ty.is_int() };
        let mut this = Some(Self { index, ty, op, terms: Vec::new(), view, purpose: Purpose::Value })
            .filter(|_| is_of_its_type && view.bits <= ty.bits())?;
        let mut terms = HashMap::<Id, Vec<Contribution>>::new();
        for id in links {
            let (op, operands) = (graph[id].op.clone(), graph[id].operands.clone());
            let is_narrowed = is_ordered && view.bits < ty.bits() && op != Op::Wrap(view);
            if is_narrowed && operands.iter().any(|&operand| graph[operand].op == Op::Carried(index)) {
                return None;
            }
            let is_subtraction = [(Op::Sub, Op::Add), (Op::Float(Opcode::Fsub, ty), Op::Float(Opcode::Fadd, ty))]
                .contains(&(op.clone(), this.op.clone()));
            let joined = match (&op, &operands[..]) {
                (Op::Carried(_), _) => Vec::new(),
                _ if let Some((own, link)) = narrowing(graph, id) => {
                    terms.get(&link).filter(|_| own == view || !is_ordered)?.clone()
                }
                // With no term, a NaN would be passed on as it is.
                (Op::Select, _) if this.is_float_extreme() => return None,
                (Op::Select, &[mask, a, b]) if graph[mask].carried == 0 => {
                    this.choose(graph, mask, terms.get(&a)?, terms.get(&b)?)
                }
                (_, &[a, b]) if op == this.op || is_subtraction => {
                    let (link, term) = if graph[b].carried == 0 || is_subtraction { (a, b) } else { (b, a) };
                    let is_term = graph[term].carried == 0 && (!is_ordered || graph[term].range.fits(view));
                    [&terms.get(&link).filter(|_| is_term)?[..], &this.flatten(graph, (term, is_subtraction))].concat()
                }
                _ => return None,
            };
            terms.insert(id, Some(joined).filter(|joined| joined.len() <= MAX_TERMS)?);
        }
        this.terms = terms.remove(&next).filter(|terms| !terms.is_empty())?;
        Some(this)
    }

    /// Counts the opposite of each comparison that takes a second instruction, and gives what each element then adds.
    pub(super) fn count_opposites(&mut self, graph: &mut Graph) -> i64 {
        let mut added = 0;
        for (term, is_negated) in self.terms.iter_mut().filter(|_| self.op == Op::Add) {
            let Some(mask) = graph.mask_of(*term) else { continue };
            let opposite = match (&graph[mask].op, &graph[mask].operands[..]) {
                (Op::Compare(IntCC::NotEqual), &[a, b]) => graph.node(Op::Compare(IntCC::Equal), &[a, b]),
                (Op::Compare(IntCC::SignedLessThanOrEqual), &[a, b]) => {
                    graph.node(Op::Compare(IntCC::SignedLessThan), &[b, a])
                }
                _ => continue,
            };
            added += if *is_negated { -1 } else { 1 };
            (*term, *is_negated) = (graph.flag(opposite), !*is_negated);
        }
        added
    }

    /// These give the same in any order, but for the bits of a NaN.
    pub(super) fn is_float_extreme(&self) -> bool {
        matches!(self.op, Op::Float(Opcode::Fmin | Opcode::Fmax, _))
    }

    /// The terms of a term that is itself joined in the same way.
    fn flatten(&self, graph: &Graph, term: Contribution) -> Vec<Contribution> {
        let (mut terms, mut pending) = (Vec::new(), vec![term]);
        while let Some((id, is_negated)) = pending.pop() {
            let fit = |parts: &[Id; 2]| {
                !matches!(self.op, Op::Min | Op::Max) || parts.iter().all(|&part| graph[part].range.fits(self.view))
            };
            // Each flag of a sum becomes its mask, so a difference of two is taken apart as well.
            let are_flags =
                |parts: &[Id; 2]| self.op == Op::Add && parts.iter().all(|&part| graph.mask_of(part).is_some());
            let parts = graph.operands(id, &self.op).filter(fit).or(graph.operands(id, &Op::Sub).filter(are_flags));
            match parts.filter(|_| terms.len() + pending.len() < MAX_TERMS) {
                Some([a, b]) => pending.extend([(a, is_negated), (b, is_negated != (graph[id].op == Op::Sub))]),
                None => terms.push((id, is_negated)),
            }
        }
        terms
    }

    /// The terms that both ways have, and one more that chooses between the rest.
    fn choose(&self, graph: &mut Graph, mask: Id, a: &[Contribution], b: &[Contribution]) -> Vec<Contribution> {
        let shared = a.iter().zip(b).take_while(|(a, b)| a == b).count();
        let [a_rest, b_rest] = [a, b].map(|terms| {
            let identity = graph.constant(self.identity());
            let joined = terms[shared..].iter().fold(None, |total, &(term, is_negated)| {
                let inverse = if self.op == Op::Add { Op::Sub } else { Op::Float(Opcode::Fsub, self.ty) };
                Some(match (total, is_negated) {
                    (None, false) => term,
                    (Some(total), false) => graph.node(self.op.clone(), &[total, term]),
                    (total, true) => graph.node(inverse, &[total.unwrap_or(identity), term]),
                })
            });
            joined.unwrap_or(identity)
        });
        // The terms of an extreme must be exact.
        let chosen = match self.op {
            Op::Min | Op::Max | Op::Float(..) => graph.node(Op::Select, &[mask, a_rest, b_rest]),
            _ => graph.select_by_mask(mask, [a_rest, b_rest], self.ty.bits()),
        };
        [&a[..shared], &[(chosen, false)]].concat()
    }

    /// What changes nothing when it is joined.
    pub(super) fn identity(&self) -> i128 {
        match self.op {
            Op::Mul => 1,
            Op::And => -1,
            Op::Min => Range::of(self.view).1,
            Op::Max => Range::of(self.view).0,
            Op::Float(Opcode::Fadd, ty) => 1 << (ty.bits() - 1),
            Op::Float(opcode, ty) => {
                let number = match opcode {
                    Opcode::Fmin => f32::INFINITY,
                    Opcode::Fmax => f32::NEG_INFINITY,
                    _ => 1.0,
                };
                if ty == types::F32 { number.to_bits().into() } else { f64::from(number).to_bits().into() }
            }
            _ => 0,
        }
    }

    /// What joins two accumulators, of which a minimum or a maximum may be signed.
    pub(super) fn opcode(&self, is_signed: bool) -> Opcode {
        match self.op {
            Op::Mul => Opcode::Imul,
            Op::And => Opcode::Band,
            Op::Or => Opcode::Bor,
            Op::Xor => Opcode::Bxor,
            Op::Min => [Opcode::Umin, Opcode::Smin][usize::from(is_signed)],
            Op::Max => [Opcode::Umax, Opcode::Smax][usize::from(is_signed)],
            Op::Float(opcode, _) => opcode,
            _ => Opcode::Iadd,
        }
    }
}

/// The low bits that `id` keeps, and of what. A boolean is cut to one.
fn narrowing(graph: &Graph, id: Id) -> Option<(View, Id)> {
    match graph[id].op {
        Op::Wrap(view) => Some((view, graph[id].operands[0])),
        _ => {
            let (whole, _) = graph.with_constant(id, &Op::And).filter(|&(_, mask)| mask == 1)?;
            Some((View { bits: 1, is_signed: false }, whole))
        }
    }
}

/// `constant * invariant^power`.
#[derive(Clone, Copy)]
pub(super) struct Multiplier {
    pub constant: i64,
    pub invariant: Option<(Value, u32)>,
}

impl Multiplier {
    /// The one for which `next = multiplier * param + rest`, as in a polynomial hash or Horner's rule.
    pub(super) fn of(graph: &Graph, index: usize, next: Id, ty: Type) -> Option<Self> {
        let own = Some(1 << index).filter(|&own| graph[next].carried == own && ty.is_int() && ty.bits() <= 64)?;
        let mut found = HashMap::<Id, Self>::new();
        for id in graph.reach([next]).into_iter().filter(|&id| graph[id].carried == own) {
            let of = |position: usize| found.get(&graph[id].operands[position]).copied();
            let scaled = |it: Self, by: i64| Self { constant: it.constant.wrapping_mul(by), ..it };
            let multiplier = match graph[id].op {
                Op::Carried(_) => Self { constant: 1, invariant: None },
                Op::Wrap(view) if view.bits >= ty.bits() => of(0)?,
                Op::Shl(by) => scaled(of(0)?, 1 << by),
                Op::Add | Op::Sub => {
                    match (of(0), of(1).map(|it| scaled(it, if graph[id].op == Op::Sub { -1 } else { 1 }))) {
                        (Some(a), Some(b)) if a.invariant == b.invariant => {
                            Self { constant: a.constant.wrapping_add(b.constant), ..a }
                        }
                        (a, b) => a.xor(b)?,
                    }
                }
                Op::Mul => {
                    let (link, factor) = (of(0).xor(of(1))?, graph[id].operands[usize::from(of(0).is_some())]);
                    match (&graph[factor].op, link.invariant) {
                        (&Op::Constant(by), _) => scaled(link, by as i64),
                        (&Op::Invariant(value), None) => Self { invariant: Some((value, 1)), ..link },
                        (&Op::Invariant(value), Some((same, power))) if value == same && power < MAX_POWER => {
                            Self { invariant: Some((value, power + 1)), ..link }
                        }
                        _ => return None,
                    }
                }
                _ => return None,
            };
            found.insert(id, multiplier);
        }
        found.remove(&next)
    }
}
