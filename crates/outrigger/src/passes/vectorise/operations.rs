//! Turns scalar arithmetic into nodes of a graph, and gives each idiom one spelling.

use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::{DataFlowGraph, Inst, InstructionData, Opcode, Type, Value, types};
use smallvec::SmallVec;

use super::graph::{Graph, Id, Op, Range, View};
use crate::model::target::Target;

/// The width of a scalar that fits a lane.
pub(super) fn lane_bits(dfg: &DataFlowGraph, value: Value) -> Option<u32> {
    let ty = dfg.value_type(value);
    matches!(ty, types::I8 | types::I16 | types::I32 | types::I64 | types::F32 | types::F64).then_some(ty.bits())
}

/// Whether it reads its operands, or what it loads, as signed numbers.
pub(super) fn is_signed(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(opcode, Sextend | Sshr | Smulhi | Smin | Smax | Iabs | Sload8 | Sload16 | Sload32)
}

impl Graph {
    /// The node for an instruction with one result, if that has a vector form. `operands` are the nodes for its own.
    pub(super) fn operation(
        &mut self,
        dfg: &DataFlowGraph,
        target: &Target,
        inst: Inst,
        operands: &[Id],
    ) -> Option<Id> {
        use Opcode::*;
        let data = dfg.insts[inst];
        let (result, opcode) = (dfg.first_result(inst), data.opcode());
        let (bits, ty) = (lane_bits(dfg, result)?, dfg.value_type(result));
        let operand_bits: SmallVec<[u32; 3]> =
            dfg.inst_args(inst).iter().map(|&value| lane_bits(dfg, value)).collect::<Option<_>>()?;
        let exact = |graph: &mut Graph, index: usize| {
            graph.exact(operands[index], View { bits: operand_bits[index], is_signed: is_signed(opcode) })
        };
        let amount = |graph: &Graph| Some(graph.as_constant(operands[1])?.rem_euclid(bits.into()) as u32);
        let (op, operands): (Op, SmallVec<[Id; 3]>) = match opcode {
            Ireduce | Bitcast => return Some(operands[0]),
            Uextend | Sextend => return Some(exact(self, 0)),
            Iadd => (Op::Add, operands.into()),
            Isub => (Op::Sub, operands.into()),
            Imul => (Op::Mul, operands.into()),
            Ineg => (Op::Sub, [self.constant(0), operands[0]][..].into()),
            Bnot => (Op::Xor, [self.constant(-1), operands[0]][..].into()),
            Band => (Op::And, operands.into()),
            Bor => (Op::Or, operands.into()),
            Bxor => (Op::Xor, operands.into()),
            Ishl => (Op::Shl(amount(self)?), operands[..1].into()),
            Ushr | Sshr => {
                let (by, shifted) = (amount(self)?, exact(self, 0));
                return Some(self.shifted_right(shifted, by));
            }
            Umulhi | Smulhi if bits < 64 => {
                let factors = [exact(self, 0), exact(self, 1)];
                let product = self.node(Op::Mul, &factors);
                return Some(self.shifted_right(product, bits));
            }
            Bmask => return Some(self.mask_where_not_zero(operands[0], operand_bits[0])),
            Smin | Umin => (Op::Min, [exact(self, 0), exact(self, 1)][..].into()),
            Smax | Umax => (Op::Max, [exact(self, 0), exact(self, 1)][..].into()),
            Iabs => return Some(self.absolute(operands[0], bits)),
            Select => return Some(self.select((operands[0], operand_bits[0]), [operands[1], operands[2]], bits)),
            Icmp | Fcmp => {
                let mask = match data {
                    InstructionData::FloatCompare { cond, args, .. } => {
                        self.compare_floats(cond, [operands[0], operands[1]], dfg.value_type(args[0]))?
                    }
                    _ => self.compare(data.cond_code()?, [operands[0], operands[1]], operand_bits[0]),
                };
                return Some(self.flag(mask));
            }
            Fadd | Fsub | Fmul | Fdiv | Sqrt | Fneg | Fabs | Fmin | Fmax | Ceil | Floor | Trunc | Nearest => {
                (Op::Float(opcode, ty), operands.into())
            }
            Fma if target.fma => (Op::Float(opcode, ty), operands.into()),
            FcvtFromSint | FcvtFromUint if bits == 32 => {
                let whole = self.exact(operands[0], View { bits: operand_bits[0], is_signed: opcode == FcvtFromSint });
                let fits = self[whole].range.fits(View { bits, is_signed: true });
                (Op::Float(FcvtFromSint, ty), [Some(whole).filter(|_| fits)?][..].into())
            }
            FcvtToSintSat if (operand_bits[0], bits) == (32, 32) => (Op::Float(opcode, types::F32), operands.into()),
            _ => return None,
        };
        Some(self.idiom(&op, &operands, bits).unwrap_or_else(|| self.node(op, &operands)))
    }

    fn idiom(&mut self, op: &Op, operands: &[Id], bits: u32) -> Option<Id> {
        let (graph, &[a, b]) = (&*self, operands) else { return None };
        let orders = [(a, b), (b, a)];
        let is_sign = |sign: Id, of: Id| {
            graph.operands(sign, &Op::Shr(bits - 1)).is_some_and(|[x]| {
                graph.bare(x, bits) == graph.bare(of, bits) && graph[x].range.fits(View { bits, is_signed: true })
            })
        };
        let beside_sign = |node: Id, op: &Op, sign: Id| {
            let [x, y] = graph.operands(node, op)?;
            [(x, y), (y, x)].into_iter().find(|&(x, other)| other == sign && is_sign(sign, x)).map(|pair| pair.0)
        };
        let absolute = match op {
            Op::Sub => beside_sign(a, &Op::Xor, b),
            Op::Xor => orders.into_iter().find_map(|(sum, sign)| beside_sign(sum, &Op::Add, sign)),
            Op::Max if graph[a].range.union(graph[b].range).0 < 0 => {
                orders.into_iter().find(|&(x, y)| self.is_negation(x, y, bits)).map(|pair| pair.0)
            }
            _ => None,
        };
        if let Some(of) = absolute {
            return Some(self.absolute(of, bits));
        }
        if *op == Op::Add {
            let is_zero = |graph: &Graph, id: Id| graph.as_constant(id) == Some(0);
            return orders
                .into_iter()
                .find_map(|(a, b)| if is_zero(self, b) { Some(a) } else { self.with_top_bit(a, b) });
        }
        if let (Op::And | Op::Or | Op::Xor, Some((a, b))) = (op, self.mask_of(a).zip(self.mask_of(b))) {
            let mask = self.node(op.clone(), &[a, b]);
            return Some(self.flag(mask));
        }
        let (value, bits) = orders.into_iter().filter(|_| *op == Op::And).find_map(|(value, mask)| {
            Some((value, [8, 16, 32].into_iter().find(|bits| graph.as_constant(mask) == Some((1 << bits) - 1))?))
        })?;
        Some(self.exact(value, View { bits, is_signed: false }))
    }

    /// Whether `negated` is `0 - value`, or the same difference the other way round.
    pub(super) fn is_negation(&self, value: Id, negated: Id, bits: u32) -> bool {
        let difference = |id| {
            let sides: [Id; 2] = self.operands(self.bare(id, bits), &Op::Sub)?;
            Some(sides.map(|side| self.bare(side, bits)))
        };
        difference(negated).is_some_and(|[a, b]| {
            (self.as_constant(a) == Some(0) && b == self.bare(value, bits)) || difference(value) == Some([b, a])
        })
    }

    pub(super) fn absolute(&mut self, value: Id, bits: u32) -> Id {
        let (value, zero) = (self.exact(value, View { bits, is_signed: true }), self.constant(0));
        let has_common_view = |sides: &[Id; 2]| self[sides[0]].range.union(self[sides[1]].range).view().is_some();
        let sides = self.operands(value, &Op::Sub).filter(has_common_view).unwrap_or([value, zero]);
        self.node(Op::Distance, &sides)
    }

    pub(super) fn compare(&mut self, condition: IntCC, sides: [Id; 2], bits: u32) -> Id {
        use IntCC::*;
        // A flag's comparison with zero is its mask, or the opposite.
        if let (Equal | NotEqual, Some(mask), Some(0)) = (condition, self.mask_of(sides[0]), self.as_constant(sides[1]))
        {
            let all = self.constant(-1);
            return if condition == Equal { self.node(Op::Xor, &[mask, all]) } else { mask };
        }
        if matches!(condition, Equal | NotEqual)
            && let Some(mask) = self.divisibility(condition, sides, bits)
        {
            return mask;
        }
        let is_signed = match condition {
            Equal | NotEqual => {
                !sides.iter().all(|&side| {
                    self.as_constant(side).is_some() || self[side].range.fits(View { bits, is_signed: false })
                }) || sides.iter().all(|&side| self[side].range.fits(View { bits, is_signed: true }))
            }
            _ => condition != condition.unsigned(),
        };
        let [a, b] = sides.map(|side| self.exact(side, View { bits, is_signed }));
        match condition.unsigned() {
            Equal | NotEqual => self.node(Op::Compare(condition), &[a, b]),
            UnsignedLessThan => self.node(Op::Compare(SignedLessThan), &[a, b]),
            UnsignedGreaterThan => self.node(Op::Compare(SignedLessThan), &[b, a]),
            UnsignedLessThanOrEqual => self.node(Op::Compare(SignedLessThanOrEqual), &[a, b]),
            _ => self.node(Op::Compare(SignedLessThanOrEqual), &[b, a]),
        }
    }

    /// Both targets compare vectors of floats only in the six plain ways.
    fn compare_floats(&mut self, condition: FloatCC, [a, b]: [Id; 2], ty: Type) -> Option<Id> {
        use FloatCC::*;
        let is_plain =
            |own| matches!(own, Equal | NotEqual | LessThan | LessThanOrEqual | GreaterThan | GreaterThanOrEqual);
        Some(match condition {
            _ if is_plain(condition) => self.node(Op::FloatCompare(condition, ty), &[a, b]),
            _ if is_plain(condition.complement()) => {
                let sides = [self.node(Op::FloatCompare(condition.complement(), ty), &[a, b]), self.constant(-1)];
                self.node(Op::Xor, &sides)
            }
            Ordered | Unordered => {
                let (each, join) = if condition == Ordered { (Equal, Op::And) } else { (NotEqual, Op::Or) };
                let sides = [a, b].map(|side| self.node(Op::FloatCompare(each, ty), &[side, side]));
                self.node(join, &sides)
            }
            _ => return None,
        })
    }

    /// 1 where `mask` is -1.
    pub(super) fn flag(&mut self, mask: Id) -> Id {
        let tested = self.beside_zero(mask).filter(|_| self[mask].op == Op::Compare(IntCC::NotEqual));
        if let Some(bit) = tested.filter(|&tested| self[tested].range == Range(0, 1)) {
            return bit;
        }
        let zero = self.constant(0);
        self.node(Op::Sub, &[zero, mask])
    }

    pub(super) fn mask_of(&self, flag: Id) -> Option<Id> {
        let [zero, mask] = self.operands(flag, &Op::Sub)?;
        (self.as_constant(zero) == Some(0) && self[mask].range == Range(-1, 0)).then_some(mask)
    }

    /// -1 where a value of that width is not zero.
    pub(super) fn mask_where_not_zero(&mut self, condition: Id, bits: u32) -> Id {
        let zero = self.constant(0);
        self.mask_of(condition).unwrap_or_else(|| self.compare(IntCC::NotEqual, [condition, zero], bits))
    }
}
