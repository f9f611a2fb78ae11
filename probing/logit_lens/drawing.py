"""The figure of a logit lens run."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jpdates.figures import COLOURS, figure_style

PANELS = {
    "mean probability (95% interval)": ("probability", "low", "high"),
    "median rank (quartiles)": ("rank", "rank_q1", "rank_q3"),
}


def draw_lens(by_layer: pd.DataFrame, title: str) -> Figure:
    with figure_style():
        figure = Figure(figsize=(7.5, 3.2))
        row = figure.subplots(1, len(PANELS))
        for axes, (name, (centre, low, high)) in zip(row, PANELS.items(), strict=True):
            parts = by_layer.groupby("part", sort=False)
            for (part, rows), colour, style in zip(parts, COLOURS, ("-", "--", ":"), strict=False):
                axes.plot(rows["layer"], rows[centre], style, color=colour, label=part)
                axes.fill_between(rows["layer"], rows[low], rows[high], color=colour, alpha=0.15)
            axes.set(xlabel="after layer", ylabel=name)
            axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
        row[0].legend()
        row[1].set_yscale("log")
        row[1].yaxis.set_major_formatter("{x:,g}")
        row[1].yaxis.set_minor_formatter("")
        row[1].invert_yaxis()
        figure.suptitle(title, wrap=True)
    return figure
