"""The figures of an ablation sweep."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from jpdates.figures import COLOURS, figure_style
from probing.ablation.verdicts import (
    BREAKS_EVERYTHING,
    HOLDS_DATES,
    HURTS_DATES,
    STOPS_WRITING_DATES,
)
from probing.ablation.wording import describe_edit

if TYPE_CHECKING:
    from probing.ablation.result import Sweep

OTHER = "other layers"
STYLES = {
    OTHER: (COLOURS[5], "o"),
    HURTS_DATES: (COLOURS[2], "^"),
    STOPS_WRITING_DATES: (COLOURS[3], "s"),
    BREAKS_EVERYTHING: ("#666666", "X"),
    HOLDS_DATES: (COLOURS[1], "D"),
}
QUESTIONS_A_POINT = 16  # Years are pooled until a point has about this many.
N_LABELLED = 3


def draw_by_layer(sweep: "Sweep") -> Figure:
    """Each effect by layer, above the control."""
    table = sweep.by_layer[1:]
    panels = sweep.effects + ["control"] * ("control" in table)
    with figure_style():
        figure = Figure(figsize=(7.5, 1 + 1.5 * len(panels)))
        column = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
        for axes, name in zip(column, panels, strict=True):
            axes.axhline(0, color="black", linewidth=0.6)
            for kind, rows in table.groupby(table["verdict"].map(_kind)):
                colour, marker = STYLES[kind]
                layers = rows["layer"].to_numpy(int)
                axes.vlines(layers, rows[f"{name}_low"], rows[f"{name}_high"], color=colour)
                axes.plot(layers, rows[f"{name}_change"], marker, color=colour, markersize=4)
            if is_nats := name == "control" or not sweep.generates:
                axes.set_yscale("symlog", linthresh=1)
                axes.yaxis.set_major_formatter("{x:g}")
            axes.set_ylabel("change, nats" if is_nats else "change in accuracy")
            _title(axes, sweep, name)
        column[-1].set_xlabel("layer (bars: 95% for all layers at once)")
        column[-1].xaxis.set_major_locator(MaxNLocator(20, integer=True, min_n_ticks=1))
        _finish(figure, sweep, [])
    return figure


def draw_by_year(sweep: "Sweep") -> Figure:
    """The paper's figure 3: a line for each ablation, by the year of the event."""
    years = sweep.answers["true_date"].str[:4].astype(int).to_numpy()[:: len(sweep.layers) + 1]
    n_earlier = np.searchsorted(np.sort(years), years)
    bins = n_earlier * max(2, len(years) // QUESTIONS_A_POINT) // len(years)
    members = [bins == number for number in np.unique(bins)]
    centres = [float(np.median(years[member])) for member in members]
    labelled = sweep.standouts[:N_LABELLED]
    is_pooled = len(members) < len(set(years))
    kinds = [_kind(verdict) for verdict in sweep.by_layer["verdict"][1:]]
    with figure_style():
        figure = Figure(figsize=(3.2 * len(sweep.effects), 3.6))
        row = figure.subplots(1, len(sweep.effects), sharey=sweep.generates)
        for axes, name in zip(row, sweep.effects, strict=True):
            values = sweep.values(name)
            intact, *lines = np.array([values[member].mean(0) for member in members]).T
            for layer, kind, line in zip(sweep.layers, kinds, lines, strict=True):
                colour, marker = STYLES[kind]
                depth = list(STYLES).index(kind)
                if layer not in labelled:
                    axes.plot(centres, line, color=colour, lw=0.7, alpha=0.6, zorder=depth)
                    continue
                axes.plot(centres, line, color=colour, marker=marker, ms=4, lw=2, zorder=depth)
                where = -1 - labelled.index(layer) % len(centres)
                place: Any = {"xytext": (-4, 6), "textcoords": "offset points", "zorder": 9}
                axes.annotate(str(layer), (centres[where], line[where]), **place)
            axes.plot(centres, intact, "o--", color="black", markersize=3, zorder=len(STYLES))
            axes.set_xlabel("year of the event" + " (pooled)" * is_pooled)
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
            _title(axes, sweep, name)
        row[0].set_ylabel("accuracy" if sweep.generates else "log-probability, nats")
        _finish(figure, sweep, [Line2D([], [], color="black", linestyle="--", label="intact")])
    return figure


def _kind(verdict: str) -> str:
    return verdict if verdict in STYLES else OTHER


def _title(axes: Axes, sweep: "Sweep", name: str) -> None:
    title = f"{name.removeprefix('log_prob_')}: intact {sweep.by_layer[name][0]:.2f}"
    if name == "control":
        title = "control: log-probability of whole answers that hold no dates"
    elif name not in sweep.known_effects:
        title += " (too few right to judge)"
    axes.set_title(title, loc="left", fontsize="medium")


def _finish(figure: Figure, sweep: "Sweep", handles: list[Line2D]) -> None:
    shown = set(map(_kind, sweep.by_layer["verdict"][1:]))
    for kind, (colour, marker) in reversed(STYLES.items()):
        if kind in shown:
            handles.append(Line2D([], [], color=colour, marker=marker, markersize=4, label=kind))
    figure.legend(handles=handles, loc="outside lower center", ncols=min(len(handles), 3))
    figure.suptitle(f"{describe_edit(sweep)}, {len(sweep.values('date'))} questions", wrap=True)
