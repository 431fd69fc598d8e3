//! Runs the oracle on a range of seeds, without a fuzzer: `seeds FIRST COUNT`.

use anyhow::{Context, Result};
use outrigger_exec::Machine;
use outrigger_testkit::oracle::Oracle;

fn main() -> Result<()> {
    let number =
        |position| -> Result<u64> { Ok(std::env::args().nth(position).context("usage: seeds FIRST COUNT")?.parse()?) };
    let (first, count) = (number(1)?, number(2)?);
    for machine in Machine::both() {
        let mut oracle = Oracle::start(machine.clone())?;
        (first..first + count).try_for_each(|seed| oracle.check_seed(seed))?;
        println!("{machine}: {} returns, {} traps, {:?}", oracle.returns, oracle.traps, oracle.rules);
    }
    Ok(())
}
