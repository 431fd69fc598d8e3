//! The kernels of `tests/kernels`, as Cranelift, Outrigger and LLVM compile them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use cranelift_codegen::Context;
use cranelift_codegen::ir::Function;
use outrigger::Outrigger;
use outrigger_exec::Machine;

use crate::llvm;
use crate::machine_code::{Listing, reference_isa};

pub const ARM_CPUS: [&str; 4] = ["neoverse-n1", "neoverse-n2", "neoverse-v2", "apple-m1"];

fn tests() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests")
}

pub fn names() -> Result<Vec<String>> {
    let paths = fs::read_dir(tests().join("kernels"))?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    let mut names: Vec<String> = paths.iter().filter_map(|path| Some(path.file_stem()?.to_str()?.into())).collect();
    names.sort();
    Ok(names)
}

/// The kernel in CLIF: a sum, or else a file test.
pub fn clif(name: &str) -> Result<Function> {
    let texts = ["memory", "pairs", "shuffles"].map(|pass| fs::read_to_string(tests().join(pass).join("kernels.clif")));
    let text = sum(name).map_or_else(|| texts.into_iter().collect(), Ok)?;
    let mut functions = cranelift_reader::parse_functions(&text)?.into_iter();
    functions.find(|func| func.name.to_string() == format!("%{name}")).with_context(|| format!("{name} has no CLIF"))
}

fn sum(name: &str) -> Option<String> {
    let bytes = |v, pointer| {
        format!(
            "v#{v}0 = load.i64 {pointer}+@\nv#{v}1 = scalar_to_vector.i64x2 v#{v}0\nv#{v}2 = bitcast.i8x16 little v#{v}1\n"
        )
    };
    let difference = bytes(1, "v4")
        + &bytes(2, "v5")
        + "v#30 = umax v#12, v#22\nv#31 = umin v#12, v#22\nv#32 = isub v#30, v#31\nv#40 = uwiden_low v#32";
    let (ty, terms, stride, term) = match name.trim_start_matches("loop_") {
        "uabal16" => ("i16x8", 16, 32, &*difference),
        "mla16" => ("i32x4", 16, 16, "v#10 = load.i32x4 v4+@\nv#20 = load.i32x4 v5+@\nv#40 = imul v#10, v#20"),
        adds => ("i64", adds.strip_prefix("add")?.trim_end_matches("_i64").parse().ok()?, 8, "v#40 = load.i64 v4+@"),
    };
    let mut text = format!(
        "function %{name}({ty}, i64, i64, i64) -> {ty} {{\nblock0(v0: {ty}, v1: i64, v2: i64, v3: i64):\n\
         jump block1(v0, v1, v2)\nblock1(v150: {ty}, v4: i64, v5: i64):\n"
    );
    for index in 0..terms {
        let step = format!("{term}\nv#50 = iadd v{}50, v#40\n", index + 1);
        text += &step.replace('#', &(index + 2).to_string()).replace('@', &(index * stride).to_string());
    }
    let total = format!("v{}50", terms + 1);
    if name.starts_with("loop_") {
        text += &format!(
            "v6 = iconst.i64 {}\nv7 = iadd v4, v6\nv8 = iadd v5, v6\nv9 = icmp ne v7, v3\n\
             brif v9, block1({total}, v7, v8), block2\nblock2:\n",
            terms * stride
        );
    }
    Some(format!("{text}return {total}\n}}"))
}

/// Only a loop's body.
pub fn through_cranelift(name: &str, machine: &Machine, spec: &str) -> Result<Listing> {
    let (isa, mut ctx) = (reference_isa(machine), Context::for_function(clif(name)?));
    Listing::decode_hottest(Outrigger::new(isa.clone(), spec.parse()?)?.compile(&mut ctx)?.code_buffer(), &isa)
}

/// `llc` folds no symmetric pair, so those kernels go through InstCombine first.
pub fn through_llvm(name: &str, machine: &Machine, cpu: &str) -> Result<Listing> {
    let mut module = fs::read_to_string(tests().join(format!("kernels/{name}.ll")))?;
    if name.starts_with("sym_") {
        module = llvm::combine_instructions(machine, &module)?;
    }
    Listing::decode_hottest(&llvm::assemble(machine, &llvm::compile(machine, cpu, &module)?)?, &reference_isa(machine))
}

/// Estimated cycles for each run of each listing, when it runs over and over.
pub fn cycles(machine: &Machine, cpu: &str, listings: &[Listing]) -> Result<Vec<f64>> {
    Ok(llvm::estimate(machine, cpu, 200, listings)?.iter().map(|estimate| estimate.latency).collect())
}

/// Checks the accumulation kernels' aarch64 code, which `compile` gives for a name and a CPU, against LLVM's.
pub fn check_accumulations(compile: impl Fn(&str, &str) -> Result<Listing>) -> Result<()> {
    // LLVM leaves these chains serial.
    const SERIAL: [(&str, &str); 4] =
        [("uabal16", "neoverse-n1"), ("mla16", "neoverse-n1"), ("mla16", "apple-m1"), ("loop_uabal16", "neoverse-n2")];
    let machine: Machine = "aarch64".parse()?;
    for (name, accumulating) in [("uabal16", "uabal"), ("loop_uabal16", "uabal"), ("mla16", "mla")] {
        for cpu in ARM_CPUS {
            let listings = [compile(name, cpu)?, through_llvm(name, &machine, cpu)?];
            let ([ours, _], cycles) = (&listings, cycles(&machine, cpu, &listings)?);
            let lead = if SERIAL.contains(&(name, cpu)) { 1.5 } else { 1.0 };
            let is_good = ours.count(accumulating) >= 8 && !ours.to_string().contains("[sp");
            // The figures are rounded as they are printed, since the first run's latency is in them.
            anyhow::ensure!(
                is_good && (cycles[0] * lead * 10.0).round() <= (cycles[1] * 10.0).round(),
                "{name} on {cpu}: {cycles:?}\n{ours}"
            );
        }
    }
    Ok(())
}
