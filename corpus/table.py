"""Races the corpus off, on, under V8, through LLVM and natively, on AVX2, and prints the tables of docs/performance.md.

The method is that of `outrigger bench`: rounds in a random order, and the median of their ratios.
"""
import argparse
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median

import peers
from peers import Command

UNTUNED = ["modexp", "p256", "aes", "blake2b", "lz4", "miniz", "salsa20", "sha1", "sqlite"]
WIDE = ["modexp", "p256", "poly1305_44", "x25519_51", "xxh3"]
PASSES = ["chains", "order", "halves", "counters", "shuffles", "pairs", "memory", "reductions", "backend", "wide",
          "idioms", "loops", "slots"]
BEYOND_AVX2 = ["avx_vnni", "avx512f", "avx512vl", "avx512dq", "avx512vbmi", "avx512bitalg", "avx512vnni"]
COLUMNS = ["on", "control", "V8", "LLVM", "native", "compile time", "peak memory", "code size"]
MIN_ROUNDS = 15

# A pass is named in a module's row if the module is this much slower without it.
NOTABLE = 1.025

Row = dict[str, float]


def compile_module(wasmtime: Path, module: Path, spec: str, artifact: Path) -> Row:
    flags = [f"-Ccranelift-has_{feature}=false" for feature in BEYOND_AVX2]
    child = subprocess.Popen([wasmtime, "compile", "-Cparallel-compilation=n", *flags, f"-Ccranelift-outrigger={spec}",
                              module, "-o", artifact])
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{module} does not compile with {spec}")
    symbols = subprocess.run(["llvm-nm-22", "--print-size", artifact], capture_output=True, text=True, check=True)
    size = sum(int(size, 16) for size in re.findall(r"^\w+ (\w+) [tT] ", symbols.stdout, re.MULTILINE))
    return {"compile time": usage.ru_utime + usage.ru_stime, "peak memory": usage.ru_maxrss, "code size": size}


def code(artifact: Path) -> bytes:
    return subprocess.run(["llvm-objcopy-22", "-O", "binary", "-j", ".text", artifact, "-"], capture_output=True,
                          check=True).stdout


def run(command: Command) -> tuple[int, bytes]:
    """Where a cached file's pages lie can slow its code by a third, so each run gets a new copy of its artifact."""
    with tempfile.TemporaryDirectory() as work:
        if str(command[-1]).endswith(".cwasm"):
            command = [*command[:-1], shutil.copy(command[-1], work)]
        result = subprocess.run(command, capture_output=True, check=False)
    times = re.findall(rb"ns=(\d+)", result.stderr)
    if result.returncode or not times:
        sys.exit(f"{command[0]} failed: {result.stderr[-300:].decode(errors='replace')}")
    return sum(map(int, times)), result.stdout


def measure(wasmtime: Path, corpus: Path, name: str, spec: str, seconds: float, work: Path) -> Row:
    module = corpus / "wasm" / f"{name}.wasm"
    specs = {"off": "off", "control": "off", "on": spec} | {each: f"{spec}+no-{each}" for each in PASSES}
    artifacts = {label: work / f"{label}.cwasm" for label in specs}
    for label in ["control", *PASSES]:
        compile_module(wasmtime, module, specs[label], artifacts[label])
    costs = [[compile_module(wasmtime, module, specs[label], artifacts[label]) for label in ("off", "on")]
             for _ in range(3)]
    row = {figure: median(on[figure] / off[figure] for off, on in costs) for figure in costs[0][0]}

    changing = [label for label in specs if label not in PASSES or code(artifacts[label]) != code(artifacts["on"])]
    commands: dict[str, Command] = {label: [wasmtime, "run", "--allow-precompiled", artifacts[label]]
                                    for label in changing}
    commands |= {"V8": peers.v8(corpus / "peers", module), "LLVM": peers.llvm(corpus / "peers", module),
                 "native": [corpus / "native" / name]}
    expected = run(commands["off"])[1]
    rounds: list[dict[str, int]] = []
    deadline = time.monotonic() + seconds
    while len(rounds) < MIN_ROUNDS or time.monotonic() < deadline:
        rounds.append({})
        for label in random.sample(list(commands), len(commands)):
            rounds[-1][label], printed = run(commands[label])
            if label in specs and printed != expected:
                sys.exit(f"{name} prints something else with {specs[label]}")
    row |= {label: median(times["off"] / times[label] for times in rounds) for label in commands}
    return row | {each: median(times.get(each, times["on"]) / times["on"] for times in rounds) for each in PASSES}


def show(name: str, row: Row) -> None:
    notable = sorted((each for each in PASSES if row[each] >= NOTABLE), key=lambda each: -row[each])
    shares = ", ".join(f"{each} {row[each]:.2f}" for each in notable)
    print(f"| {name} |", *(f"{row[column]:.2f} |" for column in COLUMNS), shares, "|", flush=True)


def mean(rows: list[Row]) -> Row:
    return {figure: geometric_mean(row[figure] for row in rows) for figure in COLUMNS + PASSES}


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("wasmtime", type=Path)
    cli.add_argument("corpus", type=Path, help="what `build.py --native` wrote")
    cli.add_argument("--passes", default="on", help="the SPEC to compare with off")
    cli.add_argument("--seconds", type=float, default=6, help="for each module, which runs at least 15 rounds")
    options = cli.parse_args()
    corpus = options.corpus.resolve()
    peers.install(corpus / "peers")
    names = sorted(module.stem for module in (corpus / "wasm").glob("*.wasm"))
    for title, is_untuned in (("Tuned on", False), ("Not tuned on", True)):
        print(f"\n| {title} |", *(f"{column} |" for column in COLUMNS), "shares |\n" + "|---" * 10 + "|")
        rows = {}
        for name in (name for name in names if (name in UNTUNED) == is_untuned):
            with tempfile.TemporaryDirectory() as work:
                rows[name] = measure(options.wasmtime, corpus, name, options.passes, options.seconds, Path(work))
            show(name, rows[name])
        show("**Geometric mean**", overall := mean(list(rows.values())))
        show("**Without wide arithmetic**", mean([row for name, row in rows.items() if name not in WIDE]))
        print("\nEach pass's share of the mean:", ", ".join(f"{each} {overall[each]:.3f}" for each in PASSES))


if __name__ == "__main__":
    main()
