//! Confirms from the machine code of a Wasmtime artifact that its functions keep to their sandbox. Not a stable interface.
//!
//! It shares no logic with Cranelift or with Outrigger's passes. From `wasmtime-environ` it takes only the artifact's
//! format and the runtime's layouts, so a build reads the artifacts of one release. Each function goes through these:
//!
//! | Folder | Gives |
//! |---|---|
//! | `artifact` | What the runtime promises: its structures, regions, signatures and records |
//! | `machine` | Each instruction as a few simple operations, the same for both targets |
//! | `code` | The control-flow graph, the frame, and all values in SSA form |
//! | `facts` | What each value is, and proofs from the branches that dominate a place |
//! | `rules` | The verdict on each access, jump, call and return |

mod artifact;
pub mod claims;
mod code;
mod facts;
mod machine;
mod report;
mod rules;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use crate::artifact::Part;
pub use crate::artifact::{Artifact, Error};
pub use crate::report::{Finding, Report, Verdict};

/// The release of Wasmtime whose artifacts this build reads.
pub const RELEASE: &str = wasmtime_environ::VERSION;

impl Artifact<'_> {
    /// Checks every function, on all cores.
    pub fn check(&self) -> Report {
        let next = AtomicUsize::new(0);
        let work = || {
            let mut findings = Vec::new();
            while let Some(function) = self.functions.get(next.fetch_add(1, Ordering::Relaxed)) {
                findings.extend(rules::check(self, function));
            }
            findings
        };
        let threads =
            thread::available_parallelism().map_or(1, usize::from).min(1 + self.text.len() / BYTES_PER_THREAD);
        let mut findings = thread::scope(|scope| {
            let helpers = Vec::from_iter((1..threads).map(|_| scope.spawn(work)));
            let mut findings = work();
            for helper in helpers {
                findings.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            findings
        });
        findings.sort_by_key(|finding| finding.address);
        // A function and its public entry have one name, and get the worse finding of the two.
        findings.dedup_by(|later, kept| {
            let is_same = later.function == kept.function;
            if is_same && later.verdict > kept.verdict {
                std::mem::swap(later, kept);
            }
            is_same
        });
        let functions = self.functions.iter().filter(|function| function.part != Part::PublicEntry).count();
        Report { target: self.target.clone(), functions, findings }
    }

    /// Checks only the function that has this offset in the text section. `None` if it is safe, or there is none.
    pub fn check_function_at(&self, address: u32) -> Option<Finding> {
        rules::check(self, self.function_around(address)?)
    }

    /// Where the functions that are checked lie in the text section.
    pub fn function_ranges(&self) -> impl Iterator<Item = std::ops::Range<u32>> {
        self.functions.iter().map(|function| function.start..function.end)
    }
}

/// Less code is checked sooner than a thread starts.
const BYTES_PER_THREAD: usize = 1 << 16;

include!(concat!(env!("OUT_DIR"), "/sources.rs"));
