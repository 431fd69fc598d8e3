//! How a function asks for the backend tier.
//!
//! Each switch is an alias region that no access uses. Cranelift already hashes, clones, clears and prints those, and
//! a function without them is lowered exactly as by unpatched Cranelift.

use cranelift_codegen::ir::{AliasRegionData, Function};

#[derive(Clone, Copy)]
pub enum Mark {
    /// Select our instructions.
    Backend,
    /// Lower the instructions that take a carry, which the function cannot do without.
    Limbs,
    /// Pair loads and stores.
    Pairs,
    LinearMemory,
    RelaxedTraps,
    /// For the CLIF tier, from an embedder that knows it of some functions only.
    Memory32,
}

impl Mark {
    fn region(self) -> AliasRegionData {
        /// Far from the small numbers that embedders use. If one takes it anyway, the mark is simply not set.
        const FIRST_ID: u32 = 0xfeed_0a00;
        let description = match self {
            Self::Backend => "outrigger backend",
            Self::Limbs => "outrigger limbs",
            Self::Pairs => "outrigger pairs",
            Self::LinearMemory => "outrigger linear-memory",
            Self::RelaxedTraps => "outrigger relaxed-traps",
            Self::Memory32 => "outrigger memory32",
        };
        AliasRegionData { user_id: FIRST_ID + self as u32, description: description.into() }
    }

    pub fn set(self, func: &mut Function) {
        func.dfg.alias_regions.insert(self.region());
    }

    pub fn is_set(self, func: &Function) -> bool {
        let (regions, ours) = (&func.dfg.alias_regions, self.region());
        regions.get(ours.user_id).is_some_and(|region| regions[region].description == ours.description)
    }
}
