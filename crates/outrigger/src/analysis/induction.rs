//! Induction variables and trip counts.

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{DataFlowGraph, Function, Inst, InstructionData, Opcode, Value};
use cranelift_codegen::loop_analysis::Loop;
use smallvec::SmallVec;

use super::flow::Flow;
use super::incoming::Incoming;
use super::linear::{Linear, Term};
use super::lowering::register_of;
use super::pattern;

/// Caps the operations between an induction variable and a value that is affine in it.
const MAX_OPERATIONS: usize = 8;

/// A parameter of a loop's header to which each turn adds something.
#[derive(Clone, Copy)]
pub(crate) struct Induction {
    pub param: Value,
    /// What the way back passes.
    pub next: Value,
    /// The addition or subtraction, which may be in fewer bits than the parameter, and its other operand.
    pub update: Inst,
    pub amount: Value,
}

impl Induction {
    pub(crate) fn of(dfg: &DataFlowGraph, param: Value, next: Value) -> Option<Self> {
        let sum = pattern::operands(dfg, next, Opcode::Uextend).map_or(next, |[narrow]| narrow);
        let [a, b] = pattern::operands(dfg, sum, Opcode::Iadd).or(pattern::operands(dfg, sum, Opcode::Isub))?;
        let (_, amount) = [(a, b), (b, a)].into_iter().find(|&(own, _)| register_of(dfg, own) == param)?;
        Some(Self { param, next, update: pattern::def(dfg, sum)?, amount })
    }

    /// Those of a loop that has one branch back, and that branch.
    pub(crate) fn all(func: &Function, flow: &Flow, incoming: &Incoming, of: Loop) -> Option<(Inst, Vec<Self>)> {
        let (dfg, header) = (&func.dfg, flow.loops.loop_header(of));
        let mut latches = flow.cfg.pred_iter(header).filter(|from| flow.domtree.block_dominates(header, from.block));
        let (Some(latch), None) = (latches.next(), latches.next()) else { return None };
        let found = dfg
            .block_params(header)
            .iter()
            .filter_map(|&param| Self::of(dfg, param, incoming.passed_by(dfg, latch.inst, param).next()?));
        Some((latch.inst, found.collect()))
    }

    /// The constant that is added, in the parameter's own width.
    pub(crate) fn step(&self, dfg: &DataFlowGraph) -> Option<u64> {
        constant_added(dfg, self.update, self.param).filter(|_| dfg.first_result(self.update) == self.next)
    }
}

/// The constant that `inst` adds to `value`.
pub(crate) fn constant_added(dfg: &DataFlowGraph, inst: Inst, value: Value) -> Option<u64> {
    match dfg.insts[inst] {
        InstructionData::Binary { opcode: Opcode::Iadd, args: [a, b] } if a == value => pattern::unsigned(dfg, b),
        InstructionData::Binary { opcode: Opcode::Isub, args: [a, b] } if a == value => {
            pattern::unsigned(dfg, b).map(u64::wrapping_neg)
        }
        _ => None,
    }
}

/// The form of `value`, through a chain of operations with constants that have its own width.
fn affine_form(func: &Function, mut value: Value) -> Option<Linear> {
    let (dfg, mut chain) = (&func.dfg, SmallVec::<[(Opcode, i64); MAX_OPERATIONS]>::new());
    while let Some(inst) = pattern::def(dfg, value) {
        let InstructionData::Binary { opcode, args: [inner, constant] } = dfg.insts[inst] else { return None };
        if chain.len() + 1 == MAX_OPERATIONS {
            return None;
        }
        chain.push((opcode, pattern::signed(dfg, constant)?));
        value = dfg.resolve_aliases(inner);
    }
    let mut form = Linear::of_value(func, value)?;
    for (opcode, constant) in chain.into_iter().rev() {
        let operands = [form.clone(), Linear::constant(constant, form.bits)];
        form = Linear::of_operation(opcode, form.bits, |index| Some(operands[index].clone()))?;
    }
    Some(form)
}

/// How often a loop's header runs each time it is entered, if constants decide that in the test at its top or bottom.
/// Another exit may end it sooner.
pub(crate) fn trip_count(func: &Function, flow: &Flow, incoming: &Incoming, of: Loop) -> Option<u64> {
    let (dfg, header) = (&func.dfg, flow.loops.loop_header(of));
    let (latch, inductions) = Induction::all(func, flow, incoming, of)?;
    let by_test = |branch: Inst| {
        let InstructionData::Brif { arg, blocks, .. } = dfg.insts[branch] else { return None };
        let stays = blocks.map(|edge| flow.loops.innermost_loop(edge.block(&dfg.value_lists)) == Some(of));
        let (condition, tested, limit) = match pattern::comparison(dfg, arg) {
            Some((condition, [tested, limit])) => (condition, tested, pattern::signed(dfg, limit)?),
            None => (IntCC::NotEqual, arg, 0),
        };
        let form = affine_form(func, tested).filter(|_| stays[0] != stays[1])?;
        let [(Term::Value(counter), scale)] = form.terms[..] else { return None };
        let induction = inductions.iter().find(|induction| induction.param == counter)?;
        let mut starts = incoming.of(dfg, counter).filter(|&(from, _)| from != latch);
        let (Some((_, Some(start))), None) = (starts.next(), starts.next()) else { return None };
        let unused = 64 - dfg.value_type(tested).bits().min(64);
        let step = i128::from((induction.step(dfg)? as i64) << unused >> unused) * i128::from(scale);
        let first = i128::from(pattern::signed(dfg, start)?) * i128::from(scale) + i128::from(form.constant);
        turns(if stays[0] { condition } else { condition.complement() }, first, step, limit.into(), 63 - unused)
    };
    [latch, func.layout.last_inst(header)?].into_iter().find_map(by_test)
}

/// How many tests it takes for `first + n * step` to fail `condition`, if nothing on the way needs more than `bits` bits.
fn turns(condition: IntCC, first: i128, step: i128, limit: i128, bits: u32) -> Option<u64> {
    use IntCC::*;
    let (distance, size) = ((limit - first) * step.signum(), Some(step.abs()).filter(|&size| size > 0)?);
    let passes = match (condition, step > 0) {
        (NotEqual, _) if distance >= 0 && distance % size == 0 => distance / size,
        (SignedLessThan | UnsignedLessThan, true) | (SignedGreaterThan | UnsignedGreaterThan, false) => {
            (distance.max(0) + size - 1) / size
        }
        (SignedLessThanOrEqual | UnsignedLessThanOrEqual, true)
        | (SignedGreaterThanOrEqual | UnsignedGreaterThanOrEqual, false) => (distance.max(-1) + size) / size,
        _ => return None,
    };
    let is_unsigned = matches!(
        condition,
        UnsignedLessThan | UnsignedLessThanOrEqual | UnsignedGreaterThan | UnsignedGreaterThanOrEqual
    );
    let range = if is_unsigned { 0 } else { -(1 << bits) }..1 << bits;
    [first, limit, first + passes * step]
        .iter()
        .all(|value| range.contains(value))
        .then(|| u64::try_from(passes + 1).ok())?
}

#[cfg(test)]
mod tests {
    use cranelift_codegen::entity::EntityRef;

    use super::*;

    fn counting(start: i32, step: i32, test: &str, limit: i32) -> Function {
        let text = format!(
            "function %f(i64) {{
            block0(v0: i64):
                v1 = iconst.i32 {start}
                jump block1(v1)
            block1(v2: i32):
                v3 = iconst.i32 {step}
                v4 = iadd v2, v3
                v5 = iconst.i32 {limit}
                v6 = icmp {test} v4, v5
                v7 = iconst.i64 3
                v8 = uextend.i64 v4
                v9 = ishl v8, v7
                v10 = iadd v0, v9
                brif v6, block1(v4), block2
            block2:
                return
            }}"
        );
        cranelift_reader::parse_functions(&text).unwrap().remove(0)
    }

    #[test]
    fn a_trip_count_is_what_running_the_loop_gives() {
        type Test = fn(i32, i32) -> bool;
        let tests: [(&str, Test); 5] = [
            ("ne", |a, b| a != b),
            ("slt", |a, b| a < b),
            ("sge", |a, b| a >= b),
            ("ule", |a, b| a as u32 <= b as u32),
            ("ugt", |a, b| a as u32 > b as u32),
        ];
        let (mut random, mut known) = (fastrand::Rng::with_seed(1), 0);
        for (name, holds) in tests.repeat(200) {
            let (start, step, limit) = (random.i32(-9..30), random.i32(-4..5), random.i32(-9..30));
            let func = counting(start, step, name, limit);
            if let Some(count) = trip_count(&func, &Flow::compute(&func), &Incoming::compute(&func), Loop::new(0)) {
                assert_eq!(Some(count), (1..99).find(|&turn| !holds(start + turn as i32 * step, limit)), "{func}");
                known += 1;
            }
        }
        assert!(known > 200, "{known}");
    }

    #[test]
    fn a_tested_value_is_affine_in_the_counter_unless_it_is_extended() {
        let (func, value) = (counting(0, 2, "ne", 8), Value::new);
        assert_eq!(affine_form(&func, value(4)), Some(Linear::term(Term::Value(value(2)), 32).offset(2)));
        assert_eq!(affine_form(&func, value(9)), None);
    }
}
