"""The geometry of the reports' charts. The templates turn it into SVG."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

LEFT, RIGHT, TOP, BOTTOM = 44, 410, 10, 190
# Colour-blind readers can tell the colours of Okabe and Ito's palette apart.
_OKABE_ITO = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000")
_COLOURS = (*_OKABE_ITO, "#999933", "#882255", "#888888")

Curve = Sequence[tuple[float, float]]


def read_curves(run: Path) -> dict[str, Curve]:
    """Each TensorBoard tag's steps and values. A run that was saved from Python has none."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    if not (run / "tensorboard").is_dir():
        return {}
    events = EventAccumulator(str(run / "tensorboard"), {"scalars": 0}).Reload()
    return {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def line_chart(title: str, curves: Mapping[str, Curve]) -> dict[str, Any] | None:
    """Return a chart of the curves, or None if there is no curve to draw."""
    drawn = {name: [point for point in curve if np.isfinite(point[1])] for name, curve in curves.items()}
    if not (drawn := {name: curve for name, curve in drawn.items() if len(curve) > 1}):
        return None
    steps, values = np.concatenate(list(drawn.values())).T
    last, chart = max(steps.max(), 1), _frame(title, values.min(), values.max(), drawn)
    chart["lines"] = [
        " ".join(f"{_x(step / last):.1f},{_y(chart, value):.1f}" for step, value in curve) for curve in drawn.values()
    ]
    chart["across"] = [(_x(share), f"{share * last:,.0f}") for share in (0, 0.5, 1)]
    return chart | {"axis": "env steps"}


def share_chart(title: str, axis: str, curves: Mapping[str, Curve]) -> dict[str, Any] | None:
    """Return a chart of curves whose steps are percentages, with a dot at each point. It is None without a point."""
    if not (drawn := {name: curve for name, curve in curves.items() if curve}):
        return None
    values = np.concatenate(list(drawn.values()))[:, 1]
    chart = _frame(title, min(values.min(), 99), 100, drawn)
    chart["dots"] = [[(_x(share / 100), _y(chart, value)) for share, value in curve] for curve in drawn.values()]
    chart["lines"] = [" ".join(f"{x},{y}" for x, y in dots) for dots in chart["dots"]]
    return chart | {"across": [(_x(share / 100), str(share)) for share in range(0, 101, 20)], "axis": axis}


def bar_chart(title: str, groups: Sequence[str], series: Mapping[str, Sequence[float]]) -> dict[str, Any] | None:
    if not series:
        return None
    values = np.array(list(series.values()))
    chart, width = _frame(title, min(values.min(), 0), max(values.max(), 0), series), 0.8 / len(groups) / len(series)
    chart["bars"] = [
        {
            "x": _x((group + 0.1) / len(groups) + number * width),
            "width": _x(width) - LEFT,
            "y": _y(chart, max(value, 0)),
            "height": abs(_y(chart, value) - _y(chart, 0)),
            "colour": chart["legend"][number][1],
            "tip": f"{name}, {groups[group]}: {value:.3f}",
        }
        for number, (name, row) in enumerate(series.items())
        for group, value in enumerate(row)
    ]
    return chart | {"across": [(_x((group + 0.5) / len(groups)), name) for group, name in enumerate(groups)]}


def _frame(title: str, low: float, high: float, names: Mapping[str, Any]) -> dict[str, Any]:
    """Return an empty chart whose vertical axis ends on round numbers."""
    rough = max(high - low, 1e-3) / 6
    steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(rough))
    step = steps[steps >= rough][0]
    ticks = np.arange(first := np.floor(low / step), max(np.ceil(high / step), first + 1) + 1) * step
    chart: dict[str, Any] = {"title": title, "low": ticks[0], "high": ticks[-1]}
    chart["up"] = [(_y(chart, tick), f"{tick + 0:.4g}") for tick in ticks]
    return chart | {"legend": [(name, _COLOURS[number % len(_COLOURS)]) for number, name in enumerate(names)]}


def _x(share: float) -> float:
    return round(LEFT + share * (RIGHT - LEFT), 1)


def _y(chart: Mapping[str, Any], value: float) -> float:
    return round(BOTTOM - (value - chart["low"]) / (chart["high"] - chart["low"]) * (BOTTOM - TOP), 1)
