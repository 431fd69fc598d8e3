//! Control flow of any shape, and more live values than there are registers.

use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{Block, BlockCall, InstBuilder, JumpTableData, Type, Value};

use super::control::arguments;
use super::writer::Writer;

/// The blocks of a graph take the same parameters: the edges that may still be taken, and some values.
struct Graph {
    blocks: Vec<Block>,
    exit: Block,
    types: Vec<Type>,
}

impl Writer<'_, '_, '_> {
    /// Blocks that go to each other at random, and so may be irreducible or unreachable, until a count runs out.
    pub(super) fn graph(&mut self) -> Value {
        let types: Vec<Type> = (0..self.choices.pick(&[1, 1, 2, 3, 6])).map(|_| self.any_type()).collect();
        let mut blocks: Vec<Block> = (0..2 + self.choices.below(5)).map(|_| self.builder.create_block()).collect();
        for &block in &blocks {
            [I32].iter().chain(&types).for_each(|&ty| _ = self.builder.append_block_param(block, ty));
            if self.choices.one_in(12) {
                self.builder.set_cold_block(block);
            }
        }
        let graph = Graph { exit: blocks.remove(0), blocks, types };
        let (dominating, count) = (self.values.len(), 1 + self.choices.below(9));
        let count = self.constant(I32, count as u64);
        self.go_anywhere(&graph, count);
        for &block in &graph.blocks {
            self.values.truncate(dominating);
            self.builder.switch_to_block(block);
            let params = self.builder.block_params(block).to_vec();
            self.values.extend(&params[1..]);
            self.touch_locals();
            if self.choices.one_in(2) {
                self.statements();
            }
            let (one, (rest, [])) = (self.constant(I32, 1), self.block_with([]));
            let left = self.binary(Isub, params[0], one);
            let leaving = self.passed(&graph, left);
            self.builder.ins().brif(left, rest, &[], graph.exit, &arguments(&leaving));
            self.builder.switch_to_block(rest);
            self.go_anywhere(&graph, left);
        }
        self.values.truncate(dominating);
        self.builder.switch_to_block(graph.exit);
        let results = self.builder.block_params(graph.exit).to_vec();
        for &result in results[1..].iter() {
            self.publish(result);
        }
        self.values.extend(&results[1..]);
        results[0]
    }

    fn passed(&mut self, graph: &Graph, count: Value) -> Vec<Value> {
        let values = graph.types.iter().map(|&ty| {
            let (a, b) = (self.value(ty), self.value(ty));
            if self.choices.one_in(2) { self.binary(Isub, a, b) } else { a }
        });
        [count].into_iter().chain(values).collect()
    }

    fn edge(&mut self, graph: &Graph, count: Value) -> BlockCall {
        let block = if self.choices.one_in(8) { graph.exit } else { self.choices.pick(&graph.blocks) };
        let passed = self.passed(graph, count);
        self.builder.func.dfg.block_call(block, &arguments(&passed))
    }

    /// Ends the block. A constant condition or index makes a branch that Cranelift folds.
    fn go_anywhere(&mut self, graph: &Graph, count: Value) {
        let kind = self.choices.below(6);
        let edges: Vec<BlockCall> =
            (0..[1, 2, 2, 2, 2, 3 + count.as_u32() % 4][kind]).map(|_| self.edge(graph, count)).collect();
        let selector = match self.choices.below(4) {
            0 => {
                let bits = self.choices.below(3);
                self.constant(I32, bits as u64)
            }
            1 => count,
            _ => {
                let bits = self.value(I32);
                self.shift(Ushr, bits, if kind == 5 { 29 } else { 31 })
            }
        };
        let lists = &self.builder.func.dfg.value_lists;
        let parts: Vec<_> = edges.iter().map(|edge| (edge.block(lists), Vec::from_iter(edge.args(lists)))).collect();
        match kind {
            0 => _ = self.builder.ins().jump(parts[0].0, &parts[0].1),
            1..=3 => _ = self.builder.ins().brif(selector, parts[0].0, &parts[0].1, parts[1].0, &parts[1].1),
            4 => self.try_call(edges[0], edges[1]),
            _ => {
                let table = self.builder.create_jump_table(JumpTableData::new(edges[0], &edges[1..]));
                self.builder.ins().br_table(selector, table);
            }
        }
    }

    /// Keeps many loaded values alive across other statements.
    pub(super) fn crowded(&mut self) -> Value {
        let (ty, count) = (self.choices.pick(&[I64, I32, I32X4, I128]), self.choices.pick(&[10, 14, 18, 34]));
        let place = self.place(false);
        let mut held: Vec<Value> = (0..count).map(|index| self.load(ty, place, 3 * index % 64)).collect();
        self.values.extend(&held);
        self.budget += 2;
        self.statement();
        self.statements();
        self.choices.permute(&mut held);
        held.into_iter().reduce(|total, term| self.either_order(Isub, total, term)).expect("some are held")
    }
}
