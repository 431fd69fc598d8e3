//! Keeps in registers what a JIT keeps in stack slots.
//!
//! ```text
//! block1:                          block1(v2: f64):
//!     v1 = stack_addr ss0
//!     v2 = load.f64 v1
//!     v3 = fadd v2, v0                 v3 = fadd v2, v0
//!     store v3, v1
//!     brif v4, block1, block2          brif v4, block1(v3), block2
//! ```
//!
//! Safe because: the slot's address goes only into plain loads and stores, each of a whole field, and no stack map or
//! debugger knows of it. So nothing else can read or write it.
//! Pays when: always, since the register allocator can do no worse than put the value back.

use std::collections::{BTreeMap, HashMap};

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{
    Block, Endianness, Function, Inst, InstructionData, Opcode, StackSlot, Type, Value, types,
};

use crate::analysis::pattern;
use crate::edit;
use crate::pipeline::Cx;
use crate::report::{Refusal, Rewrite};

/// Caps the fields times the blocks, for each instruction of the function: a field may need a parameter in every block.
const MAX_WORK: usize = 8;

/// The loads and the stores of each field, by offset and size, in layout order.
type Fields = BTreeMap<(i64, u32), (Type, Vec<Inst>)>;

pub(crate) fn run(func: &mut Function, cx: &mut Cx) {
    if func.sized_stack_slots.is_empty() {
        return;
    }
    let blocks = func.layout.blocks().count();
    let mut budget = MAX_WORK * func.dfg.num_insts();
    for (first, verdict) in survey(func).into_values() {
        let fields = verdict.and_then(|fields| {
            budget = budget.checked_sub(fields.len() * blocks).ok_or(Refusal::TooFar)?;
            Ok(fields)
        });
        match fields {
            Ok(fields) if cx.accept(func, first, Rewrite::PromoteSlot, 1.0) => {
                fields.into_values().for_each(|(ty, accesses)| promote(func, cx, ty, &accesses));
            }
            Ok(_) => {}
            Err(refusal) => cx.refuse(func, first, refusal),
        }
    }
}

/// For each slot, the first instruction that takes its address, and its fields.
fn survey(func: &Function) -> BTreeMap<StackSlot, (Inst, Result<Fields, Refusal>)> {
    let (dfg, mut slots) = (&func.dfg, BTreeMap::new());
    let address = |value| match dfg.insts[pattern::def(dfg, value)?] {
        InstructionData::StackAddr { stack_slot, offset, .. } => Some((stack_slot, i64::from(offset))),
        _ => None,
    };
    let (mut is_known, mut has_odd_edges) = (SecondaryMap::<StackSlot, bool>::new(), false);
    for inst in func.layout.blocks().flat_map(|block| func.layout.block_insts(block)) {
        dfg.user_stack_map_entries(inst).into_iter().flatten().for_each(|entry| is_known[entry.slot] = true);
        // Tables of edges may be shared, and a debugger's tags may name any slot.
        let opcode = dfg.insts[inst].opcode();
        has_odd_edges |=
            (opcode.is_branch() && !matches!(opcode, Opcode::Jump | Opcode::Brif)) || func.debug_tags.has(inst);
        pattern::for_each_operand(dfg, inst, |value| {
            let Some((slot, start)) = address(value) else { return };
            let (_, verdict) = slots.entry(slot).or_insert((dfg.value_def(value).unwrap_inst(), Ok(Fields::new())));
            let Ok(fields) = verdict else { return };
            match field(func, inst, value) {
                Some((offset, ty)) => {
                    let (kept, accesses) = fields.entry((start + offset, ty.bytes())).or_insert((ty, Vec::new()));
                    accesses.push(inst);
                    if kept.is_vector() != ty.is_vector() {
                        *verdict = Err(Refusal::MayAlias);
                    }
                }
                None => *verdict = Err(Refusal::Escapes),
            }
        });
    }
    for (&slot, (_, verdict)) in &mut slots {
        let data = &func.sized_stack_slots[slot];
        let Ok(fields) = verdict else { continue };
        let mut end = 0;
        let are_apart =
            fields.keys().all(|&(offset, bytes)| offset >= std::mem::replace(&mut end, offset + i64::from(bytes)));
        if is_known[slot] || data.key.is_some() || has_odd_edges {
            *verdict = Err(Refusal::Escapes);
        } else if !are_apart || end > data.size.into() {
            *verdict = Err(Refusal::MayAlias);
        }
    }
    slots
}

/// The offset and the type, if `inst` only loads or stores through `pointer`.
fn field(func: &Function, inst: Inst, pointer: Value) -> Option<(i64, Type)> {
    let (data, flags, offset) = match func.dfg.insts[inst] {
        InstructionData::Load { opcode: Opcode::Load, flags, offset, .. } => {
            (func.dfg.first_result(inst), flags, offset)
        }
        InstructionData::Store { opcode: Opcode::Store, args: [data, _], flags, offset } if data != pointer => {
            (data, flags, offset)
        }
        _ => return None,
    };
    let ty = func.dfg.value_type(data);
    let is_plain = pattern::is_vector(ty)
        || matches!(ty, types::I8 | types::I16 | types::I32 | types::I64 | types::F32 | types::F64);
    (is_plain && func.dfg.mem_flags[flags].explicit_endianness() != Some(Endianness::Big))
        .then_some((offset.into(), ty))
}

fn promote(func: &mut Function, cx: &Cx, ty: Type, accesses: &[Inst]) {
    let block_of = |func: &Function, inst| func.layout.inst_block(inst).expect("an access is in a block");
    // What each block leaves in the field, and the loads that find what it was entered with.
    let (mut at_end, mut loads) = (HashMap::<Block, Value>::new(), Vec::new());
    for &inst in accesses {
        let block = block_of(func, inst);
        if func.dfg.insts[inst].opcode() == Opcode::Store {
            let data = func.dfg.inst_args(inst)[0];
            at_end.insert(block, edit::convert(&mut edit::cursor(func, inst, inst), ty, data));
            func.layout.remove_inst(inst);
        } else {
            loads.push((inst, at_end.get(&block).copied()));
        }
    }
    let mut field = Field { ty, at_end, at_start: HashMap::new(), unfed: Vec::new() };
    for (load, stored) in loads {
        let value = stored.unwrap_or_else(|| field.entering(func, cx, block_of(func, load)));
        let loaded = func.dfg.value_type(func.dfg.first_result(load));
        let value = edit::convert(&mut edit::cursor(func, load, load), loaded, value);
        edit::alias(func, load, value);
    }
    while let Some(block) = field.unfed.pop() {
        for predecessor in cx.cfg.pred_iter(block) {
            let value = field
                .at_end
                .get(&predecessor.block)
                .copied()
                .unwrap_or_else(|| field.entering(func, cx, predecessor.block));
            let dfg = &mut func.stencil.dfg;
            for edge in
                dfg.insts[predecessor.inst].branch_destination_mut(&mut dfg.jump_tables, &mut dfg.exception_tables)
            {
                if edge.block(&dfg.value_lists) == block {
                    edge.append_argument(value, &mut dfg.value_lists);
                }
            }
        }
    }
}

struct Field {
    ty: Type,
    at_end: HashMap<Block, Value>,
    at_start: HashMap<Block, Value>,
    /// Blocks with a new parameter that nothing is passed for yet.
    unfed: Vec<Block>,
}

impl Field {
    /// Cranelift later removes the parameters that always have one value.
    fn entering(&mut self, func: &mut Function, cx: &Cx, mut block: Block) -> Value {
        let mut passed = Vec::new();
        let value = loop {
            if let Some(&known) = self.at_start.get(&block) {
                break known;
            }
            passed.push(block);
            let mut predecessors = cx.cfg.pred_iter(block);
            match (predecessors.next(), predecessors.next()) {
                // It was never written, so any value will do.
                (None, _) => {
                    let first = func.layout.first_inst(block).expect("a block ends in a terminator");
                    let mut at = edit::cursor(func, first, first);
                    let zero = if self.ty.is_vector() {
                        edit::vector_constant(&mut at, [0; 16])
                    } else {
                        edit::constant(&mut at, self.ty.as_int(), 0)
                    };
                    break edit::convert(&mut at, self.ty, zero);
                }
                (Some(only), None) => match self.at_end.get(&only.block) {
                    Some(&stored) => break stored,
                    None => block = only.block,
                },
                _ => {
                    self.unfed.push(block);
                    break func.dfg.append_block_param(block, self.ty);
                }
            }
        };
        self.at_start.extend(passed.into_iter().map(|block| (block, value)));
        value
    }
}
