//! What each load and store may touch, by where its address comes from.

use super::Rules;
use super::bounds::{NEAR_NULL_BYTES, Span};
use crate::artifact::{Content, FuncField, FuncType, References, RegionKind, Structure};
use crate::code::{Access, BlockId, Node, Value};
use crate::facts::{Facts, Kind};
use crate::machine::{Arithmetic, Operator};
use crate::report::{Checked, broken, require};

/// The component model's record of a call between components takes no more.
const THREAD_BYTES: i64 = 32;

impl Rules<'_> {
    pub(super) fn check_accesses(&mut self) {
        for access in &self.facts.code.ssa.accesses {
            if self.is_unsafe() {
                return;
            }
            let checked = self.check_access(access);
            self.note(checked, access.block, access.address);
        }
        self.check_own_references();
    }

    pub(super) fn may_fault(&self, address: u32) -> bool {
        self.subject.artifact.settings.catches_faults() && self.traps.binary_search(&address).is_ok()
    }

    fn is_to_null(&self, access: &Access) -> bool {
        let end = i128::from(self.facts.shape(access.base).as_number().max)
            + i128::from(access.offset)
            + i128::from(access.bytes);
        access.offset >= 0 && end <= NEAR_NULL_BYTES.into()
    }

    /// Whether every path to a place has made an access that traps.
    pub(super) fn follows_a_fault(&self, block: BlockId, address: u32) -> bool {
        let code = self.facts.code;
        let faults = self.sure_faults.get_or_init(|| {
            let mut faults = foldhash::HashMap::default();
            for access in
                code.ssa.accesses.iter().filter(|access| self.is_to_null(access) && self.may_fault(access.address))
            {
                faults.entry(access.block).or_insert(access.address);
            }
            for &block in &code.dominators.order[1..] {
                if faults.contains_key(&code.dominators.parent(block)) {
                    faults.insert(block, 0);
                }
            }
            faults
        });
        faults.get(&block).is_some_and(|&fault| fault < address)
    }

    fn check_access(&mut self, access: &Access) -> Checked {
        match self.facts.shape(access.base).kind {
            Kind::Region { region, .. } => {
                self.check_span(&Span::of(access))?;
                let region = self.subject.instance.region(region);
                region.references.map_or(Ok(()), |references| self.check_entry(access, references, region.scale))
            }
            Kind::Structure(_) => self.check_field(access),
            Kind::FuncRef(_) => self.check_reference_field(access),
            Kind::Code => self.check_constant(access),
            Kind::Frame => Err(broken("the frame is reached through a pointer that is not followed")),
            _ if self.is_to_null(access) => {
                require(self.may_fault(access.address), "the access is to null, and has no trap record")
            }
            _ => Err(broken("the address is not known to be in anything that the function may touch")),
        }
    }

    pub(super) fn check_constant(&self, access: &Access) -> Checked {
        require(access.stored.is_none(), "the store is to the code")?;
        let range = self.facts.shape(access.base).range;
        let [first, last] = [range.min, range.max].map(|offset| i128::from(offset) + i128::from(access.offset));
        let is_inside = self.subject.artifact.constants(first..last + i128::from(access.bytes)).is_some();
        require(is_inside || self.reads_jump_table(access), "the constant is not in the text section")
    }

    fn check_reference_field(&mut self, access: &Access) -> Checked {
        let (facts, reference) = (self.facts, access.base);
        let is_read = access.stored.is_none() && Facts::reference_field(access).is_some();
        require(is_read, "the access is not a load of a function reference's field")?;
        let earlier = self.dereferenced.get(&reference);
        if earlier.is_some_and(|&earlier| facts.code.dominators.dominates(earlier, access.block)) {
            return Ok(());
        }
        self.dereferenced.insert(reference, access.block);
        let is_handled = !facts.shape(reference).may_be_null || self.may_fault(access.address);
        require(
            is_handled || facts.is_tested_for_null(reference, access.block),
            "the function reference may be null, and the load has no trap record",
        )
    }

    /// Of a table or a segment of function references.
    fn check_entry(&self, access: &Access, references: References, scale: u64) -> Checked {
        let is_aligned = self.facts.shape(access.base).range.zeros >= scale.ilog2() as u8
            && i64::from(access.offset) % scale as i64 == 0;
        require(is_aligned && access.bytes == 8, "the access is not to one whole entry of function references")?;
        let Some(stored) = access.stored else { return Ok(()) };
        let is_tag = |value| references.are_tagged && self.facts.shape(value).as_number().max <= 1;
        let reference = match self.facts.node(stored) {
            _ if is_tag(stored) => return Ok(()),
            Node::Binary(Arithmetic { operator: Operator::Or, bits: 64 }, left, right) if is_tag(right) => left,
            Node::Binary(Arithmetic { operator: Operator::Or, bits: 64 }, left, right) if is_tag(left) => right,
            _ => stored,
        };
        self.require_reference(reference, references.ty, access.block)
    }

    fn check_field(&self, access: &Access) -> Checked {
        let (field, is_whole) = self
            .facts
            .field(access)
            .ok_or(broken("the access is to no field of the runtime's that the function may touch"))?;
        let Some(stored) = access.stored else { return Ok(()) };
        require(
            field.may_be_written(self.subject.function.index.is_none()),
            "the store is to a field that only the runtime may write",
        )?;
        let is_right = match field.content {
            Content::Number => true,
            _ if !is_whole => false,
            Content::FuncRef(ty) => return self.require_reference(stored, ty, access.block),
            Content::Length(region) => {
                self.subject.instance.region(region).kind == RegionKind::Data && self.facts.shape(stored).is_null()
            }
            Content::Thread => match self.facts.node(stored) {
                Node::Frame(offset) => i64::from(offset) + THREAD_BYTES <= 0,
                _ => self.facts.shape(stored).kind == Kind::Thread,
            },
            Content::Function(index, field) => self.is_own_field(stored, index, field),
            _ => false,
        };
        require(is_right, "the store puts a wrong value in a field of the runtime's")
    }

    fn is_own_field(&self, value: Value, function: u32, field: FuncField) -> bool {
        let function = &self.subject.instance.functions[function as usize];
        let is_at = |address: Option<u32>| {
            let shape = self.facts.shape(value);
            shape.kind == Kind::Code && address.is_some_and(|address| shape.range.constant() == Some(address.into()))
        };
        match field {
            FuncField::HostEntry => is_at(function.host_entry),
            FuncField::Code => is_at(function.code),
            FuncField::Type => self.facts.shape(value).kind == Kind::TypeId(function.ty),
            FuncField::Context => self.facts.is_own_context(value),
        }
    }

    /// A function that makes a reference to one of its module's own must fill in all its fields.
    fn check_own_references(&mut self) {
        let (facts, instance) = (self.facts, self.subject.instance);
        if instance.references.is_empty() {
            return;
        }
        let stores = facts.code.ssa.accesses.iter().filter(|access| access.stored.is_some());
        let filled: foldhash::HashSet<(u32, FuncField)> = stores
            .filter_map(|access| {
                if let Content::Function(index, field) = facts.field(access)?.0.content {
                    Some((index, field))
                } else {
                    None
                }
            })
            .collect();
        for value in 0..facts.code.ssa.nodes.len() as Value {
            let shape = facts.shape(value);
            if shape.kind == Kind::Structure(Structure::Context)
                && let Some((FuncType::Concrete(_), _)) = facts.as_reference(shape)
                && let index = instance.references[&(shape.range.min as u32)]
                && instance.functions[index as usize].code.is_some()
            {
                let is_filled = FuncField::all().iter().all(|&(field, ..)| filled.contains(&(index, field)));
                self.note(
                    require(is_filled, "a function reference is made, and not filled in"),
                    0,
                    self.subject.function.start,
                );
            }
        }
    }
}
