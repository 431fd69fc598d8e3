//! One row per CPU.
//!
//! Latencies and throughputs are those of LLVM 22's scheduling models, as `llvm-mca -mcpu=NAME` prints them for
//! `add`, `mul`, the two loads, and 128-bit `add`, `mul` (16- and 32-bit lanes), `fadd`, `fmul`, `fmla`, a move to a
//! general register and `fdiv`. Forwarding is the cycles per step that it reports for a chain through the
//! accumulator of `madd`, `fmla`, `mla` (or `vpdpwssd`) and `uabal`. The exceptions are marked. Windows are round estimates of the scheduler's size.
//!
//! Registers are what Cranelift allocates, less one in each class for the temporaries of its longer lowerings.

use super::{Cpu, Cycles, Timing, Unit};
use crate::model::target::Arch;

/// `(latency, instructions per cycle)` for each `Unit`.
type Row = [(u8, f64); Unit::COUNT];

const fn cpu(name: &'static str, arch: Arch, issue_width: u32, window: usize, row: Row, forwarding: [u8; 4]) -> Cpu {
    let mut timings = [Timing { latency: Cycles::ZERO, per_cycle: 0.0 }; Unit::COUNT];
    let mut unit = 0;
    while unit < Unit::COUNT {
        timings[unit] = Timing { latency: Cycles(row[unit].0 as f64), per_cycle: row[unit].1 };
        unit += 1;
    }
    let registers = match arch {
        Arch::X64 => [13, 15],
        Arch::Aarch64 => [25, 31],
    };
    let [madd, fma, product, other] = forwarding;
    Cpu {
        name,
        arch,
        issue_width,
        window,
        registers,
        timings,
        madd_forwarding: Cycles(madd as f64),
        fma_forwarding: Cycles(fma as f64),
        vector_forwarding: [Cycles(product as f64), Cycles(other as f64)],
    }
}

impl Cpu {
    /// Before Ice Lake, Intel's cores take about three times as long for 64 bits as for 32, whatever the numbers.
    pub(crate) fn has_slow_wide_division(&self) -> bool {
        self.name == "skylake"
    }
}

#[rustfmt::skip]
const ZEN: Row =
      [(1, 4.), (3, 1.), (5, 3.), (8, 2.), (1, 4.), (3, 2.), (3, 2.),  (3, 2.), (3, 2.), (4, 2.), (1, 1.), (13, 0.2)];

#[rustfmt::skip]
static CPUS: [Cpu; 11] = [
    //  alu      mul      load     vload    valu     vmul16   vmul32    fadd     fmul     fma      move     divide
    // The generic rows take the longer latency and the higher throughput of the rows below them, since a chain that
    // is split too finely loses far less than one that is left serial.
    cpu("generic", Arch::X64, 6, 64,
      [(1, 4.), (3, 1.), (5, 3.), (7, 2.), (1, 4.), (5, 2.), (10, 1.), (4, 2.), (4, 2.), (4, 2.), (3, 1.), (14, 0.25)], [1, 4, 5, 1]),
    // Skylake renames four instructions a cycle; LLVM's model counts six unfused ones.
    cpu("skylake", Arch::X64, 4, 64,
      [(1, 4.), (3, 1.), (5, 2.), (6, 2.), (1, 3.), (5, 2.), (10, 1.), (4, 2.), (4, 2.), (4, 2.), (2, 1.), (14, 0.25)], [1, 4, 5, 1]),
    // LLVM's `alderlake`.
    cpu("golden-cove", Arch::X64, 6, 96,
      [(1, 5.), (3, 1.), (5, 3.), (7, 3.), (1, 3.), (5, 2.), (10, 1.), (3, 2.), (4, 2.), (4, 2.), (3, 1.), (14, 1.)], [1, 4, 5, 1]),
    cpu("zen3", Arch::X64, 6, 64, ZEN, [1, 4, 4, 1]),
    cpu("zen4", Arch::X64, 6, 64, ZEN, [1, 4, 4, 1]),
    // LLVM times Zen 5 with Zen 4's model. The core is wider, and its simple vector operations take two cycles.
    cpu("zen5", Arch::X64, 8, 96,
      [(1, 6.), (3, 3.), (5, 4.), (8, 2.), (2, 4.), (3, 2.), (3, 2.),  (3, 2.), (3, 2.), (4, 2.), (1, 1.), (13, 0.2)], [1, 4, 4, 1]),

    cpu("generic", Arch::Aarch64, 6, 64,
      [(1, 6.), (4, 2.), (4, 3.), (6, 3.), (2, 4.), (5, 2.), (5, 2.),  (3, 4.), (4, 4.), (4, 4.), (2, 1.), (15, 0.25)], [2, 4, 5, 4]),
    cpu("neoverse-n1", Arch::Aarch64, 3, 48,
      [(1, 3.), (4, 0.33), (4, 2.), (5, 2.), (2, 2.), (5, 0.5), (5, 0.5), (2, 2.), (3, 2.), (4, 2.), (2, 1.), (15, 0.14)], [4, 4, 5, 4]),
    cpu("neoverse-n2", Arch::Aarch64, 5, 64,
      [(1, 4.), (2, 2.), (4, 3.), (6, 3.), (2, 2.), (4, 1.), (4, 1.),  (2, 2.), (3, 2.), (4, 2.), (2, 2.), (15, 0.07)], [2, 4, 4, 4]),
    cpu("neoverse-v2", Arch::Aarch64, 6, 96,
      [(1, 6.), (2, 2.), (4, 3.), (6, 3.), (2, 4.), (4, 2.), (4, 2.),  (2, 4.), (3, 4.), (4, 4.), (2, 1.), (15, 0.25)], [1, 2, 1, 1]),
    // LLVM times the M1 with the model of the much older Cyclone. This row estimates the performance core instead.
    cpu("apple-m1", Arch::Aarch64, 8, 128,
      [(1, 6.), (3, 2.), (4, 3.), (5, 3.), (2, 4.), (3, 4.), (3, 4.),  (3, 4.), (4, 4.), (4, 4.), (5, 2.), (10, 1.)], [1, 4, 3, 3]),
];

pub(crate) fn find(arch: Arch, name: &str) -> Option<&'static Cpu> {
    CPUS.iter().find(|cpu| cpu.arch == arch && cpu.name == name)
}

pub(crate) fn generic(arch: Arch) -> &'static Cpu {
    find(arch, "generic").expect("each architecture has a generic row")
}

/// Every word that `cpu=` accepts.
pub(crate) fn names() -> Vec<&'static str> {
    let specific = CPUS.iter().map(|cpu| cpu.name).filter(|name| *name != "generic");
    ["generic"].into_iter().chain(specific).collect()
}
