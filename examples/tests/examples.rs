//! Runs the examples as their comments say to. `cargo xtask release-check` runs the one that embeds Wasmtime.

use std::process::Command;

fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_expression_is_rebalanced_and_right() {
    let printed =
        printed(Command::new(env!("CARGO_BIN_EXE_expression-jit")).args(["x 1 + x 2 + * x 3 + * x 4 + *", "10"]));
    assert!(printed.contains("split-chain") && printed.ends_with("\n24024\n"), "{printed}");
}

#[test]
fn the_object_links_and_runs() {
    let folder = tempfile::tempdir().unwrap();
    let here = |program| {
        let mut command = Command::new(program);
        command.current_dir(&folder);
        command
    };
    assert!(printed(here(env!("CARGO_BIN_EXE_aarch64-object")).arg("read.o")).contains("merge-loads"));
    let main = concat!(env!("CARGO_MANIFEST_DIR"), "/aarch64_main.c");
    printed(here("aarch64-linux-gnu-gcc").args(["-static", main, "read.o", "-o", "read"]));
    let runner = if cfg!(target_arch = "aarch64") { "env" } else { "qemu-aarch64" };
    assert_eq!(printed(here(runner).arg("./read")), "1122334455667788\n");
}

#[test]
fn the_counts_make_the_branch_a_select() {
    let printed = printed(&mut Command::new(env!("CARGO_BIN_EXE_tiered-jit")));
    assert!(printed.contains("branch-to-select") && printed.ends_with("\n42\n"), "{printed}");
}

#[test]
fn each_query_is_vectorised_and_gives_the_same_sum() {
    let printed = printed(&mut Command::new(env!("CARGO_BIN_EXE_query-jit")));
    assert_eq!(printed.matches("vectorised").count(), 3, "{printed}");
}
