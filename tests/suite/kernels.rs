//! The accumulation kernels, against LLVM's code.

use anyhow::Result;
use outrigger_exec::Machine;
use outrigger_testkit::kernels::{check_accumulations, cycles, through_cranelift};

use crate::can_check_backend;

#[test]
fn accumulations_beat_cranelift_alone_and_with_the_backend_tier_llvm() -> Result<()> {
    let machine: Machine = "aarch64".parse()?;
    let compile = |name: &str, cpu: &str| through_cranelift(name, &machine, &format!("on+cpu={cpu}"));
    for name in ["uabal16", "loop_uabal16", "mla16"] {
        let listings = [through_cranelift(name, &machine, "off")?, compile(name, "generic")?];
        let cycles = cycles(&machine, "neoverse-v2", &listings)?;
        assert!(cycles[1] < cycles[0] && listings[1].spills() == 0, "{name}: {cycles:?}\n{}", listings[1]);
    }
    if can_check_backend() { check_accumulations(compile) } else { Ok(()) }
}
