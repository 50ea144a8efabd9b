"""The table and the plots."""

from matplotlib.figure import Figure


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


class Results:
    def __init__(self):
        self.latencies = None
        self._rows = ["| Measure; what it is held against | Figures | Ratio | Target | Met |"]
        self._rows.append("|---|---|---|---|---|")
        self._days = [
            "| Bad day | A second | Longest pause of the event loop, s |",
            "|---|---|---|",
        ]
        self._margins = {}  # 1 is the target, and more is better.

    def ratio(self, what, ours, other, **target):
        figures = f"{number(ours)}; {number(other) if other else 'not measured'}"
        self._add(what, figures, other and ours / other, shown=True, **target)

    def amount(self, what, value, **target):
        self._add(what, number(value), value, shown=False, **target)

    def bad_day(self, what, rate, pause_s):
        self._days.append(f"| {what} | {number(rate)} | {pause_s:.2f} |")
        print(self._days[-1], flush=True)

    def _add(self, what, figures, value, *, shown, at_least=None, at_most=None):
        target, met = f"≥ {at_least:,}" if at_least else f"≤ {at_most:,}", ""
        if value is not None:
            met = "yes" if (value >= at_least if at_least else value <= at_most) else "**no**"
        if value and (at_least or at_most):
            self._margins[what.replace("`", "")] = value / at_least if at_least else at_most / value
        ratio = number(value) if shown and value else ""
        self._rows.append(f"| {what} | {figures} | {ratio} | {target} | {met} |")
        print(self._rows[-1], flush=True)

    def write(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "speed.md").write_text("\n".join([*self._rows, "", *self._days, ""]))
        figure = Figure(figsize=(13, 5), layout="constrained")
        margins, tails = figure.subplots(1, 2, width_ratios=[3, 2])
        values = list(self._margins.values())
        margins.barh(list(self._margins), values, color=["C0" if v >= 1 else "C3" for v in values])
        margins.axvline(1, color="black")
        margins.invert_yaxis()
        margins.set_xlabel("Against the target; more is better")
        for label, seconds in zip(["rackfit", "a bare echo"], self.latencies or (), strict=False):
            tails.ecdf([1000 * each for each in seconds], complementary=True, label=label)
            tails.legend()
        tails.set(yscale="log", ylim=(1e-3, 1), ylabel="Share of replies that took longer")
        tails.set_xlabel("Request to reply at 1,000 a second, ms")
        figure.savefig(folder / "speed.png", dpi=80)
        print(f"The table and the plots are in {folder}.")
