//! The relocations of finished code, some of which only our own linker can resolve.

use cranelift_codegen::CompiledCode;
use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::ir::{ExternalName, UserExternalNameRef};

use super::Tier;
use super::series::RelocTarget;

impl Tier {
    /// Shows `take` each relocation to a name of the embedder's, with its offset, and removes those that it takes.
    pub fn take_relocations(code: &mut CompiledCode, mut take: impl FnMut(u32, Reloc, UserExternalNameRef) -> bool) {
        code.buffer.relocs.retain(|reloc| match reloc.target {
            RelocTarget::ExternalName(ExternalName::User(name)) => !take(reloc.offset, reloc.kind, name),
            _ => true,
        });
    }
}
