"""A plot as the SVG image that the report embeds."""

import io
import warnings
from collections.abc import Callable

import matplotlib.style
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

# Text stays text, so the browser supplies glyphs that DejaVu Sans lacks. The salt makes the ids reproducible.
_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "popinfer"}


def render_svg(draw: Callable[[], Figure]) -> tuple[bytes, float]:
    """The image, and its width in inches. The user's matplotlibrc does not affect it."""
    image = io.StringIO()
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = draw()
        FigureCanvasSVG(figure).print_svg(
            image, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    # matplotlib writes no fallback font for mathtext, and a browser's default is a serif.
    svg = image.getvalue().replace("'DejaVu Sans'", "'DejaVu Sans', Verdana, sans-serif")
    return svg.encode(), figure.get_figwidth()
