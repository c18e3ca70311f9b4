"""Data for the pages, and ways to read what they show."""

import numpy as np

# Each would do something if it were read as HTML, as Plotly's markup, or as a template.
MARKUP = [
    "<b>x</b> &lt; %{y} $z$",
    "<img src=x onerror=alert(1)>",
    "</script><!--<script>",
    '<a href="/x">y</a>',
]


def blobs(centres, rows=100, seed=0):
    centres = np.array(centres, float)
    return np.random.default_rng(seed).normal(np.repeat(centres, rows, axis=0))


def drawn_centres(page):
    """By cluster: its place on the map, and its colour."""
    trace = page.evaluate("document.getElementById('map').data.at(-1)")
    marks = zip(trace["customdata"], trace["x"], trace["y"], trace["marker"]["color"], strict=True)
    return {cluster: ((x, y), colour) for cluster, x, y, colour in marks}


def markup_elements(page):
    """The elements that `MARKUP` would have made."""
    return page.locator("img[src=x], svg a, main b:text-is('x'), tspan:text-is('x')")


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
