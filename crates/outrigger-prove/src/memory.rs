//! Memory as a list of the bytes written, over contents that are unknown.

use cranelift_codegen::ir::StackSlot;

use crate::terms::{Binary, Term, Terms};

/// A slot whose address does not escape is a memory of its own. `None` is the rest.
pub(crate) type Space = Option<StackSlot>;

struct Write {
    space: Space,
    /// Whether the run came this way.
    guard: Term,
    address: Term,
    byte: Term,
}

pub(crate) struct Memory {
    /// Two memories with one name start with the same contents.
    name: String,
    /// The name of what the last call left, which cannot have reached a slot.
    after_call: Option<String>,
    writes: Vec<Write>,
}

impl Memory {
    pub(crate) fn named(name: String) -> Self {
        Self { name, after_call: None, writes: Vec::new() }
    }

    /// The memory at the function's entry, where slots hold zeros.
    pub(crate) fn first() -> Self {
        Self::named(String::new())
    }

    /// `guard` holds wherever the result is used.
    pub(crate) fn read(&self, terms: &mut Terms, space: Space, guard: Term, address: Term) -> Term {
        let start = match space {
            Some(_) if self.name.is_empty() => terms.constant(terms.byte_bits(), 0),
            _ => {
                let name = self.after_call.as_ref().filter(|_| space.is_none()).unwrap_or(&self.name);
                terms.function(&format!("memory {name} {space:?}"), &[address], terms.byte_bits())
            }
        };
        self.writes.iter().filter(|write| write.space == space).fold(start, |older, write| {
            let is_here = terms.equal(write.address, address);
            let is_hit = if write.guard == guard { is_here } else { terms.binary(Binary::And, write.guard, is_here) };
            terms.select(is_hit, write.byte, older)
        })
    }

    pub(crate) fn write(&mut self, space: Space, guard: Term, address: Term, byte: Term) {
        self.writes.push(Write { space, guard, address, byte });
    }

    /// After a call, anything may be anywhere but in the slots.
    pub(crate) fn forget(&mut self, name: String) {
        self.after_call = Some(name);
        self.writes.retain(|write| write.space.is_some());
    }

    /// The byte at an address that the solver chooses, so that two memories differ only if this can.
    pub(crate) fn probe(&self, terms: &mut Terms, space: Space) -> Term {
        let (address, always) = (terms.function("probe", &[], 8 * terms.byte_bits()), terms.constant(1, 1));
        self.read(terms, space, always, address)
    }
}
