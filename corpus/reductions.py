"""Races a JIT's reductions against clang's. Each is one line of C, which becomes CLIF in two spellings, with no vectors."""
import argparse
import ctypes
import mmap
import random
import re
import struct
import subprocess
from pathlib import Path
from statistics import geometric_mean, median

import figures
import llvm_to_clif

SOURCES = Path(__file__).resolve().with_name("reductions")
SETS = {"tuned.c": "Tuned on", "kept_out.c": "Kept out of tuning"}
CLANG = ["clang-22", "-ffp-contract=off"]
# Branches and tests at the top, as a simple front end leaves them; and rotated, with selects and idioms.
SPELLINGS = {"plain": ["-O0", "-Xclang", "-disable-O0-optnone"], "tidied": ["-O1", "-fno-unroll-loops", "-fno-builtin"]}
HEADER = "set opt_level=speed\nset log2_min_function_alignment=6\ntarget x86_64 haswell\n\n"
ELEMENTS = 2048
ARRAY_BYTES = 4 * 8 * ELEMENTS
ROUNDS = 101
NANOSECONDS = 100_000
SLOW = 0.9


def library(output: Path, *inputs: str | Path) -> ctypes.CDLL:
    subprocess.run([*CLANG, "-O3", "-march=x86-64-v3", "-falign-functions=64", "-shared", "-fPIC", *inputs, "-o", output], check=True)
    return ctypes.CDLL(str(output))


def through_clif(outrigger: Path, source: Path, spelling: str, spec: str, work: Path) -> ctypes.CDLL:
    ir = subprocess.check_output([*CLANG, *SPELLINGS[spelling], "-fno-discard-value-names", "-S", "-emit-llvm", source, "-o", "-"])
    ir = subprocess.check_output(["opt-22", "-S", "-passes=mem2reg"], input=ir)
    clif = work / f"{source.stem}-{spelling}-{spec}.clif"
    clif.write_text(HEADER + llvm_to_clif.translate(ir.decode()))
    subprocess.run([outrigger, "compile", "--passes", spec, clif, "-o", clif.with_suffix(".o")], check=True)
    return library(clif.with_suffix(".so"), clif.with_suffix(".o"))


class Timer:
    def __init__(self, work: Path) -> None:
        self.time = library(work / "timer.so", SOURCES / "timer.c").nanoseconds
        self.time.argtypes, self.time.restype = [ctypes.c_void_p] * 7, ctypes.c_uint64
        self.memory = mmap.mmap(-1, 4 * ARRAY_BYTES)
        start = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        # At different places in their pages, so that a load does not seem to follow a store.
        self.arrays = [start + index * (ARRAY_BYTES + 1024) for index in range(3)]

    def fill(self, ty: str) -> None:
        numbers, code = random.Random(1), {"f32": "f", "f64": "d"}.get(ty)
        if code:
            count = len(self.memory) // struct.calcsize(code)
            self.memory[:] = struct.pack(f"{count}{code}", *(numbers.uniform(-1, 1) for _ in range(count)))
        else:
            self.memory[:] = numbers.randbytes(len(self.memory))

    def race(self, name: str, contenders: list[ctypes.CDLL], elements: int) -> list[float]:
        """The speed of each but the first, against the first."""
        results = [ctypes.c_uint64() for _ in contenders]

        def once(index: int, calls: int) -> int:
            return int(self.time(contenders[index][name], *self.arrays, elements, calls, ctypes.byref(results[index])))

        calls = max(4, 32 * NANOSECONDS // min(once(0, 32) for _ in range(3)))
        rounds = [{index: once(index, calls) for index in random.sample(range(len(contenders)), len(contenders))}
                  for _ in range(ROUNDS)]
        if len({result.value for result in results}) > 1:
            raise SystemExit(f"the results of {name} differ: {[result.value for result in results]}")
        return [median(times[0] / times[index] for times in rounds) for index in range(1, len(contenders))]


def summary(title: str, speeds: dict[str, list[float]]) -> list[str]:
    least = {name: min(own) for name, own in speeds.items()}
    slow = [f"`{name}` {speed:.2f}" for name, speed in sorted(least.items(), key=lambda item: item[1]) if speed < SLOW]
    means = (f"{geometric_mean(column):.2f}" for column in zip(*speeds.values(), strict=True))
    return [title, str(len(speeds)), *means, f"{min(least.values()):.2f}", ", ".join(slow) or "none"]


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("outrigger", type=Path)
    cli.add_argument("work", type=Path)
    cli.add_argument("--only", help="a regular expression for the loops to race, of those that may be tuned on")
    cli.add_argument("--elements", type=int, default=ELEMENTS, choices=range(ELEMENTS + 1), metavar="N")
    cli.add_argument("--against-off", action="store_true", help="race against Cranelift alone, in place of clang")
    cli.add_argument("--publish", action="store_true", help="rewrite the table in docs/performance.md")
    options = cli.parse_args()
    work = options.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    timer, lines = Timer(work), [["Reductions against clang", "loops", *SPELLINGS, "slowest", f"under {SLOW}"]]
    for file, title in list(SETS.items())[:1 if options.only else None]:
        source, speeds = SOURCES / file, {}
        ours = [through_clif(options.outrigger, source, spelling, "on", work) for spelling in SPELLINGS]
        if options.against_off:
            races = [[through_clif(options.outrigger, source, spelling, "off", work), own]
                     for spelling, own in zip(SPELLINGS, ours, strict=True)]
        else:
            races = [[library(work / f"{source.stem}.so", source), *ours]]
        for name, ty in re.findall(r"^LOOP\((\w+), (\w+),", source.read_text(), re.MULTILINE):
            if re.search(options.only or "", name):
                timer.fill(ty)
                speeds[name] = [speed for contenders in races for speed in timer.race(name, contenders, options.elements)]
                print(f"{name:30}", *(f"{speed:6.2f}" for speed in speeds[name]), flush=True)
        lines.append(summary(title, speeds))
    print(table := figures.markdown(lines))
    if options.publish:
        figures.publish([table])


if __name__ == "__main__":
    main()
