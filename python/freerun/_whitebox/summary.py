"""A model in words, for `print`."""

from collections.abc import Sequence

from .._param import Param
from .._text import aligned
from .._training.report import Report, heading
from .._training.uncertainty import error_text
from .findings import Findings
from .specification import Specification


def summary(title: str, spec: Specification, findings: Findings | None) -> str:
    report = findings.report if findings else None
    lines = [
        heading(title, spec.inputs, spec.output_names, report),
        "",
        *aligned(_value_rows(spec, findings, report)),
        "",
    ]

    facts = report.scores() if report else []
    if not spec.is_discrete:
        if findings and spec.inputs:
            facts.append(
                ("Hold", ", ".join(f"{name} {hold}" for name, hold in zip(spec.inputs, findings.holds, strict=True)))
            )
        facts.append(("Stepping", _stepping(spec, findings)))
    facts += report.facts() if report else []
    return "\n".join([*lines, *aligned(facts)]).rstrip()


def _value_rows(spec: Specification, findings: Findings | None, report: Report | None) -> list[Sequence[str]]:
    found = findings.params | findings.initial[0] if findings else {}
    errors = report.stderr if report else {}
    rows: list[Sequence[str]] = [("", "value", "std. error" * bool(errors), "range")]
    for name, value in spec.values.items():
        label = name if name in spec.params else f"{name} at start"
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


def _stepping(spec: Specification, findings: Findings | None) -> str:
    integrator = spec.integrator or "rk4 or stiff as needed"
    if spec.substeps:
        return f"{integrator}, {spec.substeps} step(s) a sample, as set"
    step = f"step {findings.step:.4g}" if findings and findings.step else "one step a sample" if findings else None
    return f"{integrator}, {step}, checked at a finer one" if step else f"{integrator}, step chosen for each record"
