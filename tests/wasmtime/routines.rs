//! Calls to a routine that returns a wide product through memory.

use std::fmt::Write;

use outrigger_exec::Machine;
use outrigger_testkit::machine_code::{Listing, reference_isa};

use crate::code::first_function;
use crate::{AARCH64, ON, Wasmtime};

const SIZE: usize = 65536;
const FACTOR: u64 = 0xf1e2_d3c4_b5a6_9788;

fn module() -> String {
    include_str!("routine.wat").into()
}

fn word(memory: &mut [u8], pointer: u32, offset: usize) -> Option<&mut [u8; 8]> {
    memory.get_mut(pointer as usize + offset..)?.first_chunk_mut()
}

fn load(memory: &mut [u8], pointer: u32, offset: usize) -> Option<u64> {
    word(memory, pointer, offset).map(|bytes| u64::from_le_bytes(*bytes))
}

/// `None` for a trap.
fn model(memory: &mut [u8], frame: u32, input: u32) -> Option<[u64; 2]> {
    for (step, offset) in [(32, 0), (16, 8)] {
        let product = u128::from(load(memory, input, offset)?) * u128::from(FACTOR);
        *word(memory, frame.wrapping_add(step), 0)? = (product as u64).to_le_bytes();
        *word(memory, frame.wrapping_add(step), 8)? = ((product >> 64) as u64).to_le_bytes();
    }
    let (low, carry) = load(memory, frame, 16)?.overflowing_add(load(memory, frame, 32)?);
    let high = load(memory, frame, 24)?.wrapping_add(carry.into());
    *word(memory, input, 0)? = FACTOR.to_le_bytes();
    Some([low, high.wrapping_add(load(memory, frame, 40)?)])
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_frame_that_overlaps_wraps_or_crosses_the_end_gives_the_same_traps_and_memory() {
    let (mut script, mut memory, end) = (module(), vec![0; SIZE], SIZE as u32);
    let overlapping = (56..112).map(|input| (64, input));
    let beyond = (end - 56..end + 2).chain(40u32.wrapping_neg()..=u32::MAX).flat_map(|frame| [(frame, 96), (frame, 4)]);
    for (frame, input) in overlapping.chain(beyond) {
        let call = format!("(invoke \"f\" (i32.const {frame}) (i32.const {input}) (i64.const {FACTOR}))");
        match model(&mut memory, frame, input) {
            Some([low, high]) => writeln!(script, "(assert_return {call} (i64.const {low}) (i64.const {high}))"),
            None => writeln!(script, "(assert_trap {call} \"out of bounds memory access\")"),
        }
        .unwrap();
        for at in (0..128).chain(end - 48..end).step_by(8) {
            let expected = load(&mut memory, at, 0).unwrap();
            writeln!(script, "(assert_return (invoke \"peek\" (i32.const {at})) (i64.const {expected}))").unwrap();
        }
    }
    assert!(script.matches("assert_trap").count() > 100);
    let wasmtime = Wasmtime::patched();
    let script = wasmtime.write("routine.wast", &script);
    for flag in ["-Ccranelift-outrigger=off", ON, "-Ccranelift-outrigger=on+verify+stress"] {
        for setting in
            ["-Oopt-level=2", "-Oopt-level=0", "-Osignals-based-traps=n", "-Omemory-reservation=0", "-Cinlining=y"]
        {
            wasmtime.succeeds(&["wast", flag, setting], &script);
        }
    }
}

fn aarch64_code(text: &str, options: &[&str]) -> Listing {
    let wasmtime = Wasmtime::patched();
    let artifact = wasmtime.compile(&[&[ON, AARCH64], options].concat(), &wasmtime.write("routine.wat", text));
    Listing::decode(&first_function(&artifact), &reference_isa(&"aarch64".parse::<Machine>().unwrap())).unwrap()
}

#[test]
#[ignore = "needs Wasmtime"]
fn the_calls_become_multiplications_in_a_module_and_in_a_component() {
    for text in [module(), format!("(component {})", module().replacen("(module", "(core module", 1))] {
        let listing = aarch64_code(&text, &[]);
        assert_eq!((listing.count("bl "), listing.count("umulh"), listing.count("adc")), (0, 2, 1), "{listing}");
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn so_they_do_under_fuel_and_under_epochs() {
    for option in ["-Wfuel=1", "-Wepoch-interruption"] {
        let listing = aarch64_code(&module(), &[option]);
        assert_eq!(listing.count("umulh"), 2, "{listing}");
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn the_calls_stay_where_they_can_be_told_or_the_routine_is_no_product() {
    let near_miss = module().replace("(local.get $t) (i64.const 0xffffffff)", "(local.get $t) (i64.const 0x7fffffff)");
    for listing in [aarch64_code(&module(), &["-Ddebug-info"]), aarch64_code(&near_miss, &[])] {
        assert!(listing.count("bl ") >= 2 && listing.count("umulh") == 0, "{listing}");
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_trap_in_the_routine_is_reported_at_the_call() {
    let start = "(memory 1) (func $start (export \"_start\") (call $routine (i32.const -4) (i64.load (i32.const 0)) (i64.const 3)))";
    let wasmtime = Wasmtime::patched();
    let module = wasmtime.write("trap.wat", &module().replace("(memory 1)", start));
    let [off, on] = ["-Ccranelift-outrigger=off", ON].map(|flag| {
        let message = String::from_utf8(wasmtime.output(&["run", flag], &module).stderr).unwrap();
        let frames = message.lines().filter(|line| line.contains(" - ")).filter_map(|line| line.rsplit(':').next());
        frames.map(|frame| frame.trim().to_string()).collect::<Vec<_>>()
    });
    assert!(off.len() == 2 && on == off[1..], "{off:?} {on:?}");
}
