//! Where a function needs counters, and what their values say of all its branches and calls.
//!
//! What enters a block leaves it. So a counter is needed only at the entry, at a loop's header, on one way of a branch,
//! on each way of a table, and where an exception can land. A call that never returns makes what follows it one too high.

use anyhow::Result;
use outrigger::profile::{self, Counts, Site};
use wasm_encoder::SectionId;
use wasmtime_environ::wasmparser::{Catch, FunctionBody, Operator, Table, TypeRef};

use super::HEADER_BYTES;
use crate::sections::Sections;

/// An indirect call counts its targets in this many buckets, each a slot of the table and a count.
pub(super) const BUCKETS: u32 = 8;

/// A call that ran less often is not worth its bytes in the section.
const MIN_CALLS: u64 = 16;

#[derive(Clone, Copy)]
pub(super) enum Probe {
    Count,
    /// Before a `br_table` with this many entries and its default.
    Table(u32),
    /// Before a `call_indirect`.
    Targets,
    /// Before a call that ends a component's run. It has no counter.
    Exit,
}

/// Hands out counters in order.
#[derive(Default)]
pub(super) struct Counters<'a> {
    /// Empty when nothing has been recorded yet.
    values: &'a [u64],
    used: usize,
    /// For each body: where in it each probe goes, and the address of its first counter.
    pub probes: Vec<Vec<(usize, Probe, u64)>>,
    counts_targets: bool,
    /// The imported functions that end a component's run.
    exits: Vec<u32>,
}

struct Label {
    is_loop: bool,
    is_caught: bool,
    /// How often a branch has come to its end, and how often the `else` that is still to come runs.
    arrivals: u64,
    otherwise: u64,
}

pub(super) fn plan(module: &Sections) -> Result<Counters<'static>> {
    let mut counters = Counters::new(module, &[])?;
    module.entries(SectionId::Code)?.iter().try_for_each(|body| counters.walk(body).map(drop))?;
    Ok(counters)
}

/// Each body's hash and counts.
pub(super) fn solve(module: &Sections, values: &[u64]) -> Result<Vec<(u32, Counts)>> {
    let mut counters = Counters::new(module, values)?;
    let bodies = module.entries::<FunctionBody>(SectionId::Code)?;
    bodies.iter().map(|body| Ok((profile::hash(body.as_bytes()), counters.walk(body)?))).collect()
}

impl<'a> Counters<'a> {
    fn new(module: &Sections, values: &'a [u64]) -> Result<Self> {
        // The entries of an imported table are not known anyway.
        let imports = module.imports()?;
        let imports_table = imports.iter().any(|import| matches!(import.ty, TypeRef::Table(_)));
        let has_narrow_table =
            module.entries::<Table>(SectionId::Table)?.first().is_some_and(|table| !table.ty.table64);
        let mut exits = Vec::new();
        for (import, index) in imports.iter().filter(|import| matches!(import.ty, TypeRef::Func(_))).zip(0..) {
            if ["exit", "exit-with-code"].contains(&import.name) {
                exits.push(index);
            }
        }
        Ok(Self { values, counts_targets: has_narrow_table && !imports_table, exits, ..Self::default() })
    }

    pub(super) fn bytes(&self) -> usize {
        HEADER_BYTES + 8 * self.used
    }

    fn probe(&mut self, position: usize, probe: Probe) -> &'a [u64] {
        let size = match probe {
            Probe::Count => 1,
            Probe::Table(entries) => entries + 1,
            Probe::Targets => 2 * BUCKETS,
            Probe::Exit => 0,
        };
        let (first, address) = (self.used, self.bytes() as u64);
        self.probes.last_mut().expect("a body is being walked").push((position, probe, address));
        self.used += size as usize;
        self.values.get(first..self.used).unwrap_or_default()
    }

    fn count(&mut self, position: usize) -> u64 {
        self.probe(position, Probe::Count).first().copied().unwrap_or(0)
    }

    fn walk(&mut self, body: &FunctionBody) -> Result<Counts> {
        use Operator::*;
        self.probes.push(Vec::new());
        let (mut reader, start) = (body.get_operators_reader()?, body.range().start);
        let calls = self.count(reader.original_position() - start);
        let label = |is_loop, otherwise| Label { is_loop, is_caught: false, arrivals: 0, otherwise };
        let (mut counts, mut runs, mut labels) = (Counts { calls, ..Counts::default() }, calls, vec![label(false, 0)]);
        let arrive = |labels: &mut [Label], depth: u32, count: u64| {
            let target = &mut labels[labels.len() - 1 - depth as usize];
            target.arrivals = target.arrivals.saturating_add(count);
        };
        while !reader.eof() {
            let (operator, before) = reader.read_with_offset()?;
            let (before, after, reached) = (before - start, reader.original_position() - start, runs);
            counts.work = counts.work.saturating_add(runs);
            let mut site = None;
            if matches!(operator, Call { function_index } if self.exits.contains(&function_index)) {
                self.probe(before, Probe::Exit);
            }
            match operator {
                Block { .. } | Try { .. } => labels.push(label(false, 0)),
                TryTable { try_table } => {
                    for catch in try_table.catches {
                        let (self::Catch::One { label, .. }
                        | self::Catch::OneRef { label, .. }
                        | self::Catch::All { label }
                        | self::Catch::AllRef { label }) = catch;
                        if let Some(label) = labels.iter_mut().nth_back(label as usize) {
                            label.is_caught = true;
                        }
                    }
                    labels.push(label(false, 0));
                }
                Loop { .. } => {
                    runs = self.count(after);
                    labels.push(label(true, 0));
                }
                If { .. } => {
                    runs = self.count(after);
                    labels.push(label(false, reached.saturating_sub(runs)));
                    site = Some(Site::Branch([runs, reached.saturating_sub(runs)]));
                }
                Else => {
                    arrive(&mut labels, 0, runs);
                    runs = labels.last_mut().map_or(0, |label| std::mem::take(&mut label.otherwise));
                }
                End | Delegate { .. } => match labels.pop().filter(|ended| !ended.is_loop && !labels.is_empty()) {
                    Some(ended) if ended.is_caught => runs = self.count(after),
                    Some(ended) => runs = runs.saturating_add(ended.arrivals).saturating_add(ended.otherwise),
                    None => {}
                },
                Br { relative_depth } => arrive(&mut labels, relative_depth, std::mem::take(&mut runs)),
                BrIf { relative_depth }
                | BrOnNull { relative_depth }
                | BrOnNonNull { relative_depth }
                | BrOnCast { relative_depth, .. }
                | BrOnCastFail { relative_depth, .. } => {
                    runs = self.count(after);
                    arrive(&mut labels, relative_depth, reached.saturating_sub(runs));
                    site =
                        matches!(operator, BrIf { .. }).then_some(Site::Branch([reached.saturating_sub(runs), runs]));
                }
                BrTable { targets } => {
                    let ways = self.probe(before, Probe::Table(targets.len()));
                    for (depth, &count) in targets.targets().chain([Ok(targets.default())]).zip(ways) {
                        arrive(&mut labels, depth?, count);
                    }
                    site = Some(Site::Table((0..).zip(ways.iter().copied()).filter(|way| way.1 > 0).collect()));
                    runs = 0;
                }
                CallIndirect { table_index: 0, .. } if self.counts_targets => {
                    let buckets = self.probe(before, Probe::Targets).as_chunks().0.iter();
                    let slots = buckets
                        .filter(|&&[_, count]| count > runs / u64::from(BUCKETS))
                        .map(|&[slot, count]| (slot as u32, count));
                    site = (runs >= MIN_CALLS).then(|| Site::Targets(runs, slots.collect()));
                }
                Call { .. } if runs >= MIN_CALLS => site = Some(Site::Runs(runs)),
                Return
                | Unreachable
                | Throw { .. }
                | ThrowRef
                | ReturnCall { .. }
                | ReturnCallIndirect { .. }
                | ReturnCallRef { .. } => runs = 0,
                _ => {}
            }
            counts.sites.extend(site.filter(|_| reached > 0).map(|site| (before as u32, site)));
        }
        Ok(counts)
    }
}
