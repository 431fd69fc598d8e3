"""Races the corpus off, on, with a profile, under fuel and epochs, and under V8, and prints the tables of the docs.

The method is that of `outrigger bench`: rounds in a random order, and the median of their ratios. Code is for AVX2.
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
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean, median

import chart
import peers
from build import ORDINARY
from peers import Command

UNTUNED = ["modexp", "p256", "aes", "blake2b", "salsa20", "sha1", "tree_sitter", "toml", "wasmi", "go"]
WIDE = ["modexp", "p256", "poly1305_44", "x25519_51", "xxh3"]
BEYOND_AVX2 = ["avx_vnni", "avx512f", "avx512vl", "avx512dq", "avx512vbmi", "avx512bitalg", "avx512vnni"]
MODES = {"fuel": [f"-Wfuel={2 ** 62}"], "epochs": ["-Wepoch-interruption", "-Wtimeout=3600s"]}
MIN_ROUNDS = 15
COMPILE_ROUNDS = 3

Row = dict[str, float]


def compile_module(wasmtime: Path, module: Path, spec: str, artifact: Path, *settings: str) -> Row:
    flags = [f"-Ccranelift-has_{feature}=false" for feature in BEYOND_AVX2]
    child = subprocess.Popen([wasmtime, "compile", "-Cparallel-compilation=n", *flags, f"-Ccranelift-outrigger={spec}",
                              *settings, module, "-o", artifact])
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{module} does not compile with {spec}")
    symbols = subprocess.run(["llvm-nm-22", "--print-size", artifact], capture_output=True, text=True, check=True)
    size = sum(int(size, 16) for size in re.findall(r"^\w+ (\w+) [tT] ", symbols.stdout, re.MULTILINE))
    return {"compile time": usage.ru_utime + usage.ru_stime, "code size": size}


def run(command: Command) -> tuple[int, bytes]:
    """Where a cached file's pages lie can slow its code by a third, so each run gets a new copy of its artifact."""
    with tempfile.TemporaryDirectory() as work:
        command = [shutil.copy(word, work) if str(word).endswith(".cwasm") else word for word in command]
        result = subprocess.run(command, capture_output=True, check=False)
    times = re.findall(rb"ns=(\d+)", result.stderr)
    if result.returncode or not times:
        sys.exit(f"{command[0]} failed: {result.stderr[-300:].decode(errors='replace')}")
    return sum(map(int, times)), result.stdout


def profiled(options: argparse.Namespace, module: Path) -> Path:
    """An ordinary program is trained on its second input. The others have only one."""
    trained: Path = options.corpus / "profiled" / module.name
    if not trained.exists() or trained.stat().st_mtime < module.stat().st_mtime:
        trained.parent.mkdir(exist_ok=True)
        subprocess.run([options.outrigger, "profile", module, "--wasmtime", options.wasmtime, "-o", trained, "--",
                        "second"], capture_output=True, check=True)
    return trained


def measure(options: argparse.Namespace, name: str, work: Path) -> Row:
    module, spec = options.corpus / "wasm" / f"{name}.wasm", options.passes
    timed = {"off": (module, "off"), "on": (module, spec), "profile": (profiled(options, module), spec)}
    others = {f"{mode} {state}": (module, own) for mode in MODES for state, own in (("off", "off"), ("on", spec))}
    others |= {f"no-{word}": (module, f"{spec}+no-{word}") for word in options.without}

    def settings(label: str) -> list[str]:
        return MODES.get(label.split()[0], [])

    def build(label: str) -> Row:
        source, own = (timed | others)[label]
        return compile_module(options.wasmtime, source, own, work / f"{label}.cwasm", *settings(label))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(build, others))
    costs = [{label: build(label) for label in timed} for _ in range(COMPILE_ROUNDS)]

    def cost(label: str, figure: str) -> float:
        return min(each[label][figure] for each in costs) / min(each["off"][figure] for each in costs)

    commands: dict[str, Command] = {
        label: [options.wasmtime, "run", "--allow-precompiled", *settings(label), work / f"{label}.cwasm"]
        for label in timed | others}
    commands["control"], expected = commands["off"], run(commands["off"])[1]
    foreign = {"V8": peers.v8(options.corpus / "peers", module)}
    if options.llvm:
        foreign |= {"LLVM": peers.llvm(options.corpus / "peers", module), "native": [options.corpus / "native" / name]}
    rounds: list[dict[str, int]] = []
    deadline = time.monotonic() + options.seconds
    while len(rounds) < MIN_ROUNDS or time.monotonic() < deadline:
        rounds.append({})
        for label in random.sample([*commands, *foreign], len(commands) + len(foreign)):
            rounds[-1][label], printed = run((commands | foreign)[label])
            if label in commands and printed != expected:
                sys.exit(f"{name} prints something else as `{label}`")

    def speedup(base: str, label: str) -> float:
        return median(times[base] / times[label] for times in rounds)

    row = {label: speedup("off", label) for label in ("on", "profile", "control", *foreign)}
    row |= {mode: speedup(f"{mode} off", f"{mode} on") for mode in MODES}
    row |= {f"no-{word}": speedup("off", f"no-{word}") for word in options.without}
    return row | {"compile time": cost("on", "compile time"), "with a profile": cost("profile", "compile time"),
                  "code size": cost("on", "code size")}


def show(name: str, rows: list[Row]) -> None:
    print(f"| {name} |", *(f"{geometric_mean(row[column] for row in rows):.2f} |" for column in rows[0]), flush=True)


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("outrigger", type=Path)
    cli.add_argument("wasmtime", type=Path)
    cli.add_argument("corpus", type=Path, help="what `build.py` wrote")
    cli.add_argument("--passes", default="on", help="the SPEC to compare with off")
    cli.add_argument("--only", action="append", default=[], metavar="PROGRAM")
    cli.add_argument("--without", action="append", default=[], metavar="PASS", help="add a column without this pass")
    cli.add_argument("--llvm", action="store_true", help="add LLVM on the same wasm, and native builds")
    cli.add_argument("--chart", type=Path, metavar="OUT.svg")
    cli.add_argument("--seconds", type=float, default=6, help="for each module, which runs at least 15 rounds")
    options = cli.parse_args()
    options.corpus = options.corpus.resolve()
    peers.install(options.corpus / "peers")
    names = options.only or sorted(module.stem for module in (options.corpus / "wasm").glob("*.wasm"))
    groups = {"Ordinary programs": [name for name in names if name in ORDINARY],
              "Wide arithmetic": [name for name in names if name in WIDE],
              "Other kernels": [name for name in names if name not in ORDINARY + WIDE]}
    results: dict[str, dict[str, Row]] = {title: {} for title, members in groups.items() if members}
    for title, rows in results.items():
        for name in groups[title]:
            with tempfile.TemporaryDirectory() as work:
                rows[name] = row = measure(options, name, Path(work))
            if len(rows) == 1:
                print(f"\n| {title} |", *(f"{column} |" for column in row), "\n" + "|---" * (len(row) + 1) + "|")
            show(name + " †" * (name in UNTUNED), [row])
        show("**Geometric mean**", list(rows.values()))
        if untuned := [row for name, row in rows.items() if name in UNTUNED]:
            show("**Of those with †**", untuned)
    if options.chart:
        options.chart.write_text(chart.svg(results))


if __name__ == "__main__":
    main()
