//! Spells a loop over arrays as JITs do, and tests that an earlier test decides.

use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, TrapCode, Type, Value};
use outrigger_exec::MEMORY_SIZE;

use super::array_loop::{ArrayLoop, Expression, MAX_ELEMENTS, Statement};
use super::control::arguments;
use super::writer::Writer;
use super::{REACH, STACK_LIMIT};

/// One element's view of the loop.
struct Scope<'a> {
    plan: &'a ArrayLoop,
    ty: Type,
    flags: MemFlagsData,
    /// Of each array's first element in this turn.
    pointers: [Value; 3],
    starts: [Value; 3],
    element: usize,
    index: Value,
    count: Value,
    invariant: Value,
    carried: Value,
    following: Value,
}

impl Writer<'_, '_, '_> {
    pub(super) fn array_loop(&mut self) -> Value {
        let plan = ArrayLoop::new(&mut self.choices, &[32, 32, 64, 64, 8, 16]);
        let counter = self.choices.pick(&[I64, I64, I32, I32, I16]);
        let (noise, limit) = (self.value(I32), self.constant(I32, (MAX_ELEMENTS + 1) / plan.unrolling as u64 - 1));
        let turns = self.builder.ins().urem(noise, limit);
        let least = self.constant(I32, (!plan.tests_at_top).into());
        let (turns, step) = (self.binary(Iadd, turns, least), self.constant(counter, plan.unrolling as u64));
        let turns = self.resize(counter, turns);
        let count = self.binary(Imul, turns, step);
        if self.choices.one_in(16) {
            return self.float_extreme(count);
        }
        let [last_count, result] = self.loop_over_arrays(&plan, count);
        // A second loop may take its count from the first one's counter.
        if self.choices.one_in(4) { self.loop_over_arrays(&plan, last_count)[1] } else { result }
    }

    /// Gives the last values of its counter and of its first accumulator.
    fn loop_over_arrays(&mut self, plan: &ArrayLoop, count: Value) -> [Value; 2] {
        let (ty, counter) = (Type::int(plan.bits as u16).expect("it is a width"), self.type_of(count));
        let step = self.constant(counter, plan.unrolling as u64);
        let starts = plan.arrays.map(|array| {
            let (first, size) = (
                array.overhang.map_or(REACH + array.offset, |more| MEMORY_SIZE + more),
                array.overhang.map_or(0, |_| array.stride()),
            );
            let [first, size] = [first, size].map(|number| self.constant(I64, number as u64));
            let (wide, first) = (self.resize(I64, count), self.binary(Iadd, self.pointers.memory, first));
            let bytes = self.binary(Imul, wide, size);
            self.binary(Isub, first, bytes)
        });
        let can_trap = plan.arrays.iter().any(|array| array.overhang.is_some());
        let flags = if can_trap { MemFlagsData::new() } else { MemFlagsData::new().with_notrap() }
            .with_alias_region(self.pointers.regions[0]);
        // An index of eight bits wraps round inside the memory.
        let is_small = plan.arrays.iter().all(|array| array.fields == 1);
        let wrapping =
            (!can_trap && is_small && self.choices.one_in(6)).then(|| (self.value(I8), self.choices.one_in(2)));
        let (invariant, bound, zero) = (self.value(ty), self.value(I8), self.constant(counter, 0));
        let mut firsts = vec![zero];
        for _ in &plan.statements {
            // What a loop carries over from the turn before must start as small as the elements are.
            let (noise, small) = (self.value(ty), self.choices.pick(&[0, 127, u64::MAX]));
            let small = self.constant(ty, small);
            firsts.push([noise, small, self.binary(Band, noise, small)][self.choices.pick(&[0, 0, 1, 2])]);
        }
        let [header, body, exit] = [(); 3].map(|()| self.builder.create_block());
        let [mut values, lasts] = [header, exit].map(|block| {
            Vec::from_iter(firsts.iter().map(|&first| {
                let ty = self.type_of(first);
                self.builder.append_block_param(block, ty)
            }))
        });
        self.builder.ins().jump(header, &arguments(&firsts));
        self.builder.switch_to_block(header);
        let (index, first_carried) = (values[0], values[1]);
        let test = |this: &mut Self, values: &[Value], onward, passed: &[Value]| {
            let goes_on = this.builder.ins().icmp(plan.goes_on, values[0], count);
            this.builder.ins().brif(goes_on, onward, &arguments(passed), exit, &arguments(values));
        };
        if plan.tests_at_top {
            test(self, &values, body, &[]);
            self.builder.switch_to_block(body);
        }
        if self.choices.one_in(8) {
            self.poll();
        }
        if plan.checks_bounds {
            let bound = self.resize(counter, bound);
            let is_inside = self.builder.ins().icmp(IntCC::UnsignedLessThan, index, bound);
            self.builder.ins().trapz(is_inside, TrapCode::unwrap_user(8));
        }
        let counted = index;
        let index = match plan.descends {
            true => {
                let first_step = self.constant(counter, plan.first_step() as u64);
                let last = self.binary(Isub, count, first_step);
                self.binary(Isub, last, counted)
            }
            false => counted,
        };
        let wide = match wrapping {
            Some((start, is_signed)) => {
                let narrow = self.resize(I8, index);
                let narrow = self.binary(Iadd, narrow, start);
                if is_signed { self.builder.ins().sextend(I64, narrow) } else { self.resize(I64, narrow) }
            }
            None if counter != I64 && self.choices.one_in(2) => self.builder.ins().sextend(I64, index),
            None => self.resize(I64, index),
        };
        let pointers = [0, 1, 2].map(|array| {
            let size = self.constant(I64, plan.arrays[array].stride() as u64);
            let offset = self.binary(Imul, wide, size);
            self.binary(Iadd, starts[array], offset)
        });
        for element in plan.elements() {
            for (number, statement) in plan.statements.iter().enumerate() {
                let (mut carried, following) = (values[1 + number], values[plan.statements.len().min(2 + number)]);
                let cell = plan
                    .cell
                    .filter(|_| number == 0)
                    .map(|cell| (cell, Type::int(8 * cell.bytes as u16).expect("it is a width")));
                if let Some((cell, narrow)) = cell.filter(|own| own.0.is_loaded) {
                    let loaded = self.builder.ins().load(narrow, flags, starts[0], cell.offset);
                    carried = self.resize(ty, loaded);
                }
                let scope =
                    Scope { plan, ty, flags, pointers, starts, element, index, count, invariant, carried, following };
                let next = self.execute(&scope, statement);
                if let Some((cell, narrow)) = cell {
                    let data = self.resize(narrow, next);
                    self.builder.ins().store(flags, data, starts[0], cell.offset);
                }
                if cell.is_none_or(|own| !own.0.is_loaded) {
                    values[1 + number] = next;
                }
            }
        }
        values[0] = self.binary(Iadd, counted, step);
        match plan.tests_at_top {
            true => _ = self.builder.ins().jump(header, &arguments(&values)),
            false => test(self, &values, header, &values),
        }
        self.builder.switch_to_block(exit);
        for &last in lasts.iter() {
            self.publish(last);
        }
        // What the last turn has computed can be read without a phi.
        if !plan.tests_at_top && self.choices.one_in(2) {
            let read = self.choices.pick(&[counted, index, wide, values[0], values[1], first_carried]);
            self.publish(read);
        }
        [lasts[0], lasts[1]]
    }

    /// Joins a constant to a flag, and checks the result, as Wasmtime's casts do.
    pub(super) fn checked_join(&mut self) -> Value {
        let (is_known, passes) = (self.condition(), self.choices.pick(&[1, 1, 1, 0]));
        let (constant, operand) = (self.constant(I32, passes), self.value(I32));
        let ((unknown, []), (join, [flag])) = (self.block_with([]), self.block_with([I32]));
        self.builder.ins().brif(is_known, join, &arguments(&[constant]), unknown, &[]);
        self.builder.switch_to_block(unknown);
        let computed = self.unary(Bnot, operand);
        self.builder.ins().jump(join, &arguments(&[computed]));
        self.builder.switch_to_block(join);
        self.builder.ins().trapz(flag, TrapCode::unwrap_user(8));
        flag
    }

    /// Tests a word as Wasmtime tests the epoch. It has always changed, or never.
    pub(super) fn poll(&mut self) {
        let flags = MemFlagsData::trusted().with_alias_region(self.pointers.regions[1]);
        let word = self.builder.ins().load(I64, flags, self.pointers.memory, STACK_LIMIT as i32);
        let deadline = self.choices.pick(&[1, 1, 0]);
        let deadline = self.constant(I64, deadline);
        let has_passed = self.builder.ins().icmp(IntCC::UnsignedGreaterThanOrEqual, word, deadline);
        let ((interrupt, []), (rest, [])) = (self.block_with([]), self.block_with([]));
        self.builder.ins().brif(has_passed, interrupt, &[], rest, &[]);
        self.builder.set_cold_block(interrupt);
        self.builder.switch_to_block(interrupt);
        let address = self.shared_address();
        self.call_complement(address);
        self.builder.ins().jump(rest, &[]);
        self.builder.switch_to_block(rest);
    }

    /// Gives the next value of the statement's accumulator.
    fn execute(&mut self, scope: &Scope, statement: &Statement) -> Value {
        match *statement {
            Statement::Accumulate(ref next) => return self.evaluate(scope, next),
            Statement::CheckedSum(is_signed, ref term) => {
                let (term, code) = (self.evaluate(scope, term), TrapCode::INTEGER_OVERFLOW);
                if !is_signed && scope.ty.bits() >= 32 && self.choices.one_in(2) {
                    return self.builder.ins().uadd_overflow_trap(scope.carried, term, code);
                }
                let at = self.builder.ins();
                let (sum, overflows) = if is_signed {
                    at.sadd_overflow(scope.carried, term)
                } else {
                    at.uadd_overflow(scope.carried, term)
                };
                self.builder.ins().trapnz(overflows, code);
                return sum;
            }
            Statement::Unused(ref unused) => _ = self.evaluate(scope, unused),
            Statement::Check(ref failure) => {
                let failure = self.evaluate(scope, failure);
                self.builder.ins().trapnz(failure, TrapCode::unwrap_user(6));
            }
            Statement::Store(array, ref fields) => {
                let (own, data) =
                    (scope.plan.arrays[array], Vec::from_iter(fields.iter().map(|data| self.evaluate(scope, data))));
                for (field, data) in data.into_iter().enumerate() {
                    let data = self.resize(Type::int(8 * own.bytes as u16).expect("it is a width"), data);
                    let offset = scope.element * own.stride() + field * own.bytes;
                    self.builder.ins().store(scope.flags, data, scope.pointers[array], offset as i32);
                }
            }
        }
        scope.carried
    }

    fn bit(&mut self, scope: &Scope, array: usize, bytes: usize) -> Value {
        let (index, element) = (self.resize(I64, scope.index), self.constant(I64, scope.element as u64));
        let (bit, word_type) = (self.binary(Iadd, index, element), Type::int(8 * bytes as u16).expect("it is a width"));
        let word = self.shift(Ushr, bit, 3 + bytes.ilog2() as usize);
        let offset = self.shift(Ishl, word, bytes.ilog2() as usize);
        let pointer = self.binary(Iadd, scope.starts[array], offset);
        let word = self.builder.ins().load(word_type, scope.flags, pointer, 0);
        let (word, low, one) =
            (self.resize(scope.ty, word), self.constant(I64, 8 * bytes as u64 - 1), self.constant(scope.ty, 1));
        let amount = self.binary(Band, bit, low);
        if self.choices.one_in(3) {
            let mask = self.binary(Ishl, one, amount);
            return self.binary(Band, word, mask);
        }
        let shifted = self.binary(Ushr, word, amount);
        self.binary(Band, shifted, one)
    }

    /// Each way of a branch on `holds` evaluates its own expression, so both may load one element.
    fn in_two_arms(&mut self, scope: &Scope, holds: Value, expressions: &[Expression]) -> Value {
        let ((first, []), (second, []), (join, [chosen])) =
            (self.block_with([]), self.block_with([]), self.block_with([scope.ty]));
        self.builder.ins().brif(holds, first, &[], second, &[]);
        for (arm, expression) in [first, second].into_iter().zip(expressions) {
            self.builder.switch_to_block(arm);
            let value = self.evaluate(scope, expression);
            self.builder.ins().jump(join, &arguments(&[value]));
        }
        self.builder.switch_to_block(join);
        chosen
    }

    fn evaluate(&mut self, scope: &Scope, expression: &Expression) -> Value {
        let ty = scope.ty;
        let extend = |this: &mut Self, narrow: Value, is_signed: bool| {
            if is_signed && this.type_of(narrow) != ty {
                this.builder.ins().sextend(ty, narrow)
            } else {
                this.resize(ty, narrow)
            }
        };
        match expression {
            &Expression::Element(array, ahead) => {
                let own = scope.plan.arrays[array];
                let (narrow, offset) = (
                    Type::int(8 * own.bytes as u16).expect("it is a width"),
                    scope.element * own.stride() + ahead * own.bytes,
                );
                let loaded = self.builder.ins().load(narrow, scope.flags, scope.pointers[array], offset as i32);
                extend(self, loaded, own.is_signed)
            }
            &Expression::Mirrored(array) => {
                let own = scope.plan.arrays[array];
                let [count, index] = [scope.count, scope.index].map(|narrow| self.resize(I64, narrow));
                let (left, size) = (self.binary(Isub, count, index), self.constant(I64, own.bytes as u64));
                let offset = self.binary(Imul, left, size);
                let (pointer, behind) =
                    (self.binary(Iadd, scope.starts[array], offset), (1 + scope.element) * own.bytes);
                let narrow = Type::int(8 * own.bytes as u16).expect("it is a width");
                let loaded = self.builder.ins().load(narrow, scope.flags, pointer, -(behind as i32));
                extend(self, loaded, own.is_signed)
            }
            Expression::Unary(opcode, operand) => {
                let operand = self.evaluate(scope, operand);
                if *opcode == Bswap && ty == I8 { operand } else { self.unary(*opcode, operand) }
            }
            &Expression::Constant(bits) => self.constant(ty, bits),
            Expression::Invariant => scope.invariant,
            Expression::Carried => scope.carried,
            Expression::Following => scope.following,
            &Expression::Bit(array, bytes) => self.bit(scope, array, bytes),
            Expression::Index => {
                let (index, element) = (self.resize(ty, scope.index), self.constant(ty, scope.element as u64));
                self.binary(Iadd, index, element)
            }
            Expression::Binary(opcode, operands) => {
                let [a, b] = operands.each_ref().map(|operand| self.evaluate(scope, operand));
                self.binary(*opcode, a, b)
            }
            &Expression::Wrapped(bits, is_signed, ref whole) => {
                let whole = self.evaluate(scope, whole);
                let narrow = self.resize(Type::int(bits.min(ty.bits()) as u16).expect("it is a width"), whole);
                extend(self, narrow, is_signed)
            }
            Expression::Flag(condition, operands) => {
                let [a, b] = operands.each_ref().map(|operand| self.evaluate(scope, operand));
                let flag = self.builder.ins().icmp(*condition, a, b);
                self.resize(ty, flag)
            }
            &Expression::Choice(condition, branches, ref operands) => {
                let [a, b] = [0, 1].map(|index| self.evaluate(scope, &operands[index]));
                let holds = self.builder.ins().icmp(condition, a, b);
                if branches && self.choices.one_in(3) {
                    return self.in_two_arms(scope, holds, &operands[2..]);
                }
                let y = self.evaluate(scope, &operands[3]);
                let early = (!branches || self.choices.one_in(2)).then(|| self.evaluate(scope, &operands[2]));
                if let Some(x) = early.filter(|_| !branches) {
                    return self.builder.ins().select(holds, x, y);
                }
                let ((arm, []), (join, [chosen])) = (self.block_with([]), self.block_with([ty]));
                self.builder.ins().brif(holds, arm, &[], join, &arguments(&[y]));
                self.builder.switch_to_block(arm);
                let x = early.unwrap_or_else(|| self.evaluate(scope, &operands[2]));
                self.builder.ins().jump(join, &arguments(&[x]));
                self.builder.switch_to_block(join);
                chosen
            }
            Expression::Float(operands) => {
                let [a, b] = operands.each_ref().map(|operand| {
                    let whole = self.evaluate(scope, operand);
                    self.builder.ins().fcvt_from_sint(F32, whole)
                });
                let product = self.binary(Fmul, a, b);
                let result = self.binary(Fsub, product, a);
                self.builder.ins().bitcast(I32, MemFlagsData::new(), result)
            }
        }
    }

    /// A test, and under it another of the same value, which the first may or may not decide.
    pub(super) fn repeated_test(&mut self) -> Value {
        let ty = self.choices.pick(&[I32, I64, I8]);
        let (value, other) = (self.value(ty), self.value(ty));
        let test = |this: &mut Self| {
            let bits = this.choices.pick(&[0, 1, 2, 127, 128, u64::MAX]);
            let bound = if this.choices.one_in(3) { other } else { this.constant(ty, bits) };
            let condition = this.choices.pick(IntCC::all());
            this.builder.ins().icmp(condition, value, bound)
        };
        let ((inner, []), (arm, []), (join, [way])) =
            (self.block_with([]), self.block_with([]), self.block_with([I32]));
        let (first, [one, two, zero]) = (test(self), [1, 2, 0].map(|number| self.constant(I32, number)));
        self.builder.ins().brif(first, inner, &[], join, &arguments(&[zero]));
        self.builder.switch_to_block(inner);
        let second = test(self);
        if self.choices.one_in(3) {
            self.builder.ins().trapz(second, TrapCode::unwrap_user(8));
        }
        self.builder.ins().brif(second, arm, &[], join, &arguments(&[one]));
        self.builder.switch_to_block(arm);
        self.publish(value);
        self.builder.ins().jump(join, &arguments(&[two]));
        self.builder.switch_to_block(join);
        let ((last, []), (end, [])) = (self.block_with([]), self.block_with([]));
        let third = if self.choices.one_in(2) { way } else { test(self) };
        self.builder.ins().brif(third, last, &[], end, &[]);
        self.builder.switch_to_block(last);
        self.publish(other);
        self.builder.ins().jump(end, &[]);
        self.builder.switch_to_block(end);
        way
    }
}
