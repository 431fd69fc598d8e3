//! The relocations of finished code, some of which only our own linker can resolve.

use cranelift_codegen::CompiledCode;
use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::ir::ExternalName;

use super::Tier;
use super::series::RelocTarget;
use crate::calls::Reference;

impl Tier {
    /// Shows `take` each reference, and removes those that it takes. The others are left to lead to an entry, since Wasmtime
    /// resolves no other kind.
    pub fn take_references(code: &mut CompiledCode, mut take: impl FnMut(Reference) -> bool) {
        code.buffer.relocs.retain_mut(|reloc| {
            let RelocTarget::ExternalName(ExternalName::User(name)) = reloc.target else { return true };
            let usual = match reloc.kind {
                Reloc::X86CallPCRel4 => -4,
                Reloc::Arm64Call => 0,
                _ => reloc.addend,
            };
            let skipped = u32::try_from(reloc.addend - usual).expect("no call leads before an entry");
            reloc.addend = usual;
            !take(Reference { offset: reloc.offset, kind: reloc.kind, name, skipped })
        });
    }
}
