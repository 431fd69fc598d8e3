//! Finds the slots of table 0 that always hold the same function, and the indirect calls that are likely to use them.
//!
//! A slot is constant if only active segments at constant offsets fill the table, no instruction writes to it, and the
//! module does not export it. The module must import no table either: through one, its functions could be called after
//! an instantiation that failed before it reached our segments.

use std::collections::{BTreeMap, HashMap};

use wasmparser::{
    ElementItems, ElementKind, ExternalKind, FunctionBody, Operator, Payload, Result, VisitOperator, VisitSimdOperator,
};

use crate::model::module::{Body, IndirectCall, Profile, Site};

/// Caps the targets that one call tests for.
const MAX_TARGETS: usize = 2;

/// The share of its runs that a call must send to a target.
const MIN_SHARE: f32 = 0.3;

#[derive(Default)]
pub(super) struct Tables {
    may_change: bool,
    /// Slots and functions.
    entries: BTreeMap<u32, u32>,
    /// Of each body.
    types: Vec<u32>,
}

#[derive(Default)]
pub(super) struct Slots {
    /// By slot, a body and its type.
    callees: BTreeMap<u32, (u32, u32)>,
    by_function: HashMap<u32, u32>,
    by_type: HashMap<u32, Vec<u32>>,
}

impl Tables {
    pub(super) fn give_up(&mut self) {
        self.may_change = true;
    }

    pub(super) fn read(&mut self, payload: &Payload) -> Result<()> {
        match payload {
            Payload::FunctionSection(types) => self.types = types.clone().into_iter().collect::<Result<_>>()?,
            Payload::ExportSection(exports) => {
                for export in exports.clone() {
                    self.may_change |= export?.kind == ExternalKind::Table;
                }
            }
            Payload::ElementSection(segments) => {
                for segment in segments.clone() {
                    let segment = segment?;
                    let ElementKind::Active { table_index: None | Some(0), offset_expr } = segment.kind else {
                        continue;
                    };
                    let offset = offset_expr.get_operators_reader().into_iter().take(3).collect::<Result<Vec<_>>>()?;
                    match (&offset[..], segment.items) {
                        (&[Operator::I32Const { value }, Operator::End], ElementItems::Functions(functions)) => {
                            for (function, slot) in functions.into_iter().zip(value as u32..=u32::MAX) {
                                self.entries.insert(slot, function?);
                            }
                        }
                        _ => self.give_up(),
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether an instruction writes to the table is found only with the calls.
    pub(super) fn constant_slots(self, imported_functions: u32) -> Slots {
        let mut slots = Slots::default();
        for (slot, function) in self.entries.into_iter().filter(|_| !self.may_change) {
            let Some(body) = function.checked_sub(imported_functions) else { continue };
            let Some(&ty) = self.types.get(body as usize) else { continue };
            slots.callees.insert(slot, (body, ty));
            slots.by_function.insert(function, slot);
            slots.by_type.entry(ty).or_default().push(slot);
        }
        slots
    }
}

impl Slots {
    pub(super) fn holding(&self, function: u32) -> Option<u32> {
        self.by_function.get(&function).copied()
    }

    pub(super) fn find_likely_callees(&self, code: &[FunctionBody], bodies: &mut [Body]) {
        let found = code.iter().zip(&*bodies).take_while(|_| !self.callees.is_empty());
        let found: Option<Vec<Vec<IndirectCall>>> = found.map(|(code, body)| self.calls_in(code, body)).collect();
        for (body, calls) in bodies.iter_mut().zip(found.unwrap_or_default()) {
            body.indirect_calls = calls;
        }
    }

    /// `None` if the body may change the table.
    fn calls_in(&self, code: &FunctionBody, body: &Body) -> Option<Vec<IndirectCall>> {
        let (mut calls, mut operators) = (Vec::new(), code.get_operators_reader().ok()?);
        while !operators.eof() {
            let offset = operators.original_position() - body.range.start;
            match operators.visit_operator(&mut TableUses).ok()? {
                TableUse::Call { type_index } => calls.extend(self.likely(body, offset as u32, type_index)),
                TableUse::Write => return None,
                TableUse::None => {}
            }
        }
        Some(calls)
    }

    /// With nothing recorded, the targets are known if few functions have the type.
    fn likely(&self, body: &Body, offset: u32, ty: u32) -> impl Iterator<Item = IndirectCall> {
        let sites = if let Profile::Counted(counts) | Profile::Hinted(counts) = &body.profile {
            &counts.sites[..]
        } else {
            &[]
        };
        let mut here =
            sites[sites.partition_point(|site| site.0 < offset)..].iter().take_while(|site| site.0 == offset);
        let recorded =
            here.find_map(|site| if let Site::Targets(runs, slots) = &site.1 { Some((runs, slots)) } else { None });
        let mut slots: Vec<(u32, f32)> = match recorded {
            Some((&runs, slots)) => {
                slots.iter().map(|&(slot, count)| (slot, count as f32 / runs.max(1) as f32)).collect()
            }
            None => {
                let all = self.by_type.get(&ty).filter(|all| all.len() <= MAX_TARGETS).map_or(&[][..], |all| all);
                all.iter().map(|&slot| (slot, 1.0 / all.len() as f32)).collect()
            }
        };
        slots.sort_by(|a, b| b.1.total_cmp(&a.1));
        let calls = slots.into_iter().filter_map(move |(slot, share)| {
            let &(callee, _) = self.callees.get(&slot).filter(|callee| callee.1 == ty && share >= MIN_SHARE)?;
            Some(IndirectCall { offset, slot, callee, share: share.min(1.0), is_from_profile: recorded.is_some() })
        });
        calls.take(MAX_TARGETS)
    }
}

/// What an instruction does with table 0.
enum TableUse {
    None,
    Call { type_index: u32 },
    Write,
}

/// Every body is read for these, and a visitor does that in half the time that building each `Operator` takes.
struct TableUses;

impl TableUses {
    #[inline(always)]
    fn of(operator: &Operator) -> TableUse {
        use Operator::*;
        match *operator {
            CallIndirect { type_index, table_index: 0 } => TableUse::Call { type_index },
            TableSet { table: 0 } | TableFill { table: 0 } | TableInit { table: 0, .. } => TableUse::Write,
            TableCopy { dst_table: 0, .. } | TableAtomicSet { .. } => TableUse::Write,
            TableAtomicRmwXchg { .. } | TableAtomicRmwCmpxchg { .. } => TableUse::Write,
            _ => TableUse::None,
        }
    }
}

macro_rules! classify {
    ($(@$proposal:ident $name:ident $({ $($field:ident: $ty:ty),* })? => $visit:ident $arity:tt)*) => {
        $(fn $visit(&mut self $($(, $field: $ty)*)?) -> TableUse {
            Self::of(&Operator::$name $({ $($field),* })?)
        })*
    };
}

impl<'a> VisitOperator<'a> for TableUses {
    type Output = TableUse;

    fn simd_visitor(&mut self) -> Option<&mut dyn VisitSimdOperator<'a, Output = TableUse>> {
        Some(self)
    }

    wasmparser::for_each_visit_operator!(classify);
}

impl VisitSimdOperator<'_> for TableUses {
    wasmparser::for_each_visit_simd_operator!(classify);
}
