//! Runs of stores that between them fill 2, 4, 8 or 16 neighbouring bytes.

use std::ops::Range;

use cranelift_codegen::ir::{Function, Inst, InstBuilder, Opcode, Value, types};
use outrigger_ir::refusal::WOULD_STALL;
use smallvec::{SmallVec, smallvec};

use super::data::{self, Data, Source};
use super::{MERGE_CONSTANTS, MERGE_COPY, MERGE_PIECES, PAIR_STORES};
use crate::analysis::bytes::Byte;
use crate::analysis::effects::Access;
use crate::analysis::pattern;
use crate::analysis::sequence::Sequence;
use crate::analysis::trace::Cone;
use crate::analysis::traps::Traps;
use crate::edit::place::MergedAddress;
use crate::edit::{self, Editor, Known};
use crate::model::memory::{self as cost, Encoding, Pointer, STORE};
use crate::model::refusals::NO_GAIN;
use crate::model::rules::{Refusal, Rewrite};

/// Positions in the sequence, by address.
type Run = SmallVec<[usize; 8]>;

struct Plan {
    /// In program order.
    members: Run,
    place: MergedAddress,
    traps: Traps,
    stored: Stored,
    gain: f64,
}

enum Stored {
    Data(Data),
    /// Two registers, for `stp`.
    Pair([Value; 2]),
}

pub(super) fn merge(cx: &mut Editor, known: &mut Known, sequence: &mut Sequence) {
    for window in sequence.windows() {
        let mut stores: SmallVec<[usize; 16]> = window.filter(|&position| sequence.store(position).is_some()).collect();
        stores
            .sort_by_key(|&position| sequence.store(position).map(|store| (store.address.base, store.address.offset)));
        // The last vector constant that was made, so that a run of zeroes shares one.
        let mut constant = None;
        for start in 0..stores.len() {
            let mut refusal = None;
            let mut runs = [2, 4, 8, 16].into_iter().filter_map(|width| run_from(sequence, &stores[start..], width));
            let Some(shortest) = runs.next().map(|run| (plan(cx.func(), cx, known, sequence, &run), run)) else {
                continue;
            };
            // If its values have nothing in common, nor have those of a longer run.
            let longer: SmallVec<[Run; 3]> = if matches!(shortest.0, Err(None)) { smallvec![] } else { runs.collect() };
            let longer = longer.into_iter().rev().map(|run| (None, run));
            for (planned, run) in longer.chain([(Some(shortest.0), shortest.1)]) {
                match planned.unwrap_or_else(|| plan(cx.func(), cx, known, sequence, &run)) {
                    Ok(plan) if plan.gain > 0.0 || cx.options.stress => {
                        let at = sequence.entries[run[0]].inst;
                        let (rewrite, gain) = (plan.rewrite(), plan.gain * cx.target.cpu.issue_slot());
                        cx.rewrite(at, rewrite, gain, |func| apply(func, known, sequence, plan, &mut constant));
                        refusal = None;
                        break;
                    }
                    Ok(_) => refusal = refusal.or(Some(NO_GAIN)),
                    Err(reason) => refusal = refusal.or(reason),
                }
            }
            if let Some(refusal) = refusal {
                cx.refuse(sequence.entries[stores[start]].inst, refusal);
            }
        }
    }
}

/// Two or more of `stores`, starting with the first, that fill exactly `width` bytes.
fn run_from(sequence: &Sequence, stores: &[usize], width: i64) -> Option<Run> {
    let first = sequence.store(stores[0])?;
    let (mut run, mut end): (Run, _) = (smallvec![stores[0]], first.end());
    let limit = first.address.offset + width;
    // They are sorted, so each step goes on from where the last one stopped.
    let mut rest = stores[1..].iter().filter_map(|&position| Some((position, sequence.store(position)?))).peekable();
    while end < limit {
        let mut nearest: Option<(usize, i64)> = None;
        let is_reached =
            |(_, store): &(usize, &Access)| store.address.base == first.address.base && store.address.offset <= end;
        while let Some((position, store)) = rest.next_if(is_reached) {
            let is_nearer = nearest.is_none_or(|(other, _)| position.abs_diff(stores[0]) < other.abs_diff(stores[0]));
            if store.address.offset == end && store.end() <= limit && is_nearer {
                nearest = Some((position, store.end()));
            }
        }
        run.push(nearest?.0);
        end = nearest?.1;
    }
    (run.len() > 1).then_some(run)
}

/// `Err(None)` means that the stored values have nothing in common.
fn plan(func: &Function, cx: &Editor, known: &Known, sequence: &Sequence, run: &Run) -> Result<Plan, Option<Refusal>> {
    let stores: SmallVec<[&Access; 8]> = run.iter().filter_map(|&position| sequence.store(position)).collect();
    let bytes: Range<i64> = stores[0].address.offset..stores[stores.len() - 1].end();
    let values: SmallVec<[Value; 8]> =
        run.iter().map(|&position| stored_value(func, sequence.entries[position].inst)).collect();
    let (stored, making_gain) = choose(func, cx, known, sequence, &stores, &values)?;

    let mut members = run.clone();
    members.sort_unstable();
    let last = members[members.len() - 1];
    let place =
        MergedAddress::new(func, sequence.entries[last].inst, sequence.store(last).ok_or(None)?, &stores, bytes.start)?;
    let traps = Traps::of(cx.store_rules(), sequence, &members, bytes)?;
    sequence.check_sink(&members, |member| traps.remain(member == members[0]))?;

    let removed = members.len() - 1 - usize::from(traps == Traps::FirstStays);
    let addressing = match stored {
        Stored::Pair(_) => cost::offset(cx.target, Pointer::Register, Encoding::Pair, place.offset.into()) * STORE,
        Stored::Data(_) => 0.0,
    };
    let gain = if removed == 0 { 0.0 } else { removed as f64 * STORE + making_gain - addressing };
    Ok(Plan { members, place, traps, stored, gain })
}

fn stored_value(func: &Function, store: Inst) -> Value {
    func.dfg.resolve_aliases(func.dfg.inst_args(store)[0])
}

/// What the wide store would store, and what making it saves.
fn choose(
    func: &Function,
    cx: &Editor,
    known: &Known,
    sequence: &Sequence,
    stores: &[&Access],
    values: &[Value],
) -> Result<(Stored, f64), Option<Refusal>> {
    let mut bytes = [Byte::Any; 16];
    let pieces = stores
        .iter()
        .zip(values)
        .flat_map(|(store, &value)| (0..store.bytes as u8).map(move |index| Byte::Of(value, index)));
    let size = bytes.iter_mut().zip(pieces).map(|(byte, piece)| *byte = piece).count();
    let tracer = known.tracer(func);
    let found =
        data::find(func, tracer, cx.target, sequence, Cone::new(tracer, bytes, values.iter().copied()), 0..size);
    // What is copied after a call is most often its result, which it has just stored field by field.
    let found = found.and_then(|found| match &found.data.source {
        Source::Loads(group) if sequence.follows_a_call(func, group.members[0]) => Err(Some(WOULD_STALL)),
        _ => Ok(found),
    });

    let is_word = |value: &Value| func.dfg.value_type(*value) == types::I64;
    let pair = <[Value; 2]>::try_from(values).ok().filter(|pair| {
        cx.target.machine.has_access_pairs && size == 16 && stores[0].bytes == 8 && pair.iter().all(is_word)
    });
    match (found, pair) {
        (Ok(found), pair) if found.gain >= 0.0 || pair.is_none() => Ok((Stored::Data(found.data), found.gain)),
        (_, Some(pair)) => Ok((Stored::Pair(pair), 0.0)),
        (found, None) => Err(found.err().flatten()),
    }
}

impl Plan {
    fn rewrite(&self) -> Rewrite {
        match &self.stored {
            Stored::Pair(_) => PAIR_STORES,
            Stored::Data(Data { source: Source::Constant(_), .. }) => MERGE_CONSTANTS,
            Stored::Data(Data { source: Source::Piece(..), .. }) => MERGE_PIECES,
            Stored::Data(Data { source: Source::Loads(_), .. }) => MERGE_COPY,
        }
    }
}

fn apply(
    func: &mut Function,
    known: &mut Known,
    sequence: &mut Sequence,
    plan: Plan,
    constant: &mut Option<([u8; 16], Value)>,
) {
    let (first_new, last) = (func.dfg.num_insts(), sequence.entries[plan.members[plan.members.len() - 1]].inst);
    let value = match (&plan.stored, *constant) {
        (Stored::Pair([low, high]), _) => edit::cursor(func, last, last).ins().iconcat(*low, *high),
        (Stored::Data(Data { source: Source::Constant(bytes), bytes: 16, .. }), Some((made, value)))
            if *bytes == made =>
        {
            // Runs are taken by address, so this one may come before the one that made the constant.
            let maker = func.dfg.value_def(value).unwrap_inst();
            if func.layout.pp_cmp(maker, last).is_gt() {
                func.layout.remove_inst(maker);
                func.layout.insert_inst(maker, last);
            }
            value
        }
        (Stored::Data(data), _) => data.emit(func, sequence, last, types::I8),
    };
    if let Stored::Data(Data { source: Source::Constant(bytes), .. }) = plan.stored
        && pattern::opcode(&func.dfg, value) == Some(Opcode::Vconst)
    {
        *constant = Some((bytes, value));
    }
    let wide =
        edit::cursor(func, last, last).ins().store(plan.place.flags, value, plan.place.pointer, plan.place.offset);
    known.add_since(func, first_new);
    for &member in &plan.members[usize::from(plan.traps == Traps::FirstStays)..] {
        known.uses.remove(&func.dfg, sequence.entries[member].inst);
        func.layout.remove_inst(sequence.entries[member].inst);
        sequence.clear(member);
    }
    sequence.set(func, plan.members[plan.members.len() - 1], wide);
    if let Stored::Data(data) = &plan.stored {
        data.retire(func, &mut known.uses, sequence, first_new);
    }
}
