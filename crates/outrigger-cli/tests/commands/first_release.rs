//! Every command, option and JSON field that has been released. Nothing is ever removed from these lists.

use serde_json::Value;

use crate::{Folder, PRODUCT};

#[test]
fn every_option_is_still_there() {
    for (command, options) in [
        ("explain", "--target --passes --function --pass --top --json --html"),
        ("bench", "--passes --seconds --json --chart --wasmtime --dir --set"),
        ("install-wasmtime", "--root --build-dir --unmodified"),
        ("patch", "--undo"),
        ("opt", "--target --passes --report"),
        ("compile", "--target --passes"),
        ("run", "--target --passes"),
        ("prove", "--target --passes --function --effort --z3"),
        ("bisect", "--target --passes"),
        ("completions", "--help"),
    ] {
        let help = Folder::with("").succeeds(&format!("{command} --help"));
        options
            .split(' ')
            .for_each(|option| assert!(help.split_whitespace().any(|word| word == option), "{command} {option}"));
    }
}

#[test]
fn every_json_field_is_still_there() {
    let explained: &[(&str, &str)] = &[
        ("", "file target passes tiers"),
        ("/rules/0", "pass rule text count gain"),
        ("/functions/0", "name place gain"),
        ("/functions/0/remarks/0", "pass rule gain srcloc subject"),
    ];
    let raced: &[(&str, &str)] = &[
        ("", "passes"),
        (
            "/programs/0",
            "name speedup control rounds off_seconds compile_seconds/off compile_seconds/on code_bytes/off code_bytes/on",
        ),
        ("/geomean", "speedup control compile_time code_size"),
    ];
    for (command, objects) in [("explain FILE --json", explained), ("bench --json --seconds 0.01", raced)] {
        let json: Value = serde_json::from_str(&Folder::with(PRODUCT).succeeds(command)).unwrap();
        for (object, fields) in objects {
            fields
                .split(' ')
                .for_each(|field| assert!(json.pointer(&format!("{object}/{field}")).is_some(), "{object}/{field}"));
        }
    }
}
