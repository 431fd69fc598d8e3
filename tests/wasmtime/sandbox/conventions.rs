//! Private conventions are claimed by the compiler, and a claim that the code does not keep is refused.

use object::{Object, ObjectSection};
use outrigger_check::claims::{Claims, SECTION};
use outrigger_check::{Artifact, Verdict};
use outrigger_exec::Machine;

use super::is_default_series;
use crate::{AARCH64, Wasmtime, X64};

/// `$leaf` is compiled early, `$middle` has no stack check, and `$escapes` has a public entry.
const MODULE: &str = r#"(module (memory 1)
  (type $t (func (param i32) (result i32)))
  (table 4 4 funcref) (elem (i32.const 0) $escapes $escapes $other)
  (func $leaf (type $t) (i32.add (i32.load (local.get 0)) (i32.mul (local.get 0) (i32.load offset=4 (local.get 0)))))
  (func $middle (type $t) (i32.load (i32.add (call $leaf (local.get 0)) (local.get 0))))
  (func $escapes (type $t) (i32.load (i32.xor (call $middle (local.get 0)) (local.get 0))))
  (func $other (param i64) (result i64) (local.get 0))
  (func (export "f") (param i32 i32 i32)
    (memory.copy (local.get 0) (local.get 1) (call_indirect (type $t) (local.get 0) (local.get 2)))
    (drop (call_indirect (param i64) (result i64) (i64.const 0) (local.get 2)))))"#;

fn artifacts(module: &str) -> Vec<Vec<u8>> {
    let wasmtime = Wasmtime::patched();
    let compile = |machine: Machine| {
        let target = if machine.is_x64() { X64 } else { AARCH64 };
        let spec = "-Ccranelift-outrigger=on+verify+no-inline+no-calls";
        wasmtime.compile(&[spec, target], &wasmtime.write("f.wat", module))
    };
    if is_default_series() { Machine::both().map(compile).into() } else { Vec::new() }
}

fn section(artifact: &[u8], name: &str) -> std::ops::Range<usize> {
    let (start, length) = object::File::parse(artifact).unwrap().section_by_name(name).unwrap().file_range().unwrap();
    start as usize..(start + length) as usize
}

fn claims(artifact: &[u8]) -> Claims {
    Claims::from_bytes(&artifact[section(artifact, SECTION)]).unwrap()
}

/// The new section goes at the end of the file, and its header is found by the place and size of the old one.
fn with_claims(artifact: &[u8], claims: &Claims) -> Vec<u8> {
    let (old, new) = (section(artifact, SECTION), claims.to_bytes());
    let fields = |start: usize, length: usize| [start, length].map(|field| (field as u64).to_le_bytes()).concat();
    let header = artifact.windows(16).position(|own| own == fields(old.start, old.len())).unwrap();
    let mut changed = [artifact, &new].concat();
    changed[header..][..16].copy_from_slice(&fields(artifact.len(), new.len()));
    changed
}

fn is_refused(artifact: &[u8]) -> bool {
    Artifact::read(artifact).map_or(true, |read| read.check().verdict() == Verdict::Unsafe)
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_false_claim_is_refused() {
    type Lie = fn(&mut Claims);
    let lies: [(&str, Lie); 9] = [
        ("the leaf clobbers nothing", |claims| claims.functions[0].clobbers = Some(0)),
        ("the leaf clobbers all", |claims| claims.functions[0].clobbers = Some(u32::MAX)),
        ("the leaf is not given the base", |claims| claims.functions[0].is_given_base = false),
        ("its caller has no allowance", |claims| claims.functions[1].stack_allowance = 0),
        ("its caller has more than is checked", |claims| claims.functions[1].stack_allowance = 1 << 15),
        ("outsiders enter privately", |claims| claims.functions[2].private_entry = None),
        ("the private entry is elsewhere", |claims| claims.functions[2].private_entry = Some(4)),
        ("the table is shorter", |claims| claims.tables[0].entries = 2),
        ("there are no conventions", |claims| *claims = Claims::default()),
    ];
    for artifact in artifacts(MODULE) {
        assert!(!is_refused(&with_claims(&artifact, &claims(&artifact))));
        for (lie, tell) in lies {
            let mut claims = claims(&artifact);
            tell(&mut claims);
            assert!(is_refused(&with_claims(&artifact, &claims)), "{lie}");
        }
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn an_entry_of_the_table_must_lead_to_a_private_entry_of_its_type() {
    for artifact in artifacts(MODULE) {
        let table = section(&artifact, ".text").start + claims(&artifact).tables[0].address as usize;
        let word = |index: usize| u32::from_le_bytes(*artifact[table + 4 * index..].first_chunk().unwrap());
        let public_entry = word(1) + claims(&artifact).functions[2].private_entry.unwrap();
        // The words of a slot are its tag and its distance. The third has another type, and the fourth is null.
        for (index, value) in [(1, public_entry), (3, word(3) - 4), (1, word(5)), (4, word(0)), (6, word(0))] {
            let mut changed = artifact.clone();
            changed[table + 4 * index..][..4].copy_from_slice(&value.to_le_bytes());
            assert!(is_refused(&changed), "word {index}");
        }
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_short_range_may_not_be_overrun() {
    /// `cmp rcx, 16` and `cmp x5, #16`, with the bit that makes each send every length but 0 to the vectors.
    const TESTS: [(&[u8], usize, u8); 2] = [(&[0x48, 0x83, 0xf9, 0x10], 3, 0x10), (&[0xbf, 0x40, 0x00, 0xf1], 1, 0x40)];
    let wasmtime = Wasmtime::patched();
    let module = wasmtime.write("f.wat", MODULE);
    for (target, (test, byte, bit)) in [X64, AARCH64].into_iter().zip(TESTS) {
        let mut artifact = wasmtime.compile(&[crate::ON, target], &module);
        if is_default_series() {
            let place = artifact.windows(test.len()).rposition(|own| own == test).unwrap();
            artifact[place + byte] ^= bit;
            assert!(is_refused(&artifact), "{target}");
        }
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_tail_call_that_keeps_its_frame_record_must_skip_exactly_the_code_that_makes_one() {
    const HANDLERS: &str = "(module (table funcref (elem 0 1 2 3 4 5))
      (func (export \"f\") (param i32) (return_call_indirect (param i32) (local.get 0) (local.get 0)))
      (func (param i32)) (func (param i32)) (func (param i32)) (func (param i32)) (func (param i32)))";
    /// The end of `add r10, 4; jmp r10`, and of `add x1, x1, #8`, with the byte that has the amount and one bit of it.
    const ADDITIONS: [(&[u8], usize, u8); 2] = [(&[4, 0x41, 0xff, 0xe2], 0, 4), (&[0x21, 0x20, 0x00, 0x91], 1, 0x20)];
    /// `mov rbp, rsp` and `mov x29, sp`, and other ways to do the same.
    const MOVES: [[&[u8]; 2]; 2] =
        [[&[0x48, 0x89, 0xe5], &[0x48, 0x8b, 0xec]], [&[0xfd, 0x03, 0x00, 0x91], &[0xfd, 0x03, 0x00, 0xd1]]];
    for (artifact, ((addition, byte, bit), [usual, other])) in
        artifacts(HANDLERS).iter().zip(ADDITIONS.into_iter().zip(MOVES))
    {
        let find = |from: usize, wanted: &[u8]| {
            from + artifact[from..].windows(wanted.len()).position(|own| own == wanted).unwrap()
        };
        let place = find(section(artifact, ".text").start, addition);
        for amount in [0, 2 * bit] {
            let mut changed = artifact.clone();
            changed[place + byte] = amount;
            assert!(is_refused(&changed), "{amount}");
        }
        let mut changed = artifact.clone();
        changed[find(place, usual)..][..other.len()].copy_from_slice(other);
        assert!(is_refused(&changed) && !is_refused(artifact));
    }
}

/// A dispatch also extends a sign, adds, and jumps.
#[test]
#[ignore = "needs Wasmtime"]
fn a_tail_call_that_keeps_its_frame_record_is_not_taken_for_a_jump_table() {
    let module = format!(
        "(module (table funcref (elem 1 2 3 4 5))
      (func (export \"f\") (param i32 i64)
        (return_call_indirect (param i64) (i64.add (local.get 1) (i64.extend_i32_s (local.get 0))) (local.get 0)))
      {})",
        "(func (param i64))".repeat(5)
    );
    assert!(!artifacts(&module).iter().any(|artifact| is_refused(artifact)));
}
