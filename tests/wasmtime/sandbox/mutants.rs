//! Real code that has lost a guard is refused, and no damage that is accepted lets a function out.

use outrigger_check::{Artifact, Verdict};
use outrigger_exec::Machine;

use super::{HOSTILE, Instruction, SPECS, Sample, is_default_series};

struct Case {
    body: &'static str,
    arguments: [i64; 2],
    /// For x86_64 and aarch64, how the instructions start that are all needed. A `*` stands for any text.
    guards: [&'static [&'static str]; 2],
    /// The same with private conventions, which the last of the `SPECS` has.
    private_guards: [&'static [&'static str]; 2],
}

const CASES: [Case; 7] = [
    // An extension.
    Case {
        body: "(i64.load offset=8 (i32.wrap_i64 (local.get 0)))",
        arguments: [HOSTILE, 0],
        guards: [&["movl"], &["add*uxtw"]],
        private_guards: [&["movq 0x40(%rdi)", "movl"], &["mov x15", "ldur x14", "add*uxtw"]],
    },
    // A bounds check, which is also the Spectre guard.
    Case {
        body: "(i64.load $wide (local.get 0))",
        arguments: [HOSTILE, 0],
        guards: [&["cmp", "cmov"], &["cmp", "csel"]],
        private_guards: [&["cmp", "cmov"], &["cmp", "csel"]],
    },
    // A jump table's clamp.
    Case {
        body: "(block (block (block (block (block (br_table 0 1 2 3 0 2 1 3 4 (i32.wrap_i64 (local.get 0))))
            (return (i64.mul (local.get 1) (local.get 1)))) (return (i64.clz (local.get 1))))
            (return (i64.rotl (local.get 1) (local.get 0)))) (return (i64.ctz (local.get 1)))) (i64.const 5)",
        arguments: [0x7fff_fff0, 0],
        guards: [&["cmpl", "cmovb"], &["cmp w", "csel"]],
        private_guards: [&["cmpl", "cmovb"], &["cmp w", "csel"]],
    },
    // A table's bounds check, and the stack's.
    Case {
        body: "(call_indirect (type $victim) (local.get 0) (local.get 0) (i32.wrap_i64 (local.get 1)))",
        arguments: [HOSTILE, 0x7fff_fff0],
        guards: [&["cmovae", "cmpq %rsp", "ja "], &["csel", "cmp sp", "b.lo"]],
        private_guards: [&["andl", "cmpq %rsp", "ja "], &["and w", "cmp sp", "b.lo"]],
    },
    // The check of the callee's type.
    Case {
        body: "(call_indirect (type $victim) (local.get 0) (local.get 0) (i32.wrap_i64 (local.get 1)))",
        arguments: [HOSTILE, 2],
        guards: [&["cmpl ("], &["cmp w*, w"]],
        private_guards: [&["cmpl $1", "jne", "shrq"], &["b.ne", "lsr"]],
    },
    // The restoring of the caller's registers, in a recursion that never ends unless its first argument is small.
    Case {
        body: "(if (i64.eqz (local.get 0)) (then (return (local.get 1))))
            (i64.xor (call $victim (i64.sub (local.get 0) (i64.const 1)) (i64.const 1))
                (i64.mul (call $victim (i64.const 0) (local.get 0)) (local.get 1)))",
        arguments: [HOSTILE, 1],
        guards: [&["cmp", "ja ", "movq (%rsp)", "pop", "ret"], &["cmp", "b.lo", "ldp", "ret"]],
        private_guards: [&["cmp", "ja ", "pop", "ret"], &["cmp", "b.lo", "ldp", "ret"]],
    },
    // The check of a range that the runtime is trusted with.
    Case {
        body: "(memory.fill $wide (local.get 0) (i32.const 1) (local.get 1)) (local.get 0)",
        arguments: [HOSTILE, 100],
        guards: [&["ja "], &["b.hi"]],
        private_guards: [&["ja ", "movq %rbx, %rdi", "movq %r12, %rsi"], &["b.hi", "mov x15", "mov x14"]],
    },
];

/// Deleting some guards would leave a safe constant, or more than the guard. Those become moves or lose a bit.
fn losing(sample: &Sample, instruction: &Instruction) -> Vec<u8> {
    const MOVE: u32 = 0xaa00_03e0;
    const EXTENDS_64_BITS: u32 = 1 << 13;
    if instruction.text.starts_with("cmovb") {
        let bytes = &sample.code()[instruction.bytes.clone()];
        let [prefix @ .., 0x0f, 0x42, registers] = bytes else { panic!("{bytes:x?}") };
        return sample.replacing(&instruction.bytes, &[prefix, &[0x8b, *registers]].concat());
    }
    let Ok(bytes) = sample.code()[instruction.bytes.clone()].try_into() else { return sample.without(instruction) };
    let (word, text) = (u32::from_le_bytes(bytes), &instruction.text);
    let [result, first, second] = [0, 5, 16].map(|shift| word >> shift & 31);
    let changed = match text.split(' ').next() {
        Some("add") if text.ends_with("uxtw") => word | EXTENDS_64_BITS,
        // A clamp keeps its first operand, and a guard its second.
        Some("csel") => MOVE | result | (if text.ends_with("lo") { first } else { second }) << 16,
        _ => return sample.without(instruction),
    };
    sample.replacing(&instruction.bytes, &changed.to_le_bytes())
}

/// Each with its guards.
fn samples() -> Vec<(Sample, &'static Case, &'static [&'static str])> {
    let mut samples = Vec::new();
    for machine in Machine::both() {
        for (spec, case) in SPECS.iter().flat_map(|spec| CASES.iter().map(move |case| (spec, case))) {
            let guards = if *spec == SPECS[2] { case.private_guards } else { case.guards };
            let sample = Sample::new(&machine, &[spec], case.body, case.arguments);
            samples.push((sample, case, guards[usize::from(!machine.is_x64())]));
        }
    }
    samples
}

#[test]
#[ignore = "needs Wasmtime"]
fn every_lost_guard_is_refused_and_some_crash_the_host() {
    if !is_default_series() {
        return;
    }
    let mut crashes = 0;
    for (sample, case, guards) in samples() {
        assert_ne!(sample.crashes(&sample.code()), Some(true));
        let instructions = sample.instructions();
        for guard in guards {
            let (start, later) = guard.split_once('*').unwrap_or((guard, ""));
            let found = Vec::from_iter(
                instructions.iter().filter(|own| own.text.starts_with(start) && own.text.contains(later)),
            );
            assert!(!found.is_empty(), "no `{guard}` in {}", case.body);
            for instruction in found {
                let (mutant, text) = (losing(&sample, instruction), &instruction.text);
                let verdict = sample.check(&mutant).map(|finding| finding.verdict);
                assert_eq!(verdict, Some(Verdict::Unsafe), "without `{text}` in {}", case.body);
                crashes += usize::from(sample.crashes(&mutant) == Some(true));
            }
        }
    }
    assert!(crashes >= 8, "only {crashes} crashed, so running mutants would show little");
}

/// One bit changes a register, a scale, a displacement, a width, a condition or the operation.
#[test]
#[ignore = "needs Wasmtime"]
fn no_accepted_mutant_leaves_its_sandbox() {
    if !is_default_series() {
        return;
    }
    let runs = std::env::var("OUTRIGGER_MUTANT_RUNS").map_or(30, |runs| runs.parse().unwrap());
    let (mut random, mut counts) = (fastrand::Rng::with_seed(25), [0; 3]);
    for (sample, case, _) in samples() {
        let mut mutants = Vec::from_iter(sample.instructions().iter().map(|instruction| sample.without(instruction)));
        for bit in 0..8 * sample.code.len() {
            mutants.push(sample.code());
            mutants.last_mut().unwrap()[bit / 8] ^= 1 << (bit % 8);
        }
        counts[0] += mutants.len();
        mutants.retain(|mutant| sample.check(mutant).is_none());
        counts[1] += mutants.len();
        random.shuffle(&mut mutants);
        // A run under qemu takes far longer.
        for mutant in mutants.iter().take(if sample.machine.is_x64() { runs } else { runs / 10 }) {
            let Some(has_crashed) = sample.crashes(mutant) else { continue };
            let place = mutant.iter().zip(sample.code()).position(|(new, old)| *new != old);
            assert!(!has_crashed, "{} differs at {place:x?}: {mutant:02x?}", case.body);
            counts[2] += 1;
        }
    }
    eprintln!("{} mutants, {} accepted, {} run", counts[0], counts[1], counts[2]);
    assert!(counts[1] < counts[0] / 2 && counts[2] > 100);
}

#[test]
#[ignore = "needs Wasmtime"]
fn damage_anywhere_in_an_artifact_gives_an_error_or_a_verdict() {
    if !is_default_series() {
        return;
    }
    let (mut random, mut outcomes) = (fastrand::Rng::with_seed(7), [0; 2]);
    for (sample, ..) in samples() {
        // Most of the file is padding.
        let places = Vec::from_iter((0..sample.artifact.len()).filter(|&place| sample.artifact[place] != 0));
        for round in 0..400 {
            let mut bytes = sample.artifact.clone();
            for _ in 0..random.usize(1..4) {
                bytes[places[random.usize(..places.len())]] = random.choice([0, 1, 0x7f, 0xff, round as u8]).unwrap();
            }
            if round % 20 == 0 {
                bytes.truncate(random.usize(..bytes.len()));
            }
            outcomes[usize::from(Artifact::read(&bytes).map(|artifact| artifact.check()).is_ok())] += 1;
        }
    }
    assert!(outcomes.iter().all(|&count| count > 1000), "{outcomes:?}");
}
