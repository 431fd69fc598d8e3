//! The machine code of small wasm functions.

use object::{Object, ObjectSection, ObjectSymbol};
use outrigger_exec::Machine;
use outrigger_testkit::kernels::check_accumulations;
use outrigger_testkit::machine_code::{Listing, reference_isa};

use crate::{AARCH64, ON, Wasmtime, X64};

/// The function's code for x86_64 with AVX2 and for aarch64.
fn listings(signature: &str, body: &str) -> [Listing; 2] {
    Machine::both()
        .map(|machine| Listing::decode(&code(&machine, ON, signature, body), &reference_isa(&machine)).unwrap())
}

fn code(machine: &Machine, flag: &str, signature: &str, body: &str) -> Vec<u8> {
    let wasmtime = Wasmtime::patched();
    let module = wasmtime.write("f.wat", &format!("(module (memory 1) (func (export \"f\") {signature} {body}))"));
    let features =
        ["sse3", "ssse3", "sse41", "sse42", "avx", "avx2", "bmi1", "bmi2"].map(|name| format!("cranelift-has_{name}"));
    let (x64, aarch64) = ([flag, X64, "-C", &features.join(",")], [flag, AARCH64]);
    first_function(&wasmtime.compile(if machine.is_x64() { &x64 } else { &aarch64 }, &module))
}

pub(crate) fn first_function(bytes: &[u8]) -> Vec<u8> {
    function(bytes, 0)
}

pub(crate) fn function(bytes: &[u8], index: u32) -> Vec<u8> {
    symbol(bytes, &format!("wasm[0]::function[{index}]"))
}

fn symbol(bytes: &[u8], start_of_name: &str) -> Vec<u8> {
    let artifact = object::File::parse(bytes).unwrap();
    let symbol =
        artifact.symbols().find(|symbol| symbol.name().is_ok_and(|name| name.starts_with(start_of_name))).unwrap();
    artifact.section_by_name(".text").unwrap().data_range(symbol.address(), symbol.size()).unwrap().unwrap().into()
}

fn repeated(count: usize, step: impl Fn(usize) -> String) -> String {
    (0..count).map(step).collect()
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_sum_of_loads_is_short_and_spills_nothing() {
    let sum = |terms: usize| {
        let rest = repeated(terms - 1, |index| format!("(i64.load offset={} (local.get 0)) i64.add ", 8 + 8 * index));
        listings("(param i32) (result i64)", &format!("(i64.load (local.get 0)) {rest}"))
    };
    let [x64, _] = sum(16);
    assert!(x64.0.len() <= 22, "{x64}");
    sum(40).iter().for_each(|listing| assert_eq!(listing.spills(), 0, "{listing}"));
}

#[test]
#[ignore = "needs Wasmtime"]
fn only_a_call_within_the_module_leaves_out_the_callers_context() {
    let wasmtime = Wasmtime::patched();
    for (machine, callee) in Machine::both().iter().flat_map(|machine| [(machine, 0), (machine, 1)]) {
        let module = wasmtime.write("f.wat", &format!("(module (import \"a\" \"b\" (func)) (func (call {callee})))"));
        let target = if machine.is_x64() { X64 } else { AARCH64 };
        let code = function(&wasmtime.compile(&[ON, target], &module), 1);
        let listing = Listing::decode(&code, &reference_isa(machine)).unwrap();
        let is_passed = listing.0.iter().any(|line| line.ends_with(", %rsi") || line.starts_with("mov x3,"));
        assert_eq!(is_passed, callee == 0, "{listing}");
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn vector_multiply_adds_are_short_and_spill_nothing() {
    let products = |terms| {
        let step = |index| {
            format!(
                "(i32x4.mul (v128.load offset={0} (local.get 1)) (v128.load offset={0} (local.get 2))) i32x4.add ",
                16 * index
            )
        };
        listings("(param v128 i32 i32) (result v128)", &format!("(local.get 0) {}", repeated(terms, step)))
    };
    let [x64, _] = products(16);
    assert!(x64.0.len() <= 56, "{x64}");
    products(40).iter().for_each(|listing| assert_eq!(listing.spills(), 0, "{listing}"));
}

#[test]
#[ignore = "needs Wasmtime"]
fn bytes_assembled_in_any_order_are_one_load() {
    for order in [[0, 1, 2, 3], [3, 2, 1, 0], [2, 0, 3, 1]] {
        let byte = |index: usize| {
            format!("(i32.shl (i32.load8_u offset={} (local.get 0)) (i32.const {})) ", order[index], 8 * order[index])
        };
        let [x64, aarch64] =
            listings("(param i32) (result i32)", &format!("{} i32.or i32.or i32.or", repeated(4, byte)));
        // The heap's base, on x64 the index's extension, and the load.
        assert!(x64.0.len() == 3 && aarch64.0.len() == 2, "{x64}{aarch64}");
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn constant_stores_are_one_store_only_when_they_descend() {
    let stores = |offset: fn(usize) -> usize| {
        listings(
            "(param i32)",
            &repeated(8, |index| {
                format!("(i32.store8 offset={} (local.get 0) (i32.const {})) ", offset(index), index + 1)
            }),
        )
    };
    let [x64, aarch64] = stores(|index| 7 - index);
    assert!(x64.0.iter().filter(|line| line.ends_with(')')).count() == 1 && aarch64.count("st") == 2, "{x64}{aarch64}");
    assert_eq!(stores(|index| index)[0].count("movb"), 8);
}

#[test]
#[ignore = "needs Wasmtime"]
fn shuffles_and_pairs_fold() {
    let reversed =
        |operand: &str| format!("(i8x16.shuffle 12 13 14 15 8 9 10 11 4 5 6 7 0 1 2 3 {operand} (local.get 1))");
    let sum = format!("(i32x4.add {} {})", reversed("(local.get 0)"), reversed("(local.get 1)"));
    listings("(param v128 v128) (result v128)", &reversed(&sum))
        .iter()
        .for_each(|listing| assert_eq!(listing.0.len(), 1, "{listing}"));
    let product = "(i32x4.mul (i32x4.min_s (local.get 0) (local.get 1)) (i32x4.max_s (local.get 0) (local.get 1)))";
    listings("(param v128 v128) (result v128)", product)
        .iter()
        .for_each(|listing| assert_eq!(listing.0.len(), 1, "{listing}"));
}

#[test]
#[ignore = "needs Wasmtime"]
fn eight_neighbouring_vector_loads_are_four_pairs() {
    let loads = repeated(8, |index| format!("(v128.load offset={} (local.get 0)) ", 16 * index));
    let [_, aarch64] = listings("(param i32) (result v128)", &(loads + &"v128.xor ".repeat(7)));
    assert_eq!((aarch64.count("ldp q"), aarch64.count("ldr q")), (4, 0), "{aarch64}");
}

#[test]
#[ignore = "needs Wasmtime"]
fn the_accumulation_kernels_match_or_beat_llvm() -> anyhow::Result<()> {
    let difference = |index| {
        let load = |pointer| {
            format!("(local.tee {} (v128.load64_zero offset={} (local.get {pointer})))", pointer + 3, 32 * index)
        };
        let larger = format!("(i8x16.max_u {} {})", load(1), load(2));
        format!("(i16x8.extend_low_i8x16_u (i8x16.sub {larger} (i8x16.min_u (local.get 4) (local.get 5)))) i16x8.add ")
    };
    let product = |index| {
        format!(
            "(i32x4.mul (v128.load offset={0} (local.get 1)) (v128.load offset={0} (local.get 2))) i32x4.add ",
            16 * index
        )
    };
    let step = |pointer| format!("(local.set {pointer} (i32.add (local.get {pointer}) (i32.const 512)))");
    let machine: Machine = "aarch64".parse()?;
    check_accumulations(|name, cpu| {
        let sum =
            format!("(local.get 0) {}", if name == "mla16" { repeated(16, product) } else { repeated(16, difference) });
        let again = "(br_if 0 (i32.ne (local.get 1) (local.get 3)))";
        let looped = format!("(loop {sum} (local.set 0) {} {} {again}) (local.get 0)", step(1), step(2));
        let body = if name.starts_with("loop") { looped } else { sum };
        let code = code(
            &machine,
            &format!("{ON}+cpu={cpu}"),
            "(param v128 i32 i32 i32) (result v128) (local v128 v128)",
            &body,
        );
        let mut listing = Listing::decode_hottest(&code, &reference_isa(&machine))?;
        // The load of the heap's base has no counterpart in LLVM's code.
        listing.0.retain(|line| !line.starts_with("ldr x"));
        Ok(listing)
    })
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_trap_clears_the_upper_halves_where_there_are_any() {
    let wasmtime = Wasmtime::patched();
    let module = wasmtime.write("f.wat", r#"(module (func (export "f")) (func (export "g") (param i32 f64 i64)))"#);
    let with_avx2 = "-Ccranelift-has_ssse3,cranelift-has_sse41,cranelift-has_avx,cranelift-has_avx2";
    let capstone = reference_isa(&"x86_64".parse::<Machine>().unwrap()).to_capstone().unwrap();
    for (flags, clears) in [(&[ON, X64, with_avx2][..], true), (&[ON, X64], false), (&[X64, with_avx2], false)] {
        let trampoline = symbol(&wasmtime.compile(flags, &module), "wasm[0]::array_to_wasm_trampoline");
        // A `Listing` would end at the first return, before the handler.
        let listing = capstone.disasm_all(&trampoline, 0).unwrap().to_string();
        assert_eq!((listing.contains("vzeroupper"), listing.contains("mfence")), (clears, false), "{listing}");
    }
}
