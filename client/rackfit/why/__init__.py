"""Why a task waits, and the smallest changes that would start it."""

from rackfit.why.explaining import explain, explain_unsent
from rackfit.why.explanation import Explanation
from rackfit.why.text import explanation_text

__all__ = ["Explanation", "explain", "explain_unsent", "explanation_text"]
