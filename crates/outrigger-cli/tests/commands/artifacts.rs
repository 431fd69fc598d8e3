//! What `compile` says of WebAssembly before it needs a compiler. `cargo xtask test-hosts` builds one, and runs its artifacts.

use std::fs;

use cranelift_object::object::write::Object;
use cranelift_object::object::{Architecture, BinaryFormat, Endianness, SectionKind};

use crate::{Folder, PRODUCT};

fn elf(section: &str, version: &str) -> Vec<u8> {
    let mut file = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    let id = file.add_section(Vec::new(), section.into(), SectionKind::ReadOnlyData);
    file.set_section_data(id, [&[0, version.len() as u8], version.as_bytes(), b"settings"].concat(), 1);
    file.write().unwrap()
}

#[test]
fn a_host_that_cannot_be_copied_is_refused_with_the_cause_and_nothing_is_written() {
    let artifact = |version| elf(".wasmtime.engine", version);
    let cases = [
        (Vec::new(), "", "host.cwasm is not a Wasmtime artifact"),
        (b"\0asm\x01\0\0\0".to_vec(), "", "host.cwasm is not a Wasmtime artifact"),
        (artifact("48")[..100].to_vec(), "", "host.cwasm is cut short"),
        (elf(".rodata", "48"), "", "native code, but no Wasmtime artifact"),
        (artifact("49"), "", "from Wasmtime 49, and Outrigger fits Wasmtime 48.0.N, 51.0.N or 52.0.N"),
        (artifact("25.0.1"), "", "from Wasmtime 25.0.1, and Outrigger fits"),
        (artifact("51"), " --release 48", "from Wasmtime 51.0.0, which cannot use an artifact of 48.0."),
        (artifact("nightly"), "", "own version, \"nightly\", so give --release"),
        (artifact("48"), "", "exception tags in two ways"),
        (artifact("48"), " --target aarch64", "cannot be used with"),
    ];
    for (host, options, cause) in cases {
        let folder = Folder::with("(component (core module (tag)))");
        fs::write(folder.path().join("host.cwasm"), host).unwrap();
        let printed = folder.fails(&format!("compile FILE --like host.cwasm -o out --build-dir build{options}"));
        assert!(printed.contains(cause) && folder.entries() == 2, "{printed}");
    }
}

#[test]
fn an_artifact_needs_a_name_that_is_no_input_and_a_valid_module() {
    let folder = Folder::with("(module)");
    fs::write(folder.path().join("host.cwasm"), "kept").unwrap();
    assert!(folder.fails("compile FILE").contains("-o app.cwasm"));
    assert!(folder.fails("compile FILE --like host.cwasm -o host.cwasm").contains("would be lost"));
    assert!(Folder::with(b"\0asm\x01\0\0\0\x01\x09").fails("compile FILE -o out").contains("not valid WebAssembly"));
    assert!(Folder::with(PRODUCT).fails("compile FILE --release 48").contains("are for WebAssembly"));
}

#[test]
fn instrumenting_names_the_exports_that_it_made() {
    let said = |text: &str| {
        String::from_utf8(Folder::with(text).outrigger("profile FILE --instrument -o counting.wasm").stderr).unwrap()
    };
    assert!(said("(module (func))").contains("memory that it exports as `outrigger-counters`,"));
    let twice = "(component (core module $m (func)) (core instance (instantiate $m)) (core instance (instantiate $m)))";
    assert!(said(twice).contains("exports `outrigger-counters-n0`, `outrigger-counters-n1`, and"), "{}", said(twice));
}
