//! Verdicts, and the bound on the work that may go into one.

use std::cell::Cell;
use std::fmt;

use serde::{Deserialize, Serialize};

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Verdict {
    Safe,
    /// The checker does not understand the code, or has run out of work.
    Undecided,
    /// The code breaks a rule.
    Unsafe,
}

/// Why a function is not safe.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub verdict: Verdict,
    pub function: String,
    /// In the text section, as a disassembler shows it.
    pub address: u32,
    pub instruction: String,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub target: String,
    pub functions: usize,
    /// At most one for each function, in order of address.
    pub findings: Vec<Finding>,
}

impl Report {
    pub fn verdict(&self) -> Verdict {
        self.findings.iter().map(|finding| finding.verdict).max().unwrap_or(Verdict::Safe)
    }

    pub fn count(&self, verdict: Verdict) -> usize {
        match verdict {
            Verdict::Safe => self.functions - self.findings.len(),
            _ => self.with(verdict).count(),
        }
    }

    pub fn with(&self, verdict: Verdict) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(move |finding| finding.verdict == verdict)
    }

    /// For another process of the same build.
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("it has only numbers and text")
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Safe => "safe",
            Self::Undecided => "undecided",
            Self::Unsafe => "unsafe",
        })
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { verdict, function, address, instruction, reason } = self;
        // The name is the guest's, and must not steer a terminal.
        write!(f, "{verdict}: {}, at {address:#x}, `{instruction}`: {reason}", function.escape_debug())
    }
}

/// A finding, before it has its function and its instruction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Problem {
    pub verdict: Verdict,
    pub reason: &'static str,
    pub address: Option<u32>,
}

pub(crate) type Checked<T = ()> = Result<T, Problem>;

pub(crate) fn broken(reason: &'static str) -> Problem {
    Problem { verdict: Verdict::Unsafe, reason, address: None }
}

pub(crate) fn undecided(reason: &'static str) -> Problem {
    Problem { verdict: Verdict::Undecided, reason, address: None }
}

/// Fails as unsafe unless `holds`.
pub(crate) fn require(holds: bool, otherwise: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(broken(otherwise)) }
}

impl Problem {
    /// Unless it has a place already.
    pub(crate) fn at(self, address: u32) -> Self {
        Self { address: self.address.or(Some(address)), ..self }
    }
}

/// The steps that are left for one function. They are in proportion to its size, so checking takes linear time.
pub(crate) struct Budget(Cell<usize>);

impl Budget {
    const STEPS_PER_BYTE: usize = 400;

    pub(crate) fn for_bytes(bytes: u32) -> Self {
        Self(Cell::new(Self::STEPS_PER_BYTE * bytes as usize))
    }

    pub(crate) fn spend(&self, steps: usize) -> Checked {
        let left = self.0.get().checked_sub(steps);
        self.0.set(left.unwrap_or(0));
        left.map(drop).ok_or(undecided("the function takes more work than its size allows"))
    }
}
