//! Finds the virtual registers whose upper 32 bits are zero, so that extending them takes no instruction.
//!
//! ```text
//! loop:  mov eax, edx                 entry: mov edx, edx
//!        mov ecx, [r12 + rax]         loop:  mov ecx, [r12 + rdx]
//!        add edx, 4                          add edx, 4
//! ```
//!
//! Safe because: it goes by the machine instruction that writes a register, and not by how CLIF is expected to be
//! lowered. Copies, spills and reloads move all 64 bits.

/// An argument or a call's result is extended where it arrives if that saves an extension that runs this often beside it.
const MIN_SAVING: f32 = 0.5;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Upper {
    #[default]
    Unknown,
    Zero,
    /// A phi: zero if all of its operands are.
    Joined,
    /// It holds 32 bits, and could be extended just after its definition, which runs this often.
    Extendable(f32),
}

/// Leaves every register `Zero` or `Unknown`, and gives those that must be extended where they are defined.
///
/// `copies` are each phi's operand with the phi. `extensions` are the register that each reads, with how often it runs.
pub fn solve(
    uppers: &mut [Upper],
    mut copies: Vec<(u32, u32)>,
    extensions: impl Iterator<Item = (u32, f32)>,
) -> Vec<u32> {
    let mut savings = vec![0.0f32; uppers.len()];
    for (source, frequency) in extensions {
        savings[source as usize] += frequency;
    }
    // Only speed depends on this, so two sweeps will do.
    for &(operand, phi) in copies.iter().rev().chain(copies.iter().rev()) {
        savings[operand as usize] = savings[operand as usize].max(savings[phi as usize]);
    }
    let mut extended = Vec::new();
    for ((upper, saving), register) in uppers.iter_mut().zip(savings).zip(0..) {
        match *upper {
            Upper::Extendable(frequency) if saving >= MIN_SAVING * frequency => extended.push(register),
            Upper::Extendable(_) => *upper = Upper::Unknown,
            _ => {}
        }
    }
    copies.retain(|&(operand, _)| matches!(uppers[operand as usize], Upper::Unknown | Upper::Joined));
    copies.sort_unstable();
    let mut pending: Vec<u32> =
        copies.iter().filter(|copy| uppers[copy.0 as usize] == Upper::Unknown).map(|copy| copy.1).collect();
    while let Some(phi) = pending.pop() {
        if std::mem::take(&mut uppers[phi as usize]) == Upper::Joined {
            let later = &copies[copies.partition_point(|copy| copy.0 < phi)..];
            pending.extend(later.iter().take_while(|copy| copy.0 == phi).map(|copy| copy.1));
        }
    }
    for upper in uppers.iter_mut().filter(|upper| **upper != Upper::Unknown) {
        *upper = Upper::Zero;
    }
    extended
}

#[cfg(test)]
mod tests {
    use super::Upper::*;
    use super::*;

    #[test]
    fn one_unknown_operand_spoils_every_phi_that_it_reaches() {
        let mut uppers = [Zero, Joined, Joined, Unknown, Joined];
        solve(&mut uppers, vec![(0, 1), (2, 1), (1, 2), (3, 2), (0, 4), (4, 4)], std::iter::empty());
        assert_eq!(uppers, [Zero, Unknown, Unknown, Unknown, Zero]);
    }

    #[test]
    fn an_argument_is_extended_once_for_a_loop_but_not_for_cold_code() {
        let mut uppers = [Extendable(1.0), Joined, Extendable(1.0)];
        assert_eq!(solve(&mut uppers, vec![(0, 1)], [(1, 12.0), (2, 0.01)].into_iter()), [0]);
        assert_eq!(uppers, [Zero, Zero, Unknown]);
    }
}
