//! Finds an element of a GC array from the array's start. Wasmtime goes to its end, and back from there.
//!
//! ```text
//! size = 4 * length + 20, checked
//! end = heap + (array + size, checked)
//! load end - (size - (4 * i + 20))             load heap + (array + 4 * i + 20)
//! ```
//!
//! Safe because: a test has shown that `i < length`, and the checks stay. So no sum wraps, and the two are equal. Under
//! speculation the new address is within 4 GiB of the heap's base, where the old one could be below it.
//! Pays when: always. In a loop the address is then an induction variable, which the vectoriser can take.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{DataFlowGraph, Function, Inst, InstBuilder, InstructionData, Opcode, Value, types};

use crate::analysis::conditions::Condition;
use crate::analysis::index::Kinds;
use crate::analysis::linear::{Linear, Term};
use crate::analysis::pattern;
use crate::edit::{self, Editor, Pass, Scope};
use crate::model::rules::rewrites;

rewrites! {
    FROM_ARRAY_START: Values = "from-array-start", "found an element from its array's start, and not back from its end";
}

const CHECKED_SUMS: Kinds = Kinds::narrow(&[Opcode::UaddOverflowTrap]);
const DIFFERENCES: Kinds = Kinds::words(&[Opcode::Isub]);

pub(crate) const PASS: Pass = Pass {
    name: "gc-arrays",
    word: "idioms",
    scope: Scope::UsedFunction,
    needs: CHECKED_SUMS,
    run,
    rewrites: REWRITES,
};

/// Caps the instructions above an address that are searched for its checks.
const MAX_DISTANCE: usize = 96;

/// Caps the operations in a row that an offset is followed through.
const MAX_DEPTH: u32 = 6;

/// It is `header + (index << scale)` bytes into the array.
struct Element {
    heap: Value,
    array: Value,
    header: i64,
    index: Value,
    scale: u32,
}

fn run(cx: &mut Editor) {
    let (func, mut found) = (cx.func(), Vec::new());
    for block in func.layout.blocks().filter(|&block| cx.index.blocks[block].kinds.meets(&DIFFERENCES)) {
        found.extend(func.layout.block_insts(block).filter_map(|inst| Some((inst, element(cx, inst)?))));
    }
    for (inst, Element { heap, array, header, index, scale }) in found {
        cx.rewrite(inst, FROM_ARRAY_START, 2.0 * cx.target.cpu.issue_slot(), |func| {
            let mut at = edit::cursor(func, inst, inst);
            let offset = match pattern::signed(&at.func.dfg, index) {
                Some(index) => edit::constant(&mut at, types::I32, ((index << scale) + header) as u64),
                None => {
                    let [scale, header] =
                        [scale.into(), header as u64].map(|bits| edit::constant(&mut at, types::I32, bits));
                    let bytes = at.ins().ishl(index, scale);
                    at.ins().iadd(bytes, header)
                }
            };
            let within = at.ins().iadd(array, offset);
            let within = at.ins().uextend(types::I64, within);
            func.replace(inst).iadd(heap, within);
        });
    }
}

fn narrow(dfg: &DataFlowGraph, wide: Value) -> Option<Value> {
    pattern::operands(dfg, wide, Opcode::Uextend).map(|[own]| own).filter(|&own| dfg.value_type(own) == types::I32)
}

/// A 32-bit value as another, shifted left by a constant that may be zero.
fn scaled(dfg: &DataFlowGraph, value: Value) -> (Value, u32) {
    let wide =
        pattern::operands(dfg, value, Opcode::Ireduce).and_then(|[wide]| pattern::shift(dfg, wide, Opcode::Ishl));
    let through_wide = wide.and_then(|(extended, by)| Some((narrow(dfg, extended)?, by))).filter(|own| own.1 < 32);
    through_wide.or(pattern::shift(dfg, value, Opcode::Ishl)).unwrap_or((value, 0))
}

/// The low 32 bits of a value that has as many. Cranelift's optimiser regroups the sums that Wasmtime wrote.
fn form(dfg: &DataFlowGraph, value: Value, depth: u32) -> Linear {
    let computed = || {
        let (inst, depth) = (pattern::def(dfg, value)?, depth.checked_sub(1)?);
        match dfg.insts[inst].opcode() {
            Opcode::Uextend => Some(form(dfg, narrow(dfg, value)?, depth)),
            Opcode::Ishl => {
                let (shifted, by) = pattern::shift(dfg, value, Opcode::Ishl)?;
                Some(form(dfg, shifted, depth).times(1 << by))
            }
            opcode => Linear::of_operation(opcode, 32, |index| Some(form(dfg, dfg.inst_args(inst)[index], depth))),
        }
    };
    let constant = pattern::signed(dfg, value).map(|constant| Linear::constant(constant, 32));
    constant.or_else(computed).unwrap_or_else(|| Linear::term(Term::Value(value), 32))
}

/// Those of `heap + extent - back`, in either grouping.
fn terms(dfg: &DataFlowGraph, inst: Inst) -> Option<[Value; 3]> {
    match dfg.insts[inst] {
        InstructionData::Binary { opcode: Opcode::Isub, args: [end, back] } => {
            pattern::operands(dfg, end, Opcode::Iadd).map(|[heap, extent]| [heap, extent, back])
        }
        InstructionData::Binary { opcode: Opcode::Iadd, args: [a, b] } => {
            [(a, b), (b, a)].into_iter().find_map(|(below, extent)| {
                pattern::operands(dfg, below, Opcode::Isub).map(|[heap, back]| [heap, extent, back])
            })
        }
        _ => None,
    }
}

fn element(cx: &Editor, inst: Inst) -> Option<Element> {
    let (func, dfg) = (cx.func(), &cx.func().dfg);
    let [heap, extent, back] = terms(dfg, inst)?;
    let [array, size] = pattern::operands(dfg, narrow(dfg, extent)?, Opcode::UaddOverflowTrap)?;
    let (bytes, header) = pattern::displaced(dfg, pattern::operands(dfg, size, Opcode::UaddOverflowTrap)?)?;
    let (length, scale) = scaled(dfg, bytes);
    let before = form(dfg, size, 0).plus(-1, &form(dfg, narrow(dfg, back)?, MAX_DEPTH)).offset(-i64::from(header));
    let shows_that_size_fits = |&(condition, holds): &(Value, bool)| {
        let product = pattern::shift(dfg, condition, Opcode::Ushr).filter(|own| own.1 == 32 && !holds);
        product
            .and_then(|(product, _)| pattern::shift(dfg, product, Opcode::Ishl))
            .is_some_and(|(wide, by)| (narrow(dfg, wide), by) == (Some(length), scale))
    };
    let tested_index = |&(condition, holds): &(Value, bool)| {
        let index = pattern::comparison(dfg, condition)?.1.into_iter().find(|&side| side != length)?;
        let tested = Condition::of(dfg, condition).map(|it| if holds { it } else { it.negated() })?;
        let is_in_bounds = tested.decides(Condition::between(IntCC::UnsignedLessThan, index, length)) == Some(true);
        let is_its = || (0..=MAX_DEPTH).any(|depth| form(dfg, index, depth).times(1 << scale) == before);
        (is_in_bounds && is_its()).then_some(index)
    };
    let passed = tests_above(cx, func, inst);
    let index = passed.iter().find_map(tested_index)?;
    (scale == 0 || passed.iter().any(shows_that_size_fits)).then_some(Element {
        heap,
        array,
        header: header.into(),
        index,
        scale,
    })
}

/// The conditions that were tested on the one way to `inst`, and whether each held.
fn tests_above(cx: &Editor, func: &Function, mut inst: Inst) -> Vec<(Value, bool)> {
    let mut passed = Vec::new();
    for _ in 0..MAX_DISTANCE {
        let block = func.layout.inst_block(inst).expect("it is in a block");
        let mut predecessors = cx.flow.cfg.pred_iter(block);
        inst = match (func.layout.prev_inst(inst), predecessors.next(), predecessors.next()) {
            (Some(earlier), ..) => earlier,
            (None, Some(only), None) => only.inst,
            _ => break,
        };
        match func.dfg.insts[inst] {
            InstructionData::CondTrap { opcode, arg, .. } => passed.push((arg, opcode == Opcode::Trapz)),
            InstructionData::Brif { arg, blocks, .. } => {
                let [first, second] = blocks.map(|edge| edge.block(&func.dfg.value_lists) == block);
                passed.extend((first != second).then_some((arg, first)));
            }
            _ => {}
        }
    }
    passed
}
