"""What the races share. Their method is that of `outrigger bench`: rounds in a random order, and the median of their ratios."""
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

BEYOND_AVX2 = ["avx_vnni", "avx512f", "avx512vl", "avx512dq", "avx512vbmi", "avx512bitalg", "avx512vnni"]

Command = list[str | Path]
Row = dict[str, float]


def compile_module(wasmtime: Path, module: Path, spec: str, artifact: Path, *settings: str) -> Row:
    """For AVX2, on one thread."""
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
    """Gives the nanoseconds that the program states, or else those that it took, and what it printed.

    Where a cached file's pages lie can slow its code by a third, so each run gets a new copy of its artifact.
    """
    with tempfile.TemporaryDirectory() as work:
        command = [shutil.copy(word, work) if str(word).endswith((".cwasm", ".wasmu")) else word for word in command]
        start = time.perf_counter_ns()
        result = subprocess.run(command, capture_output=True, check=False, env=os.environ | {"RUST_BACKTRACE": "0"})
        elapsed = time.perf_counter_ns() - start
    if result.returncode or not result.stdout:
        sys.exit(f"{command[0]} failed: {result.stderr[-300:].decode(errors='replace')}")
    return sum(map(int, re.findall(rb"\bns=(\d+)", result.stderr))) or elapsed, result.stdout


class Race:
    """Each of `commands` must print what `off` does. `control` is `off` again."""

    def __init__(self, commands: dict[str, Command], peers: dict[str, Command], seconds: float, min_rounds: int) -> None:
        contenders, expected = commands | peers | {"control": commands["off"]}, run(commands["off"])[1]
        self.rounds: list[dict[str, int]] = []
        deadline = time.monotonic() + seconds
        while len(self.rounds) < min_rounds or time.monotonic() < deadline:
            self.rounds.append({})
            for label in random.sample(list(contenders), len(contenders)):
                self.rounds[-1][label], printed = run(contenders[label])
                if label not in peers and printed != expected:
                    sys.exit(f"{commands['off'][-1]} prints something else as `{label}`")

    def speedup(self, label: str, base: str = "off") -> float:
        return median(times[base] / times[label] for times in self.rounds)
