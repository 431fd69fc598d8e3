//! Turns Cranelift's failures, panics included, into messages for whoever wrote the input.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

use anyhow::{Result, anyhow};
use cranelift_codegen::CodegenError;
use cranelift_codegen::isa::TargetIsa;

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Whether a panic on this thread would become an error, so that a panic hook can keep quiet.
pub fn is_catching_panics() -> bool {
    CATCHING.get()
}

/// Cranelift's own message for a failed verification does not say what failed.
pub fn describe_failure(error: outrigger::Error, isa: &dyn TargetIsa) -> anyhow::Error {
    match error {
        outrigger::Error::Codegen(CodegenError::Verifier(errors)) => anyhow!("{}", errors.to_string().trim()),
        outrigger::Error::Codegen(CodegenError::Unsupported(what)) => {
            anyhow!("{} does not support it: {what}", isa.name())
        }
        other => other.into(),
    }
}

/// Cranelift panics on some input that it cannot parse or lower, which to our user is only bad input.
pub fn without_panicking<T>(work: impl FnOnce() -> T) -> Result<T> {
    let was_catching = CATCHING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    CATCHING.set(was_catching);
    result.map_err(|payload| {
        let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        anyhow!("{}", message.unwrap_or("no reason was given"))
    })
}
