"""Races loops over arrays: in a JIT, as wasm without SIMD from C and from Rust, and as clang vectorises them natively."""
import argparse
import json
import random
import subprocess
from pathlib import Path
from statistics import geometric_mean, median

from racing import Command, compile_module, run

SOURCES = Path(__file__).resolve().with_name("loops")
CALLS = 2000
ROUNDS = 30
# How often `outrigger bench` runs an array kernel for one timing.
JIT_CALLS = 400
WASM = ["--target=wasm32-wasi", "--no-wasm-opt"]
MODES = [["-Wepoch-interruption", "-Wtimeout=3600s"], ["-Omemory-reservation=0,memory-guard-size=0"]]
COLUMNS = ["JIT", "JIT against clang", "C as wasm", "Rust as wasm", "C under epochs", "C with explicit checks", "C, 3 elements"]


def race(commands: list[Command]) -> list[list[int]]:
    """Each command's nanoseconds, over rounds in a random order."""
    times: list[list[int]] = [[] for _ in commands]
    outputs = set()
    for _ in range(ROUNDS):
        for index in random.sample(range(len(commands)), len(commands)):
            nanoseconds, printed = run(commands[index])
            times[index].append(nanoseconds)
            outputs.add(printed)
    if len(outputs) > 1:
        raise SystemExit(f"the results differ: {commands}")
    return times


def speedup(off: list[int], on: list[int]) -> float:
    return median(before / after for before, after in zip(off, on, strict=True))


def measure(wasmtime: Path, work: Path, name: str) -> tuple[float, list[float]]:
    """Nanoseconds for one native call, and the speed-ups of the wasm."""
    def link(output: str, *inputs: str | Path) -> Path:
        kernel = f"-DKERNEL={name.replace(' ', '_')}"
        subprocess.run(["clang-22", "-O3", "-w", kernel, f"-DN={CALLS}", SOURCES / "driver.c", *inputs, "-o",
                        work / output], check=True)
        return work / output

    commands: list[Command] = []
    from_c, from_rust = link("c.wasm", *WASM, SOURCES / "kernels.c"), link("rust.wasm", *WASM, work / "kernels.o")
    for module, settings in [(from_c, []), (from_rust, []), *((from_c, mode) for mode in MODES)]:
        for spec in ("off", "on"):
            compile_module(wasmtime, module, spec, artifact := work / f"{len(commands)}.cwasm", *settings)
            commands.append([wasmtime, "run", "--allow-precompiled", *settings, artifact])
    native = link("native", "-march=x86-64-v3", SOURCES / "kernels.c")
    *times, clang = race([*commands, [native]])
    times += race([[*command, "3"] for command in commands[:2]])
    return median(clang) / CALLS, [speedup(off, on) for off, on in zip(times[::2], times[1::2], strict=True)]


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("outrigger", type=Path)
    cli.add_argument("wasmtime", type=Path)
    cli.add_argument("corpus", type=Path, help="what `build.py` wrote, with its Rust toolchain")
    options = cli.parse_args()
    work = options.corpus / "loops"
    work.mkdir(exist_ok=True)
    subprocess.run([options.corpus / "rust/bin/rustc", "-O", "--edition=2024", "--crate-type=lib", "--emit=obj",
                    "--target=wasm32-unknown-unknown", SOURCES / "kernels.rs", "-o", work / "kernels.o"], check=True)
    bench = subprocess.run([options.outrigger, "bench", "--json"], capture_output=True, check=True)
    source = (SOURCES / "kernels.c").read_text()
    print("| Loop |", *(f"{column} |" for column in COLUMNS), "\n" + "|---" * (1 + len(COLUMNS)) + "|")
    reductions = []
    for jit in json.loads(bench.stdout)["programs"]:
        if f"({jit['name'].replace(' ', '_')}," in source:
            clang, wasm = measure(options.wasmtime, work, jit["name"])
            row = [jit["speedup"], clang / (1e9 * jit["off_seconds"] / jit["speedup"] / JIT_CALLS), *wasm]
            print(f"| {jit['name']} |", *(f"{figure:.2f} |" for figure in row), flush=True)
            reductions += [] if jit["name"].startswith(("map", "polynomial")) else [row]
    print("| **Geometric mean of the reductions** |",
          *(f"{geometric_mean(column):.2f} |" for column in zip(*reductions, strict=True)))


if __name__ == "__main__":
    main()
