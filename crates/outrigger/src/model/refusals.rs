//! The reasons to refuse that the editor, the driver or several passes give.

use outrigger_ir::refusals;

refusals! {
    pub(crate) NO_GAIN = "no-gain", "it would be no faster";
    pub(crate) COLD = "cold", "the code is marked cold, can only end in a trap, or hardly ran in the profile";
    pub(crate) STRICT_FLOAT = "strict-float", "reassociating floats changes their rounding, and needs `fast-math`";
    pub(crate) FUSED = "fused", "Cranelift lowers this tree to one instruction or address";
    pub(crate) WOULD_SPILL = "would-spill", "the faster form needs more registers than are free";
    pub(crate) SPECTRE_GUARD = "spectre-guard", "Spectre guards are never touched";
    pub(crate) DEBUGGED = "debugged", "the function has debug tags, or value labels that the rewrite would lose";
    pub(crate) TOO_LARGE = "too-large", "the function has over 2^20 instructions or 2^14 kinds of memory access, and was compiled without the passes";
    pub(crate) BROKEN_PASS = "broken-pass", "a pass failed, so the function was compiled without the passes; please report this bug";
    pub(crate) WITHHELD = "withheld", "`stop-after` or `chaos` ruled it out";
}
