//! Turns an artifact's claims into the terms on which each piece of its code is entered.

use foldhash::HashMap;

use super::{Function, Part};
use crate::claims::{self, Claims};
use crate::machine::{Convention, Registers, bit, mask};

/// No check of the stack reserves nearly so much.
const MAX_ALLOWANCE: u32 = 1 << 16;

/// What a callee asks for and promises, besides its signature.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Terms {
    /// It then gives back its context, and the base if it is given that.
    pub is_private: bool,
    pub is_given_base: bool,
    /// The others that it leaves as they were.
    pub preserved: Registers,
    /// The bytes below its entry that it may use without checking the stack's limit.
    pub stack_allowance: u32,
}

impl Terms {
    pub(crate) fn public(convention: &Convention) -> Self {
        Self { is_private: false, is_given_base: false, preserved: convention.preserved, stack_allowance: 0 }
    }

    fn claimed(claim: &claims::Function, convention: &Convention) -> Self {
        let mut this = Self { is_private: true, is_given_base: claim.is_given_base, ..Self::public(convention) };
        this.stack_allowance = claim.stack_allowance.min(MAX_ALLOWANCE);
        if let Some(clobbers) = claim.clobbers {
            let usual = convention.preserved & !mask(32) | bit(convention.frame_pointer);
            this.preserved = convention.allocatable & !Registers::from(clobbers) & !this.homes(convention) | usual;
        }
        this
    }

    /// The registers that have the context and the base, at its entry and at its return.
    pub(crate) fn homes(self, convention: &Convention) -> Registers {
        let context = if self.is_private { bit(convention.private_context) } else { 0 };
        context | if self.is_given_base { bit(convention.private_base) } else { 0 }
    }
}

impl Function {
    pub(crate) fn starts_with_record(&self, text: &[u8], convention: &Convention) -> bool {
        text[self.start as usize..self.end as usize].starts_with(convention.record_code)
    }
}

/// Gives each claimed function its terms, and makes its public entry a piece of its own. `functions` are in order of
/// address, and stay so. `None` if a claim fits none.
pub(super) fn apply(claims: &Claims, functions: Vec<Function>, convention: &Convention) -> Option<Vec<Function>> {
    let mut by_start = HashMap::from_iter(claims.functions.iter().map(|claim| (claim.start, claim)));
    let mut pieces = Vec::with_capacity(functions.len());
    for mut function in functions {
        if let Some(claim) = by_start.remove(&function.start).filter(|_| function.index.is_some()) {
            if let Some(offset) = claim.private_entry {
                let entry = function.start.checked_add(offset).filter(|&entry| offset > 0 && entry < function.end)?;
                pieces.push(Function { end: entry, part: Part::PublicEntry, ..function });
                (function.start, function.is_entered_by_outsiders) = (entry, false);
            }
            function.terms = Terms::claimed(claim, convention);
        }
        pieces.push(function);
    }
    by_start.is_empty().then_some(pieces)
}

/// A copy of a constant table. An entry has a tag in its lower half, and in its upper half how far before the table its
/// function's private entry is.
pub(crate) struct CallTable {
    pub address: u32,
    pub bytes: u32,
    /// For each tag whose entries can all be called alike, one of their functions, with the terms that all of them meet.
    pub callees: HashMap<u32, Option<Function>>,
    /// The tag of every entry, if they have the same.
    pub only_tag: Option<u32>,
    /// Whether every function in it starts by making its frame record.
    pub all_start_with_record: bool,
}

impl CallTable {
    pub(super) fn read<'a>(
        claim: claims::Table,
        text: &[u8],
        function_at: impl Fn(u32) -> Option<&'a Function>,
        convention: &Convention,
    ) -> Option<Self> {
        let bytes = claim.entries.checked_mul(8)?;
        let (entries, _) = text.get(claim.address as usize..)?.get(..bytes as usize)?.as_chunks();
        let mut callees = HashMap::<u32, Option<Function>>::default();
        let mut all_start_with_record = true;
        for entry in entries.iter().map(|&entry| u64::from_le_bytes(entry)) {
            let callee = claim.address.checked_sub((entry >> 32) as u32).and_then(&function_at).and_then(|own| {
                let usual =
                    Terms { preserved: convention.preserved, stack_allowance: 0, is_private: true, ..own.terms };
                let meets = Terms { preserved: own.terms.preserved & usual.preserved, ..own.terms } == usual;
                meets.then_some(Function { terms: usual, ..*own })
            });
            all_start_with_record &= callee.is_none_or(|own| own.starts_with_record(text, convention));
            let kind = |own: Option<Function>| own.map(|own| (own.module, own.ty, own.terms));
            let known = callees.entry(entry as u32).or_insert(callee);
            if kind(*known) != kind(callee) {
                *known = None;
            }
        }
        let only_tag = callees.keys().copied().next().filter(|_| callees.len() == 1);
        Some(Self { address: claim.address, bytes, callees, only_tag, all_start_with_record })
    }
}
