//! Why a loop, or straight-line code, stays scalar.

use outrigger_ir::refusals;

refusals! {
    pub(super) SHORT_LOOP = "short-loop", "the loop is known to turn few times, or looks like a remainder; a profile would tell";
    pub(super) POLLS = "polls", "every turn loads from a fixed address that the loop may write to, or that decides its end; load it before the loop";
    pub(super) UNGUARDED = "unguarded", "a mispredicted turn could step out of a table, or of a memory or a GC heap that neither guard regions nor a clamp would keep it in";
    pub(super) STRIDED = "strided", "the loop does not do the same to each element of contiguous arrays, or of whole structures";
    pub(super) RECURRENCE = "recurrence", "a value that the loop carries is no sum, product, minimum, maximum or bitwise join, or is used on the way";
    pub(super) NO_VECTOR_FORM = "no-vector-form", "an operation of the loop has no vector form here, or is a vector operation already";
    pub(super) CONDITIONAL_ACCESS = "conditional-access", "the loop stores under a condition, or loads under one in a way that has no vector form; do it in every turn, and select the value";
    pub(super) CHECKED = "checked", "the loop has a division or a check that its data decides";
    pub(super) STORE_MAY_TRAP = "store-may-trap", "a store could land before an earlier element traps; mark the loop's accesses `notrap`";
    pub(super) LARGE_EXPRESSION = "large-expression", "what the stores or the sum alone use has over 512 instructions";
    pub(super) OVERLAPS = "overlaps", "a turn stores what a later one uses, or the loop has too many arrays to test for overlap";
}
