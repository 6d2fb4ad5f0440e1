"""A run that asks what the server did, in the place of the outputs."""

from __future__ import annotations

from typing import Any

from ._executable import Executable
from ._execution import Execution, Inputs
from ._session import Session
from ._sources import Binding
from ._waiting import finish
from .v1.explain_pb2 import ExplainOptions, Explanation
from .v1.service_pb2 import ExecuteRequest, ExecuteResponse


def explain(executable: Executable, inputs: Inputs, options: ExplainOptions) -> Explanation:
    class Explaining(Execution):
        def _describe_outputs(self, execute: ExecuteRequest, binding: Binding, session: Session) -> None:
            execute.explain.SetInParent()
            execute.explain.MergeFrom(options)

        async def _collect(self, reply: ExecuteResponse, *_: Any) -> dict[Any, Any]:
            return {"explanation": reply.explanation}

    waiter = executable._connection.waiter(None)
    execution = Explaining(executable._source, waiter, executable._resident, inputs, False, None, ())
    explanation: Explanation = finish(executable._execute(execution))["explanation"]
    return explanation
