import os

# NumPy does no arithmetic here, so its BLAS should start no threads to compete with ours.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

from .cli import app

app(prog_name="graphkiln serve")
