"""Draws methods.png, beside this file: each method on each kind of data. Needs the `bench` extra."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image
from sklearn.datasets import make_blobs, make_circles, make_moons

from birchstream import Birch

ROWS, SHOWN = 50_000, 2500
COLOURS = np.array(["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7a5195"])
NOISE = "#c4c4c4"
METHODS = {
    "kmeans": {},
    "bisecting": {"method": "bisecting"},
    "ward": {"method": "hierarchical"},
    "average": {"method": "hierarchical", "linkage": "average"},
    "complete": {"method": "hierarchical", "linkage": "complete"},
    "single": {"method": "hierarchical", "linkage": "single"},
    "divisive": {"method": "divisive"},
    "cure": {"method": "cure"},
    "dbscan": {"method": "dbscan", "n_clusters": "auto", "min_samples": 50},
}


def data_sets():
    """By name: rows and k."""
    random = np.random.default_rng(0)
    disc = random.choice(3, ROWS, p=[0.86, 0.07, 0.07])
    offsets = (
        np.array([10, 2, 2])[disc] * np.sqrt(random.random(ROWS)) * np.exp(2j * np.pi * random.random(ROWS))
    )
    discs = np.array([0, 16 + 5j, 16 - 5j])[disc] + offsets
    bars = random.random((ROWS, 2)) * [8, 1] + np.outer(random.integers(3, size=ROWS), [0, 3])
    moons = make_moons(ROWS, noise=0.05, random_state=0)[0]
    moons[::20] = random.uniform([-1.4, -1.2], [2.4, 1.7], moons[::20].shape)
    return {
        "Blobs that touch": (
            make_blobs(ROWS, centers=[[0, 0], [5, 0], [1, 5], [6, 5]], random_state=0)[0],
            4,
        ),
        "Unequal sizes": (np.column_stack([discs.real, discs.imag]), 3),
        "Long": (bars, 3),
        "Rings": (make_circles(ROWS, noise=0.03, factor=0.45, random_state=0)[0], 2),
        "Shapes in noise": (moons, 2),
    }


def main():
    sets = data_sets()
    figure, grid = plt.subplots(len(sets), len(METHODS), figsize=(13.5, 7.2), layout="constrained")
    for line, (name, (rows, k)) in zip(grid, sets.items(), strict=True):
        shown = rows[np.random.default_rng(0).choice(ROWS, SHOWN, replace=False)]
        for axes, (title, options) in zip(line, METHODS.items(), strict=True):
            labels = Birch(**{"n_clusters": k, **options}, random_state=0).partial_fit(rows).predict(shown)
            axes.scatter(*shown.T, c=np.where(labels < 0, NOISE, COLOURS[labels % len(COLOURS)]), s=3, lw=0)
            axes.set(xticks=[], yticks=[], title=title if axes in grid[0] else None)
            axes.set_aspect(1, "datalim")
            axes.spines[:].set_color("#dddddd")
        line[0].set_ylabel(name)
    figure.canvas.draw()
    picture = Image.fromarray(np.asarray(figure.canvas.buffer_rgba()))
    picture.quantize(64).save(Path(__file__).with_name("methods.png"), optimize=True)


if __name__ == "__main__":
    main()
