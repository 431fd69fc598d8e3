//! Object files that once went wrong when C called them.

use std::path::Path;
use std::process::Command;

use crate::Folder;

fn fault(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/faults").join(name)).unwrap()
}

fn linked(name: &str) -> String {
    let folder = Folder::with(fault(&format!("{name}.clif")));
    std::fs::write(folder.path().join("main.c"), fault(&format!("{name}.c"))).unwrap();
    folder.succeeds("compile FILE -o f.o");
    assert!(Command::new("cc").args(["main.c", "f.o"]).current_dir(folder.path()).status().unwrap().success());
    String::from_utf8(Command::new(folder.path().join("a.out")).output().unwrap().stdout).unwrap()
}

#[test]
fn a_slot_keeps_its_latest_value_when_a_call_returns_twice() {
    assert_eq!(linked("longjmp"), "2\n");
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "Arm may write any part of a store that faults")]
fn a_torn_store_leaves_its_own_half_behind() {
    assert_eq!(linked("torn-i128"), "last word after the trap: 1\n");
}

#[test]
fn a_null_check_traps_before_the_load_that_it_guards() {
    let printed = Folder::with(fault("null-check.clif")).fails("run FILE");
    assert!(printed.contains("trapped with user1"), "{printed}");
}
