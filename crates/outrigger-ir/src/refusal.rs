//! Reasons to refuse a rewrite. Each pass declares its own, and those here are about moving and merging accesses.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal(#[doc(hidden)] pub &'static (&'static str, &'static str));

impl Refusal {
    pub fn name(self) -> &'static str {
        self.0.0
    }

    pub fn text(self) -> &'static str {
        self.0.1
    }
}

/// Declares refusals, and `REFUSALS`, which lists them. The file tests check that each has an example.
#[macro_export]
macro_rules! refusals {
    ($($visibility:vis $constant:ident = $name:literal, $text:literal;)*) => {
        $(#[doc = $text] $visibility const $constant: $crate::refusal::Refusal = $crate::refusal::Refusal(&($name, $text));)*
        #[allow(unreachable_pub, reason = "the list is public only where its module is")]
        pub const REFUSALS: &[$crate::refusal::Refusal] = &[$($constant),*];
    };
}

refusals! {
    pub MAY_ALIAS = "may-alias", "an access in between may touch the same bytes";
    pub TRAP_ORDER = "trap-order", "passing what is in between could change the trap, or the memory after it";
    pub BARRIER = "barrier", "a call, an atomic or a fence is in between";
    pub PARTIAL_STORE = "partial-store", "one store could land before another traps; see `relaxed-traps`";
    pub UNLIKE_FLAGS = "unlike-flags", "the accesses differ in trap code, alias region or other flags";
    pub WOULD_STALL = "would-stall", "the wide load would wait for a narrower store just before it";
    pub TOO_FAR = "too-far", "the instructions are too far apart";
    pub OUT_OF_RANGE = "out-of-range", "the merged access's offset or flags would not fit Cranelift's fields";
}
