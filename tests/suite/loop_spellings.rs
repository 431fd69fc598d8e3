//! Each reduction in many generated spellings. All must be vectorised.

use anyhow::{Result, ensure};
use cranelift_codegen::Context;
use fastrand::Rng;
use outrigger::Outrigger;
use outrigger_exec::Machine;
use outrigger_testkit::machine_code::{AVX2, isa_with};

use crate::function;

const SPELLINGS: u64 = 60;

/// The bytes of an element, and how `v40` follows from the sum `v11` and the elements `v20` and `v21`.
const LOOPS: [(u32, &str); 5] = [
    (4, "v40 = iadd v11, v20"),
    (1, "v40 = iadd v20, v11"),
    (2, "v30 = imul v20, v21\nv40 = iadd v11, v30"),
    (4, "v30 = icmp ugt v20, v11\nv40 = select v30, v20, v11"),
    (1, "v30 = icmp eq v20, v21\nv31 = uextend.i32 v30\nv40 = iadd v11, v31"),
];

fn spell(random: &mut Rng, bytes: u32, work: &str) -> String {
    let mut pick = |choices: &[&str]| choices[random.usize(..choices.len())].to_string();
    let counter = pick(&["i64", "i32"]);
    let index = match &*counter {
        "i64" => pick(&["v13 -> v10", "v50 = ireduce.i32 v10\nv13 = uextend.i64 v50"]),
        _ => pick(&["v13 = uextend.i64 v10", "v13 = sextend.i64 v10"]),
    };
    let addresses = pick(&[
        "v14 = imul v13, v6\nv15 = iadd v0, v14\nv16 = iadd v14, v1",
        "v14 = ishl v13, v7\nv15 = iadd v14, v0\nv16 = iadd v1, v14",
        "v15 -> v17\nv16 -> v18",
    ]);
    let (flags, bits) = (pick(&["", "notrap"]), 8 * bytes);
    let mut load = |to: u32, from: u32| match (bytes, &*pick(&["plain", "wide"])) {
        (4, "plain") => format!("v{to} = load.i32 {flags} v{from}"),
        (_, "plain") => format!("v{to} = uload{bits}.i32 {flags} v{from}"),
        _ => format!("v{to}0 = load.i{bits} {flags} v{from}\nv{to}1 = uextend.i64 v{to}0\nv{to} = ireduce.i32 v{to}1"),
    };
    let loads = [load(20, 15), load(21, 16)].join("\n");
    // `v19` is carried round the loop, and nothing after it reads that.
    let idle = pick(&[
        "v42 -> v19",
        "v42 = iadd v19, v6",
        "v42 = load.i64 notrap v1",
        "v51 = uextend.i64 v20\nv42 = imul v19, v51",
    ]);
    let test = pick(&["slt", "ult", "ne"]);
    let (top, bottom) = match &*pick(&["top", "bottom"]) {
        "top" => (format!("v12 = icmp {test} v10, v2\nbrif v12, block2, block9(v11)"), "jump NEXT".into()),
        _ => ("jump block2".into(), format!("v12 = icmp {test} v41, v2\nbrif v12, NEXT, block9(v40)")),
    };
    let bottom = bottom.replace("NEXT", "block1(v41, v40, v43, v44, v42)");
    format!(
        "function %f(i64, i64, {counter}, i32) -> i32 {{\nblock0(v0: i64, v1: i64, v2: {counter}, v3: i32):
v4 = iconst.{counter} 0\nv5 = iconst.{counter} 1\nv6 = iconst.i64 {bytes}\nv7 = iconst.i64 {}
jump block1(v4, v3, v0, v1, v7)\nblock1(v10: {counter}, v11: i32, v17: i64, v18: i64, v19: i64):\n{top}
block2:\n{index}\n{addresses}\n{loads}\n{work}\n{idle}
v41 = iadd v10, v5\nv43 = iadd v17, v6\nv44 = iadd v18, v6\n{bottom}\nblock9(v60: i32):\nreturn v60\n}}",
        bytes.ilog2()
    )
}

#[test]
fn every_spelling_is_vectorised() -> Result<()> {
    for machine in Machine::both() {
        let isa = isa_with(&machine, &["opt_level=speed"], if machine.is_x64() { AVX2 } else { &[] });
        let outrigger = Outrigger::new(isa, "on+verify".parse()?)?;
        for ((bytes, work), seed) in LOOPS.into_iter().flat_map(|own| (0..SPELLINGS).map(move |seed| (own, seed))) {
            let text = spell(&mut Rng::with_seed(seed), bytes, work);
            let report = outrigger.optimize_with_report(&mut Context::for_function(function(&text)))?;
            ensure!(
                report.remarks().iter().any(|remark| remark.rule() == "vectorise-loop"),
                "{machine}\n{text}\n{report}"
            );
        }
    }
    Ok(())
}
