//! The checker, on real artifacts and on damaged copies of them. Every other test runs it too, through `verify`.

mod command;
mod conventions;
mod hand_made;
mod mutants;
mod settings;

use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::{env, fs};

use object::{Object, ObjectSection};
use outrigger_check::{Artifact, Finding, Verdict};
use outrigger_exec::Machine;
use outrigger_testkit::machine_code::reference_isa;

use crate::code::first_function;
use crate::corpus::NO_COMPONENTS;
use crate::{AARCH64, Wasmtime, X64};

/// The second keeps the shapes of Wasmtime's own calls.
const SPECS: [&str; 3] = [
    "-Ccranelift-outrigger=off",
    "-Ccranelift-outrigger=no-conventions+no-inline+no-calls",
    "-Ccranelift-outrigger=no-inline+no-calls",
];

/// The first function is under test. `_start` calls it through the table, so that it is not inlined.
const MODULE: &str = r#"(module
  (type $victim (func (param i64 i64) (result i64)))
  (memory (export "memory") 1) (memory $wide i64 1)
  (table 3 3 funcref) (elem (i32.const 0) $victim $helper $takes_a_reference)
  (global $first (mut i64) (i64.const FIRST)) (global $second (mut i64) (i64.const SECOND))
  (global $entry (mut i32) (i32.const 0))
  (func $victim (type $victim) BODY)
  (func $helper (type $victim) (i64.add (local.get 0) (local.get 1)))
  (func $takes_a_reference (param (ref null $victim)) (result i64)
    (call_ref $victim (i64.const 0) (i64.const 0) (local.get 0)))
  (func (export "_start")
    (global.set $first (call_indirect (type $victim) (global.get $first) (global.get $second) (global.get $entry)))
    (i64.store (i32.const 0) (global.get $second))))"#;

/// As an address, it is far from any mapping. Its low half is a small index.
const HOSTILE: i64 = 0x0012_3456_0000_0008;

/// A compiled module, with the code of its first function.
struct Sample {
    machine: Machine,
    wasmtime: Wasmtime,
    artifact: Vec<u8>,
    /// Of its entries, in the text section.
    addresses: Vec<u32>,
    /// In the file.
    code: Range<usize>,
}

struct Instruction {
    /// From the function's start.
    bytes: Range<usize>,
    text: String,
}

/// The tests link the checker of the default series.
fn is_default_series() -> bool {
    let is_default = Wasmtime::patched().series() == 48;
    if !is_default {
        eprintln!("Skipping a test that damages artifacts: it reads only those of Wasmtime 48");
    }
    is_default
}

impl Sample {
    fn new(machine: &Machine, settings: &[&str], body: &str, [first, second]: [i64; 2]) -> Self {
        let wasmtime = Wasmtime::patched();
        let text =
            MODULE.replace("BODY", body).replace("FIRST", &first.to_string()).replace("SECOND", &second.to_string());
        let target = if machine.is_x64() { X64 } else { AARCH64 };
        let artifact =
            wasmtime.compile(&[&[target, NO_COMPONENTS], settings].concat(), &wasmtime.write("f.wat", &text));

        let read = Artifact::read(&artifact).unwrap();
        assert_eq!(read.check().verdict(), Verdict::Safe, "{:?}", read.check());
        let length = first_function(&artifact).len();
        let starts = read.function_ranges().map(|piece| piece.start);
        let addresses = Vec::from_iter(starts.take_while(|&start| (start as usize) < length));
        let (text_start, _) =
            object::File::parse(&*artifact).unwrap().section_by_name(".text").unwrap().file_range().unwrap();
        let code = text_start as usize..text_start as usize + length;
        Self { machine: machine.clone(), wasmtime, artifact, addresses, code }
    }

    fn code(&self) -> Vec<u8> {
        self.artifact[self.code.clone()].to_vec()
    }

    /// Up to the first that is no instruction. A jump table may read as some.
    fn instructions(&self) -> Vec<Instruction> {
        let capstone = reference_isa(&self.machine).to_capstone().unwrap();
        let decoded = capstone.disasm_all(&self.code(), 0).unwrap();
        Vec::from_iter(decoded.iter().map(|inst| Instruction {
            bytes: inst.address() as usize..inst.address() as usize + inst.len(),
            text: format!("{} {}", inst.mnemonic().unwrap(), inst.op_str().unwrap()),
        }))
    }

    fn nops(&self, bytes: usize) -> Vec<u8> {
        if self.machine.is_x64() { vec![0x90; bytes] } else { 0xd503_201f_u32.to_le_bytes().repeat(bytes / 4) }
    }

    fn replacing(&self, place: &Range<usize>, bytes: &[u8]) -> Vec<u8> {
        let mut code = self.code();
        code[place.clone()].copy_from_slice(&[bytes, &self.nops(place.len() - bytes.len())].concat());
        code
    }

    fn without(&self, instruction: &Instruction) -> Vec<u8> {
        self.replacing(&instruction.bytes, &[])
    }

    fn artifact_with(&self, code: &[u8]) -> Vec<u8> {
        let mut artifact = self.artifact.clone();
        artifact[self.code.clone()].copy_from_slice(code);
        artifact
    }

    /// `None` if the function is safe with this code.
    fn check(&self, code: &[u8]) -> Option<Finding> {
        let artifact = self.artifact_with(code);
        let read = Artifact::read(&artifact).unwrap();
        self.addresses.iter().find_map(|&address| read.check_function_at(address))
    }

    #[track_caller]
    fn assert_unsafe(&self, code: &[u8], reason: &str) {
        let finding =
            self.check(code).unwrap_or_else(|| panic!("it is accepted, not refused for `{reason}`: {code:02x?}"));
        assert!(finding.verdict == Verdict::Unsafe && finding.reason.contains(reason), "{finding}");
    }

    /// Whether the host dies of a fault that it does not take for a trap. `None` if there is nothing to run it on.
    fn crashes(&self, code: &[u8]) -> Option<bool> {
        const ABORT_BUS_AND_SEGMENTATION_FAULT: [i32; 3] = [6, 7, 11];
        let path = self.wasmtime.folder.path().join("mutant.cwasm");
        fs::write(&path, self.artifact_with(code)).unwrap();
        // A mutant may never end.
        let mut command = Command::new("sh");
        command.args(["-c", "ulimit -c 0; ulimit -t 1; exec \"$@\"", "sh"]).current_dir(&self.wasmtime.folder);
        if self.machine.is_x64() == Machine::host().is_x64() {
            command.arg(&self.wasmtime.program).args(["run", "--allow-precompiled", NO_COMPONENTS]);
        } else {
            command.arg("qemu-aarch64").arg(env::var_os("OUTRIGGER_ARM_RUNNER").filter(|_| !self.machine.is_x64())?);
        }
        let output = command.arg(path).env("RUST_BACKTRACE", "0").output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() != Some(1) || errors.contains("wasm trap"), "it did not run: {errors}");
        // The runtime checks the numbers that it is given, and panics on a wrong one.
        let is_refused = errors.contains("table access already bounds-checked");
        Some(
            !is_refused
                && output.status.signal().is_some_and(|signal| ABORT_BUS_AND_SEGMENTATION_FAULT.contains(&signal)),
        )
    }
}
