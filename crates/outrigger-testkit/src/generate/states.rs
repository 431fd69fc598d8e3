//! Spells state machines in CLIF, side by side and inside other loops.

use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{Block, InstBuilder, JumpTableData, MemFlagsData, StackSlotData, StackSlotKind, Value};

use super::control::arguments;
use super::state_machine::StateMachine;
use super::writer::Writer;

impl Writer<'_, '_, '_> {
    pub(super) fn state_machines(&mut self, depth: usize) -> Value {
        let first = [self.value(I32), self.value(I32)];
        if depth > 0 && !self.choices.one_in(4) {
            return self.repeat(first, |writer, [old, _]| [writer.state_machines(depth - 1), old])[0];
        }
        let result = self.state_machine(first[0]);
        if self.choices.one_in(3) { self.state_machine(result) } else { result }
    }

    /// Gives a hash of the arms that ran.
    fn state_machine(&mut self, noise: Value) -> Value {
        let plan = StateMachine::new(&mut self.choices);
        let slot = plan.is_in_memory.then(|| {
            let slot = self.builder.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 4, 2));
            self.builder.ins().stack_addr(I64, slot, 0)
        });
        // Each takes the steps that are left, the hash and the state.
        let dispatches = Vec::from_iter(plan.dispatches.iter().map(|_| self.block_with([I32; 3])));
        let (exit, [result]) = self.block_with([I32]);
        let pass_on = |this: &mut Self, [steps, hash, state]: [Value; 3]| {
            slot.into_iter().for_each(|slot| _ = this.builder.ins().store(MemFlagsData::trusted(), state, slot, 0));
            arguments(&[steps, hash, if slot.is_some() { steps } else { state }])
        };
        let from_data = |this: &mut Self, hash: Value, width: usize| {
            this.shift(Ushr, hash, 32 - width.next_power_of_two().ilog2() as usize)
        };

        let (steps, state) =
            (self.constant(I32, plan.steps as u64), from_data(self, noise, plan.dispatches[0].arms.len()));
        let passed = pass_on(self, [steps, noise, state]);
        if self.choices.one_in(4) {
            // A second way in makes the loop irreducible.
            let (condition, other) = (self.condition(), self.choices.pick(&dispatches).0);
            self.builder.ins().brif(condition, dispatches[0].0, &passed, other, &passed);
        } else {
            self.builder.ins().jump(dispatches[0].0, &passed);
        }
        for (dispatch, &(block, [steps, hash, state])) in plan.dispatches.iter().zip(&dispatches) {
            self.builder.switch_to_block(block);
            let state = slot.map_or(state, |slot| self.builder.ins().load(I32, MemFlagsData::trusted(), slot, 0));
            let blocks = Vec::from_iter(dispatch.arms.iter().map(|_| self.builder.create_block()));
            self.dispatch(state, &blocks, dispatch.is_table);
            for ((arm, block), number) in dispatch.arms.iter().zip(blocks).zip(0..) {
                self.builder.switch_to_block(block);
                let factor = self.constant(I32, 0x9e37_79b1 + 2 * number);
                let (hash, mut steps) = (self.binary(Imul, hash, factor), steps);
                if arm.has_effect {
                    self.publish(hash);
                }
                if arm.counts {
                    let (one, (rest, [])) = (self.constant(I32, 1), self.block_with([]));
                    steps = self.binary(Isub, steps, one);
                    self.builder.ins().brif(steps, rest, &[], exit, &arguments(&[hash]));
                    self.builder.switch_to_block(rest);
                }
                let state = match arm.state {
                    Some(state) => self.constant(I32, state as u64),
                    None => from_data(self, hash, dispatch.arms.len()),
                };
                let passed = pass_on(self, [steps, hash, state]);
                self.builder.ins().jump(dispatches[arm.target].0, &passed);
            }
        }
        self.builder.switch_to_block(exit);
        result
    }

    /// The last arm is the default.
    fn dispatch(&mut self, state: Value, arms: &[Block], is_table: bool) {
        if !is_table {
            self.builder.ins().brif(state, arms[1], &[], arms[0], &[]);
            return;
        }
        let mut edges = Vec::from_iter(arms.iter().map(|&arm| self.builder.func.dfg.block_call(arm, &[])));
        let default = edges.pop().expect("there are two arms or more");
        let table = self.builder.create_jump_table(JumpTableData::new(default, &edges));
        self.builder.ins().br_table(state, table);
    }
}
