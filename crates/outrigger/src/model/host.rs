//! Which row of the cost table describes the machine we are running on.

use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::settings::{self, Flags};
use target_lexicon::HOST;

/// The host's CPU, if `isa` has exactly the host's features. Any other ISA is meant for other machines, and its code
/// must not depend on where it was compiled.
pub(crate) fn cpu_for(isa: &dyn TargetIsa) -> Option<&'static str> {
    if isa.triple().architecture != HOST.architecture {
        return None;
    }
    let host = cranelift_native::builder().ok()?.finish(Flags::new(settings::builder())).ok()?;
    let features = |isa: &dyn TargetIsa| -> Vec<_> {
        isa.isa_flags().iter().filter(|flag| flag.name.starts_with("has_")).map(|flag| flag.as_bool()).collect()
    };
    if features(isa) == features(&*host) { identify() } else { None }
}

#[cfg(target_arch = "x86_64")]
fn identify() -> Option<&'static str> {
    use std::arch::x86_64::__cpuid;
    let vendor = __cpuid(0).ebx.to_le_bytes();
    let signature = __cpuid(1).eax;
    let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
    let model = (signature >> 4 & 0xf) | (signature >> 12 & 0xf0);
    match (&vendor, family, model) {
        (b"Genu", 6, 0x4e | 0x55 | 0x5e | 0x8e | 0x9e | 0xa5 | 0xa6) => Some("skylake"),
        (b"Genu", 6, 0x8f | 0x97 | 0x9a | 0xaa | 0xad | 0xb7 | 0xba | 0xbf | 0xcf) => Some("golden-cove"),
        (b"Auth", 0x19, 0x10..=0x1f | 0x60..=0x7f | 0xa0..=0xaf) => Some("zen4"),
        (b"Auth", 0x19, _) => Some("zen3"),
        (b"Auth", 0x1a, _) => Some("zen5"),
        _ => None,
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn identify() -> Option<&'static str> {
    if cfg!(target_vendor = "apple") {
        return Some("apple-m1");
    }
    let midr = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1").ok()?;
    let midr = u64::from_str_radix(midr.trim().trim_start_matches("0x"), 16).ok()?;
    let (implementer, part) = (midr >> 24 & 0xff, midr >> 4 & 0xfff);
    match (implementer, part) {
        (0x41, 0xd0c) => Some("neoverse-n1"),
        (0x41, 0xd49) => Some("neoverse-n2"),
        (0x41, 0xd4f) => Some("neoverse-v2"),
        (0x61, _) => Some("apple-m1"),
        _ => None,
    }
}
