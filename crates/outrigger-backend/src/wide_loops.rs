//! Loops whose 128-bit operations run two at a time, in the halves of AVX2's registers.
//!
//! ```text
//! v1 = load v0;  v2 = load v0+16            w1 = load v0           ; Wide
//! v5 = iadd v3, v1;  v6 = iadd v4, v2       w5 = iadd w3, w1       ; Wide
//! exit: v7 = iadd v5, v6                    exit: v5 = Low w5;  v6 = High w5;  v7 = iadd v5, v6
//! ```
//!
//! CLIF has no 256-bit types. So a pass names the pairs, and leaves a function that means the same without that hint.
//! `with_merged` changes the loops while they are lowered, so that the low member of each pair stands for both.
//!
//! Safe because: each such instruction does to either half what its 128-bit form does to a register.

use std::collections::{BTreeMap, HashMap, HashSet};

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{
    Block, BlockArg, BlockCall, Endianness, Function, Inst, InstBuilder, MemFlagsData, Opcode, Type, Value, ValueDef,
};
use outrigger_ir::effects::is_removable;
use outrigger_ir::pattern;
use outrigger_ir::uses::Uses;

use crate::saved_block::SavedBlock;

/// A loop of one block that makes no call. `entry` and `exit` are the only ways in and out. Each ends in a jump, and before
/// that `entry` has nothing, and `exit` nothing with an effect.
#[derive(Clone, Debug)]
pub struct WideLoop {
    pub entry: Block,
    pub body: Block,
    pub exit: Block,
    /// The low half and the high half: two parameters, the results of two like instructions that are neighbours and
    /// have their operands in the same order, the low and the high widening of one vector, or one splat twice. Casts are
    /// looked through.
    pub values: Vec<[Value; 2]>,
    /// Neighbours too. Neither can fault.
    pub stores: Vec<[Inst; 2]>,
}

/// What an instruction of the merged function means.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    /// What it says.
    #[default]
    Plain,
    /// The same, on 256 bits.
    Wide,
    /// Its two operands as one wide value.
    Pack,
    /// The high half of its first operand and the low half of its second, which are wide.
    Straddle,
    /// The lanes of its 128-bit operand, each twice as wide.
    Spread {
        signed: bool,
    },
    /// A half of its wide operand.
    Low,
    High,
    /// The jump into the loop.
    Enter,
    /// A jump, after which no wide value is live.
    Leave,
}

/// What lowering would make in every turn of a wide loop, and makes before it instead.
#[derive(Clone, Copy, PartialEq)]
pub enum Invariant {
    /// For each half.
    Constant([u8; 16]),
    /// The amount, for lanes of this width.
    ShiftCount(Value, u32),
}

pub type Roles = SecondaryMap<Inst, Role>;

/// Stands for `Pack`, `Straddle`, `Spread`, `Low` and `High`. It has the type of its operands, and no rule of lowering looks into it.
const OPAQUE: Opcode = Opcode::AvgRound;

/// Shows `lower` the function with its loops merged, which means nothing without the roles. The loops are then put back,
/// since an embedder may print the function or compile it again.
pub fn with_merged<T>(func: &mut Function, loops: &[WideLoop], lower: impl FnOnce(&Function, &Roles) -> T) -> T {
    let blocks = loops.iter().flat_map(|wide_loop| [wide_loop.entry, wide_loop.body, wide_loop.exit]);
    let saved = Vec::from_iter(blocks.map(|block| SavedBlock::of(func, block)));
    let roles = merge(func, loops);
    let lowered = lower(func, &roles);
    SavedBlock::restore(func, &saved);
    lowered
}

fn merge(func: &mut Function, loops: &[WideLoop]) -> Roles {
    let mut roles = Roles::new();
    for wide_loop in loops {
        Merger { func, roles: &mut roles, wide_loop, wide: BTreeMap::new(), casts: HashMap::new() }.run();
    }
    // A dead user would keep a load from becoming an operand.
    let mut uses = Uses::compute(func);
    for wide_loop in loops {
        for inst in Vec::from_iter(func.layout.block_insts(wide_loop.exit)).into_iter().rev() {
            if uses.is_dead(&func.dfg, inst) {
                uses.forget(&func.dfg, inst);
                func.layout.remove_inst(inst);
                func.dfg.clear_results(inst);
            }
        }
    }
    roles
}

struct Merger<'a> {
    func: &'a mut Function,
    roles: &'a mut Roles,
    wide_loop: &'a WideLoop,
    /// By their halves.
    wide: BTreeMap<[Value; 2], Value>,
    /// One for all its users in a block, since some rules of lowering ask whether two operands are the same.
    casts: HashMap<(Value, Type, Option<Block>), Value>,
}

impl Merger<'_> {
    fn run(&mut self) {
        let WideLoop { entry, body, exit, values, stores } = self.wide_loop;
        let [enter, latch, leave] =
            [entry, body, exit].map(|&block| self.func.layout.last_inst(block).expect("it ends"));
        let mut twins: HashMap<Inst, Inst> = stores.iter().map(|&[low, high]| (low, high)).collect();
        let mut phis = Vec::new();
        for &pair in values {
            match pair.map(|value| self.func.dfg.value_def(value)) {
                [ValueDef::Param(_, low), ValueDef::Param(_, high)] => phis.push([low, high]),
                [low, high] => _ = twins.insert(low.unwrap_inst(), high.unwrap_inst()),
            }
        }

        // The old values stay, for the users that have no twin.
        let (first, params) = (self.func.layout.first_inst(*body), self.func.dfg.block_params(*body).to_vec());
        for &positions in &phis {
            let pair = positions.map(|position| params[position]);
            let ty = self.func.dfg.value_type(pair[0]);
            let wide = self.func.dfg.replace_block_param(pair[0], ty);
            self.func.dfg.remove_block_param(pair[1]);
            self.split(wide, pair, first.expect("the loop has a branch"));
        }
        for inst in Vec::from_iter([*body, *exit].into_iter().flat_map(|block| self.func.layout.block_insts(block))) {
            let opcode = |inst: Inst| self.func.dfg.insts[inst].opcode();
            match twins.get(&inst) {
                Some(&twin) if opcode(inst) != opcode(twin) => self.merge_widenings(inst, twin),
                Some(&twin) => self.merge_twins(inst, twin),
                None => {}
            }
        }
        for branch in [enter, latch] {
            self.merge_arguments(branch, &phis);
        }
        self.sink_to_exit();
        (self.roles[enter], self.roles[leave]) = (Role::Enter, Role::Leave);
    }

    fn merge_twins(&mut self, low: Inst, high: Inst) {
        for index in 0..self.func.dfg.inst_args(low).len() {
            let pair = [low, high].map(|inst| self.func.dfg.inst_args(inst)[index]);
            if self.func.dfg.value_type(pair[0]).is_vector() {
                self.func.dfg.inst_args_mut(low)[index] = self.wide_value(pair, low);
            }
        }
        self.roles[low] = Role::Wide;
        let after = self.func.layout.next_inst(high).expect("it is no terminator");
        if high != low {
            self.func.layout.remove_inst(high);
        }
        if self.func.dfg.has_results(low) {
            let pair = [low, high].map(|inst| self.func.dfg.first_result(inst));
            let ty = self.func.dfg.value_type(pair[0]);
            let wide = self.func.dfg.replace_result(pair[0], ty);
            if high != low {
                self.func.dfg.clear_results(high);
            }
            self.split(wide, pair, after);
        }
    }

    fn merge_widenings(&mut self, low: Inst, high: Inst) {
        let dfg = &self.func.dfg;
        let (narrow, signed) = (dfg.inst_args(low)[0], dfg.insts[low].opcode() == Opcode::SwidenLow);
        let pair = [low, high].map(|inst| dfg.first_result(inst));
        let (ty, after) = (dfg.value_type(pair[0]), self.func.layout.next_inst(high).expect("it is no terminator"));
        for inst in [low, high] {
            self.func.layout.remove_inst(inst);
            self.func.dfg.clear_results(inst);
        }
        let spread = self.opaque(Role::Spread { signed }, [narrow; 2], after, None);
        let wide = self.cast(ty, spread, after);
        self.split(wide, pair, after);
    }

    fn merge_arguments(&mut self, branch: Inst, phis: &[[usize; 2]]) {
        let (body, dfg) = (self.wide_loop.body, &self.func.dfg);
        let edges = pattern::edges(dfg, branch);
        let position = edges.iter().position(|edge| edge.block(&dfg.value_lists) == body).expect("it goes there");
        let mut arguments = Vec::from_iter(edges[position].args(&dfg.value_lists).map(|argument| argument.as_value()));
        for &[low, high] in phis {
            let pair = [arguments[low], arguments[high].take()].map(|argument| argument.expect("it is a value"));
            arguments[low] = Some(self.wide_value(pair, branch));
        }
        let dfg = &mut self.func.stencil.dfg;
        let edge = BlockCall::new(body, arguments.into_iter().flatten().map(BlockArg::from), &mut dfg.value_lists);
        dfg.insts[branch].branch_destination_mut(&mut dfg.jump_tables, &mut dfg.exception_tables)[position] = edge;
    }

    /// Defines the values of `pair`, which have lost their definitions, as the halves of `wide`.
    fn split(&mut self, wide: Value, pair: [Value; 2], before: Inst) {
        self.wide.insert(pair, wide);
        self.opaque(Role::Low, [wide; 2], before, Some(pair[0]));
        if pair[1] != pair[0] {
            self.opaque(Role::High, [wide; 2], before, Some(pair[1]));
        }
    }

    fn opaque(&mut self, role: Role, [a, b]: [Value; 2], before: Inst, result: Option<Value>) -> Value {
        let ty = self.func.dfg.value_type(a);
        let mut at = FuncCursor::new(self.func).at_inst(before);
        let (inst, dfg) = at.ins().with_results([result]).Binary(OPAQUE, ty, a, b);
        self.roles[inst] = role;
        dfg.first_result(inst)
    }

    /// Gives the wide value with these halves, for `user`.
    fn wide_value(&mut self, halves: [Value; 2], user: Inst) -> Value {
        let (ty, pair) =
            (self.func.dfg.value_type(halves[0]), halves.map(|half| pattern::uncast(&self.func.dfg, half)));
        let wide = match self.wide.get(&pair) {
            Some(&known) => known,
            None => {
                let packed = self.pack(pair, user);
                self.wide.insert(pair, packed);
                packed
            }
        };
        self.cast(ty, wide, user)
    }

    fn cast(&mut self, ty: Type, wide: Value, before: Inst) -> Value {
        if self.func.dfg.value_type(wide) == ty {
            return wide;
        }
        let little = MemFlagsData::new().with_endianness(Endianness::Little);
        let known = self.casts.entry((wide, ty, self.func.layout.inst_block(before)));
        *known.or_insert_with(|| FuncCursor::new(self.func).at_inst(before).ins().bitcast(ty, little, wide))
    }

    fn pack(&mut self, pair: [Value; 2], user: Inst) -> Value {
        let WideLoop { entry, body, .. } = *self.wide_loop;
        let enter = self.func.layout.last_inst(entry).expect("it ends in a jump");
        let constants = pair.map(|half| pattern::vector_constant(&self.func.dfg, half));
        // Lowering has better instructions for some constant operands, and must still see those.
        if constants[0].is_some() && constants[0] == constants[1] {
            let constant = self.func.dfg.value_def(pair[0]).unwrap_inst();
            let copy = self.func.dfg.clone_inst(constant);
            self.func.layout.insert_inst(copy, enter);
            self.roles[copy] = Role::Wide;
            return self.func.dfg.first_result(copy);
        }
        let whole = |half: Value, role: Role| {
            let split = pattern::def(&self.func.dfg, half).filter(|&inst| self.roles[inst] == role)?;
            Some(self.func.dfg.inst_args(split)[0]).filter(|_| pattern::home(self.func, half) == Some(body))
        };
        if let Some((first, second)) = whole(pair[0], Role::High).zip(whole(pair[1], Role::Low)) {
            return self.opaque(Role::Straddle, [first, second], user, None);
        }
        let is_invariant = pair.iter().all(|&half| pattern::home(self.func, half) != Some(body));
        self.opaque(Role::Pack, pair, if is_invariant { enter } else { user }, None)
    }

    /// Moves what only the code after the loop needs, as most halves are, out of it.
    fn sink_to_exit(&mut self) {
        let (func, WideLoop { body, exit, .. }) = (&mut *self.func, self.wide_loop);
        let mut needed = HashSet::new();
        for inst in Vec::from_iter(func.layout.block_insts(*body)).into_iter().rev() {
            let is_needed = func.dfg.inst_results(inst).iter().any(|result| needed.contains(result));
            if is_needed || !is_removable(&func.dfg, inst) {
                needed.extend(func.dfg.inst_values(inst));
            } else {
                func.layout.remove_inst(inst);
                let first = func.layout.first_inst(*exit).expect("it has a jump");
                func.layout.insert_inst(inst, first);
            }
        }
    }
}
