"""The README's chart: each program's speed-up without a profile and with one, a column for each group."""
from html import escape
from math import log

BARS = {"on": "#37c", "profile": "#e83"}
COLUMN, LABEL, REACH, ROW, TOP = 290, 100, 140, 22, 66


def svg(groups: dict[str, dict[str, dict[str, float]]]) -> str:
    largest = max(row[bar] for rows in groups.values() for row in rows.values() for bar in BARS)
    scale, height = REACH / log(max(largest, 2)), TOP + ROW * max(map(len, groups.values()))
    legend = f'<tspan fill="{BARS["on"]}">on</tspan> and <tspan fill="{BARS["profile"]}">with a profile</tspan>'
    parts = [f'<text x="8" y="20" font-size="13" font-weight="bold">Speed against off, {legend} (logarithmic)</text>']
    for column, (title, rows) in enumerate(groups.items()):
        zero = COLUMN * column + LABEL
        parts.append(f'<text x="{zero}" y="{TOP - 16}" font-size="12" font-weight="bold">{escape(title)}</text>')
        for index, (name, row) in enumerate(sorted(rows.items(), key=lambda item: -item[1]["on"])):
            y = TOP + ROW * index
            parts.append(f'<text x="{zero - 12}" y="{y + 6}" font-size="12" text-anchor="end">{escape(name)}</text>')
            for top, (bar, colour) in zip((y - 8, y + 2), BARS.items(), strict=True):
                left, right = sorted((zero, zero + scale * log(row[bar])))
                parts.append(f'<rect x="{left:.1f}" y="{top}" width="{right - left:.1f}" height="9" fill="{colour}"/>'
                             f'<text x="{right + 4:.1f}" y="{top + 8}">{row[bar]:.2f}x</text>')
    size = f'width="{COLUMN * len(groups)}" height="{height}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="9">',
                      '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"])
