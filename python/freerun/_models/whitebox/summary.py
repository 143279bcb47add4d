"""A model in words, for `print`."""

from collections.abc import Sequence

from ..._base.param import Param
from ..._display.text import aligned
from ..._engine.graph import Graph
from ..._estimation.report import Report, heading
from ..._estimation.uncertainty import error_text
from .findings import Findings


def summary(title: str, graph: Graph, findings: Findings | None) -> str:
    report = findings.report if findings else None
    lines = [
        heading(title, graph.inputs, graph.output_names, report),
        "",
        *aligned(_value_rows(graph, findings, report)),
        "",
    ]

    facts = report.scores() if report else []
    if not graph.is_discrete:
        if findings and graph.inputs:
            facts.append(
                ("Hold", ", ".join(f"{name} {hold}" for name, hold in zip(graph.inputs, findings.holds, strict=True)))
            )
        facts.append(("Stepping", _stepping(graph, findings)))
    facts += report.facts() if report else []
    return "\n".join([*lines, *aligned(facts)]).rstrip()


def _value_rows(graph: Graph, findings: Findings | None, report: Report | None) -> list[Sequence[str]]:
    found = findings.params | findings.initial[0] if findings else {}
    errors = report.stderr if report else {}
    rows: list[Sequence[str]] = [("", "value", "std. error" * bool(errors), "range")]
    for name, value in graph.values.items():
        label = name if name in graph.params else f"{name} at start"
        own = [record[name] for record in findings.initial if name in record] if findings else []
        if isinstance(value, Param):
            span = f"{value.low:g} to {value.high:g}" + ", log" * value.is_log
            span += "  <- on a bound" if report and name in report.on_bounds else ""
            estimate = (
                f"{min(own):.6g} to {max(own):.6g}" if len(own) > 1 else f"{found[name]:.6g}" if name in found else "?"
            )
            rows.append((label, estimate, error_text(errors.get(name)), span))
        else:
            rows.append((label, f"{value:.6g}", "", "fixed"))
    return rows if errors else [(*row[:2], row[3]) for row in rows]


def _stepping(graph: Graph, findings: Findings | None) -> str:
    integrator = graph.integrator or "rk4 or stiff as needed"
    if graph.substeps:
        return f"{integrator}, {graph.substeps} step(s) a sample, as set"
    step = f"step {findings.step:.4g}" if findings and findings.step else "one step a sample" if findings else None
    return f"{integrator}, {step}, checked at a finer one" if step else f"{integrator}, step chosen for each record"
