//! Finds the slots of table 0 that always hold the same function, and the indirect calls that are likely to use them.
//!
//! A slot is constant if only active segments at constant offsets fill the table, no instruction writes to it, and the
//! module does not export it. The module must import no table either: through one, its functions could be called after
//! an instantiation that failed before it reached our segments.

use std::collections::{BTreeMap, HashMap};

use wasmparser::{ElementItems, ElementKind, ExternalKind, Operator, Payload, RefType, Result, TableInit};

use super::scan::{Scan, Target};
use crate::model::module::{Body, IndirectCall, Profile, Site};

/// A longer table gets no copy in the code.
const MAX_SLOTS: u64 = 1 << 18;

/// Caps the targets that one call tests for.
const MAX_TARGETS: usize = 2;

/// The share of its runs that a call must send to a target.
const MIN_SHARE: f32 = 0.3;

#[derive(Default)]
pub(super) struct Tables {
    may_change: bool,
    /// Slots and functions.
    entries: BTreeMap<u32, u32>,
    /// Set only for a table of any functions, with 32-bit indices, that starts as nulls.
    length: Option<u64>,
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
            Payload::TableSection(tables) => {
                if let Some(table) = tables.clone().into_iter().next().transpose()? {
                    let is_plain = table.ty.element_type == RefType::FUNCREF && !table.ty.table64 && !table.ty.shared;
                    self.length = (is_plain && matches!(table.init, TableInit::RefNull)).then_some(table.ty.initial);
                }
            }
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

    /// The function in each slot, if every slot is constant.
    pub(super) fn all_slots(&self) -> Option<Vec<Option<u32>>> {
        let length = self.length.filter(|&length| !self.may_change && (1..=MAX_SLOTS).contains(&length))?;
        Some((0..length as u32).map(|slot| self.entries.get(&slot).copied()).collect())
    }

    pub(super) fn constant_slots(&self, imported_functions: u32, function_types: &[u32]) -> Slots {
        let mut slots = Slots::default();
        for (&slot, &function) in self.entries.iter().filter(|_| !self.may_change) {
            let Some(body) = function.checked_sub(imported_functions) else { continue };
            let Some(&ty) = function_types.get(function as usize) else { continue };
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

    pub(super) fn find_likely_callees(&self, scans: &[Scan], bodies: &mut [Body]) {
        for (scan, body) in scans.iter().zip(bodies) {
            let mut likely = Vec::new();
            for call in &scan.calls {
                if let Target::Table(ty) = call.target {
                    likely.extend(self.likely(body, call.offset, ty));
                }
            }
            body.indirect_calls = likely;
        }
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
