"""An HTTP endpoint for sentence embeddings, with the pooling done on the graphkiln server.

    pip install fastapi uvicorn
    uvicorn --app-dir examples embedding_service:app
    curl localhost:8000/embed --json '{"texts": ["The kiln is hot."]}'

It fetches MiniLM (90 MB) unless MODEL_FOLDER has a model.onnx and a tokenizer.json of your own, and
starts a private server unless GRAPHKILN_ADDRESS names one.
"""

import asyncio
import contextlib
import os
from pathlib import Path
from typing import Annotated

from fastapi import Body, FastAPI, Request
from fastapi.responses import JSONResponse
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation

import graphkiln as gk
from graphkiln import ops

MOST_TEXTS, MOST_TOKENS, TIMEOUT_SECONDS = 256, 512, 30


def model_file(name):
    if folder := os.environ.get("MODEL_FOLDER"):
        return str(Path(folder, Path(name).name))
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", name)


def with_pooling(encoder):
    """The mean of each text's own tokens, at unit length. Only those vectors then cross the network."""
    tensors = ops.include(encoder)
    mask = tensors["attention_mask"].astype("f32")[..., None]
    return ops.graph(embeddings=ops.lp_normalization((tensors["last_hidden_state"] * mask).sum(axis=1)))


@contextlib.asynccontextmanager
async def lifespan(app):
    app.state.tokenizer = Tokenizer.from_file(model_file("tokenizer.json")).compile()
    async with gk.AsyncClient(os.environ.get("GRAPHKILN_ADDRESS")) as client:
        app.state.model = await client.compile(with_pooling(gk.load(model_file("onnx/model.onnx"))))
        yield


app = FastAPI(title="Embeddings", lifespan=lifespan)


@app.post("/embed")
async def embed(texts: Annotated[list[str], Body(embed=True, min_length=1, max_length=MOST_TEXTS)]):
    encoded = await asyncio.to_thread(
        app.state.tokenizer.encode_batch, texts, padding=Padding(), truncation=Truncation(MOST_TOKENS)
    )
    inputs = {
        "input_ids": [text.ids for text in encoded],
        "attention_mask": [text.attention_mask for text in encoded],
        "token_type_ids": [text.type_ids for text in encoded],
    }
    outputs = await app.state.model.run(inputs, timeout=TIMEOUT_SECONDS)
    return {"embeddings": outputs["embeddings"].tolist()}


@app.exception_handler(gk.Overloaded)
@app.exception_handler(gk.Unavailable)
@app.exception_handler(gk.DeadlineExceeded)
async def try_again_later(request: Request, error: gk.Error):
    return JSONResponse({"detail": error.reason}, status_code=503, headers={"Retry-After": "1"})
