"""Runs a corpus module under V8 or Wasmer, or compiles it with LLVM through wasm2c: what other optimisers make of the same wasm.

Memory is guarded by pages, as in Wasmtime. wasm2c's vector operations go through SIMDe, so a few are slower than a
direct translation would be.
"""
import re
import subprocess
import tempfile
from pathlib import Path

from racing import Command

HOST = Path(__file__).resolve().with_name("twin_host.c")

NODE = """
import {WASI} from 'node:wasi'; import fs from 'node:fs';
const wasi = new WASI({version: 'preview1', args: ['program'], returnOnExit: true});
const module = new WebAssembly.Module(fs.readFileSync(process.argv[1]));
wasi.start(new WebAssembly.Instance(module, wasi.getImportObject()));
"""


def install(prefix: Path) -> None:
    if not (prefix / "bin/wasmer").exists():
        subprocess.run(["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix", prefix,
                        "wabt", "nodejs>=24", "wasmer>=7"], check=True)


def v8(prefix: Path, module: Path) -> Command:
    """With its optimising compiler alone."""
    return [prefix / "bin/node", "--no-warnings", "--no-liftoff", "--no-wasm-lazy-compilation", "--input-type=module",
            "-e", NODE, module]


def is_fresh(built: Path, module: Path) -> bool:
    built.parent.mkdir(exist_ok=True)
    return built.exists() and built.stat().st_mtime > module.stat().st_mtime


def wasmer(prefix: Path, module: Path) -> Command:
    """With LLVM, and the option that passes the heap base and the stack pointer as arguments."""
    artifact = prefix / "artifacts" / f"{module.stem}.wasmu"
    if not is_fresh(artifact, module):
        subprocess.run([prefix / "bin/wasmer", "compile", "--llvm", "--enable-pass-params-opt", module, "-o", artifact],
                       capture_output=True, check=True)
    return [prefix / "bin/wasmer", "run", "--llvm", artifact]


def llvm(prefix: Path, module: Path) -> Command:
    twin = prefix / "twins" / module.stem
    if is_fresh(twin, module):
        return [twin]
    runtime = prefix / "share/wabt/wasm2c"
    with tempfile.TemporaryDirectory() as work:
        subprocess.run([prefix / "bin/wasm2c", "-n", "m", module, "-o", "m.c"], cwd=work, check=True)
        # Any other import is given as one that fails with ENOSYS.
        imports = re.findall(r"w2c_wasi__snapshot__preview1_(\w+)\(", Path(work, "m.h").read_text())
        missing = [name for name in imports if f"WASI({name}," not in HOST.read_text()]
        stubs = [f"int w2c_wasi__snapshot__preview1_{name}() {{ return 52; }}" for name in missing]
        Path(work, "stubs.c").write_text("\n".join(stubs))
        subprocess.run(["clang-22", "-O3", "-march=x86-64-v3", "-w", "-ffp-contract=off", "-fno-strict-aliasing", "-I.",
                        "-idirafter", prefix / "include", "-I", runtime, "m.c", "stubs.c", HOST,
                        runtime / "wasm-rt-impl.c", runtime / "wasm-rt-mem-impl.c", "-lm", "-o", twin],
                       cwd=work, check=True)
    return [twin]
