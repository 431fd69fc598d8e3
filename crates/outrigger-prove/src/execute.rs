//! Executes a block's instructions on terms.

use std::collections::HashMap;

use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::{Block, BlockCall, Endianness, Function, Inst, InstructionData, MemFlags, Value};

use crate::memory::{Memory, Space};
use crate::terms::{Binary, Term, Terms};

/// Caps a question's size.
const MAX_TERMS: usize = 200_000;

/// Why a function cannot be translated.
pub(crate) type Unsupported = String;

/// Something that a run does, if `guard` holds.
pub(crate) struct Event {
    pub kind: Kind,
    pub guard: Term,
    pub values: Vec<Term>,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Kind {
    Jump(Block),
    Return,
    Trap(String),
    /// A call or the like. Its values end with a probe of memory.
    Barrier(String),
}

pub(crate) struct Executor<'a> {
    pub terms: &'a mut Terms,
    pub func: &'a Function,
    pub memory: Memory,
    /// What the function's flags promise.
    pub promises: Vec<Term>,
    /// The address and the value of each load from the function's first memory.
    pub loads: Vec<[Term; 2]>,
    /// What each value last was, whichever way the run came.
    values: HashMap<Value, Term>,
    /// The values of this visit to a block.
    fresh: HashMap<Value, Term>,
    guard: Term,
    events: Vec<Event>,
}

pub(crate) fn is_barrier(func: &Function, inst: Inst) -> bool {
    let (data, opcode) = (func.dfg.insts[inst], func.dfg.insts[inst].opcode());
    let has_effects = opcode.is_call() || opcode.other_side_effects() || opcode.can_load() || opcode.can_store();
    has_effects
        && !opcode.is_terminator()
        && !matches!(data, InstructionData::Load { .. } | InstructionData::Store { .. })
}

impl<'a> Executor<'a> {
    pub(crate) fn new(terms: &'a mut Terms, func: &'a Function) -> Self {
        let (guard, (promises, loads, values, fresh, events)) = (terms.constant(1, 1), Default::default());
        Self { terms, func, memory: Memory::first(), promises, loads, values, fresh, guard, events }
    }

    pub(crate) fn block(&mut self, block: Block, guard: Term, params: &[Term]) -> Result<Vec<Event>, Unsupported> {
        self.guard = guard;
        self.fresh.extend(self.func.dfg.block_params(block).iter().copied().zip(params.iter().copied()));
        for inst in self.func.layout.block_insts(block) {
            let results = self.instruction(block, inst)?;
            self.fresh.extend(self.func.dfg.inst_results(inst).iter().copied().zip(results));
            if self.terms.count() > MAX_TERMS {
                return Err("the function is too large".into());
            }
        }
        let mut fresh: Vec<(Value, Term)> = self.fresh.drain().collect();
        fresh.sort();
        for (value, term) in fresh {
            let latest = self.values.get(&value).map_or(term, |&older| self.terms.select(guard, term, older));
            self.values.insert(value, latest);
        }
        Ok(std::mem::take(&mut self.events))
    }

    fn value(&self, value: Value) -> Result<Term, Unsupported> {
        let value = self.func.dfg.resolve_aliases(value);
        let term = self.fresh.get(&value).or(self.values.get(&value));
        term.copied().ok_or_else(|| "a stack slot's address escapes".into())
    }

    fn instruction(&mut self, block: Block, inst: Inst) -> Result<Vec<Term>, Unsupported> {
        let (dfg, data) = (&self.func.dfg, self.func.dfg.insts[inst]);
        let is_odd = |&value: &Value| dfg.value_type(value).is_dynamic_vector() || dfg.value_type(value).bits() > 128;
        match data {
            _ if dfg.inst_args(inst).iter().chain(dfg.inst_results(inst)).any(is_odd) => {
                return Err("vectors of over 128 bits are not modelled".into());
            }
            InstructionData::StackAddr { .. } => return Ok(Vec::new()),
            InstructionData::Load { arg, flags, offset, .. } => {
                return Ok(vec![self.load(inst, arg, flags, offset.into())?]);
            }
            InstructionData::Store { args, flags, offset, .. } => {
                return self.store(inst, args, flags, offset.into()).map(|()| Vec::new());
            }
            _ => {}
        }
        let mut args = dfg.inst_args(inst).iter().map(|&arg| self.value(arg)).collect::<Result<Vec<_>, _>>()?;
        let edges = data.branch_destination(&dfg.jump_tables, &dfg.exception_tables);
        let (always, code) = (self.terms.constant(1, 1), format!("{:?}", data.trap_code()));
        match data.opcode() {
            Jump => self.jump(always, edges[0])?,
            Brif => {
                let is_taken = self.terms.is_nonzero(args[0]);
                self.jump(is_taken, edges[0])?;
                self.jump(always, edges[1])?;
            }
            BrTable => {
                for (&edge, index) in edges[1..].iter().zip(0..) {
                    let index = self.terms.like(args[0], index);
                    let is_taken = self.terms.equal(args[0], index);
                    self.jump(is_taken, edge)?;
                }
                self.jump(always, edges[0])?;
            }
            Return => self.leave(always, Kind::Return, args),
            Trap => self.leave(always, Kind::Trap(code), Vec::new()),
            opcode @ (Trapz | Trapnz) => {
                let is_nonzero = self.terms.is_nonzero(args[0]);
                let traps = if opcode == Trapz { self.terms.not(is_nonzero) } else { is_nonzero };
                self.leave(traps, Kind::Trap(code), Vec::new());
            }
            opcode if opcode.is_terminator() => return Err(format!("`{opcode}` is not modelled")),
            _ if is_barrier(self.func, inst) => {
                args.push(self.memory.probe(self.terms, None));
                let name = format!("{block} {}", self.events.len());
                self.events.push(Event { kind: Kind::Barrier(self.spelling(inst)), guard: self.guard, values: args });
                let results = self.any_results(inst, &name, &[]);
                self.memory.forget(name);
                return Ok(results);
            }
            opcode => {
                if opcode.can_trap() {
                    let traps = self.terms.function(&format!("{} traps", self.spelling(inst)), &args, 1);
                    self.leave(traps, Kind::Trap(self.spelling(inst)), args.clone());
                }
                let results = self.terms.operation(dfg, inst, &args);
                return Ok(results.unwrap_or_else(|| self.any_results(inst, &self.spelling(inst), &args)));
            }
        }
        Ok(Vec::new())
    }

    /// All of an instruction but its operands.
    fn spelling(&self, inst: Inst) -> String {
        let (dfg, mut data) = (&self.func.dfg, self.func.dfg.insts[inst]);
        let types: Vec<_> =
            dfg.inst_args(inst).iter().chain(dfg.inst_results(inst)).map(|&value| dfg.value_type(value)).collect();
        match data {
            InstructionData::Call { func_ref, .. } => format!("call {func_ref}"),
            InstructionData::CallIndirect { sig_ref, .. } => format!("call {sig_ref}"),
            _ => {
                data.arguments_mut(&mut dfg.value_lists.clone()).fill(Value::from_u32(0));
                format!("{data:?} {types:?}")
            }
        }
    }

    fn any_results(&mut self, inst: Inst, meaning: &str, args: &[Term]) -> Vec<Term> {
        let dfg = &self.func.dfg;
        self.terms.is_loose = true;
        let results = dfg.inst_results(inst).iter().enumerate();
        results
            .map(|(index, &result)| {
                self.terms.function(&format!("{meaning} {index}"), args, self.terms.width(dfg.value_type(result)))
            })
            .collect()
    }

    fn jump(&mut self, condition: Term, edge: BlockCall) -> Result<(), Unsupported> {
        let lists = &self.func.dfg.value_lists;
        let args =
            edge.args(lists).filter_map(|arg| arg.as_value()).map(|arg| self.value(arg)).collect::<Result<_, _>>()?;
        self.leave(condition, Kind::Jump(edge.block(lists)), args);
        Ok(())
    }

    /// The rest of the block runs only if `condition` does not hold.
    fn leave(&mut self, condition: Term, kind: Kind, values: Vec<Term>) {
        let (guard, stays) = (self.terms.binary(Binary::And, self.guard, condition), self.terms.not(condition));
        self.events.push(Event { kind, guard, values });
        self.guard = self.terms.binary(Binary::And, self.guard, stays);
    }

    /// The address of each byte, from the least significant.
    fn locate(
        &mut self,
        inst: Inst,
        pointer: Value,
        flags: MemFlags,
        offset: i32,
        value: Value,
    ) -> Result<(Space, Vec<Term>), Unsupported> {
        let (dfg, flags) = (&self.func.dfg, self.func.dfg.mem_flags[flags]);
        let bytes = match dfg.insts[inst].opcode() {
            Uload8 | Sload8 | Istore8 => 1,
            Uload16 | Sload16 | Istore16 => 2,
            Uload32 | Sload32 | Istore32 => 4,
            Load | Store => dfg.value_type(value).bytes(),
            _ => 8,
        };
        if flags.explicit_endianness() == Some(Endianness::Big) {
            return Err("big-endian accesses are not modelled".into());
        }
        let (space, base) = match dfg.value_def(pointer).inst().map(|def| dfg.insts[def]) {
            Some(InstructionData::StackAddr { stack_slot, offset, .. }) => {
                (Some(stack_slot), self.terms.constant(8 * self.terms.byte_bits(), i64::from(offset) as u128))
            }
            _ => (None, self.value(pointer)?),
        };
        let addresses: Vec<Term> =
            (0..bytes).map(|byte| self.terms.offset(base, (i64::from(offset) + i64::from(byte)) as u128)).collect();
        if let (None, Some(region)) = (space, flags.alias_region()) {
            for &address in &addresses {
                let (owner, own) =
                    (self.terms.function("region", &[address], 16), self.terms.constant(16, region.as_u32().into()));
                let (is_elsewhere, is_own) = (self.terms.not(self.guard), self.terms.equal(owner, own));
                self.promises.push(self.terms.binary(Binary::Or, is_elsewhere, is_own));
            }
        }
        Ok((space, addresses))
    }

    fn load(&mut self, inst: Inst, pointer: Value, flags: MemFlags, offset: i32) -> Result<Term, Unsupported> {
        let (dfg, first) = (&self.func.dfg, Memory::first());
        let (result, opcode) = (dfg.first_result(inst), dfg.insts[inst].opcode());
        let (space, addresses) = self.locate(inst, pointer, flags, offset, result)?;
        let mut read = |memory: &Memory| {
            let bytes: Vec<Term> =
                addresses.iter().map(|&address| memory.read(self.terms, space, self.guard, address)).collect();
            self.terms.concat(&bytes)
        };
        let (at_first, flags) = (read(&first), dfg.mem_flags[flags]);
        let loaded =
            if flags.readonly() && flags.can_move() && space.is_none() { at_first } else { read(&self.memory) };
        if space.is_none() {
            self.loads.push([addresses[0], at_first]);
        }
        let (ty, signed) = (dfg.value_type(result), opcode.to_string().starts_with("sload"));
        Ok(match ty.is_vector() && opcode != Load {
            true => self.terms.widen(signed, loaded, self.terms.width(ty.lane_type()) / 2),
            false => self.terms.resize(signed, loaded, self.terms.width(ty)),
        })
    }

    fn store(
        &mut self,
        inst: Inst,
        [value, pointer]: [Value; 2],
        flags: MemFlags,
        offset: i32,
    ) -> Result<(), Unsupported> {
        let ((space, addresses), data) = (self.locate(inst, pointer, flags, offset, value)?, self.value(value)?);
        for (address, byte) in addresses.into_iter().zip(self.terms.split(data, self.terms.byte_bits())) {
            self.memory.write(space, self.guard, address, byte);
        }
        Ok(())
    }
}
