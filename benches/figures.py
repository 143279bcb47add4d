"""Where the benchmarks put their figures."""

from pathlib import Path

from matplotlib.figure import Figure

FOLDER = Path(__file__).parent / "out"


def save(figure: Figure, name: str) -> None:
    FOLDER.mkdir(exist_ok=True)
    figure.savefig(FOLDER / f"{name}.png", dpi=110)
    print(f"\nFigure: benches/out/{name}.png")
