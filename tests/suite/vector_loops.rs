//! The loops of `tests/vectorise/loops.clif` with every count, on arrays that overlap, are unaligned or end the memory.

use anyhow::{Context, Result};
use cranelift_codegen::data_value::DataValue;
use outrigger_exec::{ClifFile, MEMORY_SIZE, Machine};
use outrigger_testkit::generate::{Case, Input};
use outrigger_testkit::machine_code::{AVX2, isa_with};
use outrigger_testkit::oracle::Oracle;

use crate::can_execute;

/// Two turns of the widest unrolled loop take 256 bytes.
const COUNTS: std::ops::RangeInclusive<i64> = 0..=300;

#[test]
fn every_count_gives_the_same_results_traps_and_memory() -> Result<()> {
    // In the file a count is a byte, so that any will do.
    let text = include_str!("../vectorise/loops.clif").replace("i64, i8)", "i64, i16)");
    let text = text.replace("v2: i8):", "v99: i16):\nv2 = ireduce.i8 v99");
    let text = text.replace("uextend.i64 v2\n", "uextend.i64 v99\n").replace("uextend.i32 v2\n", "uextend.i32 v99\n");
    let file = ClifFile::parse("loops.clif", &text)?;
    for machine in Machine::both() {
        let (mut oracle, features) =
            (Oracle::start(machine.clone())?, if machine.is_x64() { AVX2 } else { &["has_dotprod"] });
        let (isa, memory) = (isa_with(&machine, &["opt_level=speed"], features), oracle.memory() as i64);
        if !can_execute(&machine, &isa)? {
            continue;
        }
        for func in file.functions.iter().map(|function| &function.func) {
            let (text, end) = (func.to_string(), MEMORY_SIZE as i64);
            let places = |count: i64| {
                let apart = [0, 1, -1, 4, 15, 16, -16, 17, 1500][count as usize % 9];
                let at_the_end = [1, 2, 4, 8].map(|size| [end - size * count + count % 2, 1025]);
                [[1024 + count % 7, 1024 + count % 7 + apart]]
                    .into_iter()
                    .chain(at_the_end.into_iter().filter(|_| !text.contains("notrap")))
            };
            let inputs = COUNTS.flat_map(|count| {
                places(count).map(move |[a, b]| {
                    Input::new(
                        vec![DataValue::I64(memory + a), DataValue::I64(memory + b), DataValue::I16(count as i16)],
                        count as u64,
                    )
                })
            });
            let (spec, inputs) = ("on+verify+fast-math".parse()?, inputs.collect());
            oracle
                .check(&Case { isa: isa.clone(), spec, functions: vec![func.clone()], inputs, seed: 0 })
                .with_context(|| format!("{} on {machine}", func.name))?;
        }
        assert_eq!(
            ["vectorise-loop", "unroll-loop", "unroll-steps"].iter().map(|&rule| oracle.rules[rule]).sum::<u64>(),
            file.functions.len() as u64
        );
        assert!(oracle.traps > 1000 && oracle.returns > 1000);
    }
    Ok(())
}
