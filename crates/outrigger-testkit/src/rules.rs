//! The names of the rewrites and of the refusals.

use outrigger_backend::rules::{Refusal, Rewrite};

pub fn rewrites() -> impl Iterator<Item = &'static str> {
    Rewrite::ALL.iter().map(|rewrite| rewrite.name())
}

pub fn all() -> impl Iterator<Item = &'static str> {
    rewrites().chain(Refusal::ALL.iter().map(|refusal| refusal.name()))
}
