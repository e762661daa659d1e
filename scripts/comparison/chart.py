"""The lead in CPU on each row, as an SVG that reads on light and dark pages."""

from html import escape

from .rows import CPU, Row
from .servers import JAVA, OURS
from .tables import Results

WIDTH, LABEL_WIDTH, LINE, TOP = 760, 310, 19, 34
# A longer bar is cut off, so that the short ones can be told apart.
LONGEST_LEAD = 16


def chart(rows: list[Row], results: Results) -> str:
    java, ours = results[JAVA.name], results[OURS.name]
    scale, height = (WIDTH - LABEL_WIDTH - 60) / LONGEST_LEAD, TOP + LINE * len(rows)
    title = f"CPU per message: how many times less than {JAVA.title}"
    parts = [
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height + 8}" '
            f'width="{WIDTH}" font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">'
        ),
        f"<title>{title}</title>",
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
        f'<text x="{WIDTH / 2:.0f}" y="21" text-anchor="middle" font-weight="600">{title}</text>',
    ]
    for index, row in enumerate(rows):
        lead, y = java[row.name][CPU] / ours[row.name][CPU], TOP + LINE * index
        length = min(lead, LONGEST_LEAD) * scale
        parts += [
            f'<text x="{LABEL_WIDTH - 8}" y="{y + 12}" text-anchor="end">{escape(row.title)}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{y}" width="{length:.0f}" height="15" rx="2" fill="#e8590c"/>',
            f'<text x="{LABEL_WIDTH + length + 6:.0f}" y="{y + 12}">{lead:.1f}x</text>',
        ]
    even = f"M{LABEL_WIDTH + scale:.0f} {TOP - 3}V{height}"
    parts.append(f'<path d="{even}" stroke="#1f2328" stroke-dasharray="3 3"/>')
    return "\n".join([*parts, "</svg>\n"])
