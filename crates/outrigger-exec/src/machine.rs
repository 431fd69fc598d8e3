//! The targets that the commands accept, and their default ISAs.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow};
use cranelift_codegen::isa::{self, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable, Flags};
use target_lexicon::{Architecture, HOST, Triple};

/// `x86_64`, `aarch64` or a full triple.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine(Triple);

impl Machine {
    pub fn host() -> Self {
        Self(HOST)
    }

    /// The two targets that Outrigger has passes for.
    pub fn both() -> [Self; 2] {
        ["x86_64", "aarch64"].map(|name| name.parse().expect("both names are valid"))
    }

    pub fn triple(&self) -> &Triple {
        &self.0
    }

    pub fn is_native(&self) -> bool {
        self.0.architecture == HOST.architecture
    }

    pub fn is_x64(&self) -> bool {
        self.0.architecture == Architecture::X86_64
    }

    pub fn matches(&self, isa: &dyn TargetIsa) -> bool {
        isa.triple().architecture == self.0.architecture
    }

    /// The host's own features for its architecture, x86-64-v3 for another x86_64, and the baseline otherwise.
    pub fn isa(&self, flags: Flags) -> Result<OwnedTargetIsa> {
        let mut builder = self.builder()?;
        if self.is_native() {
            cranelift_native::infer_native_flags(&mut builder).map_err(|error| anyhow!(error))?;
        } else if self.is_x64() {
            // Cranelift's preset leaves AVX itself out.
            builder.enable("x86-64-v3").and_then(|()| builder.enable("has_avx"))?;
        }
        Ok(builder.finish(flags)?)
    }

    /// This machine with the features of `like`, whose triple may be only an architecture.
    pub fn isa_like(&self, like: &dyn TargetIsa, flags: Flags) -> Result<OwnedTargetIsa> {
        let mut builder = self.builder()?;
        like.isa_flags().iter().try_for_each(|flag| builder.set(flag.name, &flag.value_string()))?;
        Ok(builder.finish(flags)?)
    }

    /// A feature of `isa` that code run here could not use.
    pub fn missing_feature(&self, isa: &dyn TargetIsa) -> Result<Option<&'static str>> {
        if !self.is_native() && !self.is_x64() {
            // qemu has every aarch64 feature that Cranelift knows.
            return Ok(None);
        }
        let present = self.isa(Flags::new(settings::builder()))?.isa_flags();
        let mut flags = isa.isa_flags().into_iter().zip(present).filter(|(flag, _)| flag.name.starts_with("has_"));
        Ok(flags.find(|(wanted, had)| wanted.as_bool() > had.as_bool()).map(|(flag, _)| flag.name))
    }

    fn builder(&self) -> Result<isa::Builder> {
        isa::lookup(self.0.clone()).with_context(|| format!("Cranelift cannot compile for {}", self.0))
    }
}

impl FromStr for Machine {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = |text: &str| {
            text.parse::<Triple>().map_err(|error| anyhow!("{error}; use x86_64, aarch64 or a full triple"))
        };
        let machine = match parse(text)? {
            triple if text.contains('-') || text.starts_with("pulley") => Self(triple),
            triple if triple.architecture == HOST.architecture => Self::host(),
            _ => Self(parse(&format!("{text}-unknown-linux-gnu"))?),
        };
        machine.builder().map_err(|error| anyhow!("{error}; use x86_64, aarch64 or a full triple"))?;
        Ok(machine)
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.architecture.fmt(f)
    }
}
