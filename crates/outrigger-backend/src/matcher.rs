//! The idioms that both targets' selectors look for.
//!
//! A cast between vectors is free, and wasm casts at every local, so each matcher sees through casts. The values that
//! it gives may therefore have another type than the instruction that reads them.

use cranelift_codegen::ir::{DataFlowGraph, Function, Inst, Opcode, Type, Value, types};
use outrigger_ir::pattern;
use outrigger_ir::uses::Uses;

#[derive(Clone, Copy)]
pub struct Matcher<'a> {
    pub func: &'a Function,
    /// Exact in a patched Cranelift. A forecast's may be out of date.
    pub uses: &'a Uses,
}

/// How a vector's lanes were widened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Half {
    pub signed: bool,
    pub high: bool,
}

/// Two vectors, and whether their lanes are taken as signed.
pub type Operands = ([Value; 2], bool);

impl<'a> Matcher<'a> {
    pub fn dfg(self) -> &'a DataFlowGraph {
        &self.func.dfg
    }

    pub fn ty(self, value: Value) -> Type {
        self.dfg().value_type(value)
    }

    /// `value` before any casts, if they led back to its own type.
    pub fn uncast(self, value: Value) -> Option<Value> {
        Some(pattern::uncast(self.dfg(), value)).filter(|&source| self.ty(source) == self.ty(value))
    }

    pub fn operands<const N: usize>(self, value: Value, opcode: Opcode) -> Option<[Value; N]> {
        pattern::operands(self.dfg(), self.uncast(value)?, opcode)
    }

    /// The operands of a bitwise `opcode` before any casts, if they have one type. Such an operation has no lanes, and
    /// wasm does it on bytes whatever its operands are.
    fn joined(self, value: Value, opcode: Opcode) -> Option<[Value; 2]> {
        let operands = pattern::operands(self.dfg(), pattern::uncast(self.dfg(), value), opcode)?;
        Some(operands.map(|operand| pattern::uncast(self.dfg(), operand))).filter(|&[a, b]| self.ty(a) == self.ty(b))
    }

    pub fn same(self, a: Value, b: Value) -> bool {
        pattern::uncast(self.dfg(), a) == pattern::uncast(self.dfg(), b)
    }

    /// Whether `user` may do `value`'s work without repeating it, or bringing it into a loop.
    pub fn is_private(self, value: Value, user: Inst) -> bool {
        let source = pattern::uncast(self.dfg(), value);
        self.uses.count(value).max(self.uses.count(source)) <= 1
            && pattern::home(self.func, source) == self.func.layout.inst_block(user)
    }

    pub fn widening(self, value: Value) -> Option<(Value, Half)> {
        let inst = pattern::def(self.dfg(), self.uncast(value)?)?;
        let (signed, high) = match self.dfg().insts[inst].opcode() {
            Opcode::UwidenLow => (false, false),
            Opcode::UwidenHigh => (false, true),
            Opcode::SwidenLow => (true, false),
            Opcode::SwidenHigh => (true, true),
            _ => return None,
        };
        let narrow = self.dfg().resolve_aliases(self.dfg().inst_args(inst)[0]);
        pattern::is_vector(self.ty(narrow)).then_some((narrow, Half { signed, high }))
    }

    /// The narrow operands of an `opcode` on two vectors that were widened alike.
    pub fn widened(self, value: Value, opcode: Opcode) -> Option<([Value; 2], Half)> {
        let [a, b] = self.operands(value, opcode)?;
        let ((a, half), (b, other)) = (self.widening(a)?, self.widening(b)?);
        (half == other).then_some(([a, b], half))
    }

    /// `|a - b|` in `value`'s own lanes.
    pub fn difference(self, value: Value) -> Option<Operands> {
        self.difference_in_any_lanes(value).filter(|&(_, ty)| ty == self.ty(value)).map(|(operands, _)| operands)
    }

    /// `|a - b|` as the larger less the smaller, or as two subtractions that saturate, and the type that it is taken
    /// in. It is unsigned either way.
    pub fn difference_in_any_lanes(self, value: Value) -> Option<(Operands, Type)> {
        use Opcode::*;
        let both = |[first, second]: [Value; 2], opcodes: [Opcode; 2]| {
            Some((self.operands::<2>(first, opcodes[0])?, self.operands::<2>(second, opcodes[1])?))
        };
        let is_swapped = |[a, b]: [Value; 2], [c, d]: [Value; 2]| self.same(a, d) && self.same(b, c);
        if let Some(halves) = self.joined(value, Bor) {
            let (ab, ba) = both(halves, [UsubSat; 2])?;
            return is_swapped(ab, ba).then_some(((ab, false), self.ty(halves[0])));
        }
        let extremes = self.operands(value, Isub)?;
        [([Umax, Umin], false), ([Smax, Smin], true)].into_iter().find_map(|(opcodes, signed)| {
            let (ab, [c, d]) = both(extremes, opcodes)?;
            (is_swapped(ab, [c, d]) || is_swapped(ab, [d, c])).then_some(((ab, signed), self.ty(value)))
        })
    }

    /// `|a - b|` of one half of the lanes, in lanes twice as wide.
    pub fn long_difference(self, value: Value) -> Option<([Value; 2], Half)> {
        if let Some([difference]) = self.operands(value, Opcode::Iabs) {
            return self.widened(difference, Opcode::Isub);
        }
        let (narrow, half) = self.widening(value).filter(|(_, half)| !half.signed)?;
        self.difference(narrow).map(|(operands, signed)| (operands, Half { signed, ..half }))
    }

    /// The vector whose neighbouring lanes `value` sums in lanes twice as wide: wasm's `extadd_pairwise`.
    pub fn pair_sums(self, value: Value) -> Option<(Value, bool)> {
        let [low, high] = self.operands(value, Opcode::IaddPairwise)?;
        let ((a, low), (b, high)) = (self.widening(low)?, self.widening(high)?);
        (self.same(a, b) && !low.high && high == Half { high: true, ..low }).then_some((a, low.signed))
    }

    /// The vectors of which `low` and `high` are the long products.
    pub fn both_products(self, [low, high]: [Value; 2]) -> Option<Operands> {
        let (([a, b], low), ([c, d], high)) = (self.widened(low, Opcode::Imul)?, self.widened(high, Opcode::Imul)?);
        let is_same = (self.same(a, c) && self.same(b, d)) || (self.same(a, d) && self.same(b, c));
        (is_same && !low.high && high == Half { high: true, ..low }).then_some(([a, b], low.signed))
    }

    /// The long products of bytes that `value` sums four at a time, and whether it takes them as signed.
    pub fn quad_sums(self, value: Value) -> Option<([Value; 2], bool)> {
        let [low, high] = self.operands(value, Opcode::IaddPairwise).filter(|_| self.ty(value) == types::I32X4)?;
        let ((low, signed), (high, other)) = (self.pair_sums(low)?, self.pair_sums(high)?);
        (signed == other).then_some(([low, high], signed))
    }

    /// A shift by a constant other than zero.
    pub fn shift(self, value: Value, opcode: Opcode) -> Option<(Value, u32)> {
        pattern::shift(self.dfg(), self.uncast(value)?, opcode).filter(|&(_, amount)| amount != 0)
    }

    /// `high << n` joined with `low >> (width - n)`: the left shift's result, whose type gives the lanes, `high`, `low`
    /// and `n`. The two share no bit, so a sum in any lanes joins them too.
    pub fn funnel(self, value: Value) -> Option<(Value, [Value; 2], u32)> {
        let [a, b] = [Opcode::Bor, Opcode::Bxor, Opcode::Iadd].into_iter().find_map(|join| self.joined(value, join))?;
        [(a, b), (b, a)].into_iter().find_map(|(raised, lowered)| {
            let ((high, up), (low, down)) = (self.shift(raised, Opcode::Ishl)?, self.shift(lowered, Opcode::Ushr)?);
            (up + down == self.ty(raised).lane_bits()).then_some((raised, [high, low], up))
        })
    }

    /// The float load that `value` makes a vector of. Both targets load one with zeros above it, so it is that vector.
    pub fn loaded_lane(self, value: Value) -> Option<Value> {
        let [scalar] = self.operands(value, Opcode::ScalarToVector)?;
        let is_load = pattern::opcode(self.dfg(), scalar) == Some(Opcode::Load);
        (is_load && matches!(self.ty(value), types::F32X4 | types::F64X2)).then_some(scalar)
    }
}
