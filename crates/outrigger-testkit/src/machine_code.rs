//! Compiled code as assembly text, and LLVM's estimate of its speed.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, anyhow, ensure};
use cranelift_codegen::Context;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable, Flags};
use outrigger::Outrigger;
use outrigger_exec::Machine;

/// Cranelift's preset leaves AVX itself out.
pub const AVX2: &[&str] = &["x86-64-v3", "has_avx"];

/// The same ISA on every machine, optimising for speed: x86-64-v3, or baseline aarch64.
pub fn reference_isa(machine: &Machine) -> OwnedTargetIsa {
    isa_with(machine, &["opt_level=speed"], if machine.is_x64() { AVX2 } else { &[] })
}

/// `shared` holds `name=value` settings, and `features` the names of ISA flags or presets.
pub fn isa_with(machine: &Machine, shared: &[&str], features: &[&str]) -> OwnedTargetIsa {
    let mut flags = settings::builder();
    for setting in ["enable_llvm_abi_extensions=true"].iter().chain(shared) {
        let (name, value) = setting.split_once('=').expect("a setting is `name=value`");
        flags.set(name, value).expect("the setting exists");
    }
    let mut builder = isa::lookup(machine.triple().clone()).expect("the target is built in");
    features.iter().for_each(|feature| builder.enable(feature).expect("the feature exists"));
    builder.finish(Flags::new(flags)).expect("the settings go together")
}

/// A function's instructions, one a line, without the frame pointer's set-up and tear-down and without `ret`.
pub struct Listing(pub Vec<String>);

impl Listing {
    /// The function's `ret` must be its last instruction, apart from traps.
    pub fn of(func: &Function, isa: &OwnedTargetIsa, spec: &str) -> Result<Self> {
        let mut ctx = Context::for_function(func.clone());
        Self::decode(Outrigger::new(isa.clone(), spec.parse()?)?.compile(&mut ctx)?.code_buffer(), isa)
    }

    pub fn decode(code: &[u8], isa: &OwnedTargetIsa) -> Result<Self> {
        const FRAME: [&str; 7] = [
            "pushq %rbp",
            "movq %rsp, %rbp",
            "movq %rbp, %rsp",
            "popq %rbp",
            "stp x29, x30, [sp, #-0x10]!",
            "mov x29, sp",
            "ldp x29, x30, [sp], #0x10",
        ];
        let capstone = isa.to_capstone().map_err(|error| anyhow!("{error}"))?;
        let decoded = capstone.disasm_all(code, 0).map_err(|error| anyhow!("{error}"))?;
        let lines =
            decoded.iter().map(|inst| format!("{} {}", inst.mnemonic().unwrap_or(""), inst.op_str().unwrap_or("")));
        let body = lines.map(|line| line.trim().to_string()).take_while(|line| !line.starts_with("ret"));
        Ok(Self(body.filter(|line| !FRAME.contains(&line.as_str())).collect()))
    }

    pub fn count(&self, mnemonic_prefix: &str) -> usize {
        self.0.iter().filter(|line| line.starts_with(mnemonic_prefix)).count()
    }

    /// Instructions that use the stack frame, other than to save and restore the caller's registers.
    pub fn spills(&self) -> usize {
        let saves_caller = |line: &str| {
            let x64 = ["rbx", "r12", "r13", "r14", "r15"].iter().any(|reg| line.contains(&format!("%{reg}")));
            (x64 && line.starts_with("movq")) || line.starts_with("stp") || line.starts_with("ldp")
        };
        let on_stack = self.0.iter().filter(|line| line.contains("(%rsp)") || line.contains("[sp"));
        let (saves, others): (Vec<_>, Vec<_>) = on_stack.partition(|line| saves_caller(line));
        // Five registers are saved and restored at most, so any more such moves are spills too.
        others.len() + saves.iter().filter(|line| line.starts_with("movq")).count().saturating_sub(10)
    }
}

impl std::fmt::Display for Listing {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}

/// What `llvm-mca` expects of a listing, in cycles.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    /// From the first instruction to the last result.
    pub latency: f64,
    /// Per run, were many independent runs to overlap.
    pub throughput: f64,
}

/// One estimate for each listing, from one run of `llvm-mca`. An empty listing costs nothing.
pub fn estimate(machine: &Machine, cpu: &str, listings: &[Listing]) -> Result<Vec<Estimate>> {
    let regions = listings.iter().filter(|listing| !listing.0.is_empty());
    let comment = if machine.is_x64() { "#" } else { "//" };
    let source: String =
        regions.map(|listing| format!("{comment} LLVM-MCA-BEGIN\n{listing}{comment} LLVM-MCA-END\n")).collect();
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(source.as_bytes())?;
    let output = Command::new("llvm-mca-22")
        .args([format!("-mtriple={machine}"), format!("-mcpu={cpu}"), "-iterations=1".into()])
        .args(["-instruction-info=false", "-resource-pressure=false"])
        .arg(file.path())
        .stdin(Stdio::null())
        .output()
        .context("cannot run llvm-mca-22; `cargo xtask test` installs it")?;
    ensure!(output.status.success(), "llvm-mca failed: {}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout)?;
    let figures = |label| text.lines().filter_map(move |line| line.strip_prefix(label)?.trim().parse::<f64>().ok());
    let mut estimates = figures("Total Cycles:").zip(figures("Block RThroughput:"));
    let per_listing = listings.iter().map(|listing| {
        let (latency, throughput) = if listing.0.is_empty() { Default::default() } else { estimates.next()? };
        Some(Estimate { latency, throughput })
    });
    per_listing.collect::<Option<_>>().context("llvm-mca left out a region")
}
