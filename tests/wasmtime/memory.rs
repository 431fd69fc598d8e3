//! Each shape that the memory pass merges, slid across the end of memory a byte at a time. A model says what must
//! be in memory afterwards, for every kind of memory and of bounds check.

use std::fmt::Write;

use crate::{ON, Wasmtime};

const SIZE: usize = 65536;
const TAIL: usize = 48;
const VALUE: u64 = 0x8877_6655_4433_2211;

#[derive(Clone, Copy)]
enum Step {
    /// Offset and size. Loads are put together in one result, each at its own offset or, if reversed, the mirrored one.
    Load(usize, usize),
    Constant(usize, usize),
    /// The bytes of the parameter that are at the same offset or, if reversed, the mirrored one.
    Piece(usize, usize),
    /// From the same offset of the tail's start. All such loads come first.
    Copy(usize, usize),
}

fn shapes() -> Vec<(Vec<Step>, bool)> {
    let mut shapes = Vec::new();
    type Kind = fn(usize, usize) -> Step;
    let kinds: [(Kind, usize); 4] = [(Step::Load, 8), (Step::Constant, 16), (Step::Piece, 8), (Step::Copy, 16)];
    for (kind, bytes) in kinds {
        for size in [1, 4] {
            let ascending: Vec<Step> = (0..bytes).step_by(size).map(|offset| kind(offset, size)).collect();
            let descending: Vec<Step> = ascending.iter().rev().copied().collect();
            let after_a_higher_store = [&[Step::Constant(bytes + 2, 1)], &ascending[..]].concat();
            shapes.extend([
                (ascending, size == 1),
                (descending.clone(), false),
                (descending, size == 1),
                (after_a_higher_store, false),
            ]);
        }
    }
    shapes
}

fn shift(offset: usize, reversed: bool) -> usize {
    8 * if reversed { 7 - offset } else { offset }
}

fn function(name: usize, steps: &[Step], reversed: bool, index_type: &str) -> String {
    let (mut loads, mut body) = (String::new(), String::new());
    for &step in steps {
        let (Step::Load(offset, size)
        | Step::Constant(offset, size)
        | Step::Piece(offset, size)
        | Step::Copy(offset, size)) = step;
        let load = |address: &str| format!("(i64.load{}_u $m offset={offset} {address})", 8 * size);
        let store = |value: String| format!("(i64.store{} $m offset={offset} (local.get 0) {value})", 8 * size);
        body += &match step {
            Step::Load(..) => {
                format!("(i64.or (i64.shl {} (i64.const {})))", load("(local.get 0)"), shift(offset, reversed))
            }
            Step::Constant(..) => store(format!("(i64.const {})", 200 + offset)),
            Step::Piece(..) => store(format!("(i64.shr_u (local.get 1) (i64.const {}))", shift(offset, reversed))),
            Step::Copy(..) => {
                write!(loads, "(local.set {} {})", 3 + offset, load("(local.get 2)")).unwrap();
                store(format!("(local.get {})", 3 + offset))
            }
        };
    }
    let signature = format!("(param {index_type} i64 {index_type}) (result i64) (local {})", "i64 ".repeat(16));
    format!("(func (export \"{name}\") {signature} {loads} (i64.const 0) {body})\n")
}

/// The result, or `None` for a trap. `tail` is the end of memory, and `at` an offset into it.
fn model(steps: &[Step], reversed: bool, tail: &mut [u8; TAIL], at: usize) -> Option<u64> {
    let (before, mut result) = (*tail, 0);
    let read = |bytes: &[u8]| bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
    for &step in steps {
        let (offset, size, value) = match step {
            Step::Load(offset, size) => {
                result |= read(tail.get(at + offset..at + offset + size)?) << shift(offset, reversed);
                continue;
            }
            Step::Constant(offset, size) => (offset, size, 200 + offset as u64),
            Step::Piece(offset, size) => (offset, size, VALUE >> shift(offset, reversed)),
            Step::Copy(offset, size) => (offset, size, read(&before[offset..offset + size])),
        };
        tail.get_mut(at + offset..at + offset + size)?.copy_from_slice(&value.to_le_bytes()[..size]);
    }
    Some(result)
}

fn script(memories: &str, index_type: &str) -> String {
    let (shapes, start) = (shapes(), SIZE - TAIL);
    let fresh: [u8; TAIL] = std::array::from_fn(|index| index as u8 + 1);
    let escaped: String = fresh.iter().map(|byte| format!("\\{byte:02x}")).collect();
    let mut text = format!(
        "(module {memories} (data $fresh \"{escaped}\")
         (func (export \"reset\") (memory.init $m $fresh ({index_type}.const {start}) (i32.const 0) (i32.const {TAIL})))
         (func (export \"word\") (param {index_type}) (result i64) (i64.load $m (local.get 0)))\n"
    );
    text.extend(
        shapes.iter().enumerate().map(|(name, (steps, reversed))| function(name, steps, *reversed, index_type)),
    );
    text += ")\n";
    for (name, (steps, reversed)) in shapes.iter().enumerate() {
        for at in TAIL - 22..TAIL + 2 {
            let mut tail = fresh;
            let call = format!(
                "(invoke \"{name}\" ({index_type}.const {}) (i64.const {VALUE}) ({index_type}.const {start}))",
                start + at
            );
            text += &match model(steps, *reversed, &mut tail, at) {
                Some(result) => format!("(invoke \"reset\") (assert_return {call} (i64.const {result}))\n"),
                None => format!("(invoke \"reset\") (assert_trap {call} \"out of bounds memory access\")\n"),
            };
            for (word, address) in tail.as_chunks().0.iter().zip((start..).step_by(8)) {
                let expected = u64::from_le_bytes(*word);
                writeln!(
                    text,
                    "(assert_return (invoke \"word\" ({index_type}.const {address})) (i64.const {expected}))"
                )
                .unwrap();
            }
        }
    }
    text
}

#[test]
#[ignore = "needs Wasmtime"]
fn memory_after_a_trap_is_exact() {
    let wasmtime = Wasmtime::patched();
    let memories = [
        ("(memory $m 1)", "i32", "-Wsimd"),
        ("(memory $m i64 1)", "i64", "-Wmemory64"),
        ("(memory 2) (memory $m 1)", "i32", "-Wmulti-memory"),
        ("(memory $m 1 1 shared)", "i32", "-Wthreads,shared-memory"),
        ("(memory $m 65536 (pagesize 1))", "i32", "-Wcustom-page-sizes"),
    ];
    let checks: [&[&str]; 4] = [
        &[],
        &["-Omemory-reservation=65536,memory-guard-size=0"],
        &[
            "-Omemory-reservation=65536,memory-guard-size=65536",
            "-Ccranelift-enable-heap-access-spectre-mitigation=false",
        ],
        &["-Osignals-based-traps=n"],
    ];
    for (memories, index_type, feature) in memories {
        let script = wasmtime.write("slide.wast", &script(memories, index_type));
        for checks in checks {
            for flag in [ON, "-Ccranelift-outrigger=on+stress"] {
                wasmtime.succeeds(&[&["wast", feature, flag], checks].concat(), &script);
            }
        }
    }
}
