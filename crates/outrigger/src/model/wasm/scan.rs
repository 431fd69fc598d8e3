//! Reads a body's instructions once, for all that is asked of them.

use wasmparser::{BrTable, Catch, FunctionBody, Operator, Result, VisitOperator, VisitSimdOperator};

use crate::model::call_graph::{Effects, global_bit};

#[derive(Clone, Copy)]
pub(super) enum Target {
    /// An index among the functions, imports first.
    Function(u32),
    /// A slot of table 0, with this type.
    Table(u32),
    Unknown,
}

#[derive(Clone, Copy)]
pub(super) struct Call {
    /// In the body.
    pub offset: u32,
    pub target: Target,
    pub is_tail: bool,
    /// Whether it is in a straight run of code that ends in a trap or a throw.
    pub is_in_dead_end: bool,
}

#[derive(Default)]
pub(super) struct Scan {
    pub calls: Vec<Call>,
    /// Its own, without those of its callees.
    pub effects: Effects,
    /// Only speed depends on it.
    pub can_return: bool,
    /// Of the straight runs of code that end in a trap or a throw.
    pub dead_end_bytes: u32,
    pub has_loop: bool,
    /// The first global that it sets, if all its control flow and its changes to globals are of the plain kinds.
    pub first_set_global: Option<u32>,
    has_unusual_instruction: bool,
    pub wide_products: u32,
    /// Of table 0.
    pub writes_table: bool,
    pub grows_table: bool,
    offset: u32,
    /// The blocks round this instruction, without the function's own.
    depth: u32,
    /// The last instruction after which control does not go on.
    last_dead_end: Option<u32>,
    previous_offset: u32,
    /// Where the present straight run of code began.
    run_start: u32,
}

impl Scan {
    pub(super) fn of(code: &FunctionBody) -> Result<Self> {
        let (mut this, mut operators, start) = (Self::default(), code.get_operators_reader()?, code.range().start);
        while !operators.eof() {
            (this.previous_offset, this.offset) = (this.offset, (operators.original_position() - start) as u32);
            operators.visit_operator(&mut this)?;
        }
        this.first_set_global.take_if(|_| this.has_unusual_instruction);
        Ok(this)
    }

    #[inline(always)]
    fn add(&mut self, operator: &Operator) {
        use Operator::*;
        match *operator {
            GlobalSet { global_index } => {
                self.first_set_global.get_or_insert(global_index);
                self.effects.changed_globals |= global_bit(global_index);
            }
            Call { function_index } => self.call(Target::Function(function_index), false),
            ReturnCall { function_index } => self.call(Target::Function(function_index), true),
            CallIndirect { type_index, table_index: 0 } => self.call(Target::Table(type_index), false),
            ReturnCallIndirect { type_index, table_index: 0 } => self.call(Target::Table(type_index), true),
            CallIndirect { .. } | CallRef { .. } => self.call(Target::Unknown, false),
            ReturnCallIndirect { .. } | ReturnCallRef { .. } => self.call(Target::Unknown, true),
            Suspend { .. } | Resume { .. } | ResumeThrow { .. } | ResumeThrowRef { .. } | Switch { .. } => {
                self.call(Target::Unknown, false);
                self.has_unusual_instruction = true;
            }

            Throw { .. } | ThrowRef | Rethrow { .. } => {
                self.effects.can_throw = true;
                self.dead_end();
            }
            Unreachable => self.dead_end(),
            Return => self.can_return = true,
            Br { relative_depth } | BrIf { relative_depth } => self.branch(relative_depth),
            BrOnNull { relative_depth }
            | BrOnNonNull { relative_depth }
            | BrOnCast { relative_depth, .. }
            | BrOnCastFail { relative_depth, .. }
            | BrOnCastDescEq { relative_depth, .. }
            | BrOnCastDescEqFail { relative_depth, .. } => {
                self.branch(relative_depth);
                self.has_unusual_instruction = true;
            }
            Try { .. } => {
                self.enter_handlers(&[]);
                self.has_unusual_instruction = true;
            }
            BrTable { ref targets } => self.branch_table(targets),
            Block { .. } => self.depth += 1,
            If { .. } => (self.run_start, self.depth) = (self.offset, self.depth + 1),
            Else => self.run_start = self.offset,
            Loop { .. } => (self.has_loop, self.depth) = (true, self.depth + 1),
            TryTable { ref try_table } => self.enter_handlers(&try_table.catches),
            End | Delegate { .. } => self.end(),

            GlobalAtomicSet { global_index, .. }
            | GlobalAtomicRmwAdd { global_index, .. }
            | GlobalAtomicRmwSub { global_index, .. }
            | GlobalAtomicRmwAnd { global_index, .. }
            | GlobalAtomicRmwOr { global_index, .. }
            | GlobalAtomicRmwXor { global_index, .. }
            | GlobalAtomicRmwXchg { global_index, .. }
            | GlobalAtomicRmwCmpxchg { global_index, .. } => {
                self.effects.changed_globals |= global_bit(global_index);
                self.has_unusual_instruction = true;
            }

            TableSet { table: 0 } | TableFill { table: 0 } | TableInit { table: 0, .. } => self.writes_table = true,
            TableCopy { dst_table: 0, .. } | TableAtomicSet { .. } => self.writes_table = true,
            TableAtomicRmwXchg { .. } | TableAtomicRmwCmpxchg { .. } => self.writes_table = true,
            TableGrow { table: 0 } => self.grows_table = true,
            MemoryGrow { .. } => (self.effects.writes_memory, self.effects.grows_memory) = (true, true),
            I64Mul => self.wide_products += 1,
            _ => {}
        }
    }

    fn call(&mut self, target: Target, is_tail: bool) {
        self.can_return |= is_tail;
        self.calls.push(Call { offset: self.offset, target, is_tail, is_in_dead_end: false });
    }

    fn dead_end(&mut self) {
        for call in self.calls.iter_mut().rev().take_while(|call| call.offset >= self.run_start) {
            call.is_in_dead_end = true;
        }
        self.dead_end_bytes += self.offset - std::mem::replace(&mut self.run_start, self.offset);
        self.last_dead_end = Some(self.offset);
    }

    fn branch(&mut self, relative_depth: u32) {
        self.run_start = self.offset;
        self.can_return |= relative_depth == self.depth;
    }

    fn branch_table(&mut self, table: &BrTable) {
        for target in table.targets().map_while(Result::ok).chain([table.default()]) {
            self.branch(target);
        }
    }

    fn enter_handlers(&mut self, catches: &[Catch]) {
        for &catch in catches {
            let (Catch::One { label, .. }
            | Catch::OneRef { label, .. }
            | Catch::All { label }
            | Catch::AllRef { label }) = catch;
            self.branch(label);
        }
        // A callee that throws has not put back what it had changed.
        self.effects.changed_globals = !0;
        self.depth += 1;
    }

    fn end(&mut self) {
        self.run_start = self.offset;
        match self.depth.checked_sub(1) {
            Some(outer) => self.depth = outer,
            None => self.can_return |= self.last_dead_end != Some(self.previous_offset),
        }
    }
}

/// By the names that wasmparser gives an instruction and its proposal. Any of a proposal that is not listed may.
const fn may_write_memory(proposal: &str, visit: &str) -> bool {
    match proposal.as_bytes() {
        b"mvp" | b"simd" => has_store(visit.as_bytes()),
        b"sign_extension" | b"saturating_float_to_int" | b"relaxed_simd" | b"wide_arithmetic" | b"tail_call" => false,
        _ => true,
    }
}

const fn has_store(mut name: &[u8]) -> bool {
    while let [_, rest @ ..] = name {
        if let [b's', b't', b'o', b'r', b'e', ..] = name {
            return true;
        }
        name = rest;
    }
    false
}

// A visitor reads a body in half the time that an iterator over its operators takes.
macro_rules! add_each {
    ($(@$proposal:ident $name:ident $({ $($field:ident: $ty:ty),* })? => $visit:ident $arity:tt)*) => {
        $(fn $visit(&mut self $($(, $field: $ty)*)?) {
            self.effects.writes_memory |= const { may_write_memory(stringify!($proposal), stringify!($visit)) };
            self.add(&Operator::$name $({ $($field),* })?)
        })*
    };
}

impl<'a> VisitOperator<'a> for Scan {
    type Output = ();

    fn simd_visitor(&mut self) -> Option<&mut dyn VisitSimdOperator<'a, Output = ()>> {
        Some(self)
    }

    wasmparser::for_each_visit_operator!(add_each);
}

impl VisitSimdOperator<'_> for Scan {
    wasmparser::for_each_visit_simd_operator!(add_each);
}
