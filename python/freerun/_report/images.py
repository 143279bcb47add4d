"""Figures as images inside the page."""

import base64
import io
import warnings
from typing import TYPE_CHECKING

from .._display.html import element, escaped

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Text is left for the browser to draw, which has more alphabets. The salt makes one model give one page.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "freerun"}
_PIXELS_PER_INCH = 96


def embedded(figure: "Figure", caption: str) -> str:
    """An SVG inside an `img` can run nothing and fetch nothing."""
    import matplotlib

    image = io.BytesIO()
    with matplotlib.rc_context(_SVG), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings(
            "ignore", "Glyph .* missing|.*constrained_layout not applied|Matplotlib currently does not"
        )
        figure.savefig(image, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    width = round(figure.get_figwidth() * _PIXELS_PER_INCH)
    source = "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
    tag = f'<img src="{source}" alt="{escaped(caption)}" width="{width}">'
    return f"<figure>{tag}{element('figcaption', caption)}</figure>"
