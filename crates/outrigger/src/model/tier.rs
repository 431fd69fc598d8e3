//! Whether the Cranelift that is linked has been opened to the backend tier.

/// The tiers that this program has: `clif`, and `backend` too if its Cranelift was patched by `outrigger patch`.
///
/// ```
/// assert_eq!(outrigger::tiers()[0], "clif");
/// ```
pub fn tiers() -> &'static [&'static str] {
    if outrigger_backend::IS_PATCHED { &["clif", "backend"] } else { &["clif"] }
}
