"""`graphkiln run`: a model, from arrays in files to arrays in a file."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..formats import numpy_files
from ..printing import described, printable
from .models import Model


def run_model(model: Model) -> None:
    with model.writing() as stream, model.server.connect() as client:
        executable, feed = model.compile(client)
        results = {str(key): array for key, array in executable.run(feed).items()}
        if stream:
            numpy_files.write(stream, results)
    labels = list(map(printable, results))
    for label, array in zip(labels, results.values(), strict=True):
        print(f"{label:<{max(map(len, labels))}}  {_summary(array)}")


def _summary(array: NDArray[Any]) -> str:
    parts = [described(array)]
    values = array.astype(numpy_files.stored_type(array.dtype), copy=False)
    finite = values[np.isfinite(values)]
    if finite.size:
        style = ".6g" if finite.dtype.kind == "f" else "d"
        with np.errstate(over="ignore"):
            mean = finite.mean(dtype=np.float64)
        parts.append(f"min {finite.min().item():{style}}  max {finite.max().item():{style}}  mean {mean:.6g}")
    if finite.size < values.size:
        parts.append(f"{values.size - finite.size} not finite")
    return "  ".join(parts)
