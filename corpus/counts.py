#!/usr/bin/env python3
"""Counts what programs execute under qemu, off and on. Run `cargo xtask counts`."""

import argparse
import re
import subprocess
import sys
import tempfile
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
COLUMNS = ["instructions", "copies", "spills", "reloads", "saves", "taken"]
# qemu has no AVX-512.
FLAGS = {"x86_64": ["-Ccranelift-x86-64-v3", "-Ccranelift-has_avx"], "aarch64": ["-Ccranelift-has_dotprod"]}
# The first that matches classifies an instruction.
KINDS = {
    "x86_64": [("saves", r"(push|pop)q |movq %r[sb]p, %r[sb]p"), ("copies", r"v?mov(q|l|dq.|aps|apd) %\w+, %\w+$"),
               ("spills", r"v?mov\w+ %\w+, \w*\(%rsp\)"), ("reloads", r"(?!lea).*\(%rsp\)")],
    "aarch64": [("saves", r"(st|ld)[pr] .*(\[sp, #-\w+\]!|\[sp\], #)|mov x29, sp"),
                ("copies", r"mov ([xw]\d+, [xw]\d+|v\d+\.16b, v)"), ("spills", r"st.*\[sp"), ("reloads", r"ld.*\[sp")],
}


@dataclass
class Instruction:
    address: int
    function: str
    text: str
    kind: str


def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done


def disassemble(artifact: Path, target: str) -> list[Instruction]:
    listing = run("llvm-objdump-22", "--disassemble", "--no-show-raw-insn", "--mattr=+all", artifact).stdout
    kinds = [(kind, re.compile(pattern)) for kind, pattern in KINDS[target]]
    code: list[Instruction] = []
    function, saved = "", set[str]()
    for line in listing.splitlines():
        if line.endswith(">:"):
            function, saved = line.split("<", 1)[1][:-2], set()
        elif found := re.match(r" *([0-9a-f]+):\s+(.*)", line):
            text = " ".join(found[2].split())
            kind = next((kind for kind, pattern in kinds if pattern.match(text)), "")
            # Cranelift saves registers on x86_64 with plain stores, straight after it makes the frame.
            save = re.match(r"movq (%rbx|%r1[2-5]), (\w*\(%rsp\))", text)
            if save and (re.match(r"subq .*%rsp", code[-1].text) or code[-1].kind == "saves"):
                saved.add(f"movq {save[2]}, {save[1]}")
                kind = "saves"
            code.append(Instruction(int(found[1], 16), function, text, "saves" if text in saved else kind))
    return code


def count(artifact: Path, target: str, qemu: list[str | Path], hottest: int) -> Counter[str]:
    log, code = run(*qemu, artifact).stderr, disassemble(artifact, target)
    base, addresses = int(re.findall(r"text=(\d+)", log)[0]), [each.address for each in code]
    totals, blocks = Counter[str](), []
    for fields in re.findall(r"^block (\d+) (\d+) (\d+) (\d+)", log, re.MULTILINE):
        start, end, runs, taken = map(int, fields)
        if body := code[bisect_left(addresses, start - base):bisect_left(addresses, end - base)]:
            for each in body:
                totals[each.kind] += runs
            totals["instructions"] += runs * len(body)
            totals["taken"] += 0 if re.match(r"call|ret|bl", body[-1].text) else taken
            blocks.append((runs, body))
    for runs, body in sorted(blocks, key=lambda block: -block[0] * len(block[1]))[:hottest]:
        print(f"  {runs:,} runs in {body[0].function}")
        print("\n".join(f"    {each.address:x}: {each.text}" for each in body))
    return totals


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("wasmtime", type=Path, help="a Wasmtime with the flag")
    cli.add_argument("runners", type=Path, help="the folder that has x86_64-runner-48 and aarch64-runner-48")
    cli.add_argument("modules", type=Path, nargs="+")
    cli.add_argument("--target", choices=list(FLAGS), action="append", help="default: both")
    cli.add_argument("--passes", default="on", metavar="SPEC", help="what to compare with off")
    cli.add_argument("--hottest", type=int, default=0, metavar="N", help="also print the N hottest blocks")
    options = cli.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        plugin, artifact = Path(folder, "count.so"), Path(folder, "out.cwasm")
        run("cc", "-O2", "-shared", "-fPIC", HERE / "count_plugin.c", "-o", plugin)
        for target in options.target or FLAGS:
            print(f"{target + ', thousands':<28}", *(f"{column:>12}" for column in COLUMNS))
            qemu: list[str | Path] = [f"qemu-{target}", "-cpu", "max", "-plugin", plugin]
            qemu.append(options.runners / f"{target}-runner-48")
            shares = Counter[str]()
            for module in options.modules:
                rows = []
                for spec in ("off", options.passes):
                    run(options.wasmtime.absolute(), "compile", f"--target={target}-unknown-linux-gnu", *FLAGS[target],
                        "-Wcomponent-model=n,concurrency-support=n", f"-Ccranelift-outrigger={spec}", module, "-o", artifact)
                    rows.append(count(artifact, target, qemu, options.hottest))
                    print(f"{module.stem + ' ' + spec:<28}", *(f"{rows[-1][column] // 1000:>12,}" for column in COLUMNS))
                # Each program counts alike, however long it runs.
                for row, side in zip(rows, ("off", "on"), strict=True):
                    shares.update({side + column: row[column] * 10**9 // rows[0]["instructions"] for column in COLUMNS})
            ratios = (shares["on" + column] / max(shares["off" + column], 1) for column in COLUMNS)
            print(f"{'all, against off':<28}", *(f"{ratio:>12.0%}" for ratio in ratios))


if __name__ == "__main__":
    main()
