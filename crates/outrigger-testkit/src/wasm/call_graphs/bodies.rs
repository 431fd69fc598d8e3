//! The body of one function of a call graph.

use super::values::{Type, mixed};
use super::{IMPORTS, Outline, Table};
use crate::generate::Choices;

/// Caps the calls that one call of a function leads to, besides those that spend from `$budget`.
const MAX_COST: usize = 100;
const TURNS: usize = 3;

pub(super) struct Body<'a, 'b, 'data> {
    choices: &'a mut Choices<'b, 'data>,
    outline: &'a Outline,
    index: usize,
    /// By function, if it has been written.
    costs: &'a [Option<usize>],
    cost: usize,
    /// How often the statement that is being written runs.
    turns: usize,
    /// The parameters, and then the other locals that hold values.
    locals: Vec<Type>,
    /// The bytes that it takes of the shadow stack.
    frame: usize,
    makes_calls: bool,
}

impl<'a, 'b, 'data> Body<'a, 'b, 'data> {
    /// Gives the function and its cost. The last function is what the host calls back, so it makes no call.
    pub(super) fn write(
        choices: &'a mut Choices<'b, 'data>,
        outline: &'a Outline,
        index: usize,
        costs: &'a [Option<usize>],
    ) -> (String, usize) {
        let parameters = &outline.signature(index).parameters;
        let own = Type::list(choices, &[0, 0, 1, 2, 5, 14], outline.has_objects);
        let frame = choices.pick(&[0, 0, 0, 16, 48]);
        let makes_calls = index + 1 < costs.len() && (index == 0 || !choices.one_in(4));
        let locals = [&parameters[..], &own].concat();
        let mut this = Self { choices, outline, index, costs, cost: 1, turns: 1, locals, frame, makes_calls };

        let (signature, own_names) = (outline.functions[index], Type::names(&own));
        let mut text =
            format!("(func $f{index} (type $t{signature}) (local {own_names}) (local $x i64) (local $frame i32)");
        text += " (local $turn1 i32) (local $turn2 i32) (local $i32 i32) (local $i64 i64) (local $f32 f32)";
        text += " (local $f64 f64) (local $v128 v128) (local $object (ref null $box))\n";
        for (position, ty) in own.iter().enumerate() {
            let word = format!("(i64.load offset={} (i32.const 0))", 8 * (index + position));
            text += &format!("(local.set {} {})\n", parameters.len() + position, ty.of_word(&word));
        }
        if this.choices.one_in(3) {
            let (condition, results) = (this.condition(), this.results());
            text += &format!("(if {condition} (then (return {results})))\n");
        }
        if frame > 0 {
            text += &format!("(global.set $sp (local.tee $frame (i32.sub (global.get $sp) (i32.const {frame}))))\n");
        }
        let depth = this.choices.pick(&[0, 1, 1, 2]);
        text += &this.statements(depth);
        text += &this.ending();
        (text + ")\n", this.cost)
    }

    fn word(&mut self) -> String {
        match self.choices.below(self.locals.len() + 2).checked_sub(2) {
            Some(local) => self.locals[local].as_word(&format!("(local.get {local})")),
            None if self.choices.one_in(3) => "(global.get $total)".into(),
            None => "(local.get $x)".into(),
        }
    }

    fn value(&mut self, ty: Type) -> String {
        let same = Vec::from_iter((0..self.locals.len()).filter(|&local| self.locals[local] == ty));
        match self.choices.below(6) {
            0..3 if !same.is_empty() => format!("(local.get {})", self.choices.pick(&same)),
            3 if ty == Type::I32 => format!("(i32.const {})", self.choices.pick(&[0, 1, -1, 40])),
            4 => ty.of_word(&mixed(&self.word(), &self.word())),
            _ => ty.of_word(&self.word()),
        }
    }

    fn values(&mut self, types: &[Type]) -> String {
        types.iter().map(|&ty| self.value(ty)).collect()
    }

    fn results(&mut self) -> String {
        self.values(&self.outline.signature(self.index).results)
    }

    fn masked(&mut self, mask: usize) -> String {
        format!("(i32.and {} (i32.const {mask}))", self.value(Type::I32))
    }

    fn condition(&mut self) -> String {
        let mask = self.choices.pick(&[1, 2, 6, 28]);
        format!("(i32.eqz {})", self.masked(mask))
    }

    fn address(&mut self) -> String {
        match self.choices.below(12) {
            11 if self.outline.may_trap => self.value(Type::I32),
            10 if self.outline.may_trap => format!("(i32.sub (i32.const 65536) {})", self.masked(255)),
            0..4 if self.frame > 0 => "(i32.and (local.get $frame) (i32.const 32767))".into(),
            _ => self.masked(1023),
        }
    }

    fn statements(&mut self, depth: usize) -> String {
        (0..self.choices.pick(&[1, 1, 2, 3, 5])).map(|_| self.statement(depth) + "\n").collect()
    }

    fn statement(&mut self, depth: usize) -> String {
        let outline = self.outline;
        match self.choices.below(if depth > 0 { 22 } else { 16 }) {
            0..4 if self.makes_calls => self.call(false),
            4 | 5 if self.makes_calls => self.indirect_call(false),
            6 if self.makes_calls && outline.has_imports => {
                let name = self.choices.pick(&IMPORTS);
                format!("(local.set $x (call ${name} {}))", self.word())
            }
            7 => format!("(i64.store {} {})", self.address(), self.word()),
            8 => {
                let (to, length) = (self.address(), self.choices.pick(&[7, 31, 63, 255, 511]));
                match self.choices.one_in(3) {
                    true => format!("(memory.fill {to} {} {})", self.value(Type::I32), self.masked(length)),
                    false => format!("(memory.copy {to} {} {})", self.address(), self.masked(length)),
                }
            }
            9 => format!("(global.set $total {})", mixed("(global.get $total)", &self.word())),
            10 => format!("(local.set $x {})", mixed("(local.get $x)", "(i64.extend_i32_u (global.get $sp))")),
            11 => format!("(if {} (then {}))", self.condition(), self.exit()),
            12 if outline.table == Table::Written => self.table_write(),
            13 if self.choices.one_in(4) => "(drop (memory.grow (i32.const 1)))".into(),
            16 | 17 => {
                let (condition, [first, second]) = (self.condition(), [(); 2].map(|()| self.statements(depth - 1)));
                format!("(if {condition} (then {first}) (else {second}))")
            }
            18 | 19 => self.repeated(depth),
            20 | 21 if outline.has_exceptions => {
                let (inner, handler) = (self.statements(depth - 1), self.statement(0));
                format!(
                    "(block (local.set $x (block (result i64) (try_table (catch $thrown 0) {inner}) (br 1))) {handler})"
                )
            }
            _ => {
                let word = mixed(&format!("(i64.load {})", self.address()), &self.word());
                match self.choices.below(self.locals.len() + 1).checked_sub(1) {
                    Some(local) => format!("(local.set {local} {})", self.locals[local].of_word(&word)),
                    None => format!("(local.set $x {word})"),
                }
            }
        }
    }

    fn repeated(&mut self, depth: usize) -> String {
        self.turns *= TURNS;
        let (inner, turn) = (self.statements(depth - 1), format!("$turn{depth}"));
        self.turns /= TURNS;
        format!(
            "(local.set {turn} (i32.const {TURNS}))
(loop {inner} (br_if 0 (local.tee {turn} (i32.sub (local.get {turn}) (i32.const 1)))))"
        )
    }

    /// Puts another function of the same type in a slot.
    fn table_write(&mut self) -> String {
        let Outline { slots, functions, .. } = self.outline;
        let slot = self.choices.below(slots.len());
        match (slots[slot], self.choices.pick(slots)) {
            (Some(old), Some(new)) if functions[old] == functions[new] => {
                format!("(table.set (i32.const {slot}) (ref.func $f{new}))")
            }
            _ => "(drop (table.grow (ref.null func) (i32.const 1)))".into(),
        }
    }

    /// Now and then the shadow stack is not left as it was.
    fn epilogue(&mut self) -> String {
        match self.choices.below(12) {
            _ if self.frame == 0 => String::new(),
            11 => String::new(),
            10 => format!("(global.set $sp (i32.add (local.get $frame) (i32.const {})))", self.frame - 16),
            9 => format!("(global.set $sp (i32.add (global.get $sp) (i32.const {})))", self.frame),
            _ => format!("(global.set $sp (i32.add (local.get $frame) (i32.const {})))", self.frame),
        }
    }

    fn exit(&mut self) -> String {
        match self.choices.below(6) {
            0 | 1 if self.outline.has_exceptions => format!("(throw $thrown {})", self.word()),
            2 if self.outline.may_trap => "unreachable".into(),
            _ => format!("{} (return {})", self.epilogue(), self.results()),
        }
    }

    /// Every local is read, so that all are live across what came before.
    fn ending(&mut self) -> String {
        let mut text = String::new();
        for (local, ty) in self.locals.iter().enumerate() {
            let word = ty.as_word(&format!("(local.get {local})"));
            text += &format!("(local.set $x {})\n", mixed("(local.get $x)", &word));
        }
        let results = &self.outline.signature(self.index).results;
        if results.is_empty() || self.choices.one_in(3) {
            text += &format!("(global.set $total {})\n", mixed("(global.get $total)", "(local.get $x)"));
        }
        text += &self.epilogue();
        if self.makes_calls && self.outline.has_tail_calls && !self.choices.one_in(3) {
            text += &if self.choices.one_in(2) { self.call(true) } else { self.indirect_call(true) };
        } else if self.choices.one_in(10) {
            return text + &self.exit();
        }
        for (position, ty) in results.iter().enumerate() {
            text += &ty.of_word(&format!("(i64.rotl (local.get $x) (i64.const {position}))"));
        }
        text
    }

    fn can_call(&self, function: usize, is_tail: bool) -> bool {
        !is_tail || self.outline.signature(function).results == self.outline.signature(self.index).results
    }

    fn call(&mut self, is_tail: bool) -> String {
        let count = self.costs.len();
        let callee = match self.choices.below(8) {
            7 => self.index,
            6 => self.choices.below(count),
            _ => self.index + 1 + self.choices.below(count - self.index - 1),
        };
        if !self.can_call(callee, is_tail) {
            return String::new();
        }
        let arguments = self.values(&self.outline.signature(callee).parameters);
        let is_declared = self.outline.slots.contains(&Some(callee));
        let call = match is_declared && self.choices.one_in(6) {
            true => format!("call_ref $t{} {arguments} (ref.func $f{callee})", self.outline.functions[callee]),
            false => format!("call $f{callee} {arguments}"),
        };
        let call = self.with_results(&call, callee, is_tail);
        match self.costs[callee].map(|cost| self.cost + cost * self.turns) {
            Some(cost) if cost <= MAX_COST => {
                self.cost = cost;
                call
            }
            _ => on_budget(&call),
        }
    }

    fn indirect_call(&mut self, is_tail: bool) -> String {
        let Outline { slots, functions, may_trap, .. } = self.outline;
        let Some(callee) = self.choices.pick(slots).filter(|&callee| self.can_call(callee, is_tail)) else {
            return String::new();
        };
        let fits = |slot: &usize| slots[*slot].is_some_and(|other| functions[other] == functions[callee]);
        let fitting = Vec::from_iter((0..slots.len()).filter(fits));
        let index = match self.choices.below(8) {
            7 if *may_trap => self.masked(2 * slots.len().next_power_of_two() - 1),
            6 if *may_trap => self.masked(slots.len().next_power_of_two() - 1),
            3..6 if fitting.len() == slots.len() && slots.len().is_power_of_two() => self.masked(slots.len() - 1),
            2 => format!("(i32.const {})", self.choices.pick(&fitting)),
            _ => {
                let [first, second] = [(); 2].map(|()| self.choices.pick(&fitting));
                format!("(select (i32.const {first}) (i32.const {second}) {})", self.condition())
            }
        };
        let arguments = self.values(&self.outline.signature(callee).parameters);
        let call = format!("call_indirect (type $t{}) {arguments} {index}", functions[callee]);
        on_budget(&self.with_results(&call, callee, is_tail))
    }

    /// Each result goes to a local of its type, or into `$x`.
    fn with_results(&mut self, call: &str, callee: usize, is_tail: bool) -> String {
        if is_tail {
            return format!("(return_{call})");
        }
        let mut text = format!("({call})");
        for &ty in self.outline.signature(callee).results.iter().rev() {
            let local = self.choices.below(self.locals.len() + 1);
            if self.locals.get(local) == Some(&ty) {
                text += &format!(" (local.set {local})");
            } else {
                let spare = if ty == Type::Object { "object" } else { ty.name() };
                let word = ty.as_word(&format!("(local.get ${spare})"));
                text += &format!(" (local.set ${spare}) (local.set $x {})", mixed("(local.get $x)", &word));
            }
        }
        text
    }
}

fn on_budget(call: &str) -> String {
    format!("(if (global.get $budget) (then (global.set $budget (i32.sub (global.get $budget) (i32.const 1))) {call}))")
}
