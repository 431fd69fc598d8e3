//! Code with the shapes of faults that have been released, by Cranelift and by us. Each is safe with its fault mended.

use outrigger_exec::Machine;

use super::{HOSTILE, SPECS, Sample, is_default_series};

/// As the second of the CVEs needs.
const NO_SPECTRE_GUARDS: &str = "-Ccranelift-enable-heap-access-spectre-mitigation=false";

/// It has room for any of the functions, and its first load is where each has its own, with a trap record.
fn sample(machine: &str) -> Option<Sample> {
    let loads = "(i64.load offset=8 (i32.wrap_i64 (local.get 0))) ".to_owned()
        + &"(i64.rotl (local.get 1)) (i64.mul (local.get 0)) ".repeat(30);
    is_default_series().then(|| {
        Sample::new(
            &machine.parse::<Machine>().unwrap(),
            &[SPECS[0], NO_SPECTRE_GUARDS],
            &loads,
            [HOSTILE, 0x7fff_fff0],
        )
    })
}

/// An instruction that can fault must be where the sample has a record. So it goes back there, and on to the return.
fn x64(sample: &Sample, before: &[&[u8]], load: [u8; 5]) -> Vec<u8> {
    let instructions = sample.instructions();
    let place = &instructions.iter().find(|own| own.text.starts_with("movq 8(")).unwrap().bytes;
    let (frame, leave) = ([0x55, 0x48, 0x89, 0xe5], [0x5d, 0xc3]);
    let mut code = [&frame[..], &[0xeb, (place.start + 1) as u8]].concat();
    code.resize(place.start, 0xcc);
    code.extend([&load[..], &leave].concat());
    code.extend(before.concat());
    code.extend([0xeb, (place.start as u8).wrapping_sub(code.len() as u8 + 2)]);
    code.resize(sample.code.len(), 0xcc);
    code
}

const X64_BASE: &[u8] = &[0x4c, 0x8b, 0x57, 0x40]; // mov r10, [rdi + 0x40]
const X64_INDEX: &[u8] = &[0x89, 0xc9]; // mov ecx, ecx
const X64_LOAD: [u8; 5] = [0x49, 0x8b, 0x44, 0x0a, 0x08]; // mov rax, [r10 + rcx + 8]

/// CVE-2023-26489: a 32-bit shift became the scale of a 64-bit address, which then had 35 bits.
#[test]
#[ignore = "needs Wasmtime"]
fn a_shift_that_has_lost_its_truncation() {
    let Some(sample) = sample("x86_64") else { return };
    let shift = &[0xc1, 0xe1, 0x03]; // shl ecx, 3
    assert!(sample.check(&x64(&sample, &[X64_BASE, shift], X64_LOAD)).is_none());
    let scaled_load = [0x49, 0x8b, 0x44, 0xca, 0x08]; // mov rax, [r10 + 8 * rcx + 8]
    sample.assert_unsafe(&x64(&sample, &[X64_BASE, X64_INDEX], scaled_load), "beyond its bounds");
}

/// A prologue in the middle of a function probed the stack with a register that held the memory's base.
#[test]
#[ignore = "needs Wasmtime"]
fn a_late_probe_that_overwrites_the_base() {
    let Some(sample) = sample("x86_64") else { return };
    let limit: &[u8] = &[
        0x48, 0x8b, 0x47, 0x08, // mov rax, [rdi + 8]
        0x48, 0x39, 0x60, 0x18, // cmp [rax + 0x18], rsp
        0x76, 0x02, 0x0f, 0x0b, // jbe over ud2
    ];
    let probe = |register: u8| {
        let instructions: [&[u8]; 7] = [
            &[0x49, 0x89, 0xe0 | register],             // mov register, rsp
            &[0x49, 0x81, 0xe8 | register, 0, 1, 0, 0], // sub register, 256
            &[0x48, 0x81, 0xec, 32, 0, 0, 0],           // again: sub rsp, 32
            &[0xc7, 0x04, 0x24, 0, 0, 0, 0],            // mov dword [rsp], 0
            &[0x49, 0x39, 0xe0 | register],             // cmp register, rsp
            &[0x75, 0xed],                              // jne again
            &[0x48, 0x81, 0xc4, 0, 1, 0, 0],            // add rsp, 256
        ];
        instructions.concat()
    };
    let [r10, r11] = [2, 3].map(|register| x64(&sample, &[X64_BASE, X64_INDEX, limit, &probe(register)], X64_LOAD));
    assert!(sample.check(&r11).is_none(), "{:?}", sample.check(&r11));
    assert!(sample.check(&r10).is_some());
}

fn aarch64(sample: &Sample, body: &[u32]) -> Vec<u8> {
    let frame = [0xa9bf_7bfd, 0x9100_03fd]; // stp x29, x30, [sp, #-16]!; mov x29, sp
    let mut code = Vec::from_iter(frame.iter().chain(body).flat_map(|word| word.to_le_bytes()));
    code.resize(sample.code.len(), 0);
    code
}

const LEAVE: [u32; 2] = [0xa8c1_7bfd, 0xd65f_03c0]; // ldp x29, x30, [sp], #16; ret

/// CVE-2026-34971: the bounds check was of an index shifted by one amount, and the load shifted it by another.
#[test]
#[ignore = "needs Wasmtime"]
fn a_load_that_shifts_otherwise_than_its_check() {
    let Some(sample) = sample("aarch64") else { return };
    let checking = |shift: u32| {
        let lsl = 0xd340_0081 | ((64 - shift) << 16) | ((63 - shift) << 10);
        let body = [
            0xf940_2840, // ldr x0, [x2, #0x50], the wide memory's base
            lsl,         // lsl x1, x4, #shift
            0xf140_203f, // cmp x1, #0x8000, which is within its least size
            0x5400_0082, // b.hs past the return
            0xf864_7802, // ldr x2, [x0, x4, lsl #3]
        ];
        aarch64(&sample, &[&body[..], &LEAVE, &[0xc11f]].concat())
    };
    assert!(sample.check(&checking(3)).is_none(), "{:?}", sample.check(&checking(3)));
    sample.assert_unsafe(&checking(35), "beyond its bounds");
}

/// The clamp allowed for a default entry that the release of Cranelift did not append.
#[test]
#[ignore = "needs Wasmtime"]
fn a_jump_through_the_word_after_its_table() {
    let Some(sample) = sample("aarch64") else { return };
    let with_entries = |entries: u32| {
        let dispatch = [
            0x5280_0040, // mov w0, #2
            0x6b00_009f, // cmp w4, w0
            0x1a80_3080, // csel w0, w4, w0, lo
            0x1000_0081, // adr x1, table
            0xb8a0_5820, // ldrsw x0, [x1, w0, uxtw #2]
            0x8b00_0021, // add x1, x1, x0
            0xd61f_0020, // br x1
        ];
        aarch64(&sample, &[&dispatch[..], &vec![4 * entries; entries as usize], &LEAVE].concat())
    };
    assert!(sample.check(&with_entries(3)).is_none(), "{:?}", sample.check(&with_entries(3)));
    sample.assert_unsafe(&with_entries(2), "leaves the function");
}
