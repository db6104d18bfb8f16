"""An export as an MLflow `PythonModel`.

Registered versions import `create_python_model` from this module, so neither may be renamed.
"""

import threading
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import mlflow
from mlflow import MlflowException
from pandas import DataFrame

from gametape.episode import Conversation
from gametape.errors import GametapeError
from gametape.logs.messages import MessageReader
from gametape.logs.records import Fault

# The server handles requests in several threads, but a backbone runs one adapter at a time.
_GENERATION_LOCK = threading.Lock()


def create_python_model() -> mlflow.pyfunc.PythonModel:
    """The stable entry point of registered versions.

    The model must serve every version that was registered since 0.2.0: the artifact `export`, the
    input columns `messages` and `tools`, and the parameter `variant`.
    """
    return ServedPolicy()


class ServedPolicy(mlflow.pyfunc.PythonModel):
    """Returns one reply per input row, from the policy variant `params["variant"]`."""

    def load_context(self, context: Any) -> None:
        self._export_directory = Path(context.artifacts["export"])

    def predict(self, context: Any, model_input: DataFrame, params: Any = None) -> list[str]:
        try:
            conversations = [_parse_conversation(row) for row in model_input.to_dict("records")]
            with _GENERATION_LOCK:
                return self._policy_loader(params["variant"]).reply(conversations)
        except (GametapeError, Fault) as error:
            raise MlflowException.invalid_parameter_value(str(error)) from error

    @cached_property
    def _policy_loader(self) -> Any:
        # Torch and the weights load on the first request, because registration creates a model too.
        from gametape.release.loading import Export

        return cache(Export(self._export_directory).policy)


def _parse_conversation(row: dict[str, Any]) -> Conversation:
    """Parse `row` like the logs, so that a tool call has the same tokens as in training."""
    read_message, tools = MessageReader({}), row.get("tools")
    if not all(isinstance(message, dict) for message in row["messages"]):
        raise GametapeError("each item of `messages` must be an object with `role` and `content`")
    messages = [parsed for message in row["messages"] if (parsed := read_message(message))]
    # If only some rows have tools, pandas fills the others with NaN.
    return Conversation(messages, (list(tools) or None) if isinstance(tools, Iterable) else None)
