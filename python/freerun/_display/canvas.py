"""The figure that every plot is drawn on. Importing this loads matplotlib, so only `figures.panels` does."""

import io

from matplotlib.figure import Figure


class NotebookFigure(Figure):
    """A notebook shows an ordinary figure only once pyplot has been started."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()
