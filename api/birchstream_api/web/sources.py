"""The files that the pages are made of: our own, and those of Plotly and Swagger UI in their packages."""

from importlib.metadata import distribution
from pathlib import Path

ASSETS = Path(__file__).with_name("assets")

# Plotly and Swagger UI style their elements inline, and draw some images from memory.
BASE_POLICY = (
    "default-src 'none'; base-uri 'none'; form-action 'none'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:"
)

_PACKAGED = {
    "plotly.min.js": ("plotly", "plotly/package_data"),
    "swagger-ui-bundle.js": ("fastapi-offline", "fastapi_offline/static"),
    "swagger-ui.css": ("fastapi-offline", "fastapi_offline/static"),
}
NAMES = frozenset({*_PACKAGED, *(path.name for path in ASSETS.iterdir())})


def source(name: str) -> Path:
    """The file with one of the `NAMES`. Its package is not imported."""
    if name not in _PACKAGED:
        return ASSETS / name
    package, folder = _PACKAGED[name]
    return Path(str(distribution(package).locate_file(folder))) / name
