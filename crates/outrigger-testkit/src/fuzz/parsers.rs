//! The targets for text that people type.

use anyhow::{Result, ensure};
use outrigger::Spec;
use outrigger_exec::ClifFile;

const FUNCTION: &str = "function %f(i8, i64, f32, i32x4) -> i128, f64 {
block0(v0: i8, v1: i64, v2: f32, v3: i32x4):
    v4 = uextend.i128 v1
    v5 = fpromote.f64 v2
    return v4, v5
}
";

pub(super) fn spec_seed(random: &mut fastrand::Rng) -> Vec<u8> {
    let words = [
        "on",
        "off",
        "chains",
        "no-order",
        "cpu=zen4",
        "max-width=4",
        "check",
        "verify",
        "chaos=7",
        "stop-after=u0:1@2",
        "pairz",
    ];
    (0..random.usize(1..5)).map(|_| words[random.usize(..words.len())]).collect::<Vec<_>>().join("+").into()
}

pub(super) fn run_line_seed(random: &mut fastrand::Rng) -> Vec<u8> {
    let (command, comparison) =
        [("run", "== [1, 0x1.0p1]"), ("run", "!= [-1, +NaN]"), ("print", "")][random.usize(..3)];
    format!("{command}: %f({}, {:#x}, 0x1.8p3, [1 2 3 {}]) {comparison}", random.i8(..), random.u64(..), random.i32(..))
        .into()
}

/// A SPEC is refused with a message, or prints as text that gives it again.
pub(super) fn check_spec(bytes: &[u8]) -> Result<()> {
    match String::from_utf8_lossy(bytes).parse::<Spec>() {
        Ok(spec) => ensure!(spec.to_string().parse().as_ref() == Ok(&spec), "`{spec}` does not give itself"),
        Err(error) => ensure!(error.to_string().contains('`'), "`{error}` names no word"),
    }
    Ok(())
}

/// A run line is refused with its file and line, or is read with an argument for each parameter.
pub(super) fn check_run_line(bytes: &[u8]) -> Result<()> {
    let comment = String::from_utf8_lossy(bytes).replace('\n', " ");
    match ClifFile::parse("f.clif", &format!("{FUNCTION}; {comment}\n")) {
        Ok(file) => ensure!(
            file.functions[0].run_lines.iter().all(|run| run.line == 7 && run.invocation().args.len() == 4),
            "misread"
        ),
        Err(error) => ensure!(error.to_string().starts_with("f.clif:7: "), "`{error:#}` names no line"),
    }
    Ok(())
}
