"""A released name must work for ever, so none is public by accident, and each has a type."""

import ast
import types
from pathlib import Path

import pytest

import tensorkiln as tk
from tensorkiln import _core, _te, _te_math, te

PACKAGE = Path(tk.__file__).parent
# They exist only to say that a traced tensor has no data.
REFUSALS = {"item", "numpy", "to_format", "tolist"}


def public(names):
    return {name for name in names if not name.startswith("_")}


def declared(body):
    """The statements of a stub, by the name that each declares."""
    named = (ast.ClassDef, ast.FunctionDef, ast.AnnAssign)
    return {getattr(node, "name", None) or node.target.id: node for node in body if isinstance(node, named)}


def stub(name):
    return declared(ast.parse((PACKAGE / f"{name}.pyi").read_text("utf-8")).body)


@pytest.mark.parametrize("package", [tk, te])
def test_a_package_exposes_only_what_it_lists(package):
    def is_submodule(name):
        value = getattr(package, name)
        return isinstance(value, types.ModuleType) and value.__name__ == f"{package.__name__}.{name}"

    unlisted = public(dir(package)) ^ set(package.__all__)
    assert [name for name in unlisted if not is_submodule(name)] == []


def test_each_listed_math_function_is_in_both_packages():
    assert "erf" in _te_math._descriptions
    for name, description in _te_math._descriptions.items():
        assert name in tk.__all__ and name in te.__all__
        assert getattr(tk, name).__doc__ == description
        assert getattr(te, name).__doc__.endswith(description)


@pytest.mark.parametrize("module", [_core, _te, _te_math])
def test_the_stubs_declare_what_the_compiled_modules_define(module):
    nodes = stub(module.__name__.rpartition(".")[2])
    assert public(nodes) == public(dir(module))
    shared = declared(stub("_array_methods")["ArrayMethods"].body)
    for name in public(nodes):
        if isinstance(nodes[name], ast.ClassDef):
            members = declared(nodes[name].body) | (shared if name == "Tensor" else {})
            defined = getattr(module, name)
            assert public(members) == public(dir(defined)) - (REFUSALS if defined is te.Tensor else set())
