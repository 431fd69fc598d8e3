"""Spells the LLVM IR of simple loops as CLIF, instruction for instruction, as a JIT's front end would. Accesses are `notrap`."""
import re
import struct

TYPES = {"i1": "i8", "ptr": "i64", "float": "f32", "double": "f64"}
BOOLEANS = {"false": "0", "true": "1"}
OPERATIONS = {
    "add": "iadd", "sub": "isub", "mul": "imul", "and": "band", "or": "bor", "xor": "bxor", "shl": "ishl", "lshr": "ushr",
    "ashr": "sshr", "abs": "iabs", "ctpop": "popcnt", "ctlz": "clz", "zext": "uextend", "sext": "sextend", "trunc": "ireduce",
    "fptosi": "fcvt_to_sint_sat", "oeq": "eq", "une": "ne", "olt": "lt", "ole": "le", "ogt": "gt", "oge": "ge",
}
ATTRIBUTES = re.compile(r"\b(nuw|nsw|nusw|nneg|exact|disjoint|samesign|inbounds|noundef|tail|signext|zeroext|read\w+|writeonly|"
                        r"dso_local|(captures|range)\(.*?\)|initializes\(\(.*?\)\)) |, (align \d+|!.*)| +;.*")


def clif_type(llvm: str) -> str:
    return TYPES.get(llvm, llvm)


class Function:
    def __init__(self, text: str) -> None:
        head, *body = re.sub(r"\n +(?=i\d|\])", " ", ATTRIBUTES.sub("", text)).splitlines()
        self.values: dict[str, str] = {}
        self.labels: dict[str, str] = {}
        self.lines: list[str] = []
        # By block: each phi's name, its type, and its values by predecessor.
        self.phis: dict[str, list[tuple[str, str, dict[str, str]]]] = {}
        blocks: dict[str, list[str]] = {}
        for line in filter(None, map(str.strip, body)):
            if line.endswith(":"):
                self.block = line[:-1]
                blocks[self.block], self.phis[self.block] = [], []
            elif phi := re.match(r"(\S+) = phi (\S+)", line):
                incoming = {block: value for value, block in re.findall(r"\[ (\S+), %(\S+) \]", line)}
                self.phis[self.block].append((phi[1], phi[2], incoming))
            else:
                blocks[self.block].append(line)
        self.phis["entry"] = [(name, ty, {}) for ty, name in re.findall(r"(\w+) (%\w+)", head)]
        signature = ", ".join(clif_type(ty) for _, ty, _ in self.phis["entry"])
        self.lines.append(f"function %{head.split('@')[1].split('(')[0]}({signature}) -> i64 system_v {{")
        # In the order of a search, so that each value is defined above its uses.
        reached = ["entry"]
        for self.block in reached:
            params = ", ".join(f"{self.value(ty, name)}: {clif_type(ty)}" for name, ty, _ in self.phis[self.block])
            self.lines.append(f"{self.label(self.block)}({params}):")
            for instruction in blocks[self.block]:
                self.translate(instruction)
            reached += [target for target in dict.fromkeys(re.findall(r"label %([\w.]+)", instruction)) if target not in reached]
        self.lines.append("}")

    def label(self, name: str) -> str:
        return self.labels.setdefault(name, f"block{len(self.labels)}")

    def emit(self, operation: str, name: str | None = None) -> str:
        result = self.value("", name or f"%temporary {len(self.lines)}")
        self.lines.append(f"    {result} = {operation}")
        return result

    def value(self, ty: str, name: str) -> str:
        if name.startswith("%"):
            return self.values.setdefault(name, f"v{len(self.values)}")
        if ty in ("float", "double"):
            number = struct.unpack(">d", bytes.fromhex(name[2:]))[0] if name.startswith("0x") else float(name)
            return self.emit(f"{clif_type(ty)}const {number.hex().replace('p+', 'p')}")
        return self.emit(f"iconst.{clif_type(ty)} {BOOLEANS.get(name, name)}")

    def edge(self, target: str) -> str:
        arguments = (self.value(ty, incoming[self.block]) for _, ty, incoming in self.phis[target])
        return f"{self.label(target)}({', '.join(arguments)})"

    def translate(self, line: str) -> None:
        name, _, text = line.rpartition(" = ")
        words = re.findall(r"[^ ,()\[\]]+", text.replace("label %", ""))
        if name:
            self.emit(self.expression(words), name)
            return
        match words:
            case ["br", target]:
                self.lines.append(f"    jump {self.edge(target)}")
            case ["br", _, condition, yes, no]:
                self.lines.append(f"    brif {self.value('i1', condition)}, {self.edge(yes)}, {self.edge(no)}")
            case ["switch", ty, tested, default, *cases]:
                for number, target in zip(cases[1::3], cases[2::3], strict=True):
                    is_equal = self.emit(f"icmp eq {self.value(ty, tested)}, {self.value(ty, number)}")
                    otherwise = self.label(f"case {len(self.lines)}")
                    self.lines += [f"    brif {is_equal}, {self.edge(target)}, {otherwise}", f"{otherwise}:"]
                self.lines.append(f"    jump {self.edge(default)}")
            case ["store", ty, data, _, address]:
                self.lines.append(f"    store notrap {self.value(ty, data)}, {self.value('ptr', address)}")
            case ["ret", ty, result]:
                self.lines.append(f"    return {self.value(ty, result)}")
            case _:
                raise SystemExit(f"no CLIF for `{line}`")

    def expression(self, words: list[str]) -> str:
        value, opcode = self.value, OPERATIONS.get(words[0], words[0])
        match words:
            case ["load", ty, _, address]:
                return f"load.{clif_type(ty)} notrap {value('ptr', address)}"
            case ["getelementptr", ty, _, base, _, index]:
                offset = self.emit(f"imul {value('i64', index)}, {value('i64', str(int(clif_type(ty)[1:]) // 8))}")
                return f"iadd {value('ptr', base)}, {offset}"
            case ["icmp" | "fcmp", condition, ty, left, right]:
                return f"{opcode} {OPERATIONS.get(condition, condition)} {value(ty, left)}, {value(ty, right)}"
            case ["select", _, condition, ty, yes, _, no]:
                return f"select {value('i1', condition)}, {value(ty, yes)}, {value(ty, no)}"
            case ["sext", "i1", flag, "to", ty]:
                return f"bmask.{ty} {value('i1', flag)}"
            case ["zext", "i1", flag, "to", "i8"] | ["trunc", "i8", flag, "to", "i1"]:
                return f"band {value('i8', flag)}, {value('i8', '1')}"
            case ["trunc", ty, wide, "to", "i1"]:
                return f"band {self.emit(f'ireduce.i8 {value(ty, wide)}')}, {value('i8', '1')}"
            case [_, ty, operand, "to", result]:
                return f"{opcode}.{clif_type(result)} {value(ty, operand)}"
            case ["call", ty, callee, *arguments]:
                typed = zip(arguments[::2], arguments[1::2], strict=True)
                return self.intrinsic(callee.split(".")[1], [value(ty, own) for kind, own in typed if kind == ty])
            case [_, ty, left, right]:
                return f"{opcode} {value(ty, left)}, {value(ty, right)}"
        raise SystemExit(f"no CLIF for `{' '.join(words)}`")

    def intrinsic(self, name: str, operands: list[str]) -> str:
        if name == "fshl" and operands[0] == operands[1]:
            return f"rotl {operands[0]}, {operands[2]}"
        if name == "usub":
            return f"isub {self.emit(f'umax {operands[0]}, {operands[1]}')}, {operands[1]}"
        return f"{OPERATIONS.get(name, name)} {', '.join(operands)}"


def translate(module: str) -> str:
    functions = re.findall(r"^define .*?(?=^})", module, re.MULTILINE | re.DOTALL)
    return "".join("\n".join(Function(text).lines) + "\n\n" for text in functions)
