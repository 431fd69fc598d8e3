//! Scalar evolution on a loop's usual path: which values are invariant, and which change by a constant in each turn.

use std::collections::{HashMap, HashSet};

use cranelift_codegen::ir::{ArgumentPurpose, Function, Inst, InstructionData, Opcode, Value, types};
use smallvec::SmallVec;

use super::effects::{is_constant_memory, is_removable};
use super::linear::{Linear, Term, wrapped};
use super::loop_path::{LoopPath, Step};
use super::loops::InnerLoop;
use super::pattern;

/// Cap a form's terms, and the additions of constants before the loop that are looked through.
const MAX_TERMS: usize = 6;
const MAX_OFFSETS: usize = 3;

/// The extensions of `base + c` for every `c` in a span. While none of them wraps, each is one term plus its `c`.
pub(crate) struct Extension {
    /// Its constant is the least `c`.
    pub base: Linear,
    pub greatest: i64,
    pub is_signed: bool,
}

pub(crate) struct Evolution {
    forms: HashMap<Value, Linear>,
    varying: HashSet<Value>,
    /// The loop's instructions that give the same in every turn and can run before it, in order.
    pub invariants: Vec<Inst>,
    pub extensions: Vec<Extension>,
    /// The conditions of the Spectre guards whose addresses have forms. Each form holds only while its condition does not.
    pub guards: Vec<Value>,
    /// By parameter of the header, what a turn adds to it.
    counters: HashMap<Value, Option<i64>>,
    /// How many low bits of such a parameter are always zero, if a constant starts it and one steps it.
    low_zeros: HashMap<Value, u32>,
}

impl Evolution {
    /// `memory_fields` is as in `RuntimeNotes`.
    pub(crate) fn of(func: &Function, inner: &InnerLoop, path: &LoopPath, memory_fields: Option<[i32; 2]>) -> Self {
        let (dfg, params) = (&func.dfg, func.dfg.block_params(inner.header));
        let (forms, invariants, extensions, guards, counters) = Default::default();
        let low_zeros = params.iter().enumerate().filter_map(|(index, &param)| {
            let &[next] = &path.arguments(func, path.end(), index)[..] else { return None };
            let (_, step) =
                pattern::displaced(dfg, pattern::operands(dfg, next, Opcode::Iadd)?).filter(|own| own.0 == param)?;
            Some((param, (pattern::signed(dfg, inner.start(func, index))? | i64::from(step)).trailing_zeros()))
        });
        let (varying, low_zeros) = (params.iter().copied().collect(), low_zeros.collect());
        let mut this = Self { forms, varying, invariants, extensions, guards, counters, low_zeros };
        this.forms.extend(params.iter().filter_map(|&param| Some((param, Linear::of_value(func, param)?))));
        let fields = memory_fields.zip(func.special_param(ArgumentPurpose::VMContext));
        for &step in &path.steps {
            match step {
                Step::Merge { param, position } => {
                    let index = dfg.value_def(param).num();
                    let form = this.common_form(func, &path.arguments(func, position, index));
                    if let Some(form) = form {
                        this.forms.insert(param, form);
                    }
                    this.varying.insert(param);
                }
                Step::Compute { inst, .. } => {
                    let operands =
                        SmallVec::<[Value; 3]>::from_iter(dfg.inst_args(inst).iter().map(|&value| path.resolve(value)));
                    let is_invariant =
                        is_removable(dfg, inst) && operands.iter().all(|value| !this.varying.contains(value));
                    if is_invariant {
                        this.invariants.push(inst);
                    } else {
                        this.varying.extend(dfg.inst_results(inst));
                    }
                    let form = match dfg.insts[inst] {
                        InstructionData::Load { opcode: Opcode::Load, flags, offset, .. } => {
                            let is_field = fields.is_some_and(|(offsets, context)| {
                                operands[0] == context && offsets.contains(&offset.into())
                            });
                            let is_word =
                                dfg.ctrl_typevar(inst) == types::I64 && !is_constant_memory(dfg.mem_flags[flags]);
                            (is_field && is_word).then(|| Linear::term(Term::Field(offset.into()), 64))
                        }
                        InstructionData::Ternary { opcode: Opcode::SelectSpectreGuard, .. } if !is_invariant => {
                            let is_of_memory = fields.is_some() && pattern::unsigned(dfg, operands[1]) == Some(0);
                            this.form(func, operands[2])
                                .filter(|_| is_of_memory)
                                .inspect(|_| this.guards.push(operands[0]))
                        }
                        _ => this.derive((func, path), inst, &operands, is_invariant),
                    };
                    this.forms.extend(
                        form.filter(|form| form.terms.len() <= MAX_TERMS).map(|form| (dfg.first_result(inst), form)),
                    );
                }
                Step::Test { .. } => {}
            }
        }
        for (index, &param) in params.iter().enumerate() {
            let next = this.common_form(func, &path.arguments(func, path.end(), index));
            let step = next.and_then(|next| next.plus(-1, this.forms.get(&param)?).as_constant());
            this.counters.insert(param, step);
        }
        this
    }

    fn common_form(&self, func: &Function, values: &[Value]) -> Option<Linear> {
        let first = self.form(func, *values.first()?)?;
        values[1..].iter().all(|&other| self.form(func, other).as_ref() == Some(&first)).then_some(first)
    }

    fn derive(
        &mut self,
        (func, path): (&Function, &LoopPath),
        inst: Inst,
        operands: &[Value],
        is_invariant: bool,
    ) -> Option<Linear> {
        use Opcode::*;
        let &[result] = func.dfg.inst_results(inst) else { return None };
        let (bits, opcode) = (Linear::of_value(func, result)?.bits, func.dfg.insts[inst].opcode());
        let operand = |index: usize| self.form(func, operands[index]);
        match opcode {
            Uextend | Sextend if !is_invariant => {
                let (narrow, is_signed) = (operand(0)?, opcode == Sextend);
                if narrow.terms.iter().any(|term| matches!(term.0, Term::Extended(_))) {
                    return None;
                }
                let is_alike = |other: &Extension| {
                    (&other.base.terms, other.base.bits, other.is_signed) == (&narrow.terms, narrow.bits, is_signed)
                };
                let (constant, position) = (narrow.constant, self.extensions.iter().position(is_alike));
                let position = position.unwrap_or_else(|| {
                    self.extensions.push(Extension { base: narrow, greatest: constant, is_signed });
                    self.extensions.len() - 1
                });
                let Extension { base, greatest, .. } = &mut self.extensions[position];
                (base.constant, *greatest) = (base.constant.min(constant), constant.max(*greatest));
                Some(Linear::term(Term::Extended(position), bits).offset(constant))
            }
            Bor | Bxor => self.with_bits(opcode, operand(0)?, operand(1)?.as_constant()?),
            // LLVM clears the bits of a constant that the shift discards.
            Ishl if let (Some([whole, constant]), Some((_, by))) =
                (pattern::operands(&func.dfg, operands[0], Bxor), pattern::shift(&func.dfg, result, Ishl))
                && operand(0).is_none() =>
            {
                let constant = wrapped(pattern::signed(&func.dfg, constant)?, bits - by);
                Some(self.with_bits(Bxor, self.form(func, path.resolve(whole))?, constant)?.times(1 << by))
            }
            _ => Linear::of_operation(opcode, bits, operand),
        }
    }

    /// `form | constant` or `form ^ constant`, if the constant changes only bits that every turn has alike, or all but
    /// those. LLVM spells `i + 1` and `-i - 2` so where it knows that `i` is even.
    fn with_bits(&self, opcode: Opcode, form: Linear, constant: i64) -> Option<Linear> {
        let zeros = form.terms.iter().map(|&(term, times)| match term {
            Term::Value(value) => times.trailing_zeros() + self.low_zeros.get(&value).unwrap_or(&0),
            _ => times.trailing_zeros(),
        });
        let (alike, is_complement) = (zeros.min()?.min(form.bits - 1), opcode == Opcode::Bxor && constant < 0);
        let low = Some(if is_complement { !constant } else { constant }).filter(|low| low >> alike == 0)?;
        let changed = if opcode == Opcode::Bor { form.constant | low } else { form.constant ^ low };
        let form = Linear { constant: changed, ..form };
        Some(if is_complement { form.times(-1).offset(-1) } else { form })
    }

    /// `value` must be resolved by the path.
    pub(crate) fn form(&self, func: &Function, mut value: Value) -> Option<Linear> {
        let mut offset = 0i64;
        for depth in 0.. {
            if let Some(form) = self.forms.get(&value) {
                return Some(form.clone().offset(offset));
            }
            let own = Linear::of_value(func, value).filter(|_| self.is_invariant(value))?;
            if let Some(constant) = pattern::signed(&func.dfg, value) {
                return Some(Linear::constant(constant, own.bits).offset(offset));
            }
            // The e-graph takes `base + 4` out of a loop that also uses `base`.
            let addends = pattern::operands(&func.dfg, value, Opcode::Iadd)
                .filter(|_| depth < MAX_OFFSETS && self.is_outside(func, value));
            let Some((rest, constant)) = addends.and_then(|addends| pattern::displaced(&func.dfg, addends)) else {
                return Some(own.offset(offset));
            };
            (value, offset) = (rest, offset + i64::from(constant));
        }
        None
    }

    fn is_outside(&self, func: &Function, value: Value) -> bool {
        pattern::def(&func.dfg, value).is_none_or(|inst| !self.invariants.contains(&inst))
    }

    pub(crate) fn is_invariant(&self, value: Value) -> bool {
        !self.varying.contains(&value)
    }

    /// What each turn adds to a form, if that is a constant.
    pub(crate) fn step(&self, form: &Linear) -> Option<i64> {
        let total = form.terms.iter().try_fold(0i64, |total, &(term, times)| {
            let step = match term {
                Term::Value(value) => self.counters.get(&value).copied().unwrap_or(Some(0))?,
                // An extension's base has none of its own.
                Term::Extended(position) => self.step(&self.extensions[position].base)?,
                Term::Field(_) => 0,
            };
            Some(total.wrapping_add(step.wrapping_mul(times)))
        });
        total.map(|total| wrapped(total, form.bits))
    }

    /// The form of a value that changes by a constant, and that constant.
    pub(crate) fn affine(&self, func: &Function, value: Value) -> Option<(Linear, i64)> {
        let form = self.form(func, value)?;
        self.step(&form).map(|step| (form, step))
    }

    /// What each turn adds to a parameter of the header, if that is a constant.
    pub(crate) fn counter(&self, param: Value) -> Option<i64> {
        self.counters.get(&param).copied().flatten()
    }
}
