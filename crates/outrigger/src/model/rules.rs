//! The names of rewrites, and what each does to the analyses.

pub(crate) use outrigger_ir::refusal::Refusal;

/// The most that a change can make untrue. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Spoils {
    /// Instructions or operands change places within a block.
    Order,
    /// One block computes the same results in another way.
    Block,
    /// Any instruction, parameter or argument may change.
    Values,
    /// Blocks, edges and checks may change, and an access may move to another block.
    ControlFlow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rewrite {
    pub name: &'static str,
    pub text: &'static str,
    pub spoils: Spoils,
}

/// Declares a pass's rewrites, and `REWRITES`, which lists them.
macro_rules! rewrites {
    ($($constant:ident: $spoils:ident = $name:literal, $text:literal;)*) => {
        $(const $constant: crate::model::rules::Rewrite =
            crate::model::rules::Rewrite { name: $name, text: $text, spoils: crate::model::rules::Spoils::$spoils };)*
        pub(crate) const REWRITES: &[crate::model::rules::Rewrite] = &[$($constant),*];
    };
}

pub(crate) use rewrites;

/// The backend tier's rewrites are made after the editor is gone.
impl From<outrigger_backend::rules::Rewrite> for Rewrite {
    fn from(rewrite: outrigger_backend::rules::Rewrite) -> Self {
        Self { name: rewrite.name(), text: rewrite.text(), spoils: Spoils::Order }
    }
}
