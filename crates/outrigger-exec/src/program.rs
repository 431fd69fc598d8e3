//! Compiled functions, laid out in one image that can be linked for any address.

use std::collections::HashMap;

use anyhow::{Context as _, Result, bail};
use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{ExternalName, Function, Signature, TrapCode};
use cranelift_codegen::{Context, FinalizedRelocTarget};
use outrigger::{Outrigger, Report};

use crate::describe_failure;
use crate::trampoline::trampoline;

const FUNCTION_ALIGNMENT: usize = 64;

pub struct Program {
    /// Whether an indirect branch must land on a `bti`, on aarch64.
    pub enforces_bti: bool,
    outrigger: Outrigger,
    code: Vec<u8>,
    functions: HashMap<String, (usize, Signature)>,
    trampolines: HashMap<Signature, usize>,
    relocations: Vec<Relocation>,
    traps: HashMap<usize, TrapCode>,
}

struct Relocation {
    at: usize,
    kind: Reloc,
    target: Target,
    addend: i64,
}

enum Target {
    Offset(usize),
    /// A function of the program, or else a routine of the host.
    Symbol(String),
}

impl Program {
    pub fn new(outrigger: Outrigger) -> Self {
        let (code, functions, trampolines, relocations, traps) = Default::default();
        Self { enforces_bti: false, outrigger, code, functions, trampolines, relocations, traps }
    }

    /// Compiles `func` through Outrigger. Calls find it by its name.
    pub fn add(&mut self, func: &Function) -> Result<Report> {
        let mut ctx = Context::for_function(func.clone());
        let report = self
            .outrigger
            .compile_with_report(&mut ctx)
            .map_err(|error| describe_failure(error, &*self.outrigger.isa()))?;
        self.add_compiled(&ctx)?;
        Ok(report)
    }

    /// Adds a function that has been compiled some other way.
    pub fn add_compiled(&mut self, ctx: &Context) -> Result<()> {
        let start = self.append(ctx);
        if self.functions.insert(ctx.func.name.to_string(), (start, ctx.func.signature.clone())).is_some() {
            bail!("an earlier function has the same name");
        }
        Ok(())
    }

    /// Makes `func`, which has been added, callable from the host.
    pub fn export(&mut self, func: &Function) -> Result<()> {
        if !self.trampolines.contains_key(&func.signature) {
            // No pass touches the trampoline, but it needs the same settings, since some change the calling convention.
            let isa = self.outrigger.isa();
            let mut ctx = Context::for_function(trampoline(&func.signature, isa.default_call_conv()));
            ctx.compile(&*isa, &mut ControlPlane::default()).map_err(|error| error.inner)?;
            let start = self.append(&ctx);
            self.trampolines.insert(func.signature.clone(), start);
        }
        Ok(())
    }

    fn append(&mut self, ctx: &Context) -> usize {
        let buffer = &ctx.compiled_code().expect("the function was just compiled").buffer;
        let start = self.code.len().next_multiple_of(FUNCTION_ALIGNMENT.max(buffer.alignment as usize));
        self.code.resize(start, 0);
        self.code.extend(buffer.data());
        self.traps.extend(buffer.traps().iter().map(|trap| (start + trap.offset as usize, trap.code)));
        self.relocations.extend(buffer.relocs().iter().map(|reloc| Relocation {
            at: start + reloc.offset as usize,
            kind: reloc.kind,
            addend: reloc.addend,
            target: match &reloc.target {
                FinalizedRelocTarget::Func(offset) => Target::Offset(start + *offset as usize),
                FinalizedRelocTarget::ExternalName(name @ ExternalName::User(_)) => {
                    Target::Symbol(name.display(Some(&ctx.func.params)).to_string())
                }
                FinalizedRelocTarget::ExternalName(name) => Target::Symbol(name.display(None).to_string()),
            },
        }));
        start
    }

    /// The offsets of an exported function and of its trampoline, and its signature.
    pub(crate) fn entry(&self, name: &str) -> Result<(usize, usize, &Signature)> {
        let (start, signature) = self.functions.get(name).with_context(|| format!("there is no function {name}"))?;
        let trampoline = self.trampolines.get(signature).with_context(|| format!("{name} has another signature"))?;
        Ok((*start, *trampoline, signature))
    }

    pub(crate) fn trap_at(&self, offset: usize) -> Option<TrapCode> {
        self.traps.get(&offset).copied()
    }

    /// The image as it must be at address `base`.
    pub(crate) fn link(&self, base: u64, routines: &HashMap<String, u64>) -> Result<Vec<u8>> {
        let mut image = self.code.clone();
        for relocation in &self.relocations {
            let mut target = match &relocation.target {
                Target::Offset(offset) => base + *offset as u64,
                Target::Symbol(name) => {
                    let defined = self.functions.get(name).map(|(start, _)| base + *start as u64);
                    defined
                        .or(routines.get(name).copied())
                        .with_context(|| format!("{name} is used but not defined"))?
                }
            };
            if matches!(relocation.kind, Reloc::X86GOTPCRel4 | Reloc::Aarch64AdrGotPage21 | Reloc::Aarch64Ld64GotLo12Nc)
            {
                target = base + offset_table_entry(&mut image, self.code.len(), target) as u64;
            }
            patch(
                &mut image[relocation.at..],
                relocation.kind,
                base + relocation.at as u64,
                target.wrapping_add_signed(relocation.addend),
            )?;
        }
        Ok(image)
    }
}

/// Finds or adds `address` in the global offset table, which follows the code.
fn offset_table_entry(image: &mut Vec<u8>, code_length: usize, address: u64) -> usize {
    let table = code_length.next_multiple_of(8);
    image.resize(image.len().max(table), 0);
    let index = image[table..].chunks(8).position(|entry| entry == address.to_le_bytes());
    index.map(|index| table + 8 * index).unwrap_or_else(|| {
        image.extend(address.to_le_bytes());
        image.len() - 8
    })
}

/// The host keeps everything within 128 MiB, so no displacement overflows.
fn patch(place: &mut [u8], kind: Reloc, here: u64, target: u64) -> Result<()> {
    let distance = target.wrapping_sub(here) as u32;
    let pages = (target >> 12).wrapping_sub(here >> 12) as u32;
    let bits = match kind {
        Reloc::Abs8 => {
            place[..8].copy_from_slice(&target.to_le_bytes());
            return Ok(());
        }
        Reloc::X86PCRel4 | Reloc::X86CallPCRel4 | Reloc::X86CallPLTRel4 | Reloc::X86GOTPCRel4 => distance,
        Reloc::Arm64Call => distance >> 2 & 0x3ff_ffff,
        Reloc::Aarch64AdrPrelPgHi21 | Reloc::Aarch64AdrGotPage21 => (pages & 3) << 29 | (pages >> 2 & 0x7_ffff) << 5,
        Reloc::Aarch64AddAbsLo12Nc => (target as u32 & 0xfff) << 10,
        Reloc::Aarch64Ld64GotLo12Nc => (target as u32 & 0xff8) << 7,
        other => bail!("cannot run code that has a relocation of kind {other}"),
    };
    for (byte, bits) in place.iter_mut().zip(bits.to_le_bytes()) {
        *byte |= bits;
    }
    Ok(())
}
