"""What the CPython component runs: parsing, dictionaries, sorting, regular expressions and long integers."""
import ast
import json
import re
import zlib
from collections import Counter
from itertools import pairwise


class Run:
    def run(self) -> None:
        state, checksum = 1, 0
        for _ in range(12):
            words = []
            for _ in range(20000):
                state = (state * 48271) % 2147483647
                words.append(f"w{state % 997}_{state % 13}")
            common = sorted(Counter(re.findall(r"w(\d+)_1\d?", " ".join(words))).items())
            records = json.loads(json.dumps([{"word": word, "length": len(word)} for word in sorted(words)]))
            tree = ast.parse("\n".join(f"{a} = {b} + {n} * f({a})" for n, (a, b) in enumerate(pairwise(words[:1000]))))
            summary = common, records[::500], len(list(ast.walk(tree))), pow(state, 2 ** 300 + 1, 10 ** 600 + 7)
            checksum = zlib.crc32(repr(summary).encode(), checksum)
        print(f"{checksum:08x}", flush=True)
