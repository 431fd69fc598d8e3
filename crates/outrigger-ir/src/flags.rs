//! The memory flags that Outrigger knows. An access with any other, such as 0.138's `volatile`, is a barrier.

use cranelift_codegen::ir::MemFlagsData;

/// How each series sets a flag.
macro_rules! set {
    ($flags:ident.$setter:ident) => {{
        #[cfg(not(cranelift_138))]
        $flags.$setter();
        #[cfg(cranelift_138)]
        $flags.$setter(true);
    }};
}

/// `flags` without `aligned`, and without any that is unknown.
pub fn unaligned(flags: MemFlagsData) -> MemFlagsData {
    let mut kept = MemFlagsData::new().with_trap_code(flags.trap_code()).with_alias_region(flags.alias_region());
    if let Some(endianness) = flags.explicit_endianness() {
        kept.set_endianness(endianness);
    }
    if flags.readonly() {
        set!(kept.set_readonly);
    }
    if flags.can_move() {
        set!(kept.set_can_move);
    }
    kept
}

/// It names no unknown flag, so that one of a later series is caught too.
#[inline]
pub fn are_known(flags: MemFlagsData) -> bool {
    let mut known = unaligned(flags);
    if flags.aligned() {
        set!(known.set_aligned);
    }
    known == flags
}

/// For a load that cannot trap, of memory that never changes.
pub fn constant(can_move: bool) -> MemFlagsData {
    let mut flags = MemFlagsData::trusted();
    set!(flags.set_readonly);
    if can_move {
        set!(flags.set_can_move);
    }
    flags
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn volatile_is_the_only_flag_that_is_not_known() {
        for name in ["notrap", "aligned", "readonly", "little", "big", "can_move", "heap_oob", "volatile"] {
            let mut flags = MemFlagsData::new();
            let exists = flags.set_by_name(name).unwrap();
            assert_eq!(exists, name != "volatile" || cfg!(cranelift_138));
            assert_eq!(are_known(flags), name != "volatile" || !exists, "{name}");
        }
    }
}
