//! `outrigger check`, as a user would run it.

use std::fs;

use outrigger_exec::Machine;

use super::{HOSTILE, SPECS, Sample, is_default_series};

/// Its status, and all that it prints.
fn check(sample: &Sample, artifact: &[u8], options: &str) -> (i32, String) {
    fs::write(sample.wasmtime.folder.path().join("app.cwasm"), artifact).unwrap();
    let output = sample.wasmtime.outrigger_command(&format!("check app.cwasm{options}")).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
#[ignore = "needs Wasmtime"]
fn each_verdict_has_its_status_and_names_its_place() {
    if !is_default_series() {
        return;
    }
    let body = "(i64.load (i32.wrap_i64 (local.get 0)))";
    let sample = Sample::new(&"x86_64".parse::<Machine>().unwrap(), &[SPECS[1]], body, [HOSTILE, 0]);
    let (status, printed) = check(&sample, &sample.artifact, "");
    assert!(status == 0 && printed.ends_with(" safe\n") && printed.lines().count() == 1, "{printed}");

    let instructions = sample.instructions();
    let extension = instructions.iter().find(|own| own.text.starts_with("movl")).unwrap();
    let unextended = sample.artifact_with(&sample.without(extension));
    let (status, printed) = check(&sample, &unextended, "");
    assert_eq!(status, 1);
    for part in ["unsafe: wasm[0]::function[0]::victim, at 0x", "`mov rax, [", "beyond its bounds", ", 1 unsafe\n"] {
        assert!(printed.contains(part), "{printed}");
    }
    let json: serde_json::Value = serde_json::from_str(&check(&sample, &unextended, " --json").1).unwrap();
    assert_eq!((json["verdict"].as_str(), json["unsafe"].as_u64()), (Some("unsafe"), Some(1)));
    assert_eq!(json["findings"][0]["address"], extension.bytes.end);

    let cpuid = [0x0f, 0xa2];
    let (status, printed) = check(&sample, &sample.artifact_with(&sample.replacing(&extension.bytes, &cpuid)), "");
    assert!(status == 3 && printed.starts_with("undecided: ") && printed.contains("`cpuid`"), "{printed}");

    for (bytes, cause) in
        [(&sample.artifact[..5000], "app.cwasm is cut short"), (b"\0asm", "app.cwasm is not a Wasmtime artifact")]
    {
        let (status, printed) = check(&sample, bytes, "");
        assert!(status == 1 && printed.contains(cause), "{printed}");
    }
}
