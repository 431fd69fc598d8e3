//! Bitmaps with a bit for each turn, as a database marks its nulls.
//!
//! ```text
//! valid = bitmap[i >> 3] >> (i & 7) & 1          valid = splat(bitmap[i >> 3]) & [1, 2, 4, 8] == [1, 2, 4, 8]
//! ```
//!
//! The new loop starts only at a whole number of its own turns, and reads no byte whose bits it does not all use.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{
    DataFlowGraph, Endianness, Function, Inst, InstBuilder, InstructionData, MemFlagsData, Opcode, Value, types,
};

use super::lanewise::vector;
use super::model::Counted;
use super::scalars::integer;
use super::vectors::{Group, Vectors};
use crate::analysis::effects::Effect;
use crate::analysis::linear::Linear;
use crate::analysis::pattern;
use crate::analysis::uses::Uses;
use crate::edit;
use crate::model::shuffle;

/// Caps the extensions and reductions in a row that are looked through.
const MAX_RESIZES: usize = 3;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Bitmap {
    /// The address of bit 0.
    pub start: Linear,
    /// The number of the turn's bit. A turn adds 1.
    pub counter: Linear,
    word_bits: u32,
    pub flags: MemFlagsData,
}

fn unextended(dfg: &DataFlowGraph, value: Value) -> Value {
    pattern::operands(dfg, value, Opcode::Uextend).map_or(value, |[narrow]| narrow)
}

/// A value with the same lowest byte.
fn unresized(dfg: &DataFlowGraph, value: Value) -> Value {
    let inner = |&value: &Value| {
        [Opcode::Uextend, Opcode::Ireduce]
            .iter()
            .find_map(|&opcode| Some(pattern::operands::<1>(dfg, value, opcode)?[0]))
    };
    std::iter::successors(Some(value), inner).take(MAX_RESIZES + 1).last().unwrap_or(value)
}

impl Bitmap {
    /// If `load` reads the word that has the turn's bit.
    pub(super) fn of(func: &Function, counted: &Counted, load: Inst) -> Option<Self> {
        let (dfg, Effect::Load(access)) = (&func.dfg, Effect::of(func, load)) else { return None };
        let is_plain = dfg.ctrl_typevar(load).is_int()
            && access.bytes <= 8
            && access.flags.explicit_endianness() != Some(Endianness::Big);
        let [a, b] = pattern::operands(dfg, dfg.inst_args(load)[0], Opcode::Iadd).filter(|_| is_plain)?;
        let (base, scaled) = if counted.evolution.is_invariant(a) { (a, b) } else { (b, a) };
        let word = match pattern::shift(dfg, scaled, Opcode::Ishl) {
            Some((word, by)) if 1 << by == access.bytes => word,
            _ if access.bytes == 1 => scaled,
            _ => return None,
        };
        let (bit, by) = pattern::shift(dfg, unextended(dfg, word), Opcode::Ushr)?;
        let (counter, step) = counted.evolution.affine(func, counted.path.resolve(bit))?;
        let (start, moves) = counted.evolution.affine(func, base)?;
        let start = start.offset(dfg.insts[load].load_store_offset()?.into());
        let (word_bits, flags) = (8 * access.bytes, outrigger_ir::flags::unaligned(access.flags));
        (by == word_bits.ilog2() && (step, moves) == (1, 0) && start.bits == 64).then_some(Self {
            start,
            counter,
            word_bits,
            flags,
        })
    }

    /// The bitmap whose bit `inst` gives as 0 or 1, or leaves in place for nothing but a test.
    pub(super) fn tested_by<'a>(func: &Function, counted: &'a Counted, uses: &Uses, inst: Inst) -> Option<&'a Self> {
        let (dfg, result) = (&func.dfg, func.dfg.first_result(inst));
        let [a, b] = pattern::operands(dfg, result, Opcode::Band)?;
        let is_only_tested = uses.sole_user(result).is_some_and(|user| match dfg.insts[user] {
            InstructionData::IntCompare { cond: IntCC::Equal | IntCC::NotEqual, args, .. } => {
                pattern::unsigned(dfg, args[1]) == Some(0)
            }
            data => matches!(data.opcode(), Opcode::Brif | Opcode::Select) && dfg.inst_args(user)[0] == result,
        });
        [(a, b), (b, a)].into_iter().find_map(|(value, mask)| {
            let (word, amount, shifted) = if pattern::unsigned(dfg, mask) == Some(1) {
                let shifted = unresized(dfg, value);
                let [word, amount] = pattern::operands(dfg, shifted, Opcode::Ushr)?;
                (word, amount, shifted)
            } else {
                let [one, amount] = pattern::operands(dfg, mask, Opcode::Ishl).filter(|_| is_only_tested)?;
                (value, amount, Some(mask).filter(|_| pattern::unsigned(dfg, one) == Some(1))?)
            };
            let bitmap = counted.bitmaps.get(&pattern::def(dfg, unextended(dfg, word))?)?;
            // A shift takes its amount modulo its own width.
            let masked = pattern::operands(dfg, unresized(dfg, amount), Opcode::Band);
            let bit =
                match masked.filter(|&[_, low]| pattern::unsigned(dfg, low) == Some(u64::from(bitmap.word_bits - 1))) {
                    Some([bit, _]) => bit,
                    None => Some(amount).filter(|_| dfg.value_type(shifted).bits() == bitmap.word_bits)?,
                };
            let lowest_byte = |form: Linear| Linear::of_operation(Opcode::Ireduce, 8, |_| Some(form.clone()));
            let own = counted.evolution.form(func, counted.path.resolve(bit))?;
            let is_its_bit = lowest_byte(own) == lowest_byte(bitmap.counter.clone());
            (is_its_bit && dfg.value_type(shifted).bits() >= bitmap.word_bits).then_some(bitmap)
        })
    }

    /// For each element of a group, a lane of `bits` that is -1 if its bit is set. `counter` is at the new loop's turn.
    pub(super) fn masks(&self, group: &mut Group, [start, counter]: [Value; 2], bits: u32) -> Vectors {
        let lanes = i64::from(128 / bits);
        // One splat serves for this many elements.
        let served = group.turn_elements.min(bits.clamp(16, 32).into());
        let masks = (0..i64::from(bits / group.shared.lanes.narrowest)).map(|index| {
            let first = group.first + index * lanes;
            let key = (group.block, start, first / served, bits);
            if !group.shared.bitmap_splats.contains_key(&key) {
                let splat =
                    self.splat(group, [start, counter], (first / served * served / 8) as i32, served as u32, bits);
                group.shared.bitmap_splats.insert(key, splat);
            }
            let splat = group.shared.bitmap_splats[&key];
            let own = group
                .shared
                .constant(group.func, bits, |lane| 1 << (((first % served) as usize + lane) % bits as usize));
            let kept = group.at().ins().band(splat, own);
            group.at().ins().icmp(IntCC::Equal, kept, own)
        });
        masks.collect()
    }

    fn splat(
        &self,
        group: &mut Group,
        [start, counter]: [Value; 2],
        offset: i32,
        loaded_bits: u32,
        bits: u32,
    ) -> Value {
        let at = &mut group.at();
        let three = edit::constant(at, types::I32, 3);
        let byte = at.ins().ushr(counter, three);
        let byte = edit::convert(at, types::I64, byte);
        let pointer = at.ins().iadd(start, byte);
        let word = at.ins().load(integer(loaded_bits), self.flags, pointer, offset);
        // The lanes' constants have no bit above those that were loaded, so copies of the word there do no harm.
        let copies = at.ins().splat(vector(loaded_bits), word);
        let copies = edit::convert(at, vector(bits), copies);
        if bits > 8 {
            return copies;
        }
        let spread = at.func.dfg.immediates.push(shuffle::lanes(1, |lane| lane / 8)[..].into());
        at.ins().shuffle(copies, copies, spread)
    }
}
