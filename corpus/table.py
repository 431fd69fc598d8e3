"""Races the corpus off, on, with a profile, under fuel and epochs, and under its peers, and prints the tables of the docs."""
import argparse
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import chart
import figures
import peers
from build import ORDINARY
from racing import Command, Race, Row, compile_module

UNTUNED = ["modexp", "p256", "aes", "blake2b", "salsa20", "sha1", "tree_sitter", "toml", "wasmi", "go", "kotlin"]
WIDE = ["modexp", "p256", "poly1305_44", "x25519_51", "xxh3"]
MODES = {"fuel": [f"-Wfuel={2 ** 62}"], "epochs": ["-Wepoch-interruption", "-Wtimeout=3600s"]}
MIN_ROUNDS = 15
COMPILE_ROUNDS = 3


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
    foreign = {"V8": peers.v8(options.corpus / "peers", module)}
    if options.wasmer:
        foreign["Wasmer"] = peers.wasmer(options.corpus / "peers", module)
    if options.llvm:
        foreign |= {"LLVM": peers.llvm(options.corpus / "peers", module), "native": [options.corpus / "native" / name]}
    race = Race(commands, foreign, options.seconds, MIN_ROUNDS)
    row = {label: race.speedup(label) for label in ("on", "profile", "control", *foreign)}
    row |= {mode: race.speedup(f"{mode} on", f"{mode} off") for mode in MODES}
    row |= {f"no-{word}": race.speedup(f"no-{word}") for word in options.without}
    return row | {"compile time": cost("on", "compile time"), "with a profile": cost("profile", "compile time"),
                  "code size": cost("on", "code size")}


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("outrigger", type=Path)
    cli.add_argument("wasmtime", type=Path)
    cli.add_argument("corpus", type=Path, help="what `build.py` wrote")
    cli.add_argument("--passes", default="on", help="the SPEC to compare with off")
    cli.add_argument("--only", action="append", default=[], metavar="PROGRAM")
    cli.add_argument("--without", action="append", default=[], metavar="PASS", help="add a column without this pass")
    cli.add_argument("--llvm", action="store_true", help="add LLVM on the same wasm, and native builds")
    cli.add_argument("--wasmer", action="store_true", help="add Wasmer with LLVM, which is slow to compile")
    cli.add_argument("--chart", type=Path, metavar="OUT.svg")
    cli.add_argument("--publish", action="store_true", help="write the tables in docs/performance.md and the README")
    cli.add_argument("--seconds", type=float, default=6, help="for each module, which runs at least 15 rounds")
    options = cli.parse_args()
    if options.publish and (options.only or options.passes != "on"):
        cli.error("--publish takes every program, with `on`")
    options.corpus = options.corpus.resolve()
    peers.install(options.corpus / "peers")
    names = options.only or sorted(module.stem for module in (options.corpus / "wasm").glob("*.wasm"))
    if "kotlin" in names and (options.llvm or options.wasmer):
        print("kotlin: skipped, since neither wasm2c nor Wasmer compiles WasmGC")
        names.remove("kotlin")
    groups = {"Ordinary programs": [name for name in names if name in ORDINARY],
              "Wide arithmetic": [name for name in names if name in WIDE],
              "Other kernels": [name for name in names if name not in ORDINARY + WIDE]}
    results: dict[str, dict[str, Row]] = {title: {} for title, members in groups.items() if members}
    tables = []
    for title, rows in results.items():
        for name in groups[title]:
            with tempfile.TemporaryDirectory() as work:
                rows[name] = measure(options, name, Path(work))
        tables.append(figures.table(title, rows, UNTUNED))
        print(tables[-1], flush=True)
    if options.publish:
        figures.publish(tables)
    if options.chart:
        options.chart.write_text(chart.svg(results))


if __name__ == "__main__":
    main()
