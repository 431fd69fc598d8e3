//! Chooses Cranelift's settings. Every one that code generation reads is varied.

use anyhow::Result;
use cranelift_codegen::isa::OwnedTargetIsa;
use outrigger_exec::Machine;

use super::Choices;
use crate::machine_code::{AVX2, EVEX_VNNI, VNNI, isa_with};

const ALWAYS: [&str; 2] = ["enable_verifier=false", "enable_multi_ret_implicit_sret=true"];

/// For one case in so many, one of these settings.
const UNUSUAL: &[(usize, &[&str])] = &[
    (1, &["opt_level=speed", "opt_level=none", "opt_level=speed", "opt_level=speed_and_size"]),
    (6, &["enable_nan_canonicalization=true"]),
    (2, &["preserve_frame_pointers=true"]),
    (8, &["enable_pinned_reg=true"]),
    (16, &["enable_licm=false"]),
    (16, &["enable_alias_analysis=false"]),
    (8, &["enable_heap_access_spectre_mitigation=false"]),
    (8, &["enable_table_access_spectre_mitigation=false"]),
    // `verify` runs the verifier on what each pass changes, so Cranelift's own runs of it seldom add anything.
    (8, &["enable_verifier=true"]),
    (32, &["regalloc_checker=true"]),
    (32, &["regalloc_algorithm=single_pass"]),
    (3, &["enable_probestack=true"]),
    (1, &["probestack_size_log2=4", "probestack_size_log2=4", "probestack_size_log2=6", "probestack_size_log2=12"]),
    (1, &["probestack_strategy=inline", "probestack_strategy=outline"]),
    (8, &["unwind_info=false"]),
    (16, &["machine_code_cfg_info=true"]),
    (32, &["bb_padding_log2_minus_one=3"]),
    (16, &["log2_min_function_alignment=6"]),
    (8, &["is_pic=true"]),
    (8, &["use_colocated_libcalls=true"]),
];

const X64_CPUS: &[&[&str]] = &[
    AVX2,
    AVX2,
    &["x86-64-v2"],
    &[],
    &["has_sse3", "has_ssse3"],
    &["has_sse3", "has_ssse3", "has_sse41", "has_sse42", "has_avx"],
    &["x86-64-v4", "has_avx"],
    &["icelake-client"],
    VNNI,
    EVEX_VNNI,
];

/// Each is on for one case in so many.
const AARCH64_FEATURES: &[(usize, &str)] = &[
    (2, "has_dotprod"),
    (2, "has_lse"),
    (4, "has_fp16"),
    (4, "has_i8mm"),
    (3, "use_bti"),
    (4, "use_csdb"),
    (4, "sign_return_address"),
    (2, "sign_return_address_all"),
    (2, "sign_return_address_with_bkey"),
    (2, "has_pauth"),
];

pub(super) fn isa(choices: &mut Choices, machine: &Machine) -> Result<OwnedTargetIsa> {
    let mut shared = ALWAYS.to_vec();
    for &(odds, settings) in UNUSUAL {
        if choices.one_in(odds) {
            shared.push(choices.pick(settings));
        }
    }
    let features = if machine.is_x64() {
        choices.pick(X64_CPUS).to_vec()
    } else {
        // Cranelift has no outline probe for aarch64.
        shared.push("probestack_strategy=inline");
        AARCH64_FEATURES.iter().filter(|(odds, _)| choices.one_in(*odds)).map(|(_, feature)| *feature).collect()
    };
    let isa = isa_with(machine, &shared, &features);
    if machine.missing_feature(&*isa)?.is_some() { machine.isa(isa.flags().clone()) } else { Ok(isa) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These only log or check, serve other platforms, or change instructions and types that no generator makes.
    const LEFT_ALONE: &str = "regalloc_verbose_logs enable_incremental_compilation_cache_checks enable_compact_unwind_abi \
        tls_model stack_switch_model libcall_call_conv enable_llvm_abi_extensions";

    #[test]
    fn every_setting_is_varied_or_known_to_change_nothing() {
        let varied = UNUSUAL.iter().flat_map(|(_, settings)| *settings).chain(&ALWAYS);
        let names = varied.filter_map(|setting| setting.split('=').next()).chain(LEFT_ALONE.split(' '));
        let mut known = Vec::from_iter(names.chain(AARCH64_FEATURES.iter().map(|(_, feature)| *feature)));
        let [x64, aarch64] = Machine::both();
        for features in X64_CPUS {
            let flags = isa_with(&x64, &[], features).isa_flags();
            known.extend(flags.iter().filter(|flag| flag.as_bool() == Some(true)).map(|flag| flag.name));
        }
        for machine in [x64, aarch64] {
            let isa = isa_with(&machine, &[], &[]);
            for flag in isa.flags().iter().chain(isa.isa_flags()) {
                assert!(known.contains(&flag.name), "{} is never varied", flag.name);
            }
        }
    }
}
