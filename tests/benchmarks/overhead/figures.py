"""A measured figure, its target, and the table of them."""

from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Figure:
    measure: str
    samples: list[float]  # one for each round
    unit: str
    at_most: float | None = None
    at_least: float | None = None
    detail: str = ""  # the medians behind a ratio
    bar: str | None = None  # its name in the chart, if it is there

    @property
    def value(self):
        return median(self.samples)

    def cells(self):
        spread = f"{digits(min(self.samples))} to {digits(max(self.samples))}" if len(self.samples) > 1 else ""
        target, met = "", None
        if self.at_most is not None:
            target, met = f"at most {self.at_most:g}", self.value <= self.at_most
        elif self.at_least is not None:
            target, met = f"at least {self.at_least:g}", self.value >= self.at_least
        verdict = {True: "yes", False: "**no**", None: ""}[met]
        value = f"{digits(self.value)}{'' if self.unit.startswith('%') else ' '}{self.unit}"
        return [self.measure, value, spread, str(len(self.samples)), self.detail, target, verdict]


def ratio(measure, ours, theirs, unit, show=None, **rest):
    """Each round is divided by its own baseline, so that a drift in the machine's speed cancels."""
    show = show or duration
    samples = [mine / base for mine, base in zip(ours, theirs, strict=True)]
    return Figure(measure, samples, unit, detail=f"{show(median(ours))} / {show(median(theirs))}", **rest)


def digits(number):
    """Three that are significant, and no exponent."""
    return f"{float(f'{number:.3g}'):f}".rstrip("0").rstrip(".")


def duration(seconds):
    return f"{digits(seconds)} s" if seconds >= 1 else f"{digits(seconds * 1000)} ms"


def table(rows):
    """`rows` has the cells of each row's figures, by the row's name."""
    head = ["Row", "Measure", "Median", "Range", "Rounds", "From", "Target", "Met"]
    lines = [head, ["---"] * len(head)]
    for name, figures in rows.items():
        lines += (["" if place else f"`{name}`", *cells] for place, cells in enumerate(figures))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
