"""For each operator of ONNX's default domain, a way to make up a valid use of it.

A recipe gives the leading inputs as a list, and the rest by name. A name becomes an attribute or an input,
whichever the version being tried has, and is dropped if it has neither. `None` leaves something out.
"""

from onnx_recipes import arrays, layers
from onnx_recipes.choices import RECIPES, Choices, Data

__all__ = ["RECIPES", "Choices", "Data", "arrays", "layers"]
