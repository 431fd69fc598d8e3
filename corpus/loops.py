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
JIT_ROUNDS = 15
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


def link(output: Path, name: str, *inputs: str | Path) -> Path:
    kernel = f"-DKERNEL={name.replace(' ', '_')}"
    subprocess.run(["clang-22", "-O3", "-w", kernel, f"-DN={CALLS}", SOURCES / "driver.c", *inputs, "-o", output], check=True)
    return output


def measure_jit(outrigger: Path, work: Path) -> dict[str, list[float]]:
    """By loop, its speed-up, and its speed against clang's. The two take turns, since the machine's clock drifts."""
    source = (SOURCES / "kernels.c").read_text()
    natives: dict[str, Path] = {}
    rounds: dict[str, list[tuple[float, float]]] = {}
    for _ in range(JIT_ROUNDS):
        bench = subprocess.run([outrigger, "bench", "--json", "--seconds", "0.01"], capture_output=True, check=True)
        for jit in json.loads(bench.stdout)["programs"]:
            name = jit["name"]
            if f"({name.replace(' ', '_')}," not in source:
                continue
            if name not in natives:
                natives[name] = link(work / f"native-{len(natives)}", name, "-march=x86-64-v3", SOURCES / "kernels.c")
            clang = median(run([natives[name]])[0] for _ in range(3)) / CALLS
            ours = 1e9 * jit["off_seconds"] / jit["speedup"] / JIT_CALLS
            rounds.setdefault(name, []).append((jit["speedup"], clang / ours))
    return {name: [median(column) for column in zip(*own, strict=True)] for name, own in rounds.items()}


def measure_wasm(wasmtime: Path, work: Path, name: str) -> list[float]:
    commands: list[Command] = []
    from_c = link(work / "c.wasm", name, *WASM, SOURCES / "kernels.c")
    from_rust = link(work / "rust.wasm", name, *WASM, work / "kernels.o")
    for module, settings in [(from_c, []), (from_rust, []), *((from_c, mode) for mode in MODES)]:
        for spec in ("off", "on"):
            compile_module(wasmtime, module, spec, artifact := work / f"{len(commands)}.cwasm", *settings)
            commands.append([wasmtime, "run", "--allow-precompiled", *settings, artifact])
    times = race(commands) + race([[*command, "3"] for command in commands[:2]])
    return [speedup(off, on) for off, on in zip(times[::2], times[1::2], strict=True)]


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
    print("| Loop |", *(f"{column} |" for column in COLUMNS), "\n" + "|---" * (1 + len(COLUMNS)) + "|")
    reductions = []
    for name, jit in measure_jit(options.outrigger, work).items():
        row = jit + measure_wasm(options.wasmtime, work, name)
        print(f"| {name} |", *(f"{figure:.2f} |" for figure in row), flush=True)
        reductions += [] if name.startswith(("map", "polynomial")) else [row]
    print("| **Geometric mean of the reductions** |",
          *(f"{geometric_mean(column):.2f} |" for column in zip(*reductions, strict=True)))


if __name__ == "__main__":
    main()
