//! Gets wanted bytes from one or two vectors with a single operation.

use cranelift_codegen::ir::{Opcode, Type, types};

use super::recipe::{Move, Recipe, ZERO_INDEX, better};
use crate::model::shuffle::{Cost, INSTRUCTION, Mask, ShuffleCosts, lanes};

/// A shuffle's mask in which a byte may also be `ZERO_INDEX`, or `None` if nothing reads it.
pub(super) type Wanted = [Option<u8>; 16];

pub(super) fn vector_type(lane_bytes: usize) -> Type {
    [types::I8X16, types::I16X8, types::I32X4, types::I64X2][lane_bytes.ilog2() as usize]
}

/// A test of whether a mask gives the wanted bytes. Of its indices, only the bits in `significant` count.
fn fitting(wanted: &Wanted, significant: u8) -> impl Fn(&Mask) -> bool {
    let read = u128::from_le_bytes(wanted.map(|index| if index.is_some() { significant } else { 0 }));
    let indices = u128::from_le_bytes(wanted.map(|index| index.unwrap_or(0)));
    move |mask| u128::from_le_bytes(*mask) & read == indices
}

/// The lane that each of `N` lanes wants, if whole lanes will do.
pub(super) fn wanted_lanes<const N: usize>(wanted: &Wanted) -> Option<[Option<usize>; N]> {
    let (size, mut picks) = (16 / N, [None; N]);
    for (byte, index) in wanted.iter().enumerate().filter_map(|(byte, index)| Some((byte, usize::from((*index)?)))) {
        if index >= 32 || index % size != byte % size || *picks[byte / size].get_or_insert(index / size) != index / size
        {
            return None;
        }
    }
    Some(picks)
}

/// A mask that is one instruction. With one operand, either of the shuffle's may supply a byte.
fn cheap_mask(costs: &ShuffleCosts, wanted: &Wanted, operands: usize) -> Option<Mask> {
    // x64's masks with an immediate. An unwanted lane stays where it is, or follows its neighbour's operand.
    let dwords = || {
        let picks = wanted_lanes::<4>(wanted)?;
        Some(lanes(4, |lane| picks[lane].unwrap_or(picks[lane ^ 1].map_or(lane, |neighbour| neighbour / 4 * 4 + lane))))
    };
    let words = || wanted_lanes::<8>(wanted).map(|picks| lanes(2, |lane| picks[lane].unwrap_or(lane)));
    let is_cheap = |mask: &Mask| costs.is_one_instruction(mask);
    let with_immediate = || {
        costs.target.machine.encodes_masks.then(|| dwords().filter(is_cheap).or_else(|| words().filter(is_cheap)))?
    };
    let listed = || costs.listed.iter().copied().find(fitting(wanted, if operands == 1 { 15 } else { 31 }));
    // `pshufd` needs no copy of its operand, while `shufps` may cost a cycle to cross to the float units.
    if operands == 1 { with_immediate().or_else(listed) } else { listed().or_else(with_immediate) }
}

/// Always succeeds, with a table lookup if nothing is cheaper.
pub(super) fn from_one(costs: &ShuffleCosts, wanted: &Wanted, source: Recipe) -> Recipe {
    if fitting(wanted, 15)(&lanes(1, |byte| byte)) {
        return source;
    }
    let mask: Mask = std::array::from_fn(|byte| wanted[byte].unwrap_or(byte as u8));
    let has_zeros = mask.contains(&ZERO_INDEX);
    if !has_zeros && let Some(mask) = cheap_mask(costs, wanted, 1) {
        return Recipe::new(Move::Shuffle(mask), INSTRUCTION, vec![source]);
    }
    let on_source = |step, cost: Cost| Recipe::new(step, cost, vec![source.clone()]);
    let table = match costs.target.machine.encodes_masks {
        true if !has_zeros => on_source(Move::Shuffle(mask), costs.shuffle(&mask, true)),
        true if costs.target.ssse3 => on_source(Move::Table(Opcode::X86Pshufb, mask), costs.table(&mask)),
        _ => on_source(Move::Table(Opcode::Swizzle, mask), costs.table(&mask)),
    };
    let zeroing = if has_zeros { with_zeros(costs, wanted, &source) } else { None };
    better(zeroing, Some(table)).expect("there is the table")
}

/// The operations that bring in zeros: shifts, widenings and masks.
fn with_zeros(costs: &ShuffleCosts, wanted: &Wanted, source: &Recipe) -> Option<Recipe> {
    let gives = |origin: &dyn Fn(usize) -> Option<usize>| {
        let is_right = |byte: usize| {
            wanted[byte].is_none_or(|wanted| wanted == origin(byte).map_or(ZERO_INDEX, |index| index as u8))
        };
        (0..16).all(is_right)
    };
    let operation = |opcode, size, other: Option<Recipe>| {
        let operands = [source.clone()].into_iter().chain(other).collect();
        Some(Recipe::new(
            Move::Operation(opcode, vector_type(size)),
            costs.operation(opcode, vector_type(size)),
            operands,
        ))
    };
    let mut best = None;
    for size in [2, 4, 8] {
        for by in 1..size {
            let amount = || Some(Recipe::leaf(Move::Integer(types::I32, 8 * by as u64), 0));
            if gives(&|byte| (byte % size >= by).then(|| byte - by)) {
                best = better(best, operation(Opcode::Ishl, size, amount()));
            } else if gives(&|byte| (byte % size + by < size).then_some(byte + by)) {
                best = better(best, operation(Opcode::Ushr, size, amount()));
            }
        }
        for (opcode, start) in [(Opcode::UwidenLow, 0), (Opcode::UwidenHigh, 8)] {
            if gives(&|byte| (byte % size < size / 2).then_some(start + byte / size * (size / 2) + byte % size)) {
                best = better(best, operation(opcode, size / 2, None));
            }
        }
    }
    let kept = wanted.map(|index| if index == Some(ZERO_INDEX) { 0 } else { 0xff });
    if gives(&|byte| (kept[byte] != 0).then_some(byte)) {
        best = better(best, operation(Opcode::Band, 1, Some(Recipe::leaf(Move::Vector(kept), costs.constant(&kept)))));
    }
    best
}

/// Always succeeds, with the backend's general shuffle if nothing is cheaper. `wanted` has no zeros.
pub(super) fn from_two(costs: &ShuffleCosts, wanted: &Wanted, [first, second]: [Recipe; 2]) -> Recipe {
    if let Some(mask) = cheap_mask(costs, wanted, 2) {
        return Recipe::new(Move::Shuffle(mask), INSTRUCTION, vec![first, second]);
    }
    let exchanged = wanted.map(|index| index.map(|index| index ^ 16));
    if let Some(mask) = cheap_mask(costs, &exchanged, 2) {
        return Recipe::new(Move::Shuffle(mask), INSTRUCTION, vec![second, first]);
    }
    let mask: Mask = std::array::from_fn(|byte| wanted[byte].unwrap_or(byte as u8));
    let general = Recipe::new(Move::Shuffle(mask), costs.shuffle(&mask, false), vec![first.clone(), second.clone()]);
    let inserted = [(wanted, &first, &second), (&exchanged, &second, &first)]
        .into_iter()
        .find_map(|(wanted, into, from)| insert_first_lane(costs, wanted, into, from));
    let blend = (0..16).all(|byte| usize::from(mask[byte] % 16) == byte).then(|| {
        let choice = mask.map(|index| if index < 16 { 0xff } else { 0 });
        let choice = Recipe::leaf(Move::Vector(choice), costs.constant(&choice));
        let cost = costs.operation(Opcode::Bitselect, types::I8X16);
        Recipe::new(Move::Operation(Opcode::Bitselect, types::I8X16), cost, vec![choice, first, second])
    });
    better(better(Some(general), inserted), blend).expect("there is the general shuffle")
}

/// One lane of `into` replaced by the first of `from`. That lane is a float scalar already, so aarch64 needs only `ins`.
fn insert_first_lane(costs: &ShuffleCosts, wanted: &Wanted, into: &Recipe, from: &Recipe) -> Option<Recipe> {
    let types = [types::F64X2, types::F32X4].into_iter().filter(|_| !costs.target.machine.encodes_masks);
    let mut places = types.flat_map(|ty| (0..ty.lane_count() as usize).map(move |lane| (ty, lane)));
    let (ty, lane) = places.find(|&(ty, lane)| {
        let count = ty.lane_count() as usize;
        fitting(wanted, 31)(&lanes(16 / count, |other| if other == lane { count } else { other }))
    })?;
    let scalar = Recipe { depth: from.depth, ..Recipe::new(Move::Extract(ty, 0), 0, vec![from.clone()]) };
    Some(Recipe::new(Move::Insert(ty, lane as u8), costs.operation(Opcode::Insertlane, ty), vec![into.clone(), scalar]))
}
