"""The figures of the two papers, for `Home.figures`."""

from datetime import date
from typing import Final

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator
from numpy.typing import NDArray
from scipy.cluster import hierarchy

from dayshape.arrays import SLOT_CENTRES_H, Floats
from dayshape.forecast.classes import node_positions
from dayshape.forecast.model import UNITS, DemandMap, ForecastModel
from dayshape.patterns.mixture import Mixtures
from dayshape.patterns.model import QUARTERS_PER_DAY, PatternModel
from dayshape.report.workings import term_curves

COLUMNS: Final = 4


def _panels(count: int, title: str, size: tuple[float, float] = (3.4, 2.9)) -> Figure:
    columns, rows = min(count, COLUMNS), -(-count // COLUMNS)
    figure = Figure((max(size[0] * columns, 5), size[1] * rows + 0.4), layout="constrained")
    figure.suptitle(title)
    for number in range(count):
        figure.add_subplot(rows, columns, number + 1)
    return figure


def mixture(day: date, power_w: Floats, fit: Mixtures) -> Figure:
    figure = _panels(1, f"{day} as a Gaussian mixture", (8, 4))
    (axes,), (flat_w, bells_w) = figure.axes, fit.components_w(0)
    axes.fill_between(SLOT_CENTRES_H, power_w, step="mid", color="0.85", label="Measured")
    axes.plot(SLOT_CENTRES_H, bells_w.T, "--", lw=1)
    axes.plot(SLOT_CENTRES_H, flat_w + bells_w.sum(axis=0), "k", label="Mixture")
    axes.set(xlabel="Hour", ylabel="W", xlim=(0, 24), xticks=range(0, 25, 3))
    axes.legend()
    return figure


def distances(dates: NDArray[np.datetime64], between_kwh: Floats) -> Figure:
    figure = _panels(1, "Divergence between days", (6.5, 5))
    (axes,), ticks = figure.axes, np.unique(np.linspace(0, len(dates) - 1, 5).astype(int))
    image = axes.imshow(between_kwh, vmin=0, vmax=float(np.quantile(between_kwh, 0.98)))
    labels = np.datetime_as_string(dates[ticks], "D").tolist()
    axes.set_xticks(ticks, labels, rotation=30)
    axes.set_yticks(ticks, labels)
    figure.colorbar(image, label="kWh")
    return figure


def dendrogram(model: PatternModel) -> Figure:
    figure = _panels(1, "Ward's tree above the patterns", (8, 4))
    (axes,), names = figure.axes, [f"{each.name} ({each.days} days)" for each in model.patterns]
    sizes, linkage = [1] * len(names), []
    for merge in model.merges:
        sizes.append(sizes[merge.left] + sizes[merge.right])
        linkage.append([merge.left, merge.right, merge.height, sizes[-1]])
    if linkage:
        hierarchy.dendrogram(
            np.array(linkage, float), orientation="right", labels=names, ax=axes, leaf_font_size=9
        )
    else:
        axes.set_yticks([0], names)
    axes.set_xlabel("Ward's distance, √kWh")
    return figure


def patterns(model: PatternModel) -> Figure:
    figure = _panels(len(model.patterns), "Each pattern's mean and standard deviation")
    hours = (np.arange(QUARTERS_PER_DAY) + 0.5) / 4
    top_w = max(np.add(each.mean_w, each.spread_w).max() for each in model.patterns)
    for axes, each in zip(figure.axes, model.patterns, strict=True):
        mean_w = np.array(each.mean_w)
        axes.fill_between(hours, mean_w - each.spread_w, mean_w + each.spread_w, alpha=0.25)
        axes.plot(hours, mean_w)
        axes.set(xlabel="Hour", ylabel="W", xlim=(0, 24), ylim=(0, 1.05 * top_w + 1))
        axes.set_title(f"{each.name}\n{each.days} days", size=9)
        axes.xaxis.set_major_locator(MultipleLocator(6))
    return figure


def planes(demand_map: DemandMap) -> Figure:
    title = "The map's planes, with each node's cluster"
    figure, (x, y) = _panels(len(demand_map.planes), title), node_positions().T
    for axes, (name, plane) in zip(figure.axes, demand_map.planes.items(), strict=True):
        nodes = axes.scatter(x, y, s=680, c=plane, marker="h", cmap="coolwarm", edgecolors="w")
        for node, cluster in enumerate(demand_map.clusters):
            axes.text(x[node], y[node], str(cluster), ha="center", va="center", size=8)
        axes.set(title=name.capitalize(), aspect="equal")
        axes.margins(0.13)
        axes.set_axis_off()
        figure.colorbar(nodes, label=UNITS[name], shrink=0.8)
    return figure


def terms(model: ForecastModel) -> Figure:
    """Draw the membership functions that the rules rest on."""
    found = term_curves(model)
    figure = _panels(len(found), "Membership functions")
    for axes, (name, (values, curves, words)) in zip(figure.axes, found.items(), strict=True):
        axes.plot(values, curves.T, label=words)
        axes.set(xlabel=f"{name.capitalize()}, {UNITS[name]}", ylim=(0, 1.4), yticks=(0, 0.5, 1))
        axes.legend(fontsize=7, ncols=3, loc="upper center", frameon=False)
    return figure
