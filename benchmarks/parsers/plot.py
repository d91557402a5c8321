"""Cost against length on logarithmic axes, as SVG."""

from math import log10

WIDTH, HEIGHT = 720, 420
LEFT, RIGHT, TOP, BOTTOM = 70, 680, 70, 360
FONT = "font: 14px sans-serif"
COSTS = (0.1, 1, 10, 100, 1000)
COLOURS = {"Descant": "#0072b2", "vLLM": "#d55e00", "SGLang": "#8c8c8c"}


def plot(lines: dict[str, list[list[tuple[int, float]]]], lengths: list[int]) -> str:
    """`lines` has, for each parser, a line of (tokens, microseconds) for each format."""

    def x(length: int) -> float:
        return round(LEFT + (RIGHT - LEFT) * log10(length / lengths[0]) / log10(lengths[-1] / lengths[0]), 1)

    def y(cost: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * log10(cost / COSTS[0]) / log10(COSTS[-1] / COSTS[0]), 1)

    parts = [
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        _text(LEFT, 24, "CPU µs a token to parse a call that writes a file", "start", ' font-weight="bold"'),
        _text(LEFT, 46, "One line a format. A line ends where its parser ran out of time.", "start"),
        _text((LEFT + RIGHT) / 2, BOTTOM + 44, "Tokens in the file"),
    ]
    for cost in COSTS:
        parts += [
            f'<path d="M{LEFT} {y(cost)}H{RIGHT}" stroke="#ddd"/>',
            _text(LEFT - 10, y(cost) + 5, f"{cost:,}", "end"),
        ]
    parts += [_text(x(length), BOTTOM + 22, f"{length:,}") for length in lengths]
    for number, (name, formats) in enumerate(lines.items()):
        colour = COLOURS[name]
        parts.append(_text(RIGHT - 68 * number, 24, name, "end", f' fill="{colour}" font-weight="bold"'))
        for line in formats:
            points = " ".join(f"{x(length)},{y(cost)}" for length, cost in line)
            parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="1.5" opacity=".8"/>')
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" style="{FONT}">'
    return "\n".join([opening, *parts, "</svg>\n"])


def _text(x: float, y: float, words: str, anchor: str = "middle", style: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}"{style}>{words}</text>'
