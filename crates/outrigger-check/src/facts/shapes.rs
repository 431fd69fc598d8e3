//! What each value is: a number in a range, or a pointer to something of the runtime's. No branch is trusted for this.

use super::Facts;
use super::loops::SPECULATED_TURNS;
use super::ranges::{Range, all_ones};
use crate::artifact::{Builtin, Content, Field, FuncField, FuncType, RegionId, RegionKind, Structure, TypeId};
use crate::code::{Access, BlockId, Called, JUNK, Node, Value};
use crate::machine::{Arithmetic, Comparison, Condition, Operator, Role, mask};
use crate::report::Checked;

/// After this many rounds, a range that still grows round a loop is given up.
const ROUNDS_BEFORE_WIDENING: u32 = 2;

/// Whose reference a field is of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Owner {
    Value(Value),
    Function(u32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// No path has come to it yet.
    Unreached,
    Number,
    /// A number that is at most the region's length, for as long as `generation` lasts.
    Length {
        region: RegionId,
        generation: Value,
    },
    /// A number that is at least `room` below the region's length, for good. A clamp or a subtraction gives it.
    Index {
        region: RegionId,
        room: u32,
    },
    // For these five, the range is that of an offset.
    Region {
        region: RegionId,
        generation: Value,
    },
    Structure(Structure),
    Frame,
    Code,
    StackLimit,
    FuncRef(FuncType),
    /// A function reference with its tag, as a table holds it.
    TableEntry(RegionId),
    /// One that has been given its tag, to be stored there.
    Tagged(FuncType),
    FuncField(Owner, FuncField),
    TypeId(TypeId),
    OtherContext,
    Thread,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Shape {
    pub kind: Kind,
    pub range: Range,
    /// For a pointer into a region, whether it may instead be an offset from null, which a guard has selected.
    pub may_be_null: bool,
}

impl Kind {
    pub(crate) fn is_number(self) -> bool {
        matches!(self, Self::Number | Self::Length { .. } | Self::Index { .. })
    }

    fn has_offset(self) -> bool {
        matches!(self, Self::Region { .. } | Self::Structure(_) | Self::Frame | Self::Code | Self::StackLimit)
    }
}

impl Shape {
    const UNREACHED: Self = Self::new(Kind::Unreached, Range::ANY);
    const ANY: Self = Self::number(Range::ANY);

    const fn new(kind: Kind, range: Range) -> Self {
        Self { kind, range, may_be_null: false }
    }

    const fn number(range: Range) -> Self {
        Self::new(Kind::Number, range)
    }

    const fn pointer(kind: Kind) -> Self {
        Self::new(kind, Range::exactly(0))
    }

    fn reference(ty: FuncType, may_be_null: bool) -> Self {
        Self { may_be_null, ..Self::pointer(Kind::FuncRef(ty)) }
    }

    /// The range of its bits, whatever it is.
    pub(crate) fn as_number(&self) -> Range {
        match self.kind {
            kind if kind.is_number() => self.range,
            Kind::TypeId(_) | Kind::FuncField(_, FuncField::Type) => self.range,
            _ => Range::ANY,
        }
    }

    pub(crate) fn is_null(&self) -> bool {
        self.as_number().max == 0
    }
}

impl Facts<'_> {
    pub(super) fn find_shapes(&mut self) -> Checked {
        let nodes = &self.code.ssa.nodes;
        self.shapes = vec![Shape::UNREACHED; nodes.len()];
        let stepping = self.stepping_pointers();
        // The round in which each last changed. A loop's phi reads values of the round before.
        let (mut changed, mut start) = (vec![0; nodes.len()], 0);
        for round in 1.. {
            self.subject.budget.spend(nodes.len() - start + self.code.ssa.phi_operands.len() / 4)?;
            let (mut first_loop, mut has_changed) = (None, false);
            for value in start..nodes.len() {
                let shape = match nodes[value] {
                    Node::Phi { block, first } => {
                        if first_loop.is_none() && self.is_header(block) {
                            first_loop = Some(value);
                        }
                        let shape = self.of_phi(value as Value, (block, first), stepping.get(&(value as Value)), round);
                        has_changed |= shape != self.shapes[value];
                        shape
                    }
                    node if round == 1 || self.has_input(node, |input| changed[input as usize] == round) => {
                        self.of_node(node)
                    }
                    _ => continue,
                };
                if std::mem::replace(&mut self.shapes[value], shape) != shape {
                    changed[value] = round;
                }
            }
            match first_loop {
                Some(first) if has_changed => start = first,
                _ => break,
            }
        }
        Ok(())
    }

    fn has_input(&self, node: Node, test: impl Fn(Value) -> bool) -> bool {
        match node {
            Node::Binary(_, left, right) => test(left) || test(right),
            Node::Select { then, otherwise, .. } => {
                test(then) || test(otherwise) || self.clamp(node).is_some_and(|clamp| test(clamp.length))
            }
            Node::Extend { from, .. } => test(from),
            Node::Load(access) => test(self.code.ssa.accesses[access as usize].base),
            Node::Returned { call, .. } => self.code.ssa.calls[call as usize].arguments.into_iter().any(test),
            _ => false,
        }
    }

    fn of_phi(&self, phi: Value, (block, first): (BlockId, u32), stepping: Option<&(u64, i64)>, round: u32) -> Shape {
        let (old, incoming) = (*self.shape(phi), self.code.incoming(block, first));
        let join_all = |from: Shape, operands: &mut dyn Iterator<Item = (BlockId, Value)>| {
            let (mut all, mut previous) = (from, None);
            for (_, operand) in operands {
                if previous.replace(operand) != Some(operand) && all != Shape::ANY {
                    all = self.join(all, *self.shape(operand));
                }
            }
            all
        };
        if let Some(&(step, access_end)) = stepping {
            let start = join_all(
                Shape::UNREACHED,
                &mut incoming.clone().filter(|own| !self.code.dominators.dominates(block, own.0)),
            );
            if let Some(range) = self.range_while_stepping(start, step, access_end) {
                return self.join(old, Shape { range, ..start });
            }
        }
        let mut new = join_all(old, &mut incoming.clone());
        if new.kind == Kind::Number
            && !self.is_header(block)
            && let Some(pointer) = self.across_generations(block, first)
        {
            return pointer;
        }
        if round > ROUNDS_BEFORE_WIDENING
            && new.range != old.range
            && old.kind != Kind::Unreached
            && self.is_header(block)
        {
            // Wasm's indices have 32 bits, and a table's index may be known to have few.
            let ones = all_ones(new.range.max);
            let max = match round - ROUNDS_BEFORE_WIDENING {
                _ if new.range.max == old.range.max => old.range.max,
                1 if ones < 0x100 => ones,
                _ if new.kind.is_number() && ones <= u32::MAX.into() => u32::MAX.into(),
                _ => u64::MAX,
            };
            new.range = Range { min: if new.range.min == old.range.min { old.range.min } else { 0 }, max, ..new.range };
        }
        new
    }

    /// The reference that a value is, if it is one or is null.
    pub(crate) fn as_reference(&self, shape: &Shape) -> Option<(FuncType, bool)> {
        let instance = self.subject.instance;
        match shape.kind {
            Kind::FuncRef(ty) => Some((ty, shape.may_be_null)),
            Kind::Structure(Structure::Context) => {
                let function = instance.references.get(&u32::try_from(shape.range.constant()?).ok()?)?;
                Some((FuncType::Concrete(instance.functions[*function as usize].ty), false))
            }
            _ => shape.is_null().then_some((FuncType::Nothing, true)),
        }
    }

    fn join(&self, a: Shape, b: Shape) -> Shape {
        match (a.kind, b.kind) {
            _ if a == b => a,
            (Kind::Unreached, _) => b,
            (_, Kind::Unreached) => a,
            (Kind::Number, Kind::Number) => Shape::number(a.range.join(b.range)),
            (Kind::Index { region, room }, Kind::Index { region: other, room: other_room }) if region == other => {
                Shape::new(Kind::Index { region, room: room.min(other_room) }, a.range.join(b.range))
            }
            (Kind::Region { .. }, _) if b.is_null() => Shape { may_be_null: true, ..a },
            (_, Kind::Region { .. }) if a.is_null() => Shape { may_be_null: true, ..b },
            _ => match (self.as_reference(&a), self.as_reference(&b)) {
                (Some(a), Some(b)) => Shape::reference(self.subject.artifact.types.join(a.0, b.0), a.1 || b.1),
                _ if a.kind == b.kind => {
                    Shape { kind: a.kind, range: a.range.join(b.range), may_be_null: a.may_be_null || b.may_be_null }
                }
                _ => Shape::number(a.as_number().join(b.as_number())),
            },
        }
    }

    fn of_node(&self, node: Node) -> Shape {
        match node {
            Node::Unknown { bits } => Shape::number(Range::of_bits(bits)),
            Node::Constant(value) => Shape::number(Range::exactly(value)),
            Node::Frame(offset) => Shape::new(Kind::Frame, Range::exactly(i64::from(offset) as u64)),
            Node::Code(address) => Shape::new(Kind::Code, Range::exactly(address as u64)),
            Node::Entry(Role::Context) => Shape::pointer(Kind::Structure(Structure::Context)),
            Node::Entry(Role::Base(region)) => Shape::pointer(Kind::Region { region, generation: JUNK }),
            Node::Entry(Role::Length(region)) => self.of_length(region, JUNK),
            Node::Entry(Role::Narrow) => Shape::number(Range::of_bits(32)),
            Node::Entry(Role::ResultArea) => Shape::pointer(Kind::Structure(Structure::Results)),
            Node::Entry(Role::Reference(ty)) => Shape::reference(ty, true),
            Node::Binary(Arithmetic { operator: Operator::Xor, .. }, left, right) if left == right => {
                Shape::number(Range::exactly(0))
            }
            Node::Binary(arithmetic, left, right) => self.of_binary(arithmetic, *self.shape(left), *self.shape(right)),
            Node::Extend { from, bits, is_signed } => {
                let (from, room) = (*self.shape(from), Range::of_bits(bits - u8::from(is_signed)));
                let low = from.as_number().low_bits(bits);
                match from.as_number().max {
                    max if max <= room.max => from,
                    _ if low.max <= room.max => Shape::number(low),
                    _ => Shape::ANY,
                }
            }
            Node::Test { .. } => Shape::number(Range::of_bits(1)),
            Node::Select { condition, then, otherwise } => {
                let either =
                    self.join(self.if_chosen(then, condition, true), self.if_chosen(otherwise, condition, false));
                Shape {
                    kind: self.kind_of_clamp(node).filter(|_| either.kind.is_number()).unwrap_or(either.kind),
                    ..either
                }
            }
            Node::Load(access) => self.of_load(&self.code.ssa.accesses[access as usize]),
            Node::Returned { call, register } => self.of_result(call, register).unwrap_or(Shape::ANY),
            _ => Shape::ANY,
        }
    }

    /// A number that is chosen only when it is below a constant, as in a clamp.
    fn if_chosen(&self, choice: Value, condition: Value, is_set: bool) -> Shape {
        let mut shape = *self.shape(choice);
        if let Node::Test { flags, condition: Condition::Below, holds } = self.node(condition)
            && let Node::Flags { comparison: Comparison::Subtract, bits, left, right } = self.node(flags)
            && let Some(limit @ 1..) = self.code.ssa.constant(right).map(|limit| limit & mask(bits))
            && (left, holds, shape.kind) == (choice, is_set, Kind::Number)
            && shape.range.max <= mask(bits)
        {
            shape.range =
                Range { min: shape.range.min.min(limit - 1), max: shape.range.max.min(limit - 1), ..shape.range };
        }
        shape
    }

    fn of_binary(&self, arithmetic: Arithmetic, left: Shape, right: Shape) -> Shape {
        let moved = |pointer: Shape, by: Shape| Shape {
            range: Range::apply(arithmetic, pointer.range, by.as_number()),
            ..pointer
        };
        match (left.kind, arithmetic.operator, right.kind) {
            (Kind::Number, _, Kind::Number) => {}
            _ if arithmetic.bits != 64 => {}
            (pointer, Operator::Add | Operator::Subtract, by) if pointer.has_offset() && by.is_number() => {
                return moved(left, right);
            }
            (by, Operator::Add, pointer) if pointer.has_offset() && by.is_number() => return moved(right, left),
            _ if let Some(kind) = Self::kind_of_limit(arithmetic.operator, left, right) => {
                return Shape::new(kind, Range::apply(arithmetic, left.range, right.range));
            }
            (_, Operator::Or, _) if right.as_number().constant() == Some(1) && left.kind != Kind::Number => {
                if let Some((ty, may_be_null)) = self.as_reference(&left) {
                    return Shape { may_be_null, ..Shape::new(Kind::Tagged(ty), Range::ANY) };
                }
            }
            // A reference is aligned.
            (_, Operator::And, _) if right.as_number().constant() == Some(!1) && self.as_reference(&left).is_some() => {
                return left;
            }
            (Kind::Tagged(ty), Operator::And, _) if right.as_number().constant() == Some(!1) => {
                return Shape::reference(ty, left.may_be_null);
            }
            (Kind::TableEntry(table), Operator::And, _) if right.as_number().constant() == Some(!1) => {
                return self.of_element(table);
            }
            (_, Operator::And, Kind::TableEntry(table)) if left.as_number().constant() == Some(!1) => {
                return self.of_element(table);
            }
            _ => {}
        }
        Shape::number(Range::apply(arithmetic, left.as_number(), right.as_number()))
    }

    /// For a length less a constant. That is the limit of a bounds check, and may reach it through phis.
    fn kind_of_limit(operator: Operator, left: Shape, right: Shape) -> Option<Kind> {
        let (length, room) = match (left.kind, operator, right.kind) {
            (_, Operator::Subtract, Kind::Number) => (left, right.range.constant()?),
            (_, Operator::Add, Kind::Number) => (left, right.range.constant()?.wrapping_neg()),
            (Kind::Number, Operator::Add, _) => (right, left.range.constant()?.wrapping_neg()),
            _ => return None,
        };
        let Kind::Length { region, generation: JUNK } = length.kind else { return None };
        (room <= length.range.min).then_some(Kind::Index { region, room: room.try_into().ok()? })
    }

    fn of_element(&self, region: RegionId) -> Shape {
        self.subject
            .instance
            .region(region)
            .references
            .map_or(Shape::ANY, |own| Shape::reference(own.ty, own.may_be_null))
    }

    /// The field that has all of an access's bytes, and whether it has no others.
    pub(crate) fn field(&self, access: &Access) -> Option<(Field, bool)> {
        let base = self.shape(access.base);
        let Kind::Structure(structure) = base.kind else { return None };
        let offset = u32::try_from(base.range.constant()?.wrapping_add_signed(access.offset.into())).ok()?;
        let field = match structure {
            Structure::TypeIds if offset as usize / 4 < self.subject.artifact.types.count() => {
                Field::type_id(offset / 4)
            }
            Structure::Results => Field::results(self.subject.own_signature().ok()?.result_area?.1),
            _ => self.subject.instance.field(structure, offset)?,
        };
        let end = u64::from(offset) + u64::from(access.bytes);
        (end <= u64::from(field.offset) + u64::from(field.bytes)).then_some((field, field.bytes == access.bytes.into()))
    }

    pub(crate) fn reference_field(access: &Access) -> Option<FuncField> {
        let is_read = |&(_, offset, bytes): &(_, u32, u32)| {
            i64::from(offset) == access.offset.into() && bytes == access.bytes.into()
        };
        FuncField::all().into_iter().find(is_read).map(|(field, ..)| field)
    }

    fn constant_in_code(&self, access: &Access) -> Option<u64> {
        let base = self.shape(access.base).range.constant()?;
        self.subject.artifact.constant_at(i128::from(base) + i128::from(access.offset), access.bytes)
    }

    fn of_load(&self, access: &Access) -> Shape {
        let (instance, any) = (self.subject.instance, Range::of_bits(8 * access.bytes.min(8)));
        let kind = match self.shape(access.base).kind {
            Kind::Region { region, .. } => match instance.region(region).references {
                Some(references) if access.bytes == 8 && references.are_tagged => Kind::TableEntry(region),
                Some(_) if access.bytes == 8 => return self.of_element(region),
                _ => Kind::Number,
            },
            Kind::Code => return Shape::number(self.constant_in_code(access).map_or(any, Range::exactly)),
            Kind::FuncRef(_) => Self::reference_field(access)
                .map_or(Kind::Number, |field| Kind::FuncField(Owner::Value(access.base), field)),
            _ => match self.field(access).map(|(field, is_whole)| (field.content, is_whole)) {
                Some((Content::Pointer(structure), true)) => return Shape::pointer(Kind::Structure(structure)),
                Some((Content::StackLimit, true)) => return Shape::pointer(Kind::StackLimit),
                Some((Content::FuncRef(ty), true)) => return Shape::reference(ty, true),
                Some((Content::Base(region), true)) => {
                    let generation = access.generations.of(instance.region(region).generation);
                    return Shape::pointer(Kind::Region { region, generation });
                }
                Some((Content::Length(region), true)) => {
                    let length = self.of_length(region, JUNK);
                    // A field of 32 bits may be a mere lower bound of the length.
                    return if access.bytes == 8 { length } else { Shape { range: any, ..length } };
                }
                Some((Content::Function(index, field), true)) => Kind::FuncField(Owner::Function(index), field),
                Some((Content::TypeId(ty), true)) => Kind::TypeId(ty),
                Some((Content::OtherContext, true)) => Kind::OtherContext,
                Some((Content::Thread, true)) => Kind::Thread,
                _ => Kind::Number,
            },
        };
        Shape::new(kind, any)
    }

    fn of_length(&self, region: RegionId, generation: Value) -> Shape {
        let own = self.subject.instance.region(region);
        Shape::new(Kind::Length { region, generation }, Range { min: own.min_length, max: own.max_length, zeros: 0 })
    }

    fn of_result(&self, call: u32, register: u8) -> Option<Shape> {
        let (call, instance) = (&self.code.ssa.calls[call as usize], self.subject.instance);
        let site = &self.code.frames.calls[call.site as usize];
        let Called::Builtin(builtin) = site.called else {
            return Some(Shape::reference(site.signature?.results.iter().find(|result| result.0 == register)?.1, true));
        };
        // An index is into the instance whose context is passed.
        let arguments = self.builtin_arguments(call);
        let index = |position: usize| self.shape(arguments[position]).as_number().low_bits(32).constant();
        if !self.is_own_context(arguments[0]) {
            return None;
        }
        Some(match builtin {
            Builtin::TableEntry => self.of_element(instance.table(index(1)?)?),
            Builtin::RefFunc => {
                Shape::reference(FuncType::Concrete(instance.functions.get(index(1)? as usize)?.ty), false)
            }
            Builtin::InternedFuncRef => {
                let ty = index(2)? as TypeId;
                Shape::reference(if ty == TypeId::MAX { FuncType::Any } else { FuncType::Concrete(ty) }, true)
            }
            Builtin::ElementsBase | Builtin::ElementsLength => {
                let region = instance.elements(index(1)?)?;
                let generation = call.generations.of(instance.region(region).generation);
                if builtin == Builtin::ElementsBase {
                    Shape::pointer(Kind::Region { region, generation })
                } else {
                    self.of_length(region, generation)
                }
            }
            _ => return None,
        })
    }

    pub(crate) fn builtin_arguments(&self, call: &crate::code::Call) -> [Value; 4] {
        let registers = self.subject.artifact.settings.target.convention().arguments;
        std::array::from_fn(|position| call.arguments[usize::from(registers[position])])
    }

    pub(crate) fn is_fixed_base(&self, value: Value) -> bool {
        let base = self.subject.instance.fixed_memory().map(|region| Kind::Region { region, generation: JUNK });
        base.is_some_and(|base| *self.shape(value) == Shape::pointer(base))
    }

    pub(crate) fn is_narrow(&self, value: Value) -> bool {
        self.shape(value).as_number().max <= mask(32)
    }

    pub(crate) fn is_own_context(&self, value: Value) -> bool {
        *self.shape(value) == Shape::pointer(Kind::Structure(Structure::Context))
    }

    /// A pointer that makes an access in each turn faults at the end of its memory, before it can step over the guard
    /// pages. Speculation does not stop at a fault, so the step must be small enough for that to end first.
    fn range_while_stepping(&self, start: Shape, step: u64, access_end: i64) -> Option<Range> {
        let Kind::Region { region, .. } = start.kind else { return None };
        let region = self.subject.instance.region(region);
        let has_guard_pages = matches!(region.kind, RegionKind::Memory | RegionKind::GcHeap);
        let is_caught = has_guard_pages && !start.may_be_null && step <= region.guard_bytes / SPECULATED_TURNS;
        let last = region.max_length.saturating_add_signed(-access_end) + step;
        is_caught.then_some(Range {
            max: start.range.max.max(last),
            zeros: start.range.zeros.min(step.trailing_zeros() as u8),
            ..start.range
        })
    }
}
