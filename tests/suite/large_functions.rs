//! Very large functions compile on a small stack, and still give the right answer.

use std::fmt::Write;

use anyhow::Result;
use cranelift_codegen::data_value::DataValue;
use outrigger_exec::{Machine, Outcome};
use outrigger_testkit::generate::Input;
use outrigger_testkit::machine_code::{AVX2, Listing, isa_with};
use outrigger_testkit::oracle::Oracle;

use crate::function;

const STACK_BYTES: usize = 512 << 10;

fn on_a_small_stack(test: fn() -> Result<()>) -> Result<()> {
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(test)?.join().expect("the test panicked")
}

/// Cranelift's own checks would take most of the time.
fn isa(machine: &Machine) -> cranelift_codegen::isa::OwnedTargetIsa {
    isa_with(machine, &["opt_level=speed", "enable_verifier=false"], if machine.is_x64() { AVX2 } else { &[] })
}

#[test]
fn a_hundred_thousand_chained_adds() -> Result<()> {
    on_a_small_stack(|| {
        let mut text =
            String::from("function %sum(i64, i64, i64) -> i64 system_v {\nblock0(v0: i64, v1: i64, v2: i64):\n");
        (3..100_003).try_for_each(|value| writeln!(text, "v{value} = iadd v{}, v{}", value - 1, value % 2))?;
        let (func, machine) = (function(&(text + "return v100002\n}")), Machine::host());
        let input = Input::new([3, 5, 7].map(DataValue::I64).into(), 0);
        let (behaviours, report) =
            Oracle::start(machine.clone())?.run(&isa(&machine), &"on".parse()?, &[func], &[input])?;
        assert!(
            matches!(&behaviours[0].outcome, Outcome::Returned(sum) if sum[..] == [DataValue::I64(50_000 * (3 + 5) + 7)])
        );
        assert!(report.remarks().iter().any(|remark| remark.rule() == "split-chain"));
        Ok(())
    })
}

#[test]
fn a_tower_of_ten_thousand_shuffles_becomes_one() -> Result<()> {
    on_a_small_stack(|| {
        let mut text = String::from("function %tower(i8x16) -> i8x16 {\nblock0(v0: i8x16):\n");
        for value in 1..=10_001 {
            writeln!(text, "v{value} = shuffle v{0}, v{0}, [1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 0]", value - 1)?;
        }
        let func = function(&(text + "return v10001\n}"));
        for (machine, expected) in
            Machine::both().iter().zip(["vpalignr $1, %xmm0, %xmm0, %xmm0", "ext v0.16b, v0.16b, v0.16b, #1"])
        {
            assert_eq!(Listing::of(&func, &isa(machine), "on")?.0, [expected]);
        }
        Ok(())
    })
}

#[test]
fn sixteen_thousand_byte_stores_on_one_base_become_a_thousand() -> Result<()> {
    on_a_small_stack(|| {
        let mut text = String::from("function %clear(i64) {\nblock0(v0: i64):\nv1 = iconst.i8 0\n");
        (0..16_000).try_for_each(|offset| writeln!(text, "store notrap v1, v0+{offset}"))?;
        let listing = Listing::of(&function(&(text + "return\n}")), &isa(&"x86_64".parse()?), "on")?;
        assert_eq!((listing.count("vmovdqu"), listing.count("movb")), (1000, 0));
        Ok(())
    })
}

#[test]
fn five_thousand_wide_products_are_summed_with_carries() -> Result<()> {
    on_a_small_stack(|| {
        const TERMS: usize = 5000;
        let mut text = String::from("function %dot(i64, i64, i64) -> i64, i64 {\nblock0(v0: i64, v3: i64, v8: i64):\n");
        for v in 1..=TERMS {
            let (low, high) = (10 * v - 7, 10 * v - 2);
            writeln!(text, "v{v}0 = load.i64 v0+{}\nv{v}1 = imul v{v}0, v0\nv{v}2 = umulhi v{v}0, v0", 8 * v)?;
            writeln!(text, "v{v}3 = iadd v{low}, v{v}1\nv{v}4 = icmp ult v{v}3, v{v}1\nv{v}5 = uextend.i64 v{v}4")?;
            writeln!(text, "v{v}6 = iadd v{high}, v{v}2\nv{v}8 = iadd v{v}6, v{v}5")?;
        }
        let func = function(&format!("{text}return v{TERMS}3, v{TERMS}8\n}}"));
        let listing = Listing::of(&func, &isa(&"aarch64".parse()?), "on")?;
        assert_eq!((listing.count("umulh"), listing.count("cmp")), (TERMS, 0));
        Ok(())
    })
}
