//! Warnings that must be heard.

use std::fmt::Arguments;

/// Logs a warning with the target `outrigger`, or prints it on standard error if no logger takes it.
pub fn warn(message: Arguments) {
    if log::log_enabled!(target: "outrigger", log::Level::Warn) {
        log::warn!(target: "outrigger", "{message}");
    } else {
        eprintln!("warning: {message}");
    }
}
