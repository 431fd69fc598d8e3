//! Puts a new loop ahead of the original, with the tests that say how many turns it may take over.
//!
//! ```text
//! test:    is the loop long enough?          else resume
//! checks:  turns = the least of the limits   if too few, resume
//! setup:   ...the new loops...               resume, with every parameter advanced, or leave
//! resume:  the original loop
//! ```

use std::collections::{BTreeMap, HashMap, HashSet};

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{
    ArgumentPurpose, Block, BlockArg, Function, Inst, InstBuilder, MemFlagsData, Value, types,
};

use super::graph::{Range, View};
use super::last_turn::{LastTurn, Source};
use super::model::{Counted, Limit};
use super::sandbox;
use super::scalars::{integer, offset, quotient, resize, scaled};
use crate::analysis::evolution::Extension;
use crate::analysis::linear::{Linear, Term};
use crate::analysis::pattern;
use crate::edit::{self, control_flow};

/// So that no address that moves this often wraps round.
const MAX_TURNS: i64 = 1 << 40;

/// A value that a new loop carries, and what a turn of the original adds to it.
pub(super) type Stepped = (Value, i64);

pub(super) type Join<'a> = dyn Fn(&mut FuncCursor, &[Value]) -> Vec<Value> + 'a;

pub(super) struct Prefix<'a> {
    pub func: &'a mut Function,
    counted: &'a Counted<'a>,
    last_turn: Option<&'a LastTurn>,
    /// What is being appended to.
    pub block: Block,
    resume: Block,
    /// What the header's parameters are on entry.
    pub starts: Vec<Value>,
    /// The loop's parameters and invariants as they are in its first turn.
    firsts: HashMap<Value, Value>,
    /// Each extension's base as it is then, in 64 bits.
    extended: BTreeMap<usize, Value>,
    made: HashMap<Linear, Value>,
    /// The address that is polled, and what the word there is compared with.
    poll_operands: Option<[Value; 2]>,
    /// The branch whose first edge is for long loops.
    pub length_test: Option<Inst>,
    /// Branches that nearly always take their first edge.
    pub guards: Vec<Inst>,
    /// The latch of each new loop, and the turns of the original that one of its own makes.
    pub latches: Vec<(Inst, i64)>,
    /// Where the new code goes if it has made the last turn. It is for `join_exits` to fill.
    pub exit: Option<Block>,
}

impl<'a> Prefix<'a> {
    /// Leaves the new loop to those that seem to have at least `least` turns.
    pub(super) fn begin(
        func: &'a mut Function,
        counted: &'a Counted<'a>,
        last_turn: Option<&'a LastTurn>,
        least: i64,
    ) -> Self {
        let (header, entry) = (counted.inner.header, counted.inner.entry);
        let position = control_flow::edge_to(func, entry, header);
        let starts = Vec::from_iter(control_flow::edge(func, entry, position).1.iter().filter_map(BlockArg::as_value));
        let (test, resume) = (func.dfg.make_block(), func.dfg.make_block());
        func.layout.insert_block(test, header);
        func.layout.insert_block(resume, header);
        edit::redirect_edges(func, entry, |_, target, arguments| {
            if *target == header {
                (*target, *arguments) = (test, Vec::new());
            }
        });
        let (firsts, extended, made, poll_operands, guards, latches) = Default::default();
        let mut this = Self {
            func,
            counted,
            last_turn,
            block: resume,
            resume,
            starts,
            firsts,
            extended,
            made,
            poll_operands,
            guards,
            latches,
            length_test: None,
            exit: None,
        };
        let params = this.params_like(resume, &this.starts.clone());
        this.at().ins().jump(header, &arguments(&params));

        this.block = test;
        this.forget();
        let Limit { first, distance } = &counted.limits[0];
        let (distance, step) = distance.as_ref().expect("the first limit counts");
        let is_signed = first.as_ref().is_some_and(|(condition, _)| *condition != condition.unsigned());
        let (ty, usual_turns) = (integer(distance.bits), least - i64::from(last_turn.is_some()));
        let needed = step.saturating_mul(usual_turns as u64).min(u64::MAX >> (66 - ty.bits()));
        // `count` decides, so this test need not mind a wrap, and can take a small constant to its other side.
        let moved = if distance.constant.unsigned_abs() < needed { distance.constant } else { 0 };
        let (distance, needed) = (this.form(&distance.clone().offset(-moved)), needed.wrapping_sub(moved as u64));
        if pattern::signed(&this.func.dfg, distance).is_some_and(|known| known >= needed.cast_signed()) {
            this.end_setup();
        } else {
            let needed = edit::constant(&mut this.at(), ty, needed);
            let condition = if is_signed { IntCC::SignedGreaterThanOrEqual } else { IntCC::UnsignedGreaterThanOrEqual };
            let is_long = this.at().ins().icmp(condition, distance, needed);
            this.length_test = Some(this.go_on_if(is_long));
        }
        // What the test computed is not worth keeping in registers for the loops that are long.
        this.forget();
        this
    }

    fn forget(&mut self) {
        self.firsts = self
            .func
            .dfg
            .block_params(self.counted.inner.header)
            .iter()
            .copied()
            .zip(self.starts.iter().copied())
            .collect();
        (self.extended, self.made) = Default::default();
    }

    pub(super) fn at(&mut self) -> FuncCursor<'_> {
        self.at_place_of(self.counted.inner.latches[0])
    }

    /// With the source location of `like`.
    pub(super) fn at_place_of(&mut self, like: Inst) -> FuncCursor<'_> {
        edit::cursor(self.func, like, like).at_bottom(self.block)
    }

    fn new_block(&mut self) -> Block {
        let block = self.func.dfg.make_block();
        self.func.layout.insert_block(block, self.resume);
        block
    }

    fn params_like(&mut self, block: Block, values: &[Value]) -> Vec<Value> {
        let dfg = &mut self.func.dfg;
        values.iter().map(|&value| dfg.append_block_param(block, dfg.value_type(value))).collect()
    }

    /// Otherwise the original loop starts from its beginning.
    fn go_on_if(&mut self, condition: Value) -> Inst {
        let (next, resume, starts) = (self.new_block(), self.resume, arguments(&self.starts));
        let branch = self.at().ins().brif(condition, next, &[], resume, &starts);
        self.block = next;
        branch
    }

    /// The same for a condition that nearly always holds.
    pub(super) fn guard(&mut self, condition: Value) {
        let branch = self.go_on_if(condition);
        self.guards.push(branch);
    }

    /// Ends the block with a jump to a new one, and gives the jump.
    pub(super) fn end_setup(&mut self) -> Inst {
        let next = self.new_block();
        let jump = self.at().ins().jump(next, &[]);
        self.block = next;
        jump
    }

    /// An invariant or a parameter of the header, as it is in the first turn.
    pub(super) fn value(&mut self, value: Value) -> Value {
        let (counted, mut needed, mut insts) = (self.counted, HashSet::from([value]), Vec::new());
        for &inst in counted.evolution.invariants.iter().rev() {
            if self
                .func
                .dfg
                .inst_results(inst)
                .iter()
                .any(|result| needed.contains(result) && !self.firsts.contains_key(result))
            {
                needed.extend(self.func.dfg.inst_args(inst).iter().map(|&operand| counted.path.resolve(operand)));
                insts.push(inst);
            }
        }
        for inst in insts.into_iter().rev() {
            copy(self.func, counted, inst, self.block, &mut self.firsts);
        }
        self.firsts.get(&value).copied().unwrap_or(value)
    }

    /// What `form` is in the first turn. It follows the loop only if it is asked for before `count`.
    pub(super) fn form(&mut self, form: &Linear) -> Value {
        if let Some(&known) = self.made.get(form) {
            return known;
        }
        let (ty, mut constant, mut terms) = (integer(form.bits), form.constant, Vec::new());
        for &(term, times) in &form.terms {
            let value = match term {
                Term::Value(value) => self.value(value),
                Term::Extended(position) => {
                    constant = constant
                        .wrapping_sub(times.wrapping_mul(self.counted.evolution.extensions[position].base.constant));
                    self.extension(position)
                }
                Term::Field(offset) => {
                    let context =
                        self.func.special_param(ArgumentPurpose::VMContext).expect("only Wasmtime has fields");
                    self.at().ins().load(types::I64, MemFlagsData::trusted(), context, offset)
                }
            };
            if times == 0 {
                // A cancelled extension adds nothing, but `count` now guards it.
                continue;
            } else if let Some(known) = pattern::signed(&self.func.dfg, value) {
                constant = constant.wrapping_add(known.wrapping_mul(times));
                continue;
            }
            let value = edit::convert(&mut self.at(), ty, value);
            terms.push((scaled(&mut self.at(), value, times.wrapping_abs()), times < 0));
        }
        terms.sort_by_key(|term| term.1);
        let at = &mut self.at();
        if constant != 0 || terms.is_empty() {
            let position = terms.iter().filter(|term| !term.1).count();
            terms.insert(position, (edit::constant(at, ty, constant as u64), false));
        }
        let sum = edit::sum(at, terms);
        self.made.insert(form.clone(), sum);
        sum
    }

    fn extension(&mut self, position: usize) -> Value {
        let Extension { base, is_signed, .. } = &self.counted.evolution.extensions[position];
        if !self.extended.contains_key(&position) {
            let narrow = self.form(base);
            let wide = resize(&mut self.at(), narrow, types::I64, *is_signed);
            self.extended.insert(position, wide);
        }
        self.extended[&position]
    }

    /// What a new loop steps for each stream: its address, or the index that is clamped.
    pub(super) fn streams(&mut self) -> Vec<Stepped> {
        let counted = self.counted;
        let stepped = counted.streams.iter().map(|stream| {
            let base = stream.clamped_from.map_or(Linear::constant(0, 64), |base| Linear::term(base, 64));
            (self.form(&stream.start.clone().plus(-1, &base)), stream.step)
        });
        stepped.collect()
    }

    /// Gives the turns to take over, a multiple of `multiple` that is not 0, and goes on only if there are any. So many of
    /// the usual turns are `spared` for the original.
    pub(super) fn count(&mut self, more: &[Limit], multiple: i64, spared: i64) -> Value {
        let (counted, mut conditions, mut bounds) = (self.counted, Vec::new(), Vec::new());
        if let Some(poll) = &counted.poll {
            let operands = poll.operands.each_ref().map(|form| self.form(form));
            conditions.push(poll.emit(&mut self.at(), operands));
            self.poll_operands = Some(operands);
        }
        for source in self.last_turn.into_iter().flat_map(|last_turn| &last_turn.sources) {
            if let Source::Affine(before_first, _) = source {
                self.form(before_first);
            }
        }
        let mut seen = Vec::new();
        for (position, limit) in counted.limits.iter().chain(more).enumerate() {
            let has_last_turn = position == 0 && self.last_turn.is_some();
            if seen.contains(&limit) {
                continue;
            } else if !has_last_turn {
                seen.push(limit);
            }
            if let Some((condition, [left, right])) = &limit.first {
                let (left, right) = (self.form(left), self.form(right));
                conditions.push(self.at().ins().icmp(*condition, left, right));
            }
            if let Some((distance, step)) = &limit.distance {
                let distance = self.form(distance);
                let known = pattern::unsigned(&self.func.dfg, distance);
                let at = &mut self.at();
                bounds.push(match known {
                    Some(known) => edit::constant(at, types::I64, (known / step).saturating_add(has_last_turn.into())),
                    None => {
                        let distance = edit::convert(at, types::I64, distance);
                        let usual_turns = quotient(at, distance, *step);
                        offset(at, usual_turns, has_last_turn.into())
                    }
                });
            }
        }
        for (position, first) in self.extended.clone() {
            let Extension { base, greatest, is_signed } = &counted.evolution.extensions[position];
            let (Range(least, most), at) = (Range::of(View { bits: base.bits, is_signed: *is_signed }), &mut self.at());
            let (span, step) = (greatest - base.constant, counted.evolution.step(base).expect("its form has a step"));
            let top = at.ins().iconst(types::I64, most as i64 - span);
            if span > 0 {
                conditions.push(at.ins().icmp(IntCC::SignedLessThanOrEqual, first, top));
            }
            let bottom = at.ins().iconst(types::I64, least as i64);
            let room = if step > 0 { at.ins().isub(top, first) } else { at.ins().isub(first, bottom) };
            if step != 0 {
                bounds.push(quotient(at, room, step.unsigned_abs()));
            }
        }
        let is_narrow = self
            .extended
            .keys()
            .any(|&position| counted.evolution.step(&counted.evolution.extensions[position].base) != Some(0));
        let at = &mut self.at();
        if !is_narrow {
            bounds.push(at.ins().iconst(types::I64, MAX_TURNS));
        }
        let mut least = bounds.into_iter().reduce(|a, b| at.ins().umin(a, b)).expect("the loop is counted");
        if spared > 0 {
            let spared = at.ins().iconst(types::I64, spared);
            let enough = at.ins().umax(least, spared);
            least = at.ins().isub(enough, spared);
        }
        let mask = at.ins().iconst(types::I64, -multiple);
        let turns = at.ins().band(least, mask);
        for condition in conditions.into_iter().chain([turns]) {
            self.guard(condition);
        }
        turns
    }

    /// Makes a loop that does `each` turns of the original at a time, until the first of `stepped` is `end` or a poll fails.
    /// It may have none to do. Those start with the streams, for which `body` is given pointers. It appends one turn, from
    /// the stepped values and the others, and gives the others' next values.
    pub(super) fn repeat(
        &mut self,
        counted: (&mut [Stepped], Value),
        each: i64,
        others: &[Value],
        body: impl FnOnce(&mut Self, &[Value], &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        self.repeat_and_join(counted, each, [others; 2], body, None)
    }

    /// As `repeat`, with `others` in the loop. If it has turned, `join` makes fewer of them, and if not, those are `unturned`.
    pub(super) fn repeat_and_join(
        &mut self,
        (stepped, end): (&mut [Stepped], Value),
        each: i64,
        [others, unturned]: [&[Value]; 2],
        body: impl FnOnce(&mut Self, &[Value], &[Value]) -> Vec<Value>,
        join: Option<&Join>,
    ) -> Vec<Value> {
        let (counted, clamps) = (self.counted, self.clamps(each));
        let (header, joining, after) = (self.new_block(), join.map(|join| (join, self.new_block())), self.new_block());
        let go_round = |this: &mut Self, values: &[Value], end: Value, (exit, passed): (Block, &[Value])| {
            let goes_on = this.at().ins().icmp(IntCC::NotEqual, values[0], end);
            this.at().ins().brif(goes_on, header, &arguments(values), exit, &arguments(passed))
        };
        let [firsts, unturned] =
            [others, unturned].map(|rest| Vec::from_iter(stepped.iter().map(|own| own.0).chain(rest.iter().copied())));
        go_round(self, &firsts, end, (after, &unturned));
        let params = self.params_like(header, &firsts);
        self.block = header;
        let (own, carried) = params.split_at(stepped.len());
        let mut current = own.to_vec();
        for ((stream, clamp), index) in counted.streams.iter().zip(clamps).zip(&mut current) {
            *index = clamp.map_or(*index, |clamp| sandbox::clamp(&mut self.at(), stream, each, *index, clamp));
        }
        let carried = body(self, &current, carried);
        let mut next = Vec::from_iter(
            own.iter()
                .zip(&*stepped)
                .map(|(&value, &(_, step))| offset(&mut self.at(), value, step.wrapping_mul(each))),
        );
        next.extend(carried);
        // One block with one branch is what the later passes want.
        let end = counted.poll.as_ref().zip(self.poll_operands).map_or(end, |(poll, operands)| {
            let passes = poll.emit(&mut self.at(), operands);
            self.at().ins().select(passes, end, next[0])
        });
        let latch = go_round(self, &next, end, joining.map_or((after, &next), |(_, block)| (block, &[])));
        self.latches.push((latch, each));
        if let Some((join, block)) = joining {
            self.block = block;
            let joined = join(&mut self.at(), &next[stepped.len()..]);
            self.at().ins().jump(after, &arguments(&[&next[..stepped.len()], &joined].concat()));
        }
        self.block = after;
        let mut lasts = self.params_like(after, &unturned);
        for (own, &last) in stepped.iter_mut().zip(&lasts) {
            own.0 = last;
        }
        lasts.split_off(stepped.len())
    }

    /// For each stream that is clamped, the memory's base and the last index for `each` turns.
    fn clamps(&mut self, each: i64) -> Vec<Option<[Value; 2]>> {
        let counted = self.counted;
        let clamps = counted.streams.iter().map(|stream| {
            let terms = [stream.clamped_from?, counted.memory_length?];
            let [base, length] = terms.map(|term| self.form(&Linear::term(term, 64)));
            Some([base, sandbox::last_index(&mut self.at(), stream, each, length)])
        });
        clamps.collect()
    }

    /// The turns that the new loops have made, if they stepped from `origin` to `last` and were to make `turns`.
    pub(super) fn turns_made(&mut self, (origin, step): Stepped, last: Value, turns: Value) -> Value {
        if self.counted.poll.is_none() {
            return turns;
        }
        let at = &mut self.at();
        let distance = if step > 0 { at.ins().isub(last, origin) } else { at.ins().isub(origin, last) };
        // It is a whole multiple, so the inverse of the step's odd part divides exactly.
        let (zeros, mut inverse) = (step.trailing_zeros(), 1u64);
        for _ in 0..u64::BITS.ilog2() {
            inverse = inverse.wrapping_mul(2u64.wrapping_sub((step.unsigned_abs() >> zeros).wrapping_mul(inverse)));
        }
        let odd_multiple = quotient(at, distance, 1 << zeros);
        scaled(at, odd_multiple, inverse.cast_signed())
    }

    /// What a stepped value is after `turns`.
    pub(super) fn advance(&mut self, (start, step): Stepped, turns: Value) -> Value {
        let (ty, at) = (self.func.dfg.value_type(start), &mut self.at());
        let turns = edit::convert(at, ty, turns);
        let distance = scaled(at, turns, step.wrapping_abs());
        if step == 0 { start } else { edit::sum(at, [(start, false), (distance, step < 0)]) }
    }

    /// Goes on with the original loop. `carried` has the parameters that have changed and are no counters, by position.
    pub(super) fn resume(&mut self, turns: Value, carried: &HashMap<usize, Value>) {
        let params = self.func.dfg.block_params(self.counted.inner.header).to_vec();
        let values = params.into_iter().enumerate().map(|(index, param)| match self.counted.evolution.counter(param) {
            Some(step) => self.advance((self.starts[index], step), turns),
            None => carried.get(&index).copied().unwrap_or(self.starts[index]),
        });
        let (next, resume) = (Vec::from_iter(values), self.resume);
        let Some(last_turn) = self.last_turn else {
            self.at().ins().jump(resume, &arguments(&next));
            return;
        };
        let mut values = Vec::new();
        for source in &last_turn.sources {
            values.push(match source {
                &Source::Next(position) => next[position],
                &Source::Invariant(value) => self.value(value),
                Source::Affine(before_first, step) => {
                    let before_first = self.form(before_first);
                    self.advance((before_first, *step), turns)
                }
            });
        }
        let live_out = values.split_off(values.len() - last_turn.live_out.len());
        let condition = last_turn.comparison.map_or(values[0], |code| self.at().ins().icmp(code, values[0], values[1]));
        let exit = self.new_block();
        self.params_like(exit, &live_out);
        let mut edges = [(resume, arguments(&next)), (exit, arguments(&live_out))];
        if !last_turn.holds {
            edges.reverse();
        }
        self.at().ins().brif(condition, edges[0].0, &edges[0].1, edges[1].0, &edges[1].1);
        self.exit = Some(exit);
    }
}

/// Appends a copy of one of the loop's instructions to `block`, with its operands and results as in `renamed`.
pub(super) fn copy(
    func: &mut Function,
    counted: &Counted,
    inst: Inst,
    block: Block,
    renamed: &mut HashMap<Value, Value>,
) -> Inst {
    let twin = func.dfg.clone_inst(inst);
    func.layout.append_inst(twin, block);
    func.srclocs[twin] = func.srclocs[inst];
    for operand in func.dfg.inst_args_mut(twin) {
        let original = counted.path.resolve(*operand);
        *operand = renamed.get(&original).copied().unwrap_or(original);
    }
    renamed.extend(func.dfg.inst_results(inst).iter().copied().zip(func.dfg.inst_results(twin).iter().copied()));
    twin
}

fn arguments(values: &[Value]) -> Vec<BlockArg> {
    values.iter().map(|&value| value.into()).collect()
}
