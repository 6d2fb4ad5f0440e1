"""`graphkiln demo`: a real pretrained model, from the model hub to sentence similarities."""

from __future__ import annotations

import contextlib
import statistics
import time
import timeit
from collections.abc import Iterator, Sequence

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation

from .. import InvalidFile, load
from .options import Server

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
LONGEST_INPUT = 512
SENTENCES = (
    "The kiln must cool overnight before the pots come out.",
    "Fired pottery needs hours to cool down.",
    "The compiler turns a graph into machine code.",
    "Source programs are translated into native instructions.",
)


@contextlib.contextmanager
def _timed(step: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    print(f"{step:<44}{(time.perf_counter() - started) * 1e3:9.1f} ms")


def embed_and_compare(sentences: Sequence[str], server: Server) -> None:
    try:
        model_file, tokenizer_file = (
            hf_hub_download(REPOSITORY, name) for name in ("onnx/model.onnx", "tokenizer.json")
        )
    except OSError as error:
        raise InvalidFile(f"cannot fetch {REPOSITORY} from the model hub: {error}") from None
    tokenizer = Tokenizer.from_file(tokenizer_file).compile()
    encoded = tokenizer.encode_batch(list(sentences), padding=Padding(), truncation=Truncation(LONGEST_INPUT))
    inputs = {
        "input_ids": np.array([text.ids for text in encoded], np.int64),
        "attention_mask": np.array([text.attention_mask for text in encoded], np.int64),
        "token_type_ids": np.array([text.type_ids for text in encoded], np.int64),
    }

    with _timed(f"Connect to {server.address or 'a private server'}"):
        client = server.connect()
    with client:
        with _timed(f"Load {REPOSITORY}"):
            graph = load(model_file)
        with _timed("Partition"):
            partitions = client.partition(graph)
        compiles = client.describe().compiles
        with _timed("Compile, or find in the cache"):
            model = client.compile(graph)
        with _timed("First run"):
            tokens = model.run(inputs)["last_hidden_state"]
        seconds = statistics.median(timeit.repeat(lambda: model.run(inputs), number=1, repeat=30))
        print(f"{'Later runs, with the gRPC call':<44}{seconds * 1e3:9.1f} ms")
        about = client.describe()
    print(
        f"\n{len(graph.ops)} ops in {len(partitions)} partition became {len(model.kernels)} {about.target} kernels "
        f"({'compiled now' if about.compiles > compiles else 'from the cache'}), "
        f"run on {tokens.shape[0]} x {tokens.shape[1]} tokens by {about.threads} threads.\n"
    )

    embeddings = (tokens * inputs["attention_mask"][..., None]).sum(axis=1)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    print("Cosine similarities:")
    for sentence, row in zip(sentences, embeddings @ embeddings.T, strict=True):
        print(*(f"{similarity:5.2f}" for similarity in row), "", sentence)
