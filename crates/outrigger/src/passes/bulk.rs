//! Fills and copies a few bytes in line, in place of a call to the runtime or to `memset`, `memcpy` or `memmove`.
//!
//! ```text
//! call fill(p, 0, 32)          store zeros, p; store zeros, p+16
//!
//! call copy(p, q, n)           if 4 <= n <= 16: four loads of 4 bytes, which may overlap, and four stores
//!                              if 16 < n <= 64, or 1 <= n < 4: the same with 16 bytes, or with 1
//!                              otherwise: call copy(p, q, n)
//! ```
//!
//! Safe because: exactly the same bytes are touched, through the same guarded addresses, and every load comes before the
//! first store. Wasmtime has checked the bounds by then.
//! Pays when: the length is a constant, or the call is hot and most lengths are small. `short_ranges` serves the others.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{
    ExternalName, Function, Inst, InstBuilder, InstructionData, LibCall, MemFlagsData, Opcode, Type, Value, types,
};

use crate::analysis::index::Kinds;
use crate::analysis::pattern;
use crate::edit::{self, Editor, Pass, Scope};
use crate::model::Cycles;
use crate::model::notes::Runs;
use crate::model::notes::RuntimeNotes;
use crate::model::refusals::NO_GAIN;
use crate::model::rules::rewrites;

rewrites! {
    INLINE_FILL: ControlFlow = "inline-fill", "filled a small constant range with stores, in place of a call";
    SHORT_RANGES: ControlFlow = "short-ranges", "copied or filled up to 64 bytes in line, and made the call only for more";
}

pub(crate) const PASS: Pass = Pass {
    name: "bulk-memory",
    word: "calls",
    scope: Scope::UsedFunction,
    needs: Kinds::any(&[Opcode::Call]),
    run,
    rewrites: REWRITES,
};

const MAX_CONSTANT: u64 = 128;

/// The piece that is moved, the lengths that four of them serve, and how likely those are taken to be.
const CLASSES: [(Type, [i64; 2], f32); 3] =
    [(types::I32, [4, 16], 4.0), (types::I8X16, [17, 64], 2.0), (types::I8, [1, 3], 2.0)];

/// A call is hot with this share of a profile's instructions. Without one it must run this often for one call of the
/// function, or be most of a function that has at most this many blocks.
const MIN_SHARE: f32 = 1e-5;
const MIN_FREQUENCY: f32 = 2.0;
const FEW_BLOCKS: usize = 12;

/// Caps the calls in one function that get tests of their length.
const MAX_SITES: usize = 8;

const CALL_CYCLES: Cycles = Cycles(10.0);

struct Bulk {
    call: Inst,
    copies: bool,
    /// Whether it calls Wasmtime's runtime, and not the C library.
    is_builtin: bool,
    to: Value,
    /// An address or a byte.
    from: Value,
    length: Value,
}

fn run(cx: &mut Editor) {
    let (func, runtime, frequencies) = (cx.func(), cx.runtime, cx.frequencies());
    if func
        .dfg
        .ext_funcs
        .iter()
        .all(|(callee, data)| runtime.copies(func, callee).is_none() && !matches!(data.name, ExternalName::LibCall(_)))
    {
        return;
    }
    let blocks = func.layout.blocks().filter(|&block| cx.index.blocks[block].kinds.meets(&PASS.needs));
    let calls = blocks.flat_map(|block| func.layout.block_insts(block).map(move |inst| (block, inst)));
    let mut found =
        Vec::from_iter(calls.filter_map(|(block, inst)| Some((frequencies.of(block), find(func, &runtime, inst)?))));
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    let (is_small, mut sites) = (func.layout.blocks().nth(FEW_BLOCKS).is_none(), 0);
    let mut accepted = Vec::new();
    for (frequency, bulk) in found {
        let is_hot = cx
            .measured
            .share(frequency)
            .map_or(frequency >= MIN_FREQUENCY || (is_small && frequency > 0.1), |share| share >= MIN_SHARE);
        let (rewrite, length) = match constant_length(func, &bulk) {
            Some(length) if length <= MAX_CONSTANT && !bulk.copies => (INLINE_FILL, Some(length)),
            None if (is_hot || cx.options.stress) && sites < MAX_SITES => (SHORT_RANGES, None),
            None => {
                cx.refuse(bulk.call, NO_GAIN);
                continue;
            }
            Some(_) => continue,
        };
        sites += usize::from(length.is_none());
        accepted.extend(cx.accept(bulk.call, rewrite, CALL_CYCLES).map(|permit| (permit, bulk, length)));
    }
    for (permit, bulk, length) in accepted {
        let odds = cx.apply(permit, |func| match length {
            Some(length) => fill(func, &bulk, length as u32),
            None => test_length(func, &bulk),
        });
        cx.measured.insts.extend(odds);
    }
}

fn find(func: &Function, runtime: &RuntimeNotes, call: Inst) -> Option<Bulk> {
    let InstructionData::Call { opcode: Opcode::Call, func_ref, .. } = func.dfg.insts[call] else { return None };
    let (copies, is_builtin, arguments) = match func.dfg.ext_funcs[func_ref].name {
        ExternalName::LibCall(name @ (LibCall::Memset | LibCall::Memcpy | LibCall::Memmove)) => {
            (name != LibCall::Memset, false, func.dfg.inst_args(call))
        }
        _ => (runtime.copies(func, func_ref)?, true, func.dfg.inst_args(call).get(1..)?),
    };
    let (&[to, from, length], dfg) = (arguments, &func.dfg) else { return None };
    let words = [to, length].into_iter().chain(copies.then_some(from)).chain(dfg.inst_results(call).iter().copied());
    let is_plain = words.into_iter().all(|value| dfg.value_type(value) == types::I64) && dfg.value_type(from).is_int();
    (is_plain && dfg.inst_results(call).len() <= 1 && dfg.user_stack_map_entries(call).is_none()).then_some(Bulk {
        call,
        copies,
        is_builtin,
        to,
        from,
        length,
    })
}

/// Looks through a Spectre guard only where Wasmtime has made one. Its condition is then false, since a bounds check has
/// trapped otherwise. Under speculation it may hold, so it must guard an address too: that is then null.
fn constant_length(func: &Function, bulk: &Bulk) -> Option<u64> {
    let guard = |value| {
        let [condition, zero, guarded] = pattern::operands(&func.dfg, value, Opcode::SelectSpectreGuard)?;
        (pattern::unsigned(&func.dfg, zero) == Some(0)).then_some((condition, guarded))
    };
    let mut length = bulk.length;
    if bulk.is_builtin {
        // The source's guard is the outer one.
        for address in [bulk.from, bulk.to] {
            if let (Some((condition, unguarded)), Some((of_address, _))) = (guard(length), guard(address))
                && condition == of_address
            {
                length = unguarded;
            }
        }
    }
    pattern::unsigned(&func.dfg, length)
}

fn flags() -> MemFlagsData {
    MemFlagsData::new().with_notrap()
}

/// These functions return the destination, if anything.
fn forward_result(func: &mut Function, bulk: &Bulk) {
    if let &[result] = func.dfg.inst_results(bulk.call) {
        func.dfg.replace_result(result, types::I64);
        func.dfg.change_to_alias(result, bulk.to);
    }
}

fn fill(func: &mut Function, bulk: &Bulk, length: u32) -> Vec<(Inst, Runs)> {
    let mut at = edit::cursor(func, bulk.call, bulk.call);
    if let Some(ty) =
        [types::I8X16, types::I64, types::I32, types::I16, types::I8].into_iter().find(|ty| ty.bytes() <= length)
    {
        let piece = edit::repeated_byte(&mut at, bulk.from, ty);
        for offset in (0..length).step_by(ty.bytes() as usize) {
            at.ins().store(flags(), piece, bulk.to, offset.min(length - ty.bytes()) as i32);
        }
    }
    forward_result(func, bulk);
    func.layout.remove_inst(bulk.call);
    Vec::new()
}

/// Gives the odds of its branches.
fn test_length(func: &mut Function, bulk: &Bulk) -> Vec<(Inst, Runs)> {
    let &Bulk { call, copies, to, from, length, .. } = bulk;
    forward_result(func, bulk);
    let (join, mut odds) = (edit::control_flow::split_after(func, call), Vec::new());
    for (ty, [least, most], weight) in CLASSES {
        let (test, [short, other]) =
            (func.layout.inst_block(call).expect("it is in a block"), [(); 2].map(|()| func.dfg.make_block()));
        func.layout.split_block(other, call);
        func.layout.insert_block(short, other);
        let mut at = edit::cursor(func, call, call).at_bottom(test);
        let [below, span] = [-least, most - least].map(|bits| at.ins().iconst(types::I64, bits));
        let above_least = at.ins().iadd(length, below);
        let fits = at.ins().icmp(IntCC::UnsignedLessThanOrEqual, above_least, span);
        let branch = at.ins().brif(fits, short, &[], other, &[]);
        at.goto_bottom(short);
        // The first and the last piece, and from twice their size on, the pieces next to them.
        let log = i64::from(ty.bytes().ilog2());
        let [back, down, up] = [-i64::from(ty.bytes()), log + 1, log].map(|bits| at.ins().iconst(types::I64, bits));
        let (last, halves) = (at.ins().iadd(length, back), at.ins().ushr(length, down));
        let second = at.ins().ishl(halves, up);
        let offsets =
            [None, Some(last), Some(second)].into_iter().chain((log > 0).then(|| Some(at.ins().isub(last, second))));
        let address = |at: &mut FuncCursor, base, offset: Option<Value>| {
            offset.map_or(base, |offset| at.ins().iadd(base, offset))
        };
        let filling = (!copies).then(|| edit::repeated_byte(&mut at, from, ty));
        let pieces = offsets.map(|offset| {
            let piece = filling.unwrap_or_else(|| {
                let source = address(&mut at, from, offset);
                at.ins().load(ty, flags(), source, 0)
            });
            (piece, offset)
        });
        for (piece, offset) in Vec::from_iter(pieces) {
            let destination = address(&mut at, to, offset);
            at.ins().store(flags(), piece, destination, 0);
        }
        at.ins().jump(join, &[]);
        odds.push((branch, Runs { total: None, ..Runs::of(func, branch, [weight, 3.0]) }));
    }
    odds
}
