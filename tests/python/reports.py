"""Reading the report behind `Program.explain`. An unknown field, kind of step or template raises an error."""

from tensorkiln import _core

STEP_KINDS = {"launch", "host_call", "branch", "loop", "update"}
TEMPLATES = set(_core._template_names())


def report(program):
    """It may also be given a report, which it returns."""
    return program if isinstance(program, dict) else _core._report(program)


def walk(block):
    for step in block:
        assert step["kind"] in STEP_KINDS
        yield step
        if step["kind"] in ("branch", "loop"):
            yield from walk(step["body"])
        if step["kind"] == "branch":
            yield from walk(step["else_body"])


def steps(program, kind):
    """In program order, those in bodies too."""
    assert kind in STEP_KINDS, f"{kind!r} is not among {STEP_KINDS}"
    return [step for step in walk(report(program)["steps"]) if step["kind"] == kind]


def uses(launch, template):
    assert template in TEMPLATES, f"{template!r} is not among {TEMPLATES}"
    return any(use["name"] == template for use in launch["templates"])


def launches(program, template=None):
    """All of them, or those that use the template."""
    assert template is None or template in TEMPLATES, f"{template!r} is not among {TEMPLATES}"
    return [launch for launch in steps(program, "launch") if template is None or uses(launch, template)]


def integer_products(program):
    """The number of kernels' templates that multiply with dot instructions."""
    return sum(use["detail"].startswith("int8") for step in launches(program) for use in step["templates"])


def stored(program):
    """The name, dtype and shape of each tensor that a kernel writes to memory."""
    return [output for launch in launches(program) for output in launch["outputs"]]


def weight_bytes(program):
    return report(program)["weight_bytes"]


def specialises(program):
    """Whether it has compiled a variant, or waits for values to compile one for."""
    return report(program)["variants"] is not None


def variants_compiled(program):
    return report(program)["variants"]["compiled"]
