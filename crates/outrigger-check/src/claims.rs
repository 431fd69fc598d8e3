//! What an artifact says of its private conventions. None of it is believed: callers and callees are both held to it.

use serde::{Deserialize, Serialize};

/// Wasmtime refuses a section that it does not know, unless it is named as debug information is.
pub const SECTION: &str = ".debug_outrigger";

/// The section is this byte, and then `Claims` as postcard writes it.
const VERSION: u8 = 1;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Claims {
    /// Any other has Wasmtime's convention.
    pub functions: Vec<Function>,
    pub tables: Vec<Table>,
    /// Whether the trampolines of `memory.copy` and `memory.fill` do short ranges themselves.
    pub has_short_ranges: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    /// In the text section.
    pub start: u32,
    /// From its start, if that is a public entry.
    pub private_entry: Option<u32>,
    /// That of its module's first memory.
    pub is_given_base: bool,
    /// The bytes of stack that its callers have checked for it.
    pub stack_allowance: u32,
    /// The general-purpose registers that it may change, by number. `None` for those that any call may.
    pub clobbers: Option<u32>,
}

/// A copy of a constant table, in the text section.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub address: u32,
    pub entries: u32,
}

impl Claims {
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_allocvec(&(VERSION, self)).expect("it has only numbers")
    }

    /// An artifact without the section claims nothing.
    pub fn from_bytes(section: &[u8]) -> Option<Self> {
        match section {
            [] => Some(Self::default()),
            [VERSION, rest @ ..] => {
                postcard::take_from_bytes(rest).ok().filter(|read| read.1.is_empty()).map(|read| read.0)
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Artifacts outlive the release that made them.
    #[test]
    fn version_1_is_read() {
        let stored = [1, 1, 0x80, 0x01, 1, 11, 1, 0xc0, 0x01, 1, 5, 1, 0x80, 0x20, 8, 1];
        let function = Function {
            start: 128,
            private_entry: Some(11),
            is_given_base: true,
            stack_allowance: 192,
            clobbers: Some(5),
        };
        let tables = vec![Table { address: 4096, entries: 8 }];
        assert_eq!(
            Claims::from_bytes(&stored),
            Some(Claims { functions: vec![function], tables, has_short_ranges: true })
        );
        assert_eq!(Claims::from_bytes(&stored[..stored.len() - 1]), None);
        assert_eq!(Claims::from_bytes(&[&[2], &stored[1..]].concat()), None);
    }
}
