//! Sums of bytes, of their differences and of their products, four bytes a step as clang writes them.

use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Value};
use outrigger_exec::MEMORY_SIZE;

use super::REACH;
use super::control::arguments;
use super::writer::Writer;

/// No loop takes more steps. That is past two turns of the unrolled one.
const MAX_TURNS: u64 = 24;

/// How a step's bytes are combined, and whether those of each array are signed.
type Recipe = (usize, [bool; 2]);

impl Writer<'_, '_, '_> {
    pub(super) fn sum_of_steps(&mut self) -> Value {
        let first = [self.value(I32X4), self.value(I32X4)];
        let total = if self.choices.one_in(2) {
            self.repeat(first, |this, [sum, other]| {
                // Mostly no lane is read but in the full sum.
                if !this.choices.one_in(8) {
                    this.values.retain(|&value| value != sum);
                }
                [this.add_steps(sum, 6), other]
            })[0]
        } else {
            self.add_steps(first[0], 6)
        };
        if self.choices.one_in(8) {
            self.publish(total);
        }
        self.join_lanes(total, Iadd)
    }

    /// The full sum also takes bytes that are zero only as long as each step stays in its own lane.
    pub(super) fn sum_with_known_zeros(&mut self) -> Value {
        let (start, amount) = (self.value(I32X4), self.choices.pick(&[16, 24, 8]));
        let start = self.shift(Ishl, start, amount);
        let total = self.add_steps(start, 2);
        let join = self.choices.pick(&[Bor, Bxor]);
        let mixed = self.either_order(join, total, start);
        let (bytes, byte) = (self.cast(I8X16, mixed), self.choices.pick(&[1, 1, 2, 0]));
        (0..4).fold(self.constant(I32, 0), |sum, lane| {
            let extra = self.choices.one_in(2).then(|| self.builder.ins().extractlane(bytes, 4 * lane + byte));
            let terms = [extra.map(|extra| self.resize(I32, extra)), Some(self.builder.ins().extractlane(total, lane))];
            terms.into_iter().flatten().fold(sum, |sum, term| self.binary(Iadd, sum, term))
        })
    }

    /// One step or a few in each turn, at 32-bit indices, over arrays that may run past the memory's end.
    pub(super) fn loop_of_steps(&mut self) -> Value {
        let (recipe, steps) = (self.recipe(), self.choices.pick(&[1, 1, 2, 4]));
        let starts = [(); 2].map(|()| self.choices.pick(&[REACH, REACH + 3, REACH + 700, MEMORY_SIZE - 64]));
        let (starts, stride) = (starts.map(|start| self.constant(I32, start as u64)), self.roughly(4 * steps));
        let [limit, stride, zero] = [MAX_TURNS, stride as u64, 0].map(|number| self.constant(I32, number));
        let (noise, first) = (self.value(I32), self.value(I32X4));
        let turns = self.builder.ins().urem(noise, limit);
        let last = self.binary(Imul, turns, stride);
        let ((header, [index, mut sum]), (exit, [])) = (self.block_with([I32, I32X4]), self.block_with([]));
        self.builder.ins().jump(header, &arguments(&[zero, first]));
        self.builder.switch_to_block(header);
        let flags = MemFlagsData::new().with_alias_region(self.pointers.regions[0]);
        for step in 0..steps {
            let distance = self.roughly(4 * step);
            let distance = self.constant(I32, distance as u64);
            let term = self.step(recipe, |this, side| {
                let place = [index, distance].into_iter().fold(starts[side], |all, one| this.binary(Iadd, all, one));
                let place = this.resize(I64, place);
                let pointer = this.binary(Iadd, this.pointers.memory, place);
                this.builder.ins().load(I32, flags, pointer, 0)
            });
            sum = self.either_order(Iadd, sum, term);
        }
        let (next, left) = (self.binary(Iadd, index, stride), self.binary(Isub, last, index));
        self.builder.ins().brif(left, header, &arguments(&[next, sum]), exit, &[]);
        self.builder.switch_to_block(exit);
        if self.choices.one_in(8) {
            self.publish(sum);
        }
        self.join_lanes(sum, Iadd)
    }

    fn recipe(&mut self) -> Recipe {
        (self.choices.below(3), [self.choices.one_in(2), self.choices.one_in(2)])
    }

    fn add_steps(&mut self, mut sum: Value, most: usize) -> Value {
        let (places, recipe) = ([self.place(true), self.place(true)], self.recipe());
        let mut distances: Vec<usize> = (0..1 + self.choices.below(most)).map(|step| self.roughly(4 * step)).collect();
        self.choices.permute(&mut distances);
        for distance in distances {
            let term = self.step(recipe, |this, side| this.load(I32, places[side], distance));
            sum = self.either_order(Iadd, sum, term);
            if self.choices.one_in(12) {
                self.obstacle();
            }
        }
        sum
    }

    /// `load` gives four bytes of the first array or of the second.
    fn step(&mut self, (kind, signed): Recipe, load: impl Fn(&mut Self, usize) -> Value) -> Value {
        let quad = |this: &mut Self, side: usize| {
            let word = load(this, side);
            let vector = this.builder.ins().scalar_to_vector(I32X4, word);
            this.cast(I8X16, vector)
        };
        let a = quad(self, 0);
        match kind {
            0 => self.widen_twice(a, signed[0]),
            1 => {
                let (b, extremes) = (quad(self, 1), if signed[0] { [Smax, Smin] } else { [Umax, Umin] });
                let [larger, smaller] = extremes.map(|opcode| self.either_order(opcode, a, b));
                let difference = self.binary(Isub, larger, smaller);
                self.widen_twice(difference, false)
            }
            _ => {
                let b = quad(self, 1);
                let (a, b) = (self.widen_twice(a, signed[0]), self.widen_twice(b, signed[1]));
                self.binary(Imul, a, b)
            }
        }
    }

    fn widen_twice(&mut self, bytes: Value, signed: bool) -> Value {
        (0..2).fold(bytes, |narrow, _| {
            let usual = if signed { SwidenLow } else { UwidenLow };
            let opcode =
                if self.choices.one_in(24) { self.choices.pick(&[SwidenLow, UwidenLow, UwidenHigh]) } else { usual };
            self.unary(opcode, narrow)
        })
    }
}
