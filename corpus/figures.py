"""Keeps the tables of docs/performance.md, and writes the README's table from them. With `--check` it only compares."""
import re
import sys
from collections.abc import Collection
from pathlib import Path
from statistics import geometric_mean

from racing import Row

ROOT = Path(__file__).resolve().parent.parent
PAGE, README = ROOT / "docs/performance.md", ROOT / "README.md"
MEAN = "**Geometric mean**"
GROUPS = {
    "Ordinary programs": "interpreters, parsers, SQLite, compression",
    "Large applications": "Yosys, nextpnr, CPython as a component",
    "Wide arithmetic": "Poly1305, X25519, P-256, modular exponentiation, XXH3",
    "Other kernels": "hashes, ciphers, codecs",
}
HEADLINE = {"on": "Speed", "profile": "With a profile", "fuel": "Under fuel", "epochs": "Under epochs", "V8": "V8"}


def markdown(lines: list[list[str]]) -> str:
    header, *rest = ("| " + " | ".join(cells) + " |\n" for cells in lines)
    return header + "|---" * len(lines[0]) + "|\n" + "".join(rest)


def table(title: str, rows: dict[str, Row], untuned: Collection[str]) -> str:
    """The programs that are kept out of tuning get a dagger and, unless they are all, a mean of their own."""
    columns = list(next(iter(rows.values())))
    groups = {name + " †" * (name in untuned): [row] for name, row in rows.items()} | {MEAN: list(rows.values())}
    held_out = [row for name, row in rows.items() if name in untuned]
    if 0 < len(held_out) < len(rows):
        groups["**Of those with †**"] = held_out
    return markdown([[title, *columns], *([name, *(f"{geometric_mean(row[column] for row in members):.2f}" for column in columns)]
                                          for name, members in groups.items())])


def find(text: str, title: str) -> re.Match[str]:
    return re.search(rf"^\| {re.escape(title)} \|.*\n(\|.*\n)+", text, re.MULTILINE) or sys.exit(f"no table is headed `{title}`")


def replaced(file: Path, new: str) -> str:
    text = file.read_text(encoding="utf-8")
    old = find(text, new.split("|")[1].strip())
    return text[:old.start()] + new + text[old.end():]


def headline() -> str:
    page = PAGE.read_text(encoding="utf-8")

    def cells(title: str, name: str) -> dict[str, str]:
        header, *lines = ([cell.strip() for cell in line.split("|")] for line in find(page, title)[0].splitlines())
        return dict(zip(header, next(line for line in lines if line[1].startswith(name)), strict=True))

    lines = [["Programs", *HEADLINE.values()]]
    for title, examples in GROUPS.items():
        means = cells(title, MEAN)
        lines.append([f"{title}: {examples}", *(f"{means[column]}x" if column in means else "" for column in HEADLINE)])
    loops = cells("Loop", "**Geometric mean")["C as wasm"]
    lines.append(["Sums, dot products and minima over arrays, built without SIMD", f"{loops}x", *[""] * (len(HEADLINE) - 1)])
    return markdown(lines)


def publish(tables: list[str]) -> None:
    """Puts each in place of the one with the same heading."""
    for new in tables:
        PAGE.write_text(replaced(PAGE, new), encoding="utf-8")
    README.write_text(replaced(README, headline()), encoding="utf-8")


if __name__ == "__main__":
    if sys.argv[1:] != ["--check"]:
        publish([])
    elif replaced(README, headline()) != README.read_text(encoding="utf-8"):
        sys.exit("README.md's figures are not those of docs/performance.md: run corpus/figures.py")
