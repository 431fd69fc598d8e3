//! Compiled code as assembly text.

use anyhow::{Result, anyhow};
use cranelift_codegen::Context;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::{self, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable, Flags};
use outrigger::Outrigger;
use outrigger_exec::Machine;

/// Cranelift's preset leaves AVX itself out.
pub const AVX2: &[&str] = &["x86-64-v3", "has_avx"];
pub const VNNI: &[&str] = &["x86-64-v3", "has_avx", "has_avx_vnni"];
pub const EVEX_VNNI: &[&str] = &["x86-64-v4", "has_avx", "has_avx512f", "has_avx512vnni"];

/// The same ISA on every machine, optimising for speed: x86-64-v3, or baseline aarch64.
pub fn reference_isa(machine: &Machine) -> OwnedTargetIsa {
    isa_with(machine, &["opt_level=speed"], if machine.is_x64() { AVX2 } else { &[] })
}

/// `shared` holds `name=value` settings, and `features` the names of ISA flags or presets.
pub fn isa_with(machine: &Machine, shared: &[&str], features: &[&str]) -> OwnedTargetIsa {
    let mut flags = settings::builder();
    for setting in ["enable_llvm_abi_extensions=true"].iter().chain(shared) {
        let (name, value) = setting.split_once('=').expect("a setting is `name=value`");
        // The earliest releases always hoist, and have no setting for it.
        assert!(flags.set(name, value).is_ok() || name == "enable_licm", "there is no setting {setting}");
    }
    let mut builder = isa::lookup(machine.triple().clone()).expect("the target is built in");
    for feature in features.iter() {
        builder.enable(feature).expect("the feature exists");
    }
    builder.finish(Flags::new(flags)).expect("the settings go together")
}

pub(crate) fn has_feature(isa: &dyn TargetIsa, name: &str) -> bool {
    isa.isa_flags().iter().any(|flag| flag.name == name && flag.as_bool() == Some(true))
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

    /// The instructions from the target of the first branch backwards to that branch, or else all of them.
    pub fn decode_hottest(code: &[u8], isa: &OwnedTargetIsa) -> Result<Self> {
        let capstone = isa.to_capstone().map_err(|error| anyhow!("{error}"))?;
        let decoded = capstone.disasm_all(code, 0).map_err(|error| anyhow!("{error}"))?;
        let is_branch = |mnemonic: &str| ["j", "b.", "cb"].iter().any(|prefix| mnemonic.starts_with(prefix));
        let body = decoded.iter().filter(|inst| inst.mnemonic().is_some_and(is_branch)).find_map(|inst| {
            let target = inst.op_str()?.rsplit([' ', '#']).next()?.trim_start_matches("0x");
            let start = usize::from_str_radix(target, 16).ok().filter(|&start| start < inst.address() as usize)?;
            Some(start..inst.address() as usize + inst.len())
        });
        Self::decode(&code[body.unwrap_or(0..code.len())], isa)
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
