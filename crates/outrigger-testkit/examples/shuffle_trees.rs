//! Prints the totals for random shuffle trees. Run `cargo xtask shuffle-trees`.

use anyhow::{Context, Result};
use outrigger_exec::Machine;
use outrigger_testkit::llvm::estimate;
use outrigger_testkit::shuffle_trees::{Tree, priced_cpu, through_cranelift, through_llvm};

fn main() -> Result<()> {
    let count = std::env::args().nth(1).context("usage: shuffle_trees COUNT")?.parse()?;
    let trees: Vec<Tree> = (0..count).map(Tree::random).collect();
    println!("| Model | Compiler | Instructions | Cycles | Trees dearer than Cranelift's |\n|---|---|---|---|---|");
    for machine in Machine::both() {
        let compiled = [
            ("Cranelift", through_cranelift(&trees, &machine, "off")?),
            ("Outrigger", through_cranelift(&trees, &machine, "on")?),
            ("LLVM 22", through_llvm(&trees, &machine)?),
        ];
        let mut baseline = None;
        for (compiler, listings) in compiled {
            let cycles: Vec<f64> =
                estimate(&machine, priced_cpu(&machine), 1, &listings)?.iter().map(|tree| tree.throughput).collect();
            let dearer = cycles
                .iter()
                .zip(&*baseline.get_or_insert_with(|| cycles.clone()))
                .filter(|(ours, theirs)| ours > theirs)
                .count();
            let instructions: usize = listings.iter().map(|listing| listing.0.len()).sum();
            println!(
                "| {} | {compiler} | {instructions} | {:.0} | {dearer} |",
                priced_cpu(&machine),
                cycles.iter().sum::<f64>()
            );
        }
    }
    Ok(())
}
