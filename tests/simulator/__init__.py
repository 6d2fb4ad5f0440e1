"""A stand-in for NVIDIA's driver, which runs the text of each kernel in Triton's interpreter.

`python -m simulator` is a real server on top of it. All of the launcher runs, through the real
cuda-bindings. The product knows nothing of this package, and so can never fall back to it.
"""

import os
from pathlib import Path


def simulating(*flags, **settings):
    """As `serving`. Each setting is one of the variables SIMULATOR_* that driver.py and backend.py read."""
    from support import serving  # noqa: PLC0415 - the server imports this package too

    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
    variables = {f"SIMULATOR_{name.upper()}": str(value) for name, value in settings.items()}
    return serving(*flags, environment={"PYTHONPATH": path, **variables}, program=["-m", __name__])
