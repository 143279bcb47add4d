"""A grey box as C: its white part, each black part, and their blend."""

from .._models.greybox import GreyBox
from .._models.whitebox.model import WhiteBox
from ._c_lagged import lagged
from ._c_text import Part, Scope, elements, number, static_statements
from ._graphs import black_inputs, blend, known_signals

_STATE = """
typedef struct {
    @white_state white;
$blacks    double u[$depth][$inputs_size]; /* The inputs, kept until the white part has reached their sample. */
    int is_left_out[$count]; /* Set for a black part that diverged. The run goes on without it. */
} @state;
"""
_FUNCTION = """
/* $comment */
static void @$label(const double *known, double *result)
{
$body
}
"""
_STEP = """
${link}void @init(@state *s)
{
    unsigned char *byte = (unsigned char *)s;
    while (byte < (unsigned char *)(s + 1)) *byte++ = 0;
    @white_init(&s->white);
$inits}

${link}int @step(@state *s, const double *u, double *y)
{
    /* The inputs, the white part's outputs and states, and then each black part's outputs. */
    double known[$size];
    const int status = @white_step(&s->white, u, known + $inputs);
    int i, lag;
    for (i = 0; i < $inputs; i++) {
        for (lag = $depth - 1; lag > 0; lag--) s->u[lag][i] = s->u[lag - 1][i];
        s->u[0][i] = u[i];
        known[i] = s->u[$depth - 1][i];
    }
    if (status == ^WAITING) return status;
$runs    @blend(known, y);
    for (i = 0; i < $outputs; i++)
        if (!isfinite(y[i])) return ^DIVERGED;
    return status;
}
"""
_RUN = """
    {
        double held[$inputs], *run = known + $first;
        @${black}_inputs(known, held);
$start        if (@${black}_step(&s->$black, held, run) != ^OK) s->is_left_out[$place] = 1;
        if (s->is_left_out[$place]) for (i = 0; i < $outputs; i++) run[i] = NAN;
    }
"""
_START = """
        if (!s->$black.has_started) {
            const double first[] = {$values};
            @${black}_fill(&s->$black, first, held);
        }
"""


def grey_box(scope: Scope, model: GreyBox, white: Part) -> Part:
    """`white` is in the inner scope of that name, and gives the states that are features after its outputs."""
    inputs, outputs, known = len(model.inputs), len(model.outputs), len(known_signals(model))
    size, labels = known + outputs * len(model._corrections), [f"black{n + 1}" for n in range(len(model._corrections))]
    # Beside a white box that starts from initial states, a black part starts from the errors that training began with.
    settles = not isinstance(model._white, WhiteBox)
    parts, functions, runs = [white], [], []
    for place, (label, correction) in enumerate(zip(labels, model._corrections, strict=True)):
        parts.append(lagged(scope.inner(label), correction.black, settles))
        held = elements("result", len(correction.black.inputs))
        body = static_statements(black_inputs(model, correction), elements("known", known), held)
        comment = "What a black part reads, held near its training range."
        functions.append(scope.fill(_FUNCTION, comment=comment, label=f"{label}_inputs", body=body))
        values = (
            number(error) + f" + known[{inputs + output}]" * (correction.mode == "feature")
            for output, error in enumerate(correction.trust.start or [0.0] * outputs)
        )
        start = scope.fill(_START, black=label, values=", ".join(values)) * (not settles)
        first = known + place * outputs
        runs.append(
            scope.fill(_RUN, black=label, place=place, inputs=len(held), outputs=outputs, first=first, start=start)
        )
    body = static_statements(blend(model), elements("known", size), elements("result", outputs))
    comment = "Adds each correction, which fades outside the training range."
    functions.append(scope.fill(_FUNCTION, comment=comment, label="blend", body=body))
    sizes = {"inputs": inputs, "outputs": outputs, "depth": white.latency + 1, "size": size, "count": len(labels)}
    blacks = "".join(f"    {scope.prefix}_{label}_state {label};\n" for label in labels)
    inits = "".join(f"    {scope.prefix}_{label}_init(&s->{label});\n" for label in labels)
    state = scope.fill(_STATE, blacks=blacks, inputs_size=max(inputs, 1), **sizes)
    step = scope.fill(_STEP, inits=inits, runs="".join(runs), **sizes)
    return Part(
        "\n".join([*(part.types for part in parts), state]),
        "\n".join([*(part.code for part in parts), *functions, step]),
        white.latency,
        tuple(dict.fromkeys(note for part in parts for note in part.notes)),
    )
