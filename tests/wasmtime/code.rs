//! The machine code of small wasm functions.

use object::{Object, ObjectSection, ObjectSymbol};
use outrigger_exec::Machine;
use outrigger_testkit::machine_code::{Listing, reference_isa};

use crate::{AARCH64, ON, Wasmtime};

/// The function's code for x86_64 with AVX2 and for aarch64.
fn listings(signature: &str, body: &str) -> [Listing; 2] {
    let wasmtime = Wasmtime::patched();
    let module = wasmtime.write("f.wat", &format!("(module (memory 1) (func (export \"f\") {signature} {body}))"));
    Machine::both().map(|machine| {
        let features = ["sse3", "ssse3", "sse41", "sse42", "avx", "avx2", "bmi1", "bmi2"]
            .map(|name| format!("cranelift-has_{name}"));
        let x64 = [ON, "--target=x86_64-unknown-linux-gnu", "-C", &features.join(",")];
        let bytes = wasmtime.compile(if machine.is_x64() { &x64 } else { &[ON, AARCH64] }, &module);
        let artifact = object::File::parse(&*bytes).unwrap();
        let symbol = artifact
            .symbols()
            .find(|symbol| symbol.name().is_ok_and(|name| name.starts_with("wasm[0]::function[0]")))
            .unwrap();
        let code =
            artifact.section_by_name(".text").unwrap().data_range(symbol.address(), symbol.size()).unwrap().unwrap();
        Listing::decode(code, &reference_isa(&machine)).unwrap()
    })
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
