//! What the passes know of the machine: its architecture, its instructions and its costs.

use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::settings;
use outrigger_backend::{aarch64, x64};
use target_lexicon::{Architecture, BinaryFormat, Endianness, PointerWidth};

use crate::model::machine::{self, Machine};
use crate::model::selection::Backend;
use crate::model::{Cpu, RegClass, cpus, host};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arch {
    X64,
    Aarch64,
}

#[derive(Clone, Debug)]
pub(crate) struct Target {
    arch: Arch,
    pub machine: &'static Machine,
    pub cpu: &'static Cpu,
    pub ssse3: bool,
    pub sse41: bool,
    pub avx: bool,
    avx2: bool,
    pub bmi1: bool,
    pub vbmi: bool,
    pub fma: bool,
    /// `None` if Cranelift is not patched, or the SPEC leaves the tier out.
    pub backend: Option<Backend>,
    /// False under Wasmtime's fuel, where work moved out of a loop would go unmetered.
    pub may_hoist: bool,
    pub canonicalises_nans: bool,
    /// Whether unwind information can describe a prologue that is not at the start. Windows' and Apple's cannot.
    pub unwinds_anywhere: bool,
    pinned_register: bool,
}

impl Target {
    /// `None` for a target that Outrigger has no passes for. The error is a `cpu` of another architecture.
    pub(crate) fn new(
        isa: &dyn TargetIsa,
        cpu: Option<&'static str>,
        selects: bool,
    ) -> Result<Option<Self>, &'static str> {
        let triple = isa.triple();
        let arch = match triple.architecture {
            Architecture::X86_64 | Architecture::X86_64h => Arch::X64,
            Architecture::Aarch64(_) => Arch::Aarch64,
            _ => return Ok(None),
        };
        if triple.endianness() != Ok(Endianness::Little) || triple.pointer_width() != Ok(PointerWidth::U64) {
            return Ok(None);
        }
        let cpu = match cpu {
            Some(cpu) => cpus::find(arch, cpu).ok_or(cpu)?,
            None => host::cpu_for(isa).and_then(|name| cpus::find(arch, name)).unwrap_or(cpus::generic(arch)),
        };
        // Flags are read by name, since patch releases of Cranelift add some.
        let flags: Vec<settings::Value> = isa.flags().iter().chain(isa.isa_flags()).collect();
        let flag = |name: &str| flags.iter().find(|flag| flag.name == name).and_then(settings::Value::as_bool);
        let has = |name: &str| flag(name) == Some(true);
        let backend = match arch {
            Arch::X64 => Backend::X64(x64::Features {
                sse41: has("has_sse41"),
                avx2: has("has_avx") && has("has_avx2"),
                avx512: has("has_avx512f") && has("has_avx512vl"),
                masks: has("has_avx512f") && has("has_avx512vl"),
                vnni: (has("has_avx") && has("has_avx_vnni")) || (has("has_avx512vnni") && has("has_avx512vl")),
            }),
            Arch::Aarch64 => Backend::Aarch64(aarch64::select::Features { dotprod: has("has_dotprod") }),
        };
        Ok(Some(Self {
            arch,
            machine: if arch == Arch::X64 { &machine::X64 } else { &machine::AARCH64 },
            cpu,
            ssse3: has("has_ssse3"),
            sse41: has("has_sse41"),
            avx: has("has_avx"),
            avx2: has("has_avx") && has("has_avx2"),
            bmi1: has("has_bmi1"),
            vbmi: has("has_avx512vl") && has("has_avx512vbmi"),
            fma: arch == Arch::Aarch64 || (has("has_avx") && has("has_fma")),
            backend: (outrigger_backend::IS_PATCHED && selects).then_some(backend),
            may_hoist: flag("enable_licm") != Some(false),
            canonicalises_nans: has("enable_nan_canonicalization"),
            unwinds_anywhere: triple.binary_format == BinaryFormat::Elf,
            pinned_register: has("enable_pinned_reg"),
        }))
    }

    /// For the model's own tables. The layers above ask `machine`.
    pub(super) fn is_x64(&self) -> bool {
        self.arch == Arch::X64
    }

    /// Whether lanes of every width can be extended, compared and packed in an instruction or two.
    pub(crate) fn has_wide_lanes(&self) -> bool {
        !self.is_x64() || (self.ssse3 && self.sse41)
    }

    /// Whether two vector operations can be done as one.
    pub(crate) fn has_wide_vectors(&self) -> bool {
        self.avx2 && self.has_wide_lanes() && self.backend.is_some()
    }

    /// How many values of a class fit in registers at once.
    pub(crate) fn registers(&self, class: RegClass) -> u32 {
        self.cpu.registers[class as usize] - u32::from(class == RegClass::Int && self.pinned_register)
    }

    /// How many of them a call leaves alone, under the usual calling conventions.
    pub(crate) fn callee_saved(&self, class: RegClass) -> u32 {
        if class == RegClass::Int { self.machine.callee_saved } else { 0 }
    }
}
