"""Where in a file a model's signals were, so that another such file needs no explaining."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Source:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    """Each is a column's name, or its position as digits."""
    time: str | None
    dt: float | None
    """As stated, where there is no column of times."""
    formats: dict[str, str] = field(default_factory=dict)
    """The format options without which such a file would be misread in silence."""
