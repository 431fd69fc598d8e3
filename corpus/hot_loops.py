"""Estimates, with llvm-mca, what the corpus's hottest functions gain on aarch64.

The functions are those that `perf` puts first on x86_64. Of each, one turn of every innermost loop counts, or the whole
of it if it has no loop.
"""
import argparse
import re
import subprocess
import tempfile
from pathlib import Path

HOT = {
    "adlercrc": ["libdeflate_adler32"],
    "blake3": ["blake3_compress_in_place_sse41", "blake3_hash_many_sse41"],
    "chachapoly": ["chacha20_encrypt_bytes"],
    "ggml": ["make_qkx2_quants"],
    "h264": ["WelsSampleSatd4x4_c", "WelsSampleSad16x16_c"],
    "jpeg": ["ycc_rgb_convert"],
    "keccak": ["KeccakF1600_StatePermute"],
    "sha2": ["SHA256_Transform"],
    "webp_c": ["QuantizeBlock_C"],
    "x25519": ["fe25519_mul"],
}
CPUS = ["neoverse-n1", "neoverse-v2"]
TURNS = 100


def output(*command: str | Path, given: str | None = None) -> str:
    return subprocess.run(command, input=given, capture_output=True, text=True, check=True).stdout


def disassemble(wasmtime: Path, module: Path, spec: str) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cwasm") as artifact:
        output(wasmtime, "compile", "--target=aarch64-unknown-linux-gnu", "-Ccranelift-has_dotprod",
               f"-Ccranelift-outrigger={spec}", module, "-o", artifact.name)
        return output("llvm-objdump-22", "-d", "--no-show-raw-insn", "--mattr=+dotprod", artifact.name)


def loops(listing: str, function: str) -> list[list[str]]:
    body = next(part for part in listing.split("\n\n") if re.match(rf".*::{function}\b.*>:\n", part))
    code = {int(address, 16): text for address, text in re.findall(r"^ *(\w+):\s+([^<\n]*)", body, re.MULTILINE)}
    jumps = {address: re.fullmatch(r"(?:b|b\.\w+|cbn?z|tbn?z)\s.*?(0x\w+) ", text) for address, text in code.items()}
    spans = [(int(jump[1], 16), end) for end, jump in jumps.items() if jump and min(code) <= int(jump[1], 16) <= end]
    inner = [span for span in spans if not any(span[0] <= other[0] and other[1] < span[1] for other in spans)]
    # The constants that follow the code are no instructions.
    returns = max(address for address, text in code.items() if text.startswith("ret"))
    return [[text for address, text in code.items() if start <= address <= end and not text.startswith(("bl", "udf"))]
            for start, end in inner or [(min(code), returns)]]


def cycles(loop: list[str], cpu: str) -> float:
    # A target or a literal's address is of no account, and llvm-mca wants a label for it.
    text = "\n".join(re.sub(r"(?<![#\w-])0x\w+ $", "top", line) for line in loop)
    report = output("llvm-mca-22", "-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={TURNS}", given=f"top:\n{text}")
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / TURNS


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("wasmtime", type=Path)
    cli.add_argument("modules", type=Path, help="the folder of the corpus's wasm files")
    options = cli.parse_args()
    print("| Module | Function |", *(f"Cycles off / on, {cpu} | Gain |" for cpu in CPUS), "\n" + "|---" * 6 + "|")
    for module, functions in HOT.items():
        path = options.modules / f"{module}.wasm"
        listings = {cpu: [disassemble(options.wasmtime, path, spec) for spec in ("off", f"on+cpu={cpu}")]
                    for cpu in CPUS}
        for function in functions:
            totals = [[sum(cycles(loop, cpu) for loop in loops(listing, function)) for listing in listings[cpu]]
                      for cpu in CPUS]
            print(f"| {module} | {function} |", *(f"{off:.0f} / {on:.0f} | {off / on:.2f} |" for off, on in totals))


if __name__ == "__main__":
    main()
