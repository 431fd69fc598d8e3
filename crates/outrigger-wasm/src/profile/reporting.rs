//! Makes a WASI component print its own counters, so that any Wasmtime can train it.
//!
//! Each module calls a hook as `run` or `handle` returns, and before it exits. A module that is added last fills in
//! the hooks. It prints every counter that is not zero on standard error and then clears it, so reports add up in any
//! order, whether a server makes an instance for each request or keeps one.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use wasm_encoder::ComponentSectionId;
use wasmtime_environ::wasmparser::{Parser, Payload, Validator};

use super::flow::{self, BUCKETS, Probe};
use super::instrument::{self, HOOK, Hook};
use super::{COUNTERS, HEADER_BYTES, Recording, change_modules, component, header};
use crate::Binary;
use crate::binary::FEATURES;
use crate::sections::Sections;

/// The hexadecimal digits of a record's fields: a module, a counter's address, the word before it, and its value.
const DIGITS: [usize; 4] = [4, 8, 8, 16];
const RECORD_DIGITS: usize = 36;

/// WASI takes at most 4,096 bytes in one write, and only one write stays whole among those of other requests.
const MAX_LINE: usize = 4000;

/// What Wasmtime's command can do with a component.
#[derive(Clone, Copy, PartialEq)]
pub enum World {
    Command,
    Http,
}

impl World {
    pub fn of(component: &Binary) -> Result<Self> {
        let mut depth = 0;
        for payload in Parser::new(0).parse_all(&component.bytes) {
            match payload? {
                Payload::Version { .. } => depth += 1,
                Payload::End(_) => depth -= 1,
                Payload::ComponentExportSection(exports) if depth == 1 => {
                    for export in exports {
                        let name = export?.name.name;
                        if name.starts_with("wasi:cli/run@0.2.") {
                            return Ok(Self::Command);
                        } else if name.starts_with("wasi:http/incoming-handler@0.2.") {
                            return Ok(Self::Http);
                        }
                    }
                }
                _ => {}
            }
        }
        anyhow::bail!(
            "{} exports neither `wasi:cli/run` nor `wasi:http/incoming-handler` of WASI 0.2, so it needs a host of its \
            own: see --instrument and --merge",
            component.name
        )
    }
}

/// A copy that counts and reports. Each line of a report starts with `token`, which is alphanumeric.
pub fn with_reports(binary: &Binary, token: &str) -> Result<Vec<u8>> {
    let counting = change_modules(binary, |module| instrument::module(module, Hook::Called))?;
    let mut component = Sections::of(&counting)?;
    let types = Validator::new_with_features(FEATURES).validate_all(&counting)?;
    let types = types.as_ref();
    let instances = component::module_instances(&component, types)?;

    // An import's name must be new, and a host takes any version of 0.2 for its own.
    let is_new = |version: &String| {
        let names = ["io/error", "io/streams", "cli/stderr"].map(|name| format!("wasi:{name}@{version}"));
        names.iter().all(|name| types.component_item_for_import(name).is_none())
    };
    let version = (0..).map(|patch| format!("0.2.{patch}")).find(is_new).expect("it has only so many imports");

    // The text has numbers in place of names, so that it continues the component's index spaces.
    let [error_interface, error, streams_interface, stream, stderr_interface] = numbers(types.component_type_count());
    let [errors, streams, stderr] = numbers(types.component_instance_count());
    let [get_stderr, write] = numbers(types.component_function_count());
    let [core_get_stderr, core_write] = numbers(types.function_count());
    let [buffer_module, reporter_module] = numbers(types.module_count());
    let [buffer, wasi] = numbers(types.core_instance_count());
    let buffer_memory = types.memory_count();
    let mut arguments = String::new();
    for (instance, _) in &instances {
        write!(arguments, r#"(with "{instance}" (instance {instance}))"#)?;
    }
    let reporter = reporter(&instances, token)?;
    let more = wat::parse_str(format!(
        r#"(component
          (type (instance (export "error" (type (sub resource)))))
          (import "wasi:io/error@{version}" (instance (type {error_interface})))
          (alias export {errors} "error" (type))
          (type (instance
            (alias outer 1 {error} (type $outer))
            (export "error" (type $error (eq $outer)))
            (export "output-stream" (type $stream (sub resource)))
            (type $failure (variant (case "last-operation-failed" (own $error)) (case "closed")))
            (export "stream-error" (type $stream-error (eq $failure)))
            (export "[method]output-stream.blocking-write-and-flush"
              (func (param "self" (borrow $stream)) (param "contents" (list u8)) (result (result (error $stream-error)))))))
          (import "wasi:io/streams@{version}" (instance (type {streams_interface})))
          (alias export {streams} "output-stream" (type))
          (type (instance
            (alias outer 1 {stream} (type $outer))
            (export "output-stream" (type $stream (eq $outer)))
            (export "get-stderr" (func (result (own $stream))))))
          (import "wasi:cli/stderr@{version}" (instance (type {stderr_interface})))
          (alias export {stderr} "get-stderr" (func))
          (alias export {streams} "[method]output-stream.blocking-write-and-flush" (func))
          (core module (memory (export "memory") 1 1))
          (core instance (instantiate {buffer_module}))
          (alias core export {buffer} "memory" (core memory))
          (core func (canon lower (func {get_stderr})))
          (core func (canon lower (func {write}) (memory {buffer_memory})))
          (core instance (export "get-stderr" (func {core_get_stderr})) (export "write" (func {core_write})))
          (core module {reporter})
          (core instance
            (instantiate {reporter_module} (with "buffer" (instance {buffer})) (with "wasi" (instance {wasi})) {arguments})))"#
    ))?;
    let more = Sections::of(&more)?;
    component.list.extend(more.list.into_iter().filter(|section| section.0 != ComponentSectionId::CoreCustom as u8));
    Ok(component.finish())
}

fn numbers<const N: usize>(first: u32) -> [u32; N] {
    std::array::from_fn(|index| first + index as u32)
}

/// The fields of the module that prints. A line is built at the start of its buffer, after the token.
fn reporter(instances: &[(u32, u32)], token: &str) -> Result<String> {
    let (mut imports, mut hooks, mut reports) = (String::new(), String::new(), String::new());
    for (instance, module) in instances {
        write!(
            imports,
            r#"(import "{instance}" "{COUNTERS}" (memory $counters{instance} 0))
            (import "{instance}" "{HOOK}" (table $hook{instance} 1 funcref))"#
        )?;
        write!(hooks, "(elem (table $hook{instance}) (i32.const 0) func $report)")?;
        write!(
            reports,
            "(local.set $end (i32.load $counters{instance} (i32.const {length})))
            (local.set $at (i32.const {HEADER_BYTES}))
            (block (loop
              (br_if 1 (i32.ge_u (local.get $at) (local.get $end)))
              (if (i64.ne (local.tee $count (i64.load $counters{instance} (local.get $at))) (i64.const 0)) (then
                (call $record (i32.const {module}) (local.get $at)
                  (i32.load $counters{instance} (i32.sub (local.get $at) (i32.const 8))) (local.get $count))))
              (local.set $at (i32.add (local.get $at) (i32.const 8)))
              (br 0)))
            (memory.fill $counters{instance}
              (i32.const {HEADER_BYTES}) (i32.const 0) (i32.sub (local.get $end) (i32.const {HEADER_BYTES})))",
            length = HEADER_BYTES - 4
        )?;
    }
    let ([module_digits, address_digits, before_digits, count_digits], start) = (DIGITS, token.len());
    Ok(format!(
        r#"(import "buffer" "memory" (memory $buffer 1))
        (import "wasi" "get-stderr" (func $get-stderr (result i32)))
        (import "wasi" "write" (func $write (param i32 i32 i32 i32)))
        {imports}
        {hooks}
        (global $stream (mut i32) (i32.const 0))
        (global $length (mut i32) (i32.const {start}))
        (data (memory $buffer) (i32.const 0) "{token}")
        (data (memory $buffer) (i32.const 4096) "0123456789abcdef")
        (func $byte (param i32)
          (i32.store8 $buffer (global.get $length) (local.get 0))
          (global.set $length (i32.add (global.get $length) (i32.const 1))))
        (func $hex (param $number i64) (param $digits i64)
          (loop
            (local.set $digits (i64.sub (local.get $digits) (i64.const 1)))
            (call $byte (i32.load8_u $buffer offset=4096 (i32.and (i32.const 15)
              (i32.wrap_i64 (i64.shr_u (local.get $number) (i64.shl (local.get $digits) (i64.const 2)))))))
            (br_if 0 (i64.ne (local.get $digits) (i64.const 0)))))
        (func $end-line
          (if (i32.eqz (global.get $stream)) (then (global.set $stream (call $get-stderr))))
          (call $byte (i32.const 10))
          (call $write (global.get $stream) (i32.const 0) (global.get $length) (i32.const 8192))
          (global.set $length (i32.const {start})))
        (func $record (param $module i32) (param $at i32) (param $before i32) (param $count i64)
          (call $hex (i64.extend_i32_u (local.get $module)) (i64.const {module_digits}))
          (call $hex (i64.extend_i32_u (local.get $at)) (i64.const {address_digits}))
          (call $hex (i64.extend_i32_u (local.get $before)) (i64.const {before_digits}))
          (call $hex (local.get $count) (i64.const {count_digits}))
          (if (i32.gt_u (global.get $length) (i32.const {MAX_LINE})) (then (call $end-line))))
        (func $report (local $at i32) (local $end i32) (local $count i64)
          {reports}
          (call $end-line))"#
    ))
}

#[derive(Clone, Copy, PartialEq)]
enum Counter {
    Sum,
    /// The two words of a bucket, in which an indirect call's targets hold a majority vote.
    Leader,
    Lead,
}

struct ModuleTotals {
    header: Vec<u8>,
    counters: Vec<Counter>,
    values: Vec<u64>,
}

/// The sum of the reports so far. Its size does not grow with their number.
pub struct Totals(Vec<ModuleTotals>);

impl Totals {
    pub fn new(component: &Binary) -> Result<Self> {
        let mut modules = Vec::new();
        for (id, bytes) in &Sections::of(&component.bytes)?.list {
            if *id != ComponentSectionId::CoreModule as u8 {
                continue;
            }
            let module = Sections::of(bytes)?;
            let plan = flow::plan(&module)?;
            let mut counters = vec![Counter::Sum; (plan.bytes() - HEADER_BYTES) / 8];
            for &(_, probe, address) in plan.probes.iter().flatten() {
                if matches!(probe, Probe::Targets) {
                    let buckets = &mut counters[(address as usize - HEADER_BYTES) / 8..][..2 * BUCKETS as usize];
                    buckets.as_chunks_mut().0.fill([Counter::Leader, Counter::Lead]);
                }
            }
            modules.push(ModuleTotals { header: header(&module, &plan)?, values: vec![0; counters.len()], counters });
        }
        Ok(Self(modules))
    }

    /// Takes what followed the token on one line.
    pub fn add(&mut self, line: &[u8]) -> Result<()> {
        const DAMAGED: &str = "a line of counts is damaged";
        let (records, rest) = line.as_chunks::<RECORD_DIGITS>();
        ensure!(rest.is_empty(), DAMAGED);
        for record in records {
            let (mut rest, mut fields) = (str::from_utf8(record).context(DAMAGED)?, [0; 4]);
            for (field, digits) in fields.iter_mut().zip(DIGITS) {
                let text;
                (text, rest) = rest.split_at_checked(digits).context(DAMAGED)?;
                *field = u64::from_str_radix(text, 16).context(DAMAGED)?;
            }
            let [module, address, before, count] = fields;
            let index = (address as usize).wrapping_sub(HEADER_BYTES) / 8;
            let ModuleTotals { counters, values, .. } = self.0.get_mut(module as usize).context(DAMAGED)?;
            match counters.get(index).context(DAMAGED)? {
                Counter::Leader => {}
                Counter::Lead if values[index - 1] != before => {
                    if count > values[index] {
                        values[index - 1] = before;
                    }
                    values[index] = values[index].abs_diff(count);
                }
                Counter::Lead | Counter::Sum => values[index] = values[index].saturating_add(count),
            }
        }
        Ok(())
    }

    /// One for each module that has run.
    pub fn recordings(&self) -> Vec<Recording> {
        let mut recordings = Vec::new();
        for ModuleTotals { header, values, .. } in &self.0 {
            if values.iter().any(|&value| value > 0) {
                let mut bytes = header.clone();
                bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
                recordings.push(Recording { name: "the run's report".into(), bytes });
            }
        }
        recordings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_add_up_and_a_buckets_targets_go_on_voting() {
        let text = "(component (core module (table 9 funcref) (func (call_indirect (i32.const 0)))))";
        let mut totals = Totals::new(&Binary::parse("c.wat".as_ref(), text.as_bytes()).unwrap()).unwrap();
        let record = |address: u32, before: u32, count: u64| format!("0000{address:08x}{before:08x}{count:016x}");
        for (slot, calls) in [(8, 5), (0, 7), (0, 1)] {
            totals.add((record(24, 0, calls) + &record(40, slot, calls)).as_bytes()).unwrap();
        }
        assert_eq!(totals.0[0].values[..3], [13, 0, 3]);
        for damaged in [record(16, 0, 1), record(4000, 0, 1), "0".into(), "é".repeat(18)] {
            assert!(totals.add(damaged.as_bytes()).is_err());
        }
    }
}
