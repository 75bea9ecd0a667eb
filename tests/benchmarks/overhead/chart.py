"""The job's figures as bars. The chart has its own background, so it reads the same on a light page and a dark one."""

from html import escape

from tests.benchmarks.overhead.figures import digits

WIDTH, LEFT, RIGHT, TOP, PITCH, BAR = 720, 190, 70, 68, 36, 22
INK, FAINT, OURS, THEIRS = "#1f2328", "#59636e", "#0969da", "#afb8c1"


def chart(figures):
    figures = sorted(figures, key=lambda figure: figure.value)
    scale = (WIDTH - LEFT - RIGHT) / max(max(figure.samples) for figure in figures)
    bottom = TOP + PITCH * len(figures)
    floor = f"{LEFT + scale:.1f}"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {bottom + 34}" role="img" '
        f'font-family="system-ui, Helvetica, Arial, sans-serif" font-size="14" fill="{INK}">',
        '<rect width="100%" height="100%" rx="8" fill="#fff"/>',
        '<text x="20" y="30" font-size="16" font-weight="600">Start a sandbox, run 20 commands, and end it</text>',
        f'<text x="20" y="50" fill="{FAINT}">In floors. A bar is the median, and a line the range.</text>',
        *(_bar(figure, TOP + PITCH * place + PITCH // 2, scale) for place, figure in enumerate(figures)),
        f'<path d="M{floor} {TOP}V{bottom + 4}" stroke="{INK}" stroke-dasharray="2 3"/>',
        f'<text x="{floor}" y="{bottom + 20}" text-anchor="middle" fill="{FAINT}">1 floor: an empty docker run</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)


def _bar(figure, middle, scale):
    low, high = (LEFT + scale * end(figure.samples) for end in (min, max))
    colour = OURS if figure.bar.startswith("mur") else THEIRS
    return (
        f'<text x="{LEFT - 10}" y="{middle + 5}" text-anchor="end">{escape(figure.bar)}</text>'
        f'<rect x="{LEFT}" y="{middle - BAR // 2}" width="{scale * figure.value:.1f}" height="{BAR}" fill="{colour}"/>'
        f'<path d="M{low:.1f} {middle}H{high:.1f}" stroke="{INK}" stroke-width="1.5"/>'
        f'<text x="{max(high, LEFT + scale) + 8:.1f}" y="{middle + 5}" font-weight="600">{digits(figure.value)}</text>'
    )
