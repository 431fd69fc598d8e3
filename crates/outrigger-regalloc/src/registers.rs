//! Registers as small numbers, and sets of them as masks.

use regalloc2::{PReg, PRegSet, RegClass};

use crate::api::{Declined, Machine};

/// Integer registers are 0 to 31, and float registers 32 to 63.
pub(crate) type Reg = u8;
pub(crate) type Mask = u64;

pub(crate) const COUNT: usize = 64;
pub(crate) const NO_REG: Reg = Reg::MAX;

pub(crate) fn number(register: PReg) -> Reg {
    (register.class() as u8 & 1) << 5 | register.hw_enc() as u8 & 31
}

pub(crate) fn physical(register: Reg) -> PReg {
    PReg::new(usize::from(register & 31), if register < 32 { RegClass::Int } else { RegClass::Float })
}

/// `NO_REG` gives the empty set.
pub(crate) fn bit(register: Reg) -> Mask {
    1u64.checked_shl(register.into()).unwrap_or(0)
}

pub(crate) fn lowest(mask: Mask) -> Reg {
    mask.trailing_zeros() as Reg
}

pub(crate) fn members(mut mask: Mask) -> impl Iterator<Item = Reg> {
    std::iter::from_fn(move || {
        let next = (mask != 0).then(|| lowest(mask));
        mask &= mask.wrapping_sub(1);
        next
    })
}

/// `candidates`, cut down by each of `preferences` in turn that leaves some.
pub(crate) fn narrow<const N: usize>(candidates: Mask, preferences: [Mask; N]) -> Mask {
    preferences
        .into_iter()
        .fold(candidates, |left, preferred| if left & preferred != 0 { left & preferred } else { left })
}

pub(crate) fn mask_of(set: PRegSet) -> Mask {
    set.into_iter().filter(|&register| is_numbered(register)).fold(0, |mask, register| mask | bit(number(register)))
}

fn is_numbered(register: PReg) -> bool {
    register.class() != RegClass::Vector && register.hw_enc() < 32
}

pub(crate) struct Registers {
    pub allocatable: Mask,
    pub callee_saved: Mask,
    pub homes: Mask,
    /// Those that a block without a frame must leave alone.
    pub of_frame: Mask,
}

impl Registers {
    pub(crate) fn new(machine: Machine) -> Result<Self, Declined> {
        let all = PRegSet::from(machine.env);
        if !all.into_iter().all(is_numbered) {
            return Err(Declined::Unsupported("a third class of registers, or more than 32 in one"));
        }
        let callee_saved = mask_of(all & machine.callee_saved);
        Ok(Self {
            allocatable: mask_of(all),
            callee_saved,
            homes: mask_of(machine.homes),
            of_frame: callee_saved | mask_of(machine.frameless.1),
        })
    }

    pub(crate) fn class(&self, is_float: bool) -> Mask {
        self.allocatable & if is_float { !0 << 32 } else { !0 >> 32 }
    }
}
