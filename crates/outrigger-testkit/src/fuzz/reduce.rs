//! Makes a failing input small, and turns it into a file that people can read.

use anyhow::{Context, Result};
use cranelift_codegen::ir::{Inst, Value};
use outrigger_exec::without_panicking;

use super::{Fuzzer, Target, Trial};

/// Caps the attempts at shrinking the bytes.
const MAX_ATTEMPTS: usize = 1500;

type Fails = fn(&mut Fuzzer, &Trial) -> bool;

/// The extension and the text of a file for `Fuzzer::replay`.
pub fn reduce(fuzzer: &mut Fuzzer, target: Target, bytes: &[u8]) -> Result<(&'static str, String)> {
    shrink(fuzzer, target, bytes, |fuzzer, trial| {
        !without_panicking(|| fuzzer.run(trial)).is_ok_and(|outcome| outcome.is_ok())
    })
}

fn shrink(fuzzer: &mut Fuzzer, target: Target, bytes: &[u8], fails: Fails) -> Result<(&'static str, String)> {
    let mut failing = |bytes: &[u8]| fuzzer.trials(target, bytes).ok()?.into_iter().find(|trial| fails(fuzzer, trial));
    let mut smallest = failing(bytes).context("the input does not fail")?;
    let mut bytes = bytes.to_vec();
    // The generators take the simplest choice for a zero, and once the bytes run out.
    let sizes = (0..=bytes.len().max(1).ilog2()).rev().map(|power| 1usize << power);
    let mut attempts = 0;
    for size in sizes {
        let mut start = 0;
        while start < bytes.len() && attempts < MAX_ATTEMPTS {
            let (head, tail) = (&bytes[..start], &bytes[bytes.len().min(start + size)..]);
            let zeroed = [head, &vec![0; bytes.len() - head.len() - tail.len()], tail].concat();
            let candidates = [[head, tail].concat(), zeroed].into_iter().filter(|candidate| *candidate != bytes);
            let mut found =
                candidates.inspect(|_| attempts += 1).filter_map(|candidate| Some((failing(&candidate)?, candidate)));
            match found.find(|(trial, _)| trial.to_string().len() <= smallest.to_string().len()) {
                Some(smaller) => (smallest, bytes) = smaller,
                None => start += size,
            }
        }
    }
    Ok(match smallest {
        Trial::Wasm(_) => ("wat", smallest.to_string()),
        Trial::Clif(..) => ("clif", drop_instructions(fuzzer, smallest, fails).to_string()),
    })
}

/// Removes each instruction that nothing uses and the failure does not need, from the last to the first.
fn drop_instructions(fuzzer: &mut Fuzzer, trial: Trial, fails: Fails) -> Trial {
    let Trial::Clif(mut case, interprets) = trial else { return trial };
    let insts = |func: &cranelift_codegen::ir::Function| -> Vec<Inst> {
        func.layout.blocks().flat_map(|block| func.layout.block_insts(block)).collect()
    };
    for inst in insts(&case.functions[0]).into_iter().rev() {
        let dfg = &case.functions[0].dfg;
        let is_result = |value: Value| dfg.inst_results(inst).contains(&dfg.resolve_aliases(value));
        if dfg.insts[inst].opcode().is_terminator()
            || insts(&case.functions[0]).iter().any(|&user| dfg.inst_values(user).any(is_result))
        {
            continue;
        }
        let mut smaller = case.clone();
        smaller.functions[0].layout.remove_inst(inst);
        if fails(fuzzer, &Trial::Clif(smaller.clone(), interprets)) {
            case = smaller;
        }
    }
    Trial::Clif(case, interprets)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_becomes_a_small_file_that_replays() -> Result<()> {
        let (mut fuzzer, target) = (Fuzzer::default(), Target::Options);
        let divides: Fails = |_, trial| trial.to_string().contains("= udiv");
        let reduced = (0..100).filter_map(|seed| shrink(&mut fuzzer, target, &target.seed(seed), divides).ok());
        // A division in a loop keeps that loop, so several seeds are tried.
        let (extension, text) = reduced.take(3).min_by_key(|(_, text)| text.len()).context("no seed has a division")?;
        assert_eq!((extension, text.matches("= udiv").count()), ("clif", 1), "{text}");
        assert!(text.lines().count() < 40, "{text}");
        fuzzer.replay("reduced", &text)
    }

    #[test]
    fn an_input_that_passes_is_refused() {
        let error = reduce(&mut Fuzzer::default(), Target::Options, &Target::Options.seed(0)).unwrap_err();
        assert_eq!(error.to_string(), "the input does not fail");
    }
}
