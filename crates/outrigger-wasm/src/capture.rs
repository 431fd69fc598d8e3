//! Takes a function's CLIF from Wasmtime's log.
//!
//! Wasmtime keeps its CLIF private. It will also write it to a folder, but with a system call for every word.

use std::cell::Cell;
use std::sync::Once;

use log::{LevelFilter, Log, Metadata, Record};

const HEADING: &str = "translated Wasm to CLIF:\n";

thread_local!(static LATEST: Cell<Option<String>> = const { Cell::new(None) });

struct Listener;

impl Log for Listener {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().ends_with("::func_translator")
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata())
            && let Some(clif) = record.args().to_string().strip_prefix(HEADING)
        {
            LATEST.set(Some(clif.into()));
        }
    }

    fn flush(&self) {}
}

/// The CLIF that `translate` makes on this thread. There is none if the program has a logger of its own.
pub(crate) fn clif<E>(translate: impl FnOnce() -> Result<(), E>) -> Result<Option<String>, E> {
    static LISTENING: Once = Once::new();
    LISTENING.call_once(|| _ = log::set_logger(&Listener).map(|()| log::set_max_level(LevelFilter::Trace)));
    translate().map(|()| LATEST.take())
}
