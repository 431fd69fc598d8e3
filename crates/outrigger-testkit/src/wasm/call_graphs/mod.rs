//! Modules whose functions call each other in every way, with values of every type live across the calls.

mod bodies;
mod values;

use self::bodies::Body;
use self::values::Type;
use crate::generate::Choices;

/// What a module needs of whatever runs it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Host {
    /// `fuzz/wasm-host`, which has the imports and calls every export.
    Fuzzer,
    /// Any WASI runtime. The module is a command that never traps, and prints a hash.
    Wasi,
}

/// The functions of `fuzz/wasm-host`. Each takes a word, and gives one.
const IMPORTS: [&str; 5] = ["mix", "reenter", "peer", "collect", "unwind"];

/// How many calls that could recurse are made for one call of an export.
const BUDGET: u32 = 12;

#[derive(Clone, PartialEq)]
struct Signature {
    parameters: Vec<Type>,
    results: Vec<Type>,
}

#[derive(Clone, Copy, PartialEq)]
enum Table {
    Constant,
    Written,
    Exported,
    Imported,
}

/// What is decided before any body is written.
struct Outline {
    signatures: Vec<Signature>,
    /// By function, its signature.
    functions: Vec<usize>,
    /// By slot, its function.
    slots: Vec<Option<usize>>,
    table: Table,
    has_imports: bool,
    has_objects: bool,
    has_exceptions: bool,
    has_tail_calls: bool,
    may_trap: bool,
}

pub(super) fn module(mut choices: Choices, host: Host) -> String {
    let outline = Outline::choose(&mut choices, host);
    let mut text = outline.declarations(&mut choices, host);
    // The last is written first, so that a caller knows how many calls its callees make.
    let mut costs = vec![None; outline.functions.len()];
    let mut bodies = Vec::new();
    for index in (0..costs.len()).rev() {
        let (body, cost) = Body::write(&mut choices, &outline, index, &costs);
        costs[index] = Some(cost);
        bodies.push(body);
    }
    choices.permute(&mut bodies);
    text += &bodies.concat();

    let drivers = choices.pick(&[1, 1, 2, 3]);
    for index in 0..drivers {
        text += &outline.driver(index);
    }
    for index in 0..outline.functions.len() {
        let Signature { parameters, results } = outline.signature(index);
        if choices.one_in(5) && !parameters.iter().chain(results).any(|&ty| ty == Type::Object) {
            text += &format!("(export \"f{index}\" (func $f{index}))\n");
        }
    }
    let last = outline.functions.len() - 1;
    text += &format!("(func (export \"callback\") (param $x i64) (result i64) {})\n", outline.hashed_call(last));
    if host == Host::Wasi {
        text += &command(drivers);
    } else if !outline.may_trap && choices.one_in(4) {
        text += "(func $start (block (try_table (catch_all 0) (drop (call $run0 (i32.const 1) (i64.const 2)))))) (start $start)\n";
    }
    format!("(module\n{text})")
}

/// Prints a hash of the drivers' results and of the memory.
fn command(drivers: usize) -> String {
    let mut calls = String::new();
    for index in 0..drivers {
        let call = format!("(call $run{index} (local.get $turn) (local.get $hash))");
        calls += &format!("(block (try_table (catch_all 0) (local.set $hash {call})))\n");
    }
    format!(
        "(func (export \"_start\") (local $turn i32) (local $hash i64)
  (loop {calls} (br_if 0 (i32.lt_u (local.tee $turn (i32.add (local.get $turn) (i32.const 1))) (i32.const 8))))
  (loop (local.set $hash (i64.add (i64.mul (local.get $hash) (i64.const 31)) (i64.load (local.get $turn))))
    (br_if 0 (i32.lt_u (local.tee $turn (i32.add (local.get $turn) (i32.const 8))) (i32.const 2048))))
  (i64.store (i32.const 8) (local.get $hash)) (i64.store (i32.const 0) (i64.const 0x800000008))
  (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 16))))\n"
    )
}

impl Outline {
    fn choose(choices: &mut Choices, host: Host) -> Self {
        let is_open = host == Host::Fuzzer;
        let (has_imports, has_objects) = (is_open && choices.one_in(2), choices.one_in(5));
        let usual_results = Type::list(choices, &[1, 1, 1, 0, 2], has_objects);
        let mut signatures = Vec::new();
        for _ in 0..choices.pick(&[2, 1, 3, 4, 6]) {
            let parameters = Type::list(choices, &[2, 1, 0, 3, 4, 5, 6, 7, 9, 13, 19], has_objects);
            let results = match choices.one_in(3) {
                true => Type::list(choices, &[1, 0, 2, 3, 4, 10], has_objects),
                false => usual_results.clone(),
            };
            let signature = Signature { parameters, results };
            if !signatures.contains(&signature) {
                signatures.push(signature);
            }
        }
        let functions = Vec::from_iter((0..3 + choices.below(7)).map(|_| choices.below(signatures.len())));
        let has_gaps = choices.one_in(2);
        let mut slots = Vec::new();
        for _ in 0..choices.pick(&[4, 1, 2, 3, 5, 8, 11]) {
            slots.push((!has_gaps || !choices.one_in(4)).then(|| choices.below(functions.len())));
        }
        let table = match choices.below(10) {
            7 => Table::Written,
            8 => Table::Exported,
            9 if has_imports => Table::Imported,
            _ => Table::Constant,
        };
        let (has_exceptions, has_tail_calls) = (choices.one_in(3), choices.one_in(3));
        let may_trap = is_open && !choices.one_in(3);
        Self { signatures, functions, slots, table, has_imports, has_objects, has_exceptions, has_tail_calls, may_trap }
    }

    fn signature(&self, function: usize) -> &Signature {
        &self.signatures[self.functions[function]]
    }

    fn declarations(&self, choices: &mut Choices, host: Host) -> String {
        let mut text = String::from("(type $box (struct (field i64)))\n");
        for (index, Signature { parameters, results }) in self.signatures.iter().enumerate() {
            let [parameters, results] = [parameters, results].map(|types| Type::names(types));
            text += &format!("(type $t{index} (func (param {parameters}) (result {results})))\n");
        }
        if host == Host::Wasi {
            text +=
                "(import \"wasi_snapshot_preview1\" \"fd_write\" (func $write (param i32 i32 i32 i32) (result i32)))\n";
        }
        for name in IMPORTS.iter().filter(|_| self.has_imports) {
            text += &format!("(import \"host\" \"{name}\" (func ${name} (param i64) (result i64)))\n");
        }
        let length = self.slots.len();
        let table = format!("{length} {} funcref", length + usize::from(choices.one_in(4)));
        let mut is_imported = || self.has_imports && choices.one_in(4);
        let items = [
            ("memory", "memory", "1 2", "", is_imported()),
            ("global", "total", "(mut i64)", "(i64.const 1)", is_imported()),
            ("global", "sp", "(mut i32)", "(i32.const 32768)", is_imported()),
            ("table", "table", &table, "", self.table == Table::Imported),
        ];
        for (kind, name, ty, _, _) in items.iter().filter(|item| item.4) {
            text += &format!("(import \"host\" \"{name}\" ({kind} ${name} {ty}))\n");
        }
        for (kind, name, ty, value, _) in items.iter().filter(|item| !item.4) {
            text += &format!("({kind} ${name} {ty} {value})\n");
        }
        let exported = [true, true, choices.one_in(4), self.table == Table::Exported];
        for ((kind, name, ..), _) in items.iter().zip(exported).filter(|item| item.1) {
            text += &format!("(export \"{name}\" ({kind} ${name}))\n");
        }
        text += &format!("(global $budget (mut i32) (i32.const {BUDGET})) (tag $thrown (param i64))\n");
        for (slot, function) in self.slots.iter().enumerate() {
            text.extend(function.map(|function| format!("(elem (i32.const {slot}) $f{function})\n")));
        }
        text
    }

    /// Calls a function with arguments that are made of `$x`, and gives a hash of its results.
    fn hashed_call(&self, function: usize) -> String {
        let Signature { parameters, results } = self.signature(function);
        let mut text = String::from_iter(results.iter().map(|ty| format!("(local {}) ", ty.name())));
        for (position, ty) in parameters.iter().enumerate() {
            text += &ty.of_word(&format!("(i64.rotl (local.get $x) (i64.const {}))", 5 * position));
        }
        text += &format!("(call $f{function})\n");
        for (position, ty) in results.iter().enumerate().rev() {
            let (local, word) = (position + 1, ty.as_word(&format!("(local.get {})", position + 1)));
            text += &format!("(local.set {local}) (local.set $x {})\n", values::mixed("(local.get $x)", &word));
        }
        text + "(local.get $x)"
    }

    fn driver(&self, index: usize) -> String {
        format!(
            "(func $hash{index} (param $x i64) (result i64) {})
(func $run{index} (export \"run{index}\") (param $p i32) (param $x i64) (result i64)
  (global.set $budget (i32.const {BUDGET})) (global.set $sp (i32.const 32768))
  (i64.add (call $hash{index} {}) (i64.extend_i32_u (global.get $sp))))\n",
            self.hashed_call(index),
            values::mixed("(i64.extend_i32_u (local.get $p))", "(local.get $x)"),
        )
    }
}
