//! The steps of `cargo xtask fuzz` that need the generators and the oracles.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use outrigger_testkit::fuzz::{Fuzzer, Target, reduce, tally};

const SEEDS: u64 = 200;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let read = |path: &str| fs::read(path).with_context(|| format!("cannot read {path}"));
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["seed", target, folder] => {
            let target: Target = target.parse()?;
            fs::create_dir_all(folder)?;
            (0..SEEDS)
                .try_for_each(|seed| fs::write(Path::new(folder).join(format!("seed-{seed}")), target.seed(seed)))?;
        }
        ["soak", target, first, count] => {
            let (target, first): (Target, u64) = (target.parse()?, first.parse()?);
            let (mut fuzzer, started) = (Fuzzer::default(), Instant::now());
            fuzzer.check_seeds(target, first..first + count.parse::<u64>()?)?;
            fuzzer.rules().iter().for_each(|(rule, count)| println!("{rule:26} {count:>10}"));
            let Fuzzer { functions, skipped, .. } = fuzzer;
            println!("{functions} functions were compared in {:.0?}, and {skipped} modules skipped", started.elapsed());
        }
        ["reduce", target, artifact] => {
            let (extension, text) = reduce(&mut Fuzzer::default(), target.parse()?, &read(artifact)?)?;
            fs::write(format!("{artifact}.{extension}"), text)?;
            println!("Replay it with: cargo xtask fuzz --replay {artifact}.{extension}");
        }
        ["replay", file] => {
            Fuzzer::default().replay(file, str::from_utf8(&read(file)?)?)?;
            println!("{file} shows no difference");
        }
        ["tally", folder] => {
            let (table, idle) = tally::table(Path::new(folder))?;
            print!("{table}");
            ensure!(idle.is_empty(), "these rewrites never fired: {}", idle.join(", "));
        }
        _ => bail!(
            "usage: campaign seed TARGET DIR | soak TARGET FIRST COUNT | reduce TARGET FILE | replay FILE | tally DIR"
        ),
    }
    Ok(())
}
