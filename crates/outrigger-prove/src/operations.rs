//! What the instructions without effects compute.

use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{DataFlowGraph, Endianness, Inst, InstructionData, Opcode, Type};

use crate::terms::{Binary, Precision, Term, Terms, ones};

impl Terms {
    pub(crate) fn width(&self, ty: Type) -> u32 {
        ty.bytes() * self.byte_bits()
    }

    /// A narrow byte keeps the top bit and the bottom bit, so that masks and edge values stay such.
    fn literal(&mut self, ty: Type, bytes: &[u8]) -> Term {
        let narrow = self.precision == Precision::Narrow;
        let bytes =
            bytes[..ty.bytes() as usize].iter().map(|&byte| if narrow { byte >> 7 << 1 | byte & 1 } else { byte });
        let parts: Vec<Term> = bytes.map(|byte| self.constant(self.byte_bits(), byte.into())).collect();
        self.concat(&parts)
    }

    /// The results of `inst`. `None` for an instruction that is not modelled.
    pub(crate) fn operation(&mut self, dfg: &DataFlowGraph, inst: Inst, args: &[Term]) -> Option<Vec<Term>> {
        let (data, ty) = (dfg.insts[inst], dfg.value_type(*dfg.inst_results(inst).first()?));
        let from = dfg.inst_args(inst).first().map_or(ty, |&operand| dfg.value_type(operand));
        let (bits, lane, from_lane) = (self.width(ty), self.width(ty.lane_type()), self.width(from.lane_type()));
        let result = match (data.opcode(), data) {
            (Iconst, InstructionData::UnaryImm { imm, .. }) => self.literal(ty, &imm.bits().to_le_bytes()),
            (_, InstructionData::UnaryIeee32 { imm, .. }) => self.literal(ty, &imm.bits().to_le_bytes()),
            (_, InstructionData::UnaryIeee64 { imm, .. }) => self.literal(ty, &imm.bits().to_le_bytes()),
            (_, InstructionData::UnaryConst { constant_handle, .. }) => {
                self.literal(ty, dfg.constants.get(constant_handle).as_slice())
            }
            (Bitcast, _) if ty.lane_count() == from.lane_count() => args[0],
            (Bitcast, InstructionData::LoadNoOffset { flags, .. }) => {
                (dfg.mem_flags[flags].explicit_endianness() == Some(Endianness::Little)).then_some(args[0])?
            }
            (opcode @ (Uextend | Sextend | Ireduce | ScalarToVector), _) => {
                self.resize(opcode == Sextend, args[0], bits)
            }
            (Iconcat, _) => self.concat(args),
            (Isplit, _) => return Some(self.split(args[0], bits)),
            (Select | SelectSpectreGuard, _) => {
                let condition = self.is_nonzero(args[0]);
                self.select(condition, args[1], args[2])
            }
            (Bswap, _) => {
                let bytes: Vec<Term> = self.split(args[0], self.byte_bits()).into_iter().rev().collect();
                self.concat(&bytes)
            }
            (Splat, _) => self.concat(&vec![args[0]; ty.lane_count() as usize]),
            (Extractlane, InstructionData::BinaryImm8 { imm, .. }) => {
                self.extract(args[0], u32::from(imm) * bits, bits)
            }
            (Insertlane, InstructionData::TernaryImm8 { imm, .. }) => {
                let mut lanes = self.split(args[0], lane);
                lanes[usize::from(imm)] = args[1];
                self.concat(&lanes)
            }
            (_, InstructionData::Shuffle { imm, .. }) => {
                let bytes = [args[0], args[1]].map(|source| self.split(source, lane)).concat();
                let chosen = dfg.immediates[imm].iter().map(|&index| bytes.get(usize::from(index)).copied());
                self.concat(&chosen.collect::<Option<Vec<_>>>()?)
            }
            (opcode @ (Swizzle | X86Pshufb), _) if self.precision != Precision::Narrow => {
                let read =
                    self.like(args[1], if opcode == Swizzle { u128::MAX } else { u128::from_le_bytes([0x8f; 16]) });
                let indices = self.binary(Binary::And, args[1], read);
                let (bytes, indices) = (self.split(args[0], lane), self.split(indices, lane));
                let chosen: Vec<Term> = indices.into_iter().map(|index| self.look_up(&bytes, index)).collect();
                self.concat(&chosen)
            }
            (opcode @ (UwidenLow | UwidenHigh | SwidenLow | SwidenHigh), _) => {
                let start = if matches!(opcode, UwidenHigh | SwidenHigh) { bits / 2 } else { 0 };
                let half = self.extract(args[0], start, bits / 2);
                self.widen(matches!(opcode, SwidenLow | SwidenHigh), half, from_lane)
            }
            (opcode @ (Snarrow | Unarrow), _) => {
                let wide = [args[0], args[1]].map(|source| self.split(source, from_lane)).concat();
                let lanes: Vec<Term> =
                    wide.into_iter().map(|wide| self.saturate(opcode == Snarrow, wide, lane)).collect();
                self.concat(&lanes)
            }
            (X86Pmaddubsw, _) => {
                let [signed, unsigned] = [args[0], args[1]].map(|source| self.split(source, from_lane));
                let mut products = Vec::new();
                for (a, b) in signed.into_iter().zip(unsigned) {
                    let (a, b) = (self.resize(true, a, 2 * lane), self.resize(false, b, 2 * lane));
                    products.push(self.multiply(a, b));
                }
                let mut sums = Vec::new();
                for pair in products.chunks(2) {
                    let sum = self.binary(Binary::Add, pair[0], pair[1]);
                    sums.push(self.saturate(true, sum, lane));
                }
                self.concat(&sums)
            }
            (IaddPairwise, _) => {
                let lanes = [args[0], args[1]].map(|source| self.split(source, lane)).concat();
                let sums: Vec<Term> = lanes.chunks(2).map(|pair| self.binary(Binary::Add, pair[0], pair[1])).collect();
                self.concat(&sums)
            }
            (opcode @ (UaddOverflow | UsubOverflow | UaddOverflowCin | UsubOverflowBin), _) if bits < 128 => {
                let name = if matches!(opcode, UaddOverflow | UaddOverflowCin) { Binary::Add } else { Binary::Sub };
                let carry = args.get(2).map(|&carry| self.is_nonzero(carry));
                let terms: Vec<Term> =
                    args[..2].iter().copied().chain(carry).map(|term| self.resize(false, term, bits + 1)).collect();
                let whole = terms.into_iter().reduce(|total, term| self.binary(name, total, term))?;
                let carry = self.extract(whole, bits, 1);
                return Some(vec![self.extract(whole, 0, bits), self.resize(false, carry, self.byte_bits())]);
            }
            _ if ty.lane_count() == from.lane_count() && !args.is_empty() && dfg.inst_results(inst).len() == 1 => {
                let is_vector = |index: usize| dfg.value_type(dfg.inst_args(inst)[index]).is_vector();
                let lanes = (0..ty.lane_count()).map(|number| {
                    let operand = |(index, &arg): (usize, &Term)| match is_vector(index) {
                        true => self.extract(arg, number * from_lane, from_lane),
                        false => arg,
                    };
                    let operands: Vec<Term> = args.iter().enumerate().map(operand).collect();
                    self.lane(dfg, inst, &operands, lane)
                });
                let lanes = lanes.collect::<Option<Vec<_>>>()?;
                self.concat(&lanes)
            }
            _ => return None,
        };
        Some(vec![result])
    }

    fn lane(&mut self, dfg: &DataFlowGraph, inst: Inst, args: &[Term], bits: u32) -> Option<Term> {
        let (data, a, b) = (dfg.insts[inst], args[0], args[args.len().min(2) - 1]);
        let (opcode, zero) = (data.opcode(), self.like(a, 0));
        Some(match opcode {
            Iadd => self.binary(Binary::Add, a, b),
            Isub => self.binary(Binary::Sub, a, b),
            Band => self.binary(Binary::And, a, b),
            Bor => self.binary(Binary::Or, a, b),
            Bxor => self.binary(Binary::Xor, a, b),
            Bnot => self.not(a),
            Ineg => self.binary(Binary::Sub, zero, a),
            Iabs => {
                let (is_negative, negated) = (self.less(true, a, zero), self.binary(Binary::Sub, zero, a));
                self.select(is_negative, negated, a)
            }
            Imul => self.multiply(a, b),
            Umulhi | Smulhi if bits <= 64 => self.high_product(opcode == Smulhi, a, b),
            Umin | Umax | Smin | Smax => {
                self.sorted(matches!(opcode, Smin | Smax), a, b)[usize::from(matches!(opcode, Umax | Smax))]
            }
            Bitselect => {
                let (clear, set) = (self.not(a), self.binary(Binary::And, a, b));
                let other = self.binary(Binary::And, clear, args[2]);
                self.binary(Binary::Or, set, other)
            }
            Ishl | Ushr | Sshr | Rotl | Rotr => self.shift(dfg, inst, a, b),
            UaddSat | UsubSat | SaddSat | SsubSat | AvgRound if bits <= 64 => {
                let signed = matches!(opcode, SaddSat | SsubSat);
                let [a, b] = [a, b].map(|narrow| self.resize(signed, narrow, bits + 2));
                let exact =
                    self.binary(if matches!(opcode, UsubSat | SsubSat) { Binary::Sub } else { Binary::Add }, a, b);
                let rounded = self.offset(exact, 1);
                if opcode == AvgRound { self.extract(rounded, 1, bits) } else { self.saturate(signed, exact, bits) }
            }
            Icmp => {
                let holds = self.compare(data.cond_code()?, a, b);
                self.resize(dfg.value_type(dfg.first_result(inst)).is_vector(), holds, bits)
            }
            Bmask => {
                let holds = self.is_nonzero(a);
                self.resize(true, holds, bits)
            }
            Fadd | Fmul | Fmin | Fmax | Fcmp | Fsub | Fdiv | Fneg | Fabs | Sqrt | Fma | Popcnt => {
                let is_symmetric = matches!(data.fp_cond_code(), Some(FloatCC::Equal | FloatCC::NotEqual));
                let commutes = is_symmetric || matches!(opcode, Fadd | Fmul | Fmin | Fmax);
                let args = if commutes { self.sorted(false, a, b).into() } else { args.to_vec() };
                let ty = dfg.value_type(dfg.first_result(inst));
                self.is_loose = true;
                self.function(&format!("{opcode} {:?} {ty}", data.fp_cond_code()), &args, bits)
            }
            _ => return None,
        })
    }

    fn compare(&mut self, code: IntCC, a: Term, b: Term) -> Term {
        use IntCC::*;
        let signed = code != code.unsigned();
        let (holds, is_inverted) = match code.unsigned() {
            Equal | NotEqual => (self.equal(a, b), code == NotEqual),
            unsigned @ (UnsignedLessThan | UnsignedGreaterThanOrEqual) => {
                (self.less(signed, a, b), unsigned != UnsignedLessThan)
            }
            unsigned => (self.less(signed, b, a), unsigned != UnsignedGreaterThan),
        };
        if is_inverted { self.not(holds) } else { holds }
    }

    fn shift(&mut self, dfg: &DataFlowGraph, inst: Inst, value: Term, amount: Term) -> Term {
        let (opcode, bits) = (dfg.insts[inst].opcode(), self.bits(value));
        let written = dfg.value_def(dfg.inst_args(inst)[1]).inst().map(|def| dfg.insts[def]);
        let amount = match written {
            // Whole bytes stay whole, and a part of one stays a part.
            Some(InstructionData::UnaryImm { opcode: Opcode::Iconst, imm }) if self.precision == Precision::Narrow => {
                self.like(value, (imm.bits() as u128 / 8 * 2 + u128::from(imm.bits() % 8 != 0)) % u128::from(bits))
            }
            _ => {
                let low = self.resize(false, amount, bits.ilog2());
                self.resize(false, low, bits)
            }
        };
        let name = match opcode {
            Ishl | Rotl => Binary::Shl,
            Sshr => Binary::Ashr,
            _ => Binary::Lshr,
        };
        let shifted = self.binary(name, value, amount);
        if !matches!(opcode, Rotl | Rotr) {
            return shifted;
        }
        let whole = self.like(value, bits.into());
        let rest = self.binary(Binary::Sub, whole, amount);
        let wrapped = self.binary(if opcode == Rotl { Binary::Lshr } else { Binary::Shl }, value, rest);
        self.binary(Binary::Or, shifted, wrapped)
    }

    /// A signed `wide` brought within the range of `bits` bits, signed or not.
    fn saturate(&mut self, signed: bool, wide: Term, bits: u32) -> Term {
        let most = ones(bits) >> u32::from(signed);
        let (least, most) = (self.like(wide, if signed { !most } else { 0 }), self.like(wide, most));
        let [_, raised] = self.sorted(true, wide, least);
        let [clamped, _] = self.sorted(true, raised, most);
        self.extract(clamped, 0, bits)
    }

    pub(crate) fn widen(&mut self, signed: bool, vector: Term, lane: u32) -> Term {
        let lanes: Vec<Term> =
            self.split(vector, lane).into_iter().map(|narrow| self.resize(signed, narrow, 2 * lane)).collect();
        self.concat(&lanes)
    }

    fn look_up(&mut self, bytes: &[Term], index: Term) -> Term {
        let zero = self.like(index, 0);
        bytes.iter().zip(0..).fold(zero, |otherwise, (&byte, position)| {
            let position = self.like(index, position);
            let is_chosen = self.equal(index, position);
            self.select(is_chosen, byte, otherwise)
        })
    }
}
