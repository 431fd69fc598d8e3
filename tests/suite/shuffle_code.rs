//! Composed shuffles against a model of their bytes, and the price of what comes out.

use std::fmt::Write;

use anyhow::Result;
use cranelift_codegen::data_value::DataValue;
use outrigger_exec::{Machine, Outcome};
use outrigger_testkit::generate::{Input, special_masks};
use outrigger_testkit::llvm::estimate;
use outrigger_testkit::machine_code::{Listing, reference_isa};
use outrigger_testkit::oracle::Oracle;
use outrigger_testkit::shuffle_trees::{Tree, priced_cpu, through_cranelift};

use crate::function;

fn written(mask: &[u8; 16]) -> String {
    format!("[{}]", mask.map(|index| index.to_string()).join(" "))
}

fn model(operands: [[u8; 16]; 2], mask: &[u8; 16]) -> [u8; 16] {
    mask.map(|index| operands[usize::from(index / 16)][usize::from(index % 16)])
}

fn every_pair_of_special_masks(machine: Machine) -> Result<()> {
    // The outer shuffle's operands: 3 is the inner shuffle of 0 and 1.
    const OPERANDS: [[usize; 2]; 4] = [[3, 3], [3, 0], [1, 3], [3, 2]];
    let (masks, mut oracle) = (special_masks(), Oracle::start(machine.clone())?);
    let sources: [[u8; 16]; 3] =
        std::array::from_fn(|source| std::array::from_fn(|byte| (100 + 16 * source + byte) as u8));
    let mut arguments = sources.map(DataValue::V128).to_vec();
    arguments.push(DataValue::I64(oracle.memory() as i64));
    let input = [Input::new(arguments, 0)];
    for outer in &masks {
        let mut text = String::from(
            "function %pairs(i8x16, i8x16, i8x16, i64) {\nblock0(v0: i8x16, v1: i8x16, v2: i8x16, v3: i64):\n",
        );
        let mut expected = Vec::new();
        for (inner, operands) in masks.iter().flat_map(|inner| OPERANDS.map(|operands| (inner, operands))) {
            let v = 10 + expected.len();
            let [a, b] = operands.map(|operand| if operand == 3 { v } else { operand });
            writeln!(
                text,
                "v{v} = shuffle v0, v1, {}\nv{} = shuffle v{a}, v{b}, {}",
                written(inner),
                v + 1,
                written(outer)
            )?;
            writeln!(text, "store notrap v{}, v3+{}", v + 1, expected.len())?;
            let values = [sources[0], sources[1], sources[2], model([sources[0], sources[1]], inner)];
            expected.extend(model(operands.map(|operand| values[operand]), outer));
        }
        // Each shuffle has a mask of its own in the function's table, so the e-graph shares none of them.
        let functions = [function(&(text + "return\n}"))];
        let (behaviours, report) = oracle.run(&reference_isa(&machine), &"on".parse()?, &functions, &input)?;
        assert!(matches!(behaviours[0].outcome, Outcome::Returned(_)));
        assert!(behaviours[0].memory[..expected.len()] == expected, "outer mask {outer:?} on {machine}");
        assert!(report.remarks().iter().any(|remark| remark.gain().is_some()));
    }
    Ok(())
}

#[test]
fn every_pair_of_special_masks_on_x86_64() -> Result<()> {
    every_pair_of_special_masks("x86_64".parse()?)
}

#[test]
fn every_pair_of_special_masks_on_aarch64() -> Result<()> {
    every_pair_of_special_masks("aarch64".parse()?)
}

#[test]
fn a_shuffle_that_reads_one_source_is_one_instruction() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(2);
    for machine in Machine::both() {
        for side in [0, 16].repeat(50) {
            let mask = std::array::from_fn(|_| side + random.u8(..16));
            let header = "function %f(i8x16, i8x16) -> i8x16 {\nblock0(v0: i8x16, v1: i8x16):";
            let func = function(&format!("{header}\nv2 = shuffle v0, v1, {}\nreturn v2\n}}", written(&mask)));
            let listing = Listing::of(&func, &reference_isa(&machine), "on")?;
            // aarch64 has no memory operands, so its mask takes a load.
            assert_eq!(listing.0.len() - listing.count("ldr"), 1, "{listing}");
        }
    }
    Ok(())
}

#[test]
fn no_random_tree_comes_out_dearer_under_llvm_mca() -> Result<()> {
    let trees: Vec<Tree> = (0..5000).map(Tree::random).collect();
    for machine in Machine::both() {
        let [off, on] = [through_cranelift(&trees, &machine, "off")?, through_cranelift(&trees, &machine, "on")?];
        let [before, after] =
            [estimate(&machine, priced_cpu(&machine), 1, &off)?, estimate(&machine, priced_cpu(&machine), 1, &on)?];
        for seed in 0..trees.len() {
            assert!(
                after[seed].throughput <= before[seed].throughput,
                "tree {seed}:\n{}{}\n{}",
                trees[seed].clif(),
                off[seed],
                on[seed]
            );
        }
        let [before, after] =
            [before, after].map(|estimates| estimates.iter().map(|tree| tree.throughput).sum::<f64>());
        assert!(after < 0.6 * before, "{machine}: {before} cycles became {after}");
    }
    Ok(())
}
