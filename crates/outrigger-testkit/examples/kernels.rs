//! Prints small kernels' estimated cycles with Cranelift, Outrigger and LLVM. Run it with `cargo xtask kernels`.

use anyhow::Result;
use outrigger_exec::Machine;
use outrigger_testkit::kernels::{ARM_CPUS, cycles, names, through_cranelift, through_llvm};

fn main() -> Result<()> {
    let [x64, aarch64] = Machine::both();
    let columns: Vec<(&Machine, &str)> =
        ARM_CPUS.map(|cpu| (&aarch64, cpu)).into_iter().chain([(&x64, "skylake")]).collect();
    println!("| Kernel | Compiler |{}", columns.iter().map(|(_, cpu)| format!(" {cpu} |")).collect::<String>());
    println!("|---|---|{}", "---|".repeat(columns.len()));
    for name in names()? {
        let mut rows = [format!("| {name} | Cranelift |"), "| | Outrigger |".into(), "| | LLVM 22 |".into()];
        for &(machine, cpu) in &columns {
            let listings = [
                through_cranelift(&name, machine, "off")?,
                through_cranelift(&name, machine, &format!("on+cpu={cpu}"))?,
                through_llvm(&name, machine, cpu)?,
            ];
            for ((row, listing), cycles) in rows.iter_mut().zip(&listings).zip(cycles(machine, cpu, &listings)?) {
                *row += &format!(" {} / {cycles:.1} |", listing.0.len());
            }
        }
        println!("{}", rows.join("\n"));
    }
    Ok(())
}
