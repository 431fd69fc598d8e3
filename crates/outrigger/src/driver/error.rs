//! What can go wrong when making or using an `Outrigger`.

use std::fmt;

use cranelift_codegen::CodegenError;

/// Why an [`Outrigger`](crate::Outrigger) could not be made, or could not compile a function.
///
/// ```
#[doc = include_str!("../example.txt")]
/// let foreign = if cfg!(target_arch = "x86_64") { "cpu=apple-m1" } else { "cpu=zen4" };
/// assert!(matches!(Outrigger::new(isa, foreign.parse()?), Err(outrigger::Error::ForeignCpu { .. })));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The SPEC's `cpu=` names a CPU of another architecture than the target's.
    #[non_exhaustive]
    ForeignCpu {
        /// The CPU that the SPEC names.
        cpu: &'static str,
        /// The target's architecture.
        architecture: String,
    },
    /// The module was not built on [`Outrigger::isa`](crate::Outrigger::isa).
    #[non_exhaustive]
    ForeignModule {
        /// The first setting in which the two ISAs differ.
        difference: String,
    },
    /// Cranelift refused the function.
    Codegen(CodegenError),
    /// The module refused the definition.
    #[cfg(feature = "module")]
    Module(Box<cranelift_module::ModuleError>),
    /// Under `verify`, a pass panicked or left the function invalid. This is a bug in Outrigger.
    #[non_exhaustive]
    BrokenPass {
        /// The pass at fault.
        pass: &'static str,
        /// What the verifier found.
        problem: String,
    },
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::ForeignCpu { cpu, architecture } => {
                write!(f, "`cpu={cpu}` is not a CPU of the target, which is {architecture}")
            }
            Self::ForeignModule { difference } => {
                write!(f, "the module was built on another ISA ({difference}): build it on `outrigger.isa()`")
            }
            Self::Codegen(error) => error.fmt(f),
            #[cfg(feature = "module")]
            Self::Module(error) => error.fmt(f),
            Self::BrokenPass { pass, problem } => write!(f, "Outrigger's pass `{pass}` broke the function: {problem}"),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Codegen(error) => error.source(),
            #[cfg(feature = "module")]
            Self::Module(error) => error.source(),
            _ => None,
        }
    }
}

impl From<CodegenError> for Error {
    fn from(error: CodegenError) -> Self {
        Self::Codegen(error)
    }
}
