//! Loops that do the same to neighbouring vectors, as a matrix tile or a hash's accumulators do.

use std::collections::HashMap;

use cranelift_codegen::ir::Opcode::{self, *};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Type, Value};
use outrigger_exec::MEMORY_SIZE;

use super::REACH;
use super::control::arguments;
use super::writer::{VECTORS, Writer};

/// What each vector goes through. The operand is the accumulator, a second array's vector, or one that all share.
#[derive(Clone, Copy)]
enum Step {
    Binary(Opcode, Type, usize),
    Unary(Opcode, Type),
    Shift(Opcode, Type, Value),
    Shuffle([u8; 16], usize),
    Blend(Type, usize),
}

impl Writer<'_, '_, '_> {
    pub(super) fn simd_loop(&mut self) -> Value {
        let (count, turns) = (self.choices.pick(&[2, 2, 4, 4, 3, 8, 24, 1, 1, 1]), 1 + self.choices.below(4));
        let (turns, join) =
            (if count == 1 { turns + self.choices.below(24) } else { turns }, self.associative_operation(I32X4));
        let steps = Vec::from_iter((0..1 + self.choices.below(4)).map(|_| self.simd_step()));
        let ends_memory = self.choices.one_in(4);
        let overhang = self.choices.pick(&[0, 1, 16, 17]);
        let start = if ends_memory { MEMORY_SIZE + overhang - 16 * count * turns } else { REACH + overhang };
        let [start, stride] = [start, 16 * count].map(|number| self.constant(I64, number as u64));
        let flags =
            if ends_memory || self.choices.one_in(3) { MemFlagsData::new() } else { MemFlagsData::new().with_notrap() };
        let flags = flags.with_alias_region(self.pointers.regions[0]);
        let (second, written) = (
            self.choices.pick(&[-512, -16, -8]),
            self.choices.pick(&[None, None, Some(0), Some(-16), Some(-600), Some(-1)]),
        );
        // The vectors may all go to one accumulator, or each two may be the widened halves of one.
        let shares_sum = self.choices.one_in(4);
        let widenings = self.choices.pick(&[[SwidenLow, SwidenHigh], [UwidenLow, UwidenHigh], [UwidenLow, SwidenHigh]]);
        let narrow = self.choices.one_in(4).then(|| self.choices.pick(&VECTORS[..3]));
        let join = if shares_sum { Iadd } else { join };
        let (broadcasts, invariant) = (self.choices.one_in(2), self.value(I8X16));

        let mut firsts = vec![self.constant(I32, turns as u64), self.binary(Iadd, self.pointers.memory, start)];
        firsts.extend((0..count).map(|_| self.value(I8X16)));
        let [header, exit] = [(); 2].map(|()| self.builder.create_block());
        let mut values = Vec::new();
        for &first in &firsts {
            let ty = self.type_of(first);
            values.push(self.builder.append_block_param(header, ty));
        }
        self.builder.ins().jump(header, &arguments(&firsts));
        self.builder.switch_to_block(header);
        if self.choices.one_in(5) {
            self.poll();
        }
        let (pointer, mut shared) = (values[1], invariant);
        if broadcasts {
            let ty = self.choices.pick(&VECTORS);
            let lane = self.builder.ins().load(ty.lane_type(), flags, pointer, -32);
            shared = self.builder.ins().splat(ty, lane);
        }
        let (mut order, mut first_loads) = (Vec::from_iter(0..count), HashMap::new());
        self.choices.permute(&mut order);
        for index in order {
            let offset = 16 * index as i32;
            let [mut value, other] =
                [0, second].map(|apart| self.builder.ins().load(I8X16, flags, pointer, offset + apart));
            if let Some(ty) = narrow {
                let both = self.builder.ins().load(ty, flags, pointer, offset & !31);
                let both = *first_loads.entry(index / 2).or_insert(both);
                value = self.unary(widenings[index % 2], both);
            }
            let accumulator = if shares_sum { 2 } else { 2 + index };
            let operands = [values[accumulator], other, shared];
            for &usual in &steps {
                let step = if self.choices.one_in(40) { Step::Binary(Isub, I32X4, 2) } else { usual };
                value = self.take_step(step, value, operands);
            }
            if let Some(apart) = written {
                self.builder.ins().store(flags, value, pointer, offset + apart);
            }
            let sum = self.take_step(Step::Binary(join, I32X4, 0), value, operands);
            values[accumulator] = self.cast(I8X16, sum);
        }
        let one = self.constant(I32, 1);
        (values[0], values[1]) = (self.binary(Isub, values[0], one), self.binary(Iadd, pointer, stride));
        self.builder.ins().brif(values[0], header, &arguments(&values), exit, &[]);
        self.builder.switch_to_block(exit);
        for &sum in &values[3..] {
            self.publish(sum);
        }
        values[2]
    }

    fn simd_step(&mut self) -> Step {
        let (any, narrow, operand) =
            (self.choices.pick(&VECTORS), self.choices.pick(&[I8X16, I16X8]), self.choices.below(3));
        match self.choices.below(9) {
            0 | 1 => Step::Binary(self.associative_operation(any), any, operand),
            2 => Step::Binary(self.choices.pick(&[Isub, SaddSat, UsubSat, AvgRound]), narrow, operand),
            3 => Step::Binary(
                self.choices.pick(&[Snarrow, Unarrow, IaddPairwise]),
                self.choices.pick(&[I16X8, I32X4]),
                operand,
            ),
            4 => Step::Unary(
                self.choices.pick(&[SwidenLow, SwidenHigh, UwidenLow, UwidenHigh]),
                self.choices.pick(&VECTORS[..3]),
            ),
            5 => Step::Unary(self.choices.pick(&[Iabs, Ineg, Bnot]), any),
            6 => Step::Shift(self.choices.pick(&[Ishl, Ushr, Sshr]), any, self.value(I32)),
            7 => {
                let size = self.choices.pick(&[4, 8, 2, 1]);
                let lanes: [usize; 16] = std::array::from_fn(|_| self.choices.below(32 / size));
                Step::Shuffle(std::array::from_fn(|byte| (lanes[byte / size] * size + byte % size) as u8), operand)
            }
            _ => Step::Blend(any, operand),
        }
    }

    fn take_step(&mut self, step: Step, value: Value, operands: [Value; 3]) -> Value {
        match step {
            Step::Binary(opcode, ty, operand) => {
                let [a, b] = [value, operands[operand]].map(|own| self.cast(ty, own));
                self.binary(opcode, a, b)
            }
            Step::Unary(opcode, ty) => {
                let value = self.cast(ty, value);
                self.unary(opcode, value)
            }
            Step::Shift(opcode, ty, amount) => {
                let value = self.cast(ty, value);
                self.binary(opcode, value, amount)
            }
            Step::Shuffle(mask, operand) => {
                let [a, b] = [value, operands[operand]].map(|own| self.cast(I8X16, own));
                let mask = self.builder.func.dfg.immediates.push(mask[..].into());
                self.builder.ins().shuffle(a, b, mask)
            }
            Step::Blend(ty, operand) => {
                let [a, b, other] = [value, operands[operand], operands[1]].map(|own| self.cast(ty, own));
                let holds = self.builder.ins().icmp(IntCC::SignedGreaterThan, a, b);
                self.builder.ins().bitselect(holds, a, other)
            }
        }
    }
}
