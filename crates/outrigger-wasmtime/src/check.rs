//! The SPEC word `check`.

use outrigger_check::{Artifact, Verdict};
use wasmtime_environ::FlagValue;
use wasmtime_environ::error::{Result, bail, format_err};

/// Among a compiler's flags, it says that its artifacts are to be checked.
pub(crate) const FLAG: &str = "outrigger_check";

/// Fails if a function is unsafe. Wasmtime calls this with each artifact, before it is loaded or cached.
pub fn check_if_asked(isa_flags: &[(&str, FlagValue)], artifact: &[u8]) -> Result<()> {
    if !isa_flags.iter().any(|&(name, _)| name == FLAG) {
        return Ok(());
    }
    let report = Artifact::read(artifact).map_err(|error| format_err!("outrigger: the artifact {error}"))?.check();
    let summary = |verdict: Verdict| {
        let first = report.with(verdict).next()?;
        Some(format!(
            "{} of {} functions may leave the sandbox. The first is {first}",
            report.count(verdict),
            report.functions
        ))
    };
    if let Some(summary) = summary(Verdict::Unsafe) {
        bail!("outrigger: {summary}");
    }
    // Not in the log, which few hosts show: whoever asks for a check must learn that it was not complete.
    if let Some(summary) = summary(Verdict::Undecided) {
        eprintln!("warning: outrigger: {summary}");
    }
    Ok(())
}
