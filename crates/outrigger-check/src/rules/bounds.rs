//! An access to a memory, a table, the GC heap or a segment stays inside it, or is sure to fault and be caught.

use super::Rules;
use crate::artifact::{Region, RegionKind, is_early_release};
use crate::code::{Access, BlockId, Call, Generations, Node, Value};
use crate::facts::{Kind, Linear, Prover};
use crate::machine::{Arithmetic, Operator};
use crate::report::{Checked, Problem, broken, require, undecided};

/// The runtime takes a fault for a trap if it is in these, which are those of a null function reference.
pub(super) const NEAR_NULL_BYTES: i64 = 32;

/// No system maps these. A fault there ends the process, as any does that comes of a corrupt GC heap.
const NULL_PAGE_BYTES: i64 = 4096;

/// How many guards, within each other, a pointer may pass through.
const MAX_GUARDS: usize = 4;

/// Some bytes that are touched.
pub(super) struct Span {
    block: BlockId,
    pointer: Value,
    offset: i32,
    size: Size,
    is_written: bool,
    generations: Generations,
}

#[derive(Clone, Copy)]
enum Size {
    /// By the instruction at `address`.
    Fixed { bytes: u8, address: u32 },
    /// By the runtime, where a fault would end the process.
    Variable(Value),
}

impl Span {
    pub(super) fn of(&Access { address, block, base, offset, bytes, stored, generations }: &Access) -> Self {
        Self {
            block,
            pointer: base,
            offset,
            size: Size::Fixed { bytes, address },
            is_written: stored.is_some(),
            generations,
        }
    }

    pub(super) fn for_runtime(call: &Call, pointer: Value, bytes: Value, is_written: bool) -> Self {
        Self {
            block: call.block,
            pointer,
            offset: 0,
            size: Size::Variable(bytes),
            is_written,
            generations: call.generations,
        }
    }
}

impl Rules<'_> {
    pub(super) fn check_span(&self, span: &Span) -> Checked {
        let checked = self.check_bytes(span);
        match span.size {
            // A segment that has been dropped has no address.
            Size::Variable(bytes) if checked.is_err() && self.facts.shape(bytes).kind.is_number() => {
                let mut prover = self.prover(span.block);
                if prover.proves_any(&[prover.sums.of(bytes, 64).times(-1)]) { Ok(()) } else { checked }
            }
            _ => checked,
        }
    }

    fn check_bytes(&self, span: &Span) -> Checked {
        let shape = self.facts.shape(span.pointer);
        let Kind::Region { region: id, generation } = shape.kind else {
            return Err(broken(
                "the runtime is given an address that is not known to be in a memory, a table or a segment",
            ));
        };
        let region = self.subject.instance.region(id);
        require(
            generation == span.generations.of(region.generation),
            "the address is from before a call that may have moved what it points into",
        )?;
        let is_writable = match region.kind {
            RegionKind::Data => false,
            RegionKind::Elements(_) => self.subject.function.index.is_none(),
            _ => true,
        };
        require(is_writable || !span.is_written, "the store is to a segment")?;

        let (mut is_reserved, mut may_fault) = (false, false);
        if let Size::Fixed { bytes, address } = span.size {
            let [start, end] = [(shape.range.min, 0), (shape.range.max, bytes)]
                .map(|(own, more)| i128::from(own) + i128::from(span.offset) + i128::from(more));
            let is_always_inside = start >= 0 && end <= (region.min_length * region.scale).into();
            is_reserved = is_always_inside || (start >= 0 && end <= region.reserved_bytes.into());
            // Wasmtime records no trap where only a corrupt GC heap would fault. Such a fault ends the process.
            let is_unrecorded = region.kind == RegionKind::GcHeap && self.subject.artifact.settings.catches_faults();
            may_fault = is_unrecorded || self.may_fault(address);
            if !shape.may_be_null && (is_always_inside || (is_reserved && may_fault)) {
                return Ok(());
            }
        }

        let mut prover = self.prover(span.block);
        prover.set_region(id, generation);
        let is_guarded = self.pass_guards(span, region, may_fault, &mut prover)?;
        let is_inside_if_wrapped = |prover: &mut Prover| {
            let offsets = prover.offsets_from_checks(span.pointer);
            offsets.into_iter().any(|offset| self.is_inside_from(offset, span, region, may_fault, prover))
        };
        if !self.is_inside(span, region, may_fault, &mut prover) && !is_inside_if_wrapped(&mut prover) {
            if is_guarded && self.is_always_null(span) {
                return Ok(());
            }
            return Err(self.why_not_inside(span, region, is_reserved && !may_fault, &prover));
        }
        let upper_end_is_reserved = |bytes: u8| {
            i128::from(shape.range.max) + i128::from(span.offset) + i128::from(bytes) <= region.reserved_bytes.into()
        };
        match span.size {
            Size::Fixed { bytes, .. }
                if region.needs_spectre_guard && !is_guarded && !is_reserved && !upper_end_is_reserved(bytes) =>
            {
                self.check_unguarded(span, region)
            }
            _ => Ok(()),
        }
    }

    /// Shows that each guard on the way to the pointer either keeps it, or gives an address that faults. From then on the
    /// prover assumes the first. Gives whether there was any.
    fn pass_guards(&self, span: &Span, region: &Region, may_fault: bool, prover: &mut Prover) -> Checked<bool> {
        let near_null = if region.kind == RegionKind::GcHeap { NULL_PAGE_BYTES } else { NEAR_NULL_BYTES };
        let (mut pointer, mut distance) = (span.pointer, Some(i64::from(span.offset)));
        for guards in 0..MAX_GUARDS {
            if !self.facts.shape(pointer).may_be_null {
                return Ok(guards > 0);
            }
            let (origin, own_distance) = self.facts.origin(pointer);
            let Some((inner, keeps)) = self.facts.guard(origin) else { break };
            distance = distance.zip(own_distance).and_then(|(a, b)| a.checked_add(b));
            let is_near_null =
                |bytes: u8| distance.is_some_and(|distance| (0..=near_null - i64::from(bytes)).contains(&distance));
            let is_caught = may_fault && matches!(span.size, Size::Fixed { bytes, .. } if is_near_null(bytes));
            require(
                is_caught || prover.proves_kept(origin),
                "a guard may select null, and the access would not be caught",
            )?;
            prover.assume(keeps);
            pointer = inner;
        }
        Err(undecided("the address comes from guards on several paths"))
    }

    /// Whether the last guard never keeps the pointer. Wasmtime leaves such code for an index that is surely too large.
    fn is_always_null(&self, span: &Span) -> bool {
        let guard = self.facts.guard(self.facts.origin(span.pointer).0);
        guard.is_some_and(|(_, keeps)| self.prover(span.block).proves_impossible(keeps))
    }

    pub(super) fn is_inside(&self, span: &Span, region: &Region, may_fault: bool, prover: &mut Prover) -> bool {
        self.is_inside_from(prover.sums.of(span.pointer, 64), span, region, may_fault, prover)
    }

    /// `offset` equals that of the span's pointer modulo 2^64, as the processor's sum does.
    fn is_inside_from(
        &self,
        offset: Linear,
        span: &Span,
        region: &Region,
        may_fault: bool,
        prover: &mut Prover,
    ) -> bool {
        let (facts, start) = (self.facts, offset.plus(span.offset));
        let end = start.clone().and_then(|start| match span.size {
            Size::Fixed { bytes, .. } => start.plus(bytes),
            Size::Variable(bytes) => {
                start.add(1, &prover.sums.of(bytes, 64)).filter(|_| facts.shape(bytes).kind.is_number())
            }
        });
        let Some(end) = end else { return false };
        let [guard, reserved] = if may_fault { [region.guard_bytes, region.reserved_bytes] } else { [0; 2] };
        let limit = Linear::constant(guard).add(region.scale as i64, &Linear::region_length());
        let room = [limit.and_then(|limit| limit.minus(&end)), Linear::constant(reserved).minus(&end)];
        prover.proves_any(&[start]) && prover.proves_any(&room[..1 + usize::from(reserved > 0)])
    }

    fn why_not_inside(&self, span: &Span, region: &Region, lacks_only_record: bool, prover: &Prover) -> Problem {
        let shape = self.facts.shape(span.pointer);
        let offset = i128::from(shape.range.min) + i128::from(span.offset);
        let bytes = if let Size::Fixed { bytes, .. } = span.size { bytes } else { 0 };
        let needs_a_check = region.has_64_bit_indices
            || (1 << 32) + offset + i128::from(bytes) - 1 > region.reserved_bytes.into()
            || shape.may_be_null;
        match (region.kind, span.size) {
            _ if lacks_only_record => broken("the access can fault, and has no trap record"),
            _ if prover.has_given_up => undecided("no proof was found that the access is in bounds"),
            // Cranelift may take a lane out of a vector twice: once to check it, and once to use it.
            _ if needs_a_check && prover.sums.is_from_an_opaque_instruction(span.pointer) => {
                undecided("the index comes from an instruction whose result is not followed")
            }
            (RegionKind::GcHeap, _) if region.reserved_bytes < 1 << 32 => {
                undecided("only the collector knows that a new object is in the GC heap")
            }
            (RegionKind::GcHeap, _) if self.is_difference(span.pointer) => {
                undecided("the way back from an array's end to its element is not followed")
            }
            // Cranelift makes `base - x` of `base + (0 - x)`, and checks `0 - x`.
            (RegionKind::Memory, _) if region.has_64_bit_indices && self.is_difference(span.pointer) => {
                undecided("an index that is subtracted from the base is not followed")
            }
            (_, Size::Variable(_)) => broken("the runtime is given a range that may be out of bounds"),
            (RegionKind::Table | RegionKind::Elements(_), _) => broken("the index may be outside the table"),
            _ => broken("the access may be beyond its bounds and guard pages"),
        }
    }

    /// Whether a pointer, or what it is added to, is less than another by what is no constant.
    fn is_difference(&self, pointer: Value) -> bool {
        let subtracts = |value: Value| {
            let is_subtraction =
                matches!(self.facts.node(value), Node::Binary(Arithmetic { operator: Operator::Subtract, .. }, ..));
            is_subtraction && !self.facts.shape(value).kind.is_number()
        };
        let (mut pointer, _) = self.facts.without_constant(pointer);
        if let Some((unguarded, _)) = self.facts.guard(pointer) {
            (pointer, _) = self.facts.without_constant(unguarded);
        }
        subtracts(pointer)
            || matches!(self.facts.node(pointer), Node::Binary(_, left, right) if subtracts(left) || subtracts(right))
    }

    /// For an access that is in bounds only because of branches.
    fn check_unguarded(&self, span: &Span, region: &Region) -> Checked {
        let mut prover = Prover::new(self.facts, None, span.block);
        if let Kind::Region { region, generation } = self.facts.shape(span.pointer).kind {
            prover.set_region(region, generation);
        }
        if let (Some((lowest, highest)), Size::Fixed { bytes, .. }) =
            (self.facts.speculated_while_descending(span.pointer), span.size)
            && lowest + i128::from(span.offset.min(0)) >= -i128::from(region.guard_bytes_before)
            && highest + i128::from(span.offset) + i128::from(bytes) <= region.reserved_bytes.into()
        {
            return Ok(());
        }
        // Wasmtime guards only where a loop over a table starts, and a constant start needs no guard.
        let start = self.facts.first_in_loop(span.pointer).map(|start| self.facts.shape(start));
        if region.kind == RegionKind::Table
            && start.is_some_and(|start| start.range.max <= region.min_length * region.scale)
        {
            return Ok(());
        }
        // Wasmtime guards neither the stores to a new object, nor the way back from an array's end to an element.
        let is_exempt = region.kind == RegionKind::GcHeap && (span.is_written || region.reserved_bytes >= 1 << 32);
        if is_exempt || self.is_inside(span, region, true, &mut prover) {
            Ok(())
        } else if !is_early_release() {
            Err(broken("the access has no Spectre guard"))
        } else {
            Err(undecided("the access has no Spectre guard, as no bulk operation has in this release"))
        }
    }
}
