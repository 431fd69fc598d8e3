//! Follows the stack pointer and the frame pointer, and turns accesses through them into reads and writes of the frame.
//!
//! It also says what the convention asks of each return, call and handler, as `Op::Require`.

use std::ops::Range;

use foldhash::HashMap;

use super::graph::{BlockId, Exit, Graph};
use super::{Learnt, Subject};
use crate::artifact::{Builtin, Function, Location, Signature, Terms};
use crate::machine::{
    CHECKED, Callee, Convention, Op, Operand, Operator, REGISTER_COUNT, Register, Registers, Role, Target, bit, mask,
    members,
};
use crate::report::{Checked, broken, require, undecided};

/// No thread has so large a stack.
const MAX_FRAME_BYTES: u64 = 1 << 28;

/// After a call, the stack pointer is put back within this many operations.
const LOOKAHEAD: usize = 8;

/// Past this, aarch64's calls may go through veneers between the functions.
const MAX_TEXT_WITHOUT_VENEERS: usize = 1 << 26;

#[derive(Clone, Copy)]
pub(crate) enum Called<'a> {
    Function(&'a Function),
    Builtin(Builtin),
    Indirect(Register),
}

pub(crate) struct CallSite<'a> {
    pub address: u32,
    pub called: Called<'a>,
    /// `None` for a builtin, and for an indirect call that is taken to be plain.
    pub signature: Option<&'a Signature>,
    pub terms: Terms,
    pub is_tail: bool,
    /// Whether it leaves its frame record to its callee, and so must enter that past the code which would make one.
    pub keeps_record: bool,
    /// The arguments that the callee is taken to pop. The area for results follows them.
    pub stack_arguments: Range<i32>,
}

/// The lowest offset that a block touches, or calls from.
#[derive(Clone, Copy)]
pub(crate) struct Depth {
    pub offset: i32,
    pub address: u32,
}

pub(crate) struct Frames<'a> {
    pub calls: Vec<CallSite<'a>>,
    /// By block.
    pub depths: Vec<Option<Depth>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Known {
    Constant(u64),
    Frame(i32),
}

/// What registers are known to hold, from one join to the next.
#[derive(Clone)]
struct Locals {
    values: [Known; REGISTER_COUNT],
    known: Registers,
}

#[derive(Clone, Copy, PartialEq)]
struct Pointers {
    stack: i32,
    frame: Option<i32>,
}

struct Walk<'a, 'b> {
    subject: Subject<'a>,
    learnt: &'b Learnt,
    convention: &'static Convention,
    signature: &'a Signature,
    frames: Frames<'a>,
    ops: Vec<(u32, Op)>,
    locals: Locals,
    pointers: Pointers,
    /// Whether the frame pointer, or what it points to, has changed since that was last required to be right.
    is_record_dirty: bool,
    /// By return address, what a call that has handlers may overwrite.
    overwritten: HashMap<u32, Range<i32>>,
    block: BlockId,
    address: u32,
}

impl Locals {
    fn get(&self, operand: Operand) -> Option<Known> {
        match operand {
            Operand::Immediate(value) => Some(Known::Constant(i64::from(value) as u64)),
            Operand::Register(register) => {
                (self.known & bit(register) != 0).then(|| self.values[usize::from(register)])
            }
        }
    }

    fn set(&mut self, register: Register, value: Option<Known>) {
        self.known &= !bit(register);
        if let Some(value) = value {
            self.known |= bit(register);
            self.values[usize::from(register)] = value;
        }
    }

    fn evaluate(&self, op: &Op) -> Option<Known> {
        use Known::*;
        let moved = |offset: i32, by: u64| {
            let sum = i64::from(offset).checked_add(by as i64)?;
            (sum.unsigned_abs() <= MAX_FRAME_BYTES).then_some(Frame(sum as i32))
        };
        match *op {
            Op::Copy { from, .. } => self.get(from),
            Op::Constant { value, .. } => Some(Constant(value)),
            Op::Extend { from, bits, is_signed, .. } => match self.get(from)? {
                Constant(value) if !is_signed || value & mask(bits) <= mask(bits - 1) => {
                    Some(Constant(value & mask(bits)))
                }
                _ => None,
            },
            Op::Binary { arithmetic, left, right, .. } => {
                match (self.get(left)?, arithmetic.operator, self.get(right)?) {
                    (Constant(left), _, Constant(right)) => Some(Constant(arithmetic.apply(left, right))),
                    _ if arithmetic.bits != 64 => None,
                    (Frame(offset), Operator::Add, Constant(by)) | (Constant(by), Operator::Add, Frame(offset)) => {
                        moved(offset, by)
                    }
                    (Frame(offset), Operator::Subtract, Constant(by)) => moved(offset, by.wrapping_neg()),
                    (Frame(left), Operator::Subtract, Frame(right)) => Some(Constant(i64::from(left - right) as u64)),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}

impl<'a> Frames<'a> {
    /// Replaces the graph's operations.
    pub(super) fn follow(subject: Subject<'a>, learnt: &Learnt, graph: &mut Graph) -> Checked<Self> {
        let entry = Pointers { stack: 0, frame: None };
        let mut walk = Walk {
            subject,
            learnt,
            convention: subject.artifact.settings.target.convention(),
            signature: subject.own_signature()?,
            frames: Self { calls: Vec::new(), depths: vec![None; graph.blocks.len()] },
            ops: Vec::with_capacity(graph.ops.len() + graph.ops.len() / 4),
            locals: Locals { values: [Known::Constant(0); REGISTER_COUNT], known: 0 },
            pointers: entry,
            is_record_dirty: false,
            overwritten: HashMap::default(),
            block: 0,
            address: subject.function.start,
        };
        let (mut at_entry, mut ranges, mut pending) =
            (vec![None; graph.blocks.len()], vec![0..0; graph.blocks.len()], vec![0]);
        at_entry[0] = Some(entry);
        let mut inherited = HashMap::default();
        while let Some(block) = pending.pop() {
            let start = walk.ops.len() as u32;
            walk.block(graph, block, at_entry[block as usize].unwrap_or(entry), inherited.remove(&block))
                .map_err(|problem| problem.at(walk.address))?;
            ranges[block as usize] = start..walk.ops.len() as u32;
            // In reverse, so that a call comes before the block in which it has thrown.
            for &successor in graph.successors.of(block).iter().rev() {
                match at_entry[successor as usize].replace(walk.pointers) {
                    _ if graph.only_traps(successor) => {}
                    None => {
                        if graph.predecessors.of(successor).len() == 1 && walk.has_frame_address() {
                            inherited.insert(successor, walk.locals.clone());
                        }
                        pending.push(successor);
                    }
                    Some(other) if other == walk.pointers => {}
                    Some(_) => return Err(broken("paths meet with different stack or frame pointers").at(walk.address)),
                }
            }
        }
        graph.ops = walk.ops;
        for (block, range) in graph.blocks.iter_mut().zip(ranges) {
            block.ops = range;
        }
        Ok(walk.frames)
    }
}

impl<'a> Walk<'a, '_> {
    fn push(&mut self, op: Op) {
        self.ops.push((self.address, op));
    }

    /// Whether some other register than the two pointers has an address in the frame.
    fn has_frame_address(&self) -> bool {
        let others = self.locals.known & !bit(self.convention.stack_pointer) & !bit(self.convention.frame_pointer);
        members(others).any(|register| matches!(self.locals.get(register.into()), Some(Known::Frame(_))))
    }

    /// `inherited` is how the block's only predecessor has ended.
    fn block(&mut self, graph: &Graph, block: BlockId, pointers: Pointers, inherited: Option<Locals>) -> Checked {
        (self.block, self.pointers, self.locals.known) = (block, pointers, 0);
        if let Some(locals) = inherited {
            self.locals = locals;
        }
        self.locals.set(self.convention.stack_pointer, Some(Known::Frame(pointers.stack)));
        self.locals.set(self.convention.frame_pointer, pointers.frame.map(Known::Frame));
        if block == 0 {
            self.push(Op::FrameAddress { to: self.convention.stack_pointer, offset: 0 });
        }
        let ops = graph.ops_of(block);
        for (index, &(address, op)) in ops.iter().enumerate() {
            self.address = address;
            self.op(op, &ops[index + 1..])?;
        }
        self.address = graph.block(block).exit_address;
        match graph.block(block).exit {
            Exit::Return(target) => self.leave_by_return(target),
            Exit::TailCall(callee) => self.leave_by_call(callee),
            Exit::Trap => self.require_frame_record(),
            _ if self.pointers.frame.is_some() => self.require_frame_record(),
            _ if graph.successors.of(block).iter().any(|&to| graph.only_traps(to)) => self.require_frame_record(),
            _ => Ok(()),
        }
    }

    fn op(&mut self, op: Op, rest: &[(u32, Op)]) -> Checked {
        match op {
            Op::Load { to, base, offset, bytes } => {
                if let Some(Known::Frame(base)) = self.locals.get(base.into()) {
                    let offset = self.touch(i64::from(base) + i64::from(offset), bytes.into())?;
                    return to.map_or(Ok(()), |to| self.define(to, None, Op::ReadFrame { to, offset, bytes }));
                }
                self.require_frame_record_for_access()?;
            }
            Op::Store { value, base, offset, bytes } => {
                if let Some(Known::Frame(base)) = self.locals.get(base.into()) {
                    let offset = self.touch(i64::from(base) + i64::from(offset), bytes.into())?;
                    self.write(offset..offset + i32::from(bytes), value);
                    return Ok(());
                }
                self.require_frame_record_for_access()?;
            }
            Op::Probe { bytes, step, must_meet_exactly } => return self.probe(bytes, step, must_meet_exactly),
            Op::Call { callee, return_address } => return self.call(callee, return_address, rest),
            Op::Unwind { return_address } => return self.unwind(return_address),
            _ => {}
        }
        match op.registers() {
            (Some(to), _) => self.define(to, self.locals.evaluate(&op), op)?,
            (None, _) => self.push(op),
        }
        Ok(())
    }

    fn define(&mut self, to: Register, value: Option<Known>, op: Op) -> Checked {
        let offset = if let Some(Known::Frame(offset)) = value { Some(offset) } else { None };
        self.locals.set(to, value);
        self.push(offset.map_or(op, |offset| Op::FrameAddress { to, offset }));
        if to == self.convention.frame_pointer {
            (self.pointers.frame, self.is_record_dirty) = (offset, true);
        } else if to == self.convention.stack_pointer {
            let offset = offset.ok_or(broken("the stack pointer gets a value that is no place in the frame"))?;
            // What lay below the stack pointer was anybody's.
            self.write(offset..self.pointers.stack, None);
            self.pointers.stack = offset;
        }
        Ok(())
    }

    fn move_stack_pointer(&mut self, offset: i32) -> Checked {
        let to = self.convention.stack_pointer;
        self.define(to, Some(Known::Frame(offset)), Op::FrameAddress { to, offset })
    }

    fn end_of_arguments(&self) -> i64 {
        self.convention.first_stack_argument() + i64::from(self.signature.stack_bytes)
    }

    fn note_depth(&mut self, offset: i32) {
        let deepest = &mut self.frames.depths[self.block as usize];
        if deepest.is_none_or(|deepest| offset < deepest.offset) {
            *deepest = Some(Depth { offset, address: self.address });
        }
    }

    fn touch(&mut self, offset: i64, bytes: u32) -> Checked<i32> {
        let is_inside =
            i64::from(self.pointers.stack) <= offset && offset + i64::from(bytes) <= self.end_of_arguments();
        require(is_inside, "the access is outside the function's own frame")?;
        self.note_depth(offset as i32);
        Ok(offset as i32)
    }

    fn write(&mut self, range: Range<i32>, value: Option<Operand>) {
        if !range.is_empty() {
            self.is_record_dirty |=
                self.pointers.frame.is_some_and(|record| range.start < record + 16 && record < range.end);
            self.push(Op::WriteFrame { offset: range.start, bytes: range.len() as u32, value });
        }
    }

    fn require_in_frame(&mut self, offset: i64, role: Role) -> Checked {
        let offset = self.touch(offset, 8)?;
        self.push(Op::ReadFrame { to: CHECKED, offset, bytes: 8 });
        self.push(Op::Require { register: CHECKED, role });
        Ok(())
    }

    /// The runtime follows the chain of frame pointers after any trap, and during any call.
    fn require_frame_record(&mut self) -> Checked {
        let record = self.pointers.frame.ok_or(broken("the function has no frame record here"))?;
        if std::mem::take(&mut self.is_record_dirty) {
            self.require_in_frame(record.into(), Role::Saved(self.convention.frame_pointer))?;
            self.require_in_frame(i64::from(record) + 8, Role::ReturnAddress)?;
        }
        Ok(())
    }

    /// The stack limit may be read before the frame is made.
    fn require_frame_record_for_access(&mut self) -> Checked {
        let cannot_trap = || self.subject.artifact.records.traps_in(self.address, self.address + 1).is_empty();
        if self.pointers.frame.is_none() && cannot_trap() { Ok(()) } else { self.require_frame_record() }
    }

    fn probe(&mut self, bytes: Register, step: u32, must_meet_exactly: bool) -> Checked {
        let (Some(Known::Constant(bytes @ ..MAX_FRAME_BYTES)), 4..=0x10000) = (self.locals.get(bytes.into()), step)
        else {
            return Err(broken("the stack is probed to a depth that is not known"));
        };
        require(
            !must_meet_exactly || (bytes > 0 && bytes.is_multiple_of(step.into())),
            "the loop that probes the stack does not end",
        )?;
        self.note_depth(self.pointers.stack - bytes as i32 - if must_meet_exactly { 0 } else { step as i32 });
        Ok(())
    }

    fn resolve(&self, callee: Callee) -> Checked<(Called<'a>, Option<&'a Signature>, Terms)> {
        let (artifact, public) = (self.subject.artifact, Terms::public(self.convention));
        let entry = match callee {
            Callee::Direct(target) => u32::try_from(target).unwrap_or(u32::MAX),
            Callee::Indirect(register) => {
                let Some(&(ty, terms)) = self.learnt.callee_types.get(&self.address) else {
                    return Ok((Called::Indirect(register), None, public));
                };
                return Ok((Called::Indirect(register), Some(self.subject.signature(ty, terms)?), terms));
            }
        };
        if let Some(function) = artifact.function_at(entry) {
            return Ok((
                Called::Function(function),
                Some(self.subject.signature(function.ty, function.terms)?),
                function.terms,
            ));
        } else if let Some(&builtin) = artifact.builtins.get(&entry) {
            return Ok((Called::Builtin(builtin), None, public));
        }
        let may_be_veneer =
            artifact.settings.target == Target::Aarch64 && artifact.text.len() > MAX_TEXT_WITHOUT_VENEERS;
        if may_be_veneer && artifact.function_around(entry).is_none() {
            return Err(undecided("the call goes between the functions, perhaps to a veneer"));
        }
        Err(broken("the target is not the entry of a function"))
    }

    fn add_call(&mut self, site: CallSite<'a>) -> Checked {
        for &(location, ty) in site.signature.map_or(&[][..], |signature| &signature.references) {
            self.subject.budget.spend(1)?;
            if let Location::Stack(offset) = location {
                self.require_in_frame(i64::from(site.stack_arguments.start) + i64::from(offset), Role::Reference(ty))?;
            }
        }
        self.push(Op::CallSite(self.frames.calls.len() as u32));
        self.frames.calls.push(site);
        Ok(())
    }

    /// A caller takes back what its callee has popped straight away.
    fn guess_popped(&self, rest: &[(u32, Op)]) -> u32 {
        let (mut locals, stack_pointer) = (self.locals.clone(), self.convention.stack_pointer);
        for (_, op) in rest.iter().take(LOOKAHEAD) {
            let (Some(to), _) = op.registers() else { break };
            match locals.evaluate(op) {
                Some(Known::Frame(offset)) if to == stack_pointer => {
                    return u32::try_from(self.pointers.stack - offset).unwrap_or(0);
                }
                value => locals.set(to, value),
            }
        }
        0
    }

    fn call(&mut self, callee: Callee, return_address: u32, rest: &[(u32, Op)]) -> Checked {
        let ((called, signature, terms), stack) = (self.resolve(callee)?, self.pointers.stack);
        let popped = match (called, signature) {
            (_, Some(signature)) => signature.stack_bytes,
            (Called::Indirect(_), None) => self.guess_popped(rest),
            _ => 0,
        };
        let results = signature.and_then(|signature| signature.result_area).map_or(0, |(_, bytes)| bytes);
        let end = i64::from(stack) + i64::from(popped) + i64::from(results);
        require(
            self.pointers.frame.is_some_and(|record| end <= record.into()),
            "the call is made without a frame that has room for it",
        )?;
        require(
            (i64::from(stack) - self.convention.first_stack_argument()) % 16 == 0,
            "the stack is not aligned at the call",
        )?;
        self.require_frame_record()?;
        self.note_depth(stack);

        let stack_arguments = stack..stack + popped as i32;
        self.add_call(CallSite {
            address: self.address,
            called,
            signature,
            terms,
            is_tail: false,
            keeps_record: false,
            stack_arguments,
        })?;
        self.locals.known &= bit(self.convention.frame_pointer);
        self.move_stack_pointer(stack + popped as i32)?;
        self.overwrite_for_call(stack + popped as i32..end as i32, return_address)?;
        if self.subject.artifact.records.handlers.contains_key(&return_address) {
            self.overwritten.insert(return_address, stack..end as i32);
        }
        Ok(())
    }

    /// The callee may write `range`, and the collector the references in the call's stack map.
    fn overwrite_for_call(&mut self, range: Range<i32>, return_address: u32) -> Checked {
        self.write(range, None);
        let references = self.subject.artifact.records.references.get(&return_address).map_or(&[][..], Vec::as_slice);
        self.subject.budget.spend(references.len())?;
        for &offset in references {
            require(offset < 0, "the call's stack map reaches outside the frame")?;
            let offset = self.touch(i64::from(self.pointers.frame.unwrap_or_default()) + offset, 4)?;
            self.write(offset..offset + 4, None);
        }
        Ok(())
    }

    fn unwind(&mut self, return_address: u32) -> Checked {
        let handlers = &self.subject.artifact.records.handlers[&return_address];
        let bytes = handlers.frame_bytes.filter(|&bytes| u64::from(bytes) <= MAX_FRAME_BYTES);
        let (Some(record), Some(bytes), Some(overwritten)) =
            (self.pointers.frame, bytes, self.overwritten.remove(&return_address))
        else {
            return Err(broken("the handler's frame is not known"));
        };
        self.locals.known &= bit(self.convention.frame_pointer);
        self.push(Op::Unwind { return_address });
        self.push(Op::FrameAddress { to: self.convention.frame_pointer, offset: record });
        self.move_stack_pointer(record - bytes as i32)?;
        self.overwrite_for_call(overwritten, return_address)?;
        for &offset in &handlers.contexts {
            self.require_in_frame(i64::from(self.pointers.stack) + i64::from(offset), Role::Context)?;
        }
        Ok(())
    }

    fn require_saved_registers(&mut self) {
        for register in members(self.subject.function.terms.preserved) {
            self.push(Op::Require { register, role: Role::Saved(register) });
        }
        self.is_record_dirty = false;
    }

    fn leave_by_return(&mut self, target: Register) -> Checked {
        require(
            i64::from(self.pointers.stack) == self.end_of_arguments(),
            "the stack pointer is not balanced at the return",
        )?;
        self.push(Op::Require { register: target, role: Role::ReturnAddress });
        for &(register, ty) in &self.signature.results {
            self.push(Op::Require { register, role: Role::Reference(ty) });
        }
        for register in members(self.signature.narrow_results) {
            self.push(Op::Require { register, role: Role::Narrow });
        }
        let terms = self.subject.function.terms;
        if terms.is_private {
            self.push(Op::Require { register: self.convention.private_context, role: Role::Context });
        }
        if terms.is_given_base {
            self.push(Op::Require { register: self.convention.private_base, role: Role::Base(0) });
        }
        self.require_saved_registers();
        Ok(())
    }

    /// Goes back to the state from which the code that makes a frame record gives the present one.
    fn undo_record(&mut self) -> Checked {
        let (convention, stack) = (self.convention, self.pointers.stack);
        require(self.pointers.frame == Some(stack), "the tail call leaves more than a frame record")?;
        self.is_record_dirty = true;
        self.require_frame_record()?;
        self.define(
            convention.frame_pointer,
            None,
            Op::ReadFrame { to: convention.frame_pointer, offset: stack, bytes: 8 },
        )?;
        self.move_stack_pointer(stack + 16 - convention.first_stack_argument() as i32)
    }

    fn leave_by_call(&mut self, mut callee: Callee) -> Checked {
        let keeps_record = self.pointers.frame.is_some();
        if keeps_record {
            self.undo_record()?;
            if let Callee::Direct(target) = &mut callee {
                *target -= self.convention.record_code.len() as i64;
            }
        }
        let (called, signature, terms) = self.resolve(callee)?;
        let can_skip = match called {
            Called::Function(function) => function.starts_with_record(self.subject.artifact.text, self.convention),
            Called::Builtin(_) => false,
            Called::Indirect(_) => true,
        };
        require(!keeps_record || can_skip, "the tail call leaves a frame record that its callee does not expect")?;
        match self.convention.link {
            Some(register) => self.push(Op::Require { register, role: Role::ReturnAddress }),
            None => self.require_in_frame(self.pointers.stack.into(), Role::ReturnAddress)?,
        }
        self.require_saved_registers();
        self.note_depth(self.pointers.stack);
        let stack_arguments =
            self.pointers.stack + self.convention.first_stack_argument() as i32..self.end_of_arguments() as i32;
        self.add_call(CallSite {
            address: self.address,
            called,
            signature,
            terms,
            is_tail: true,
            keeps_record,
            stack_arguments,
        })
    }
}
