"""Language models: `load` one, and then `chat` or `generate`. See docs/language-models.md."""

from tensorkiln._core import Session
from tensorkiln.llm._model import Model, Stream, load

__all__ = ["Model", "Session", "Stream", "load"]
