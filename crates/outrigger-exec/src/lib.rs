//! Runs Cranelift functions in a child process, natively or under qemu, and reports results, traps and memory.
//!
//! It serves `outrigger run` and the test kit, and is not a stable interface. It needs Linux and a C compiler.

mod clif_file;
mod failure;
mod host;
mod input;
mod machine;
mod program;
mod run_lines;
mod symbols;
mod trampoline;

pub use crate::clif_file::{ClifFile, ClifFunction, RunLine};
pub use crate::failure::{describe_failure, is_catching_panics, without_panicking};
pub use crate::host::{GUARD_SIZE, Host, MEMORY_SIZE, Outcome};
pub use crate::input::read_input;
pub use crate::machine::Machine;
pub use crate::program::Program;
pub use crate::run_lines::{Runner, Tally};
pub use crate::symbols::{declare_references, symbol};
pub use crate::trampoline::{SLOT, trampoline};
