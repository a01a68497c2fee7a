"""Draws time against error, in a panel for each model."""

import html
import math

from common import Row

PANEL_WIDTH, PANEL_HEIGHT, COLUMNS = 280, 220, 3
LEFT, TOP, WIDTH, HEIGHT = 48, 30, 215, 150
DECADES = range(-7, 1)
COLOURS = ["#264f8c", "#2a9d8f", "#1b7f2b", "#b8b8b8", "#6b6b6b", "#e9a23b", "#8e5bb5", "#e76f51"]


def marker(x: float, y: float, label: str, colour: str) -> str:
    """Ours are discs, and the peers' are squares."""
    if "cleave" in label:
        return f'<circle cx="{x:.0f}" cy="{y:.0f}" r="5" fill="{colour}"/>'
    return f'<rect x="{x - 4:.0f}" y="{y - 4:.0f}" width="8" height="8" fill="{colour}"/>'


def y_of(error: float) -> float:
    decade = min(max(math.log10(error) if error > 0 else DECADES[0], DECADES[0]), DECADES[-1])
    return TOP + HEIGHT * (DECADES[-1] - decade) / (len(DECADES) - 1)


def panel(model: str, rows: dict[str, Row]) -> list[str]:
    slowest = max(float(row.get("ms", 0)) for row in rows.values()) * 1.05
    shapes = [f'<text x="{LEFT}" y="18" font-weight="bold">{html.escape(model)}</text>']
    for decade in DECADES[1::2]:
        y = y_of(10.0**decade)
        shapes.append(f'<path d="M{LEFT} {y:.0f}h{WIDTH}" stroke="#e4e4e4"/>')
        shapes.append(f'<text x="{LEFT - 5}" y="{y + 4:.0f}" text-anchor="end">{10.0**decade:.0e}</text>')
    shapes.append(f'<path d="M{LEFT} {TOP}v{HEIGHT}h{WIDTH}" fill="none" stroke="#555"/>')
    shapes.append(f'<text x="{LEFT}" y="{TOP + HEIGHT + 16}">0</text>')
    shapes.append(f'<text x="{LEFT + WIDTH}" y="{TOP + HEIGHT + 16}" text-anchor="end">{slowest:.0f} ms</text>')
    for (label, row), colour in zip(rows.items(), COLOURS, strict=True):
        if "failed" not in row:
            shapes.append(marker(LEFT + WIDTH * float(row["ms"]) / slowest, y_of(float(row["error"])), label, colour))
    return shapes


def legend(labels: list[str]) -> list[str]:
    shapes = ['<text x="20" y="18" font-weight="bold">Error against time; lower left is better</text>']
    for index, (label, colour) in enumerate(zip(labels, COLOURS, strict=True)):
        y = 42 + 20 * index
        shapes += [marker(LEFT, y, label, colour), f'<text x="{LEFT + 14}" y="{y + 4}">{html.escape(label)}</text>']
    return shapes


def chart(results: dict[str, dict[str, Row]]) -> str:
    """Each model has the same contenders."""
    panels = [panel(model, rows) for model, rows in results.items()]
    panels.append(legend(list(next(iter(results.values())))))
    size = f'width="{PANEL_WIDTH * COLUMNS}" height="{PANEL_HEIGHT * math.ceil(len(panels) / COLUMNS)}"'
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">']
    lines.append(f'<rect {size} fill="white"/>')
    for index, shapes in enumerate(panels):
        place = f"{index % COLUMNS * PANEL_WIDTH} {index // COLUMNS * PANEL_HEIGHT}"
        lines += [f'<g transform="translate({place})">', *shapes, "</g>"]
    return "\n".join([*lines, "</svg>\n"])
