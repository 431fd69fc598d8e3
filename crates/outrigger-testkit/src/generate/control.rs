//! Branches, loops, and the effects that nothing may be moved across.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, JumpTableData, Opcode, TrapCode, Type, Value};

use super::writer::Writer;

pub(super) fn arguments(values: &[Value]) -> Vec<BlockArg> {
    values.iter().map(|&value| value.into()).collect()
}

impl Writer<'_, '_, '_> {
    pub(super) fn control_flow(&mut self) {
        if self.choices.one_in(5) {
            let (next, []) = self.block_with([]);
            self.builder.ins().jump(next, &[]);
            return self.builder.switch_to_block(next);
        }
        let ty = self.any_type();
        let results = if self.choices.one_in(2) {
            let first = [self.value(ty), self.value(ty)];
            self.repeat(first, |writer, [a, b]| {
                writer.statements();
                let (opcode, term) = (writer.associative_operation(ty), writer.value(ty));
                let sum = writer.either_order(opcode, a, term);
                [writer.either_order(opcode, sum, b), writer.value(ty)]
            })
        } else {
            self.branch(ty, |writer| {
                writer.statements();
                [writer.value(ty), writer.value(ty)]
            })
        };
        self.values.extend(results);
        self.publish(results[0]);
    }

    pub(super) fn statements(&mut self) {
        for _ in 0..self.choices.below(4).min(self.budget) {
            self.statement();
        }
    }

    pub(super) fn block_with<const N: usize>(&mut self, types: [Type; N]) -> (Block, [Value; N]) {
        let block = self.builder.create_block();
        (block, types.map(|ty| self.builder.append_block_param(block, ty)))
    }

    /// A loop of one to three iterations that carries two values, and gives what its last iteration made of them.
    pub(super) fn repeat(
        &mut self,
        first: [Value; 2],
        body: impl FnOnce(&mut Self, [Value; 2]) -> [Value; 2],
    ) -> [Value; 2] {
        let ty = self.type_of(first[0]);
        let (header, [remaining, a, b]) = self.block_with([I32, ty, ty]);
        let (exit, []) = self.block_with([]);
        let iterations = 1 + self.choices.below(3);
        let iterations = self.constant(I32, iterations as u64);
        self.builder.ins().jump(header, &arguments(&[iterations, first[0], first[1]]));
        self.builder.switch_to_block(header);
        self.values.extend([a, b]);
        let next = body(self, [a, b]);
        let one = self.constant(I32, 1);
        let left = self.binary(Opcode::Isub, remaining, one);
        let again =
            if self.choices.one_in(2) { self.builder.ins().icmp(IntCC::NotEqual, remaining, one) } else { left };
        self.builder.ins().brif(again, header, &arguments(&[left, next[0], next[1]]), exit, &[]);
        self.builder.switch_to_block(exit);
        if self.choices.one_in(2) {
            let (opcode, other) =
                (self.choices.pick(&[Opcode::Iadd, Opcode::Isub, Opcode::Bxor]), self.choices.below(3));
            let other = self.constant(I32, other as u64);
            let counted = self.binary(opcode, remaining, other);
            self.publish(counted);
        }
        next
    }

    /// A `brif` or a `br_table` whose arms each pass two values to the block where they meet.
    pub(super) fn branch(&mut self, ty: Type, mut arm: impl FnMut(&mut Self) -> [Value; 2]) -> [Value; 2] {
        let (join, results) = self.block_with([ty, ty]);
        let mut blocks = Vec::new();
        // An arm is a block of its own, or an edge straight to the join.
        let edges: Vec<(Block, Vec<BlockArg>)> = (0..2 + self.choices.below(3))
            .map(|_| match self.choices.one_in(2) {
                true => (join, arguments(&arm(self))),
                false => (*blocks.push_mut(self.builder.create_block()), Vec::new()),
            })
            .collect();
        if let [(then, then_args), (otherwise, otherwise_args)] = &edges[..] {
            let condition = self.condition();
            self.builder.ins().brif(condition, *then, then_args, *otherwise, otherwise_args);
        } else {
            let index = self.value(I32);
            let index = self.shift(Opcode::Ushr, index, 30);
            let calls: Vec<_> =
                edges.iter().map(|(block, args)| self.builder.func.dfg.block_call(*block, args)).collect();
            let table = self.builder.create_jump_table(JumpTableData::new(calls[0], &calls[1..]));
            self.builder.ins().br_table(index, table);
        }
        let dominating = self.values.len();
        for block in blocks {
            self.builder.switch_to_block(block);
            let passed = arm(self);
            self.builder.ins().jump(join, &arguments(&passed));
            self.values.truncate(dominating);
        }
        self.builder.switch_to_block(join);
        results
    }

    /// Something with an effect, to stand in the middle of a pattern.
    pub(super) fn obstacle(&mut self) {
        match self.choices.below(9) {
            0..=2 => self.plain_store(),
            3 | 4 => {
                let ty = self.any_type();
                let loaded = self.plain_load(ty);
                self.values.push(loaded);
            }
            5 => {
                let (value, limit) = (self.value(I8), self.constant(I8, 24));
                let fails = self.builder.ins().icmp(IntCC::UnsignedLessThan, value, limit);
                self.builder.ins().trapnz(fails, TrapCode::unwrap_user(7));
            }
            6 => {
                let (dividend, divisor) = (self.value(I32), self.value(I32));
                let quotient = self.builder.ins().udiv(dividend, divisor);
                self.values.push(quotient);
            }
            7 => {
                let address = self.shared_address();
                self.call_complement(address);
            }
            _ => self.atomic_operation(),
        }
    }
}
