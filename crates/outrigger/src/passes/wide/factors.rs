//! The 32-bit factors of partial products, and the words that they are halves of.

use std::collections::{HashMap, HashSet};

use cranelift_codegen::ir::{DataFlowGraph, Function, Inst, Opcode, Value, types};

use crate::analysis::pattern;

/// Caps the shifts, masks and casts that are taken off a value.
const MAX_PEELED: usize = 6;

/// Some neighbouring bits of a value, as an unsigned number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Field {
    pub source: Value,
    pub shift: u32,
    pub width: u32,
}

impl Field {
    /// All of an integer of at most 64 bits, in terms of what it was cut from. Optimisers merge the cuts that make a
    /// word with those that halve it, so this is how two halves are seen to belong together.
    pub(super) fn of(dfg: &DataFlowGraph, value: Value) -> Self {
        let whole = Self { source: dfg.resolve_aliases(value), shift: 0, width: dfg.value_type(value).bits() };
        std::iter::successors(Some(whole), |field| field.peeled(dfg)).take(MAX_PEELED + 1).last().unwrap_or(whole)
    }

    fn peeled(self, dfg: &DataFlowGraph) -> Option<Self> {
        let Self { source, shift, width } = self;
        let cast =
            || pattern::operands::<1>(dfg, source, Opcode::Uextend).or(pattern::operands(dfg, source, Opcode::Ireduce));
        let (source, shift, end) = if let Some((inner, amount)) = pattern::shift(dfg, source, Opcode::Ushr) {
            (inner, shift + amount, 64)
        } else if let Some((inner, mask)) = masked(dfg, source) {
            (inner, shift, Some(mask.trailing_ones()).filter(|ones| ones + mask.leading_zeros() == 64)?)
        } else {
            (cast()?[0], shift, 64)
        };
        let bits = Some(dfg.value_type(source).bits()).filter(|&bits| bits <= 64)?;
        Some(Self { source, shift, width: width.min(end.min(bits).checked_sub(shift)?) })
            .filter(|field| field.width > 0)
    }
}

pub(super) fn masked(dfg: &DataFlowGraph, value: Value) -> Option<(Value, u64)> {
    let [a, b] = pattern::operands(dfg, value, Opcode::Band)?;
    pattern::unsigned(dfg, b).map(|mask| (a, mask)).or_else(|| Some((b, pattern::unsigned(dfg, a)?)))
}

#[derive(Clone, Copy)]
pub(super) enum Factor {
    Low(Field),
    High(Field),
    SignedHigh(Field),
    /// Not a half of any word that is multiplied.
    Whole(Field),
    Constant(i64),
}

/// The words whose halves are both multiplied.
#[derive(Default)]
pub(super) struct Halves {
    /// By their low half.
    words: HashMap<Field, Field>,
}

impl Halves {
    pub(super) fn find(func: &Function, products: &[Inst]) -> Self {
        let dfg = &func.dfg;
        let factors =
            || products.iter().flat_map(|&inst| dfg.inst_args(inst)).filter_map(|&factor| narrow(dfg, factor));
        let all: HashSet<Field> = factors().map(|(field, _)| field).collect();
        let mut words = HashMap::new();
        for (word, low) in factors().filter_map(|(field, _)| word_below(field)).filter(|(_, low)| all.contains(low)) {
            words.entry(low).or_insert(word);
        }
        Self { words }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// The factors of `product`, if it is a partial product.
    pub(super) fn factors(&self, dfg: &DataFlowGraph, product: Value) -> Option<[Factor; 2]> {
        let [a, b] = pattern::operands(dfg, product, Opcode::Imul)?.map(|factor| self.factor(dfg, factor));
        let is_half = |factor: &Factor| !matches!(factor, Factor::Whole(_) | Factor::Constant(_));
        Some([a?, b?]).filter(|factors| factors.iter().any(is_half))
    }

    fn factor(&self, dfg: &DataFlowGraph, value: Value) -> Option<Factor> {
        if let Some(constant) = pattern::signed(dfg, value) {
            return Some(Factor::Constant(constant));
        }
        let (field, is_signed) = narrow(dfg, value)?;
        Some(match word_below(field).filter(|(word, low)| self.words.get(low) == Some(word)) {
            Some((word, _)) if is_signed => Factor::SignedHigh(word),
            Some((word, _)) => Factor::High(word),
            None if is_signed => return None,
            None => self.words.get(&field).map_or(Factor::Whole(field), |&word| Factor::Low(word)),
        })
    }
}

/// The at most 32 bits that a 64-bit factor holds, and whether they are extended by their sign.
fn narrow(dfg: &DataFlowGraph, factor: Value) -> Option<(Field, bool)> {
    match pattern::shift(dfg, factor, Opcode::Sshr) {
        _ if dfg.value_type(factor) != types::I64 => None,
        Some((source, 32)) => Some((Field { source, shift: 32, width: 32 }, true)),
        _ => Some((Field::of(dfg, factor), false)).filter(|(field, _)| field.width <= 32),
    }
}

/// The word that `high` would be the high half of, and its low half.
fn word_below(high: Field) -> Option<(Field, Field)> {
    let shift = high.shift.checked_sub(32)?;
    Some((Field { shift, width: high.width + 32, ..high }, Field { shift, width: 32, ..high }))
}
