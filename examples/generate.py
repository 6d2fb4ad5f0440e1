"""Greedy text generation with a GPT-2 that has a key/value cache. The cache never leaves the server.

Pass an ONNX file with the inputs `input_ids`, `attention_mask`, `position_ids` and
`past_key_values.*`, and the outputs `logits` and `present.*`.
"""

import argparse
import itertools
import time

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import graphkiln as gk


def generate(client, model, prompt):
    """Yields one token after another."""
    pasts = {name: name.replace("past_key_values", "present") for name in model.inputs if name.startswith("past")}
    cache = {}
    for name in pasts:
        _, heads, _, size = model.inputs[name].shape
        cache[name] = client.upload(np.zeros((1, heads, 0, size), np.float32))
    new, length = list(prompt), 0
    while True:
        inputs = {
            "input_ids": np.array([new]),
            "position_ids": np.arange(length, length + len(new))[None],
            "attention_mask": np.ones((1, length + len(new)), np.int64),
        }
        # Donated, each tensor of the cache grows in place.
        outputs = model.run(inputs | cache, keep=set(pasts.values()), donate=pasts)
        cache = {past: outputs[present] for past, present in pasts.items()}
        length += len(new)
        new = [int(outputs["logits"][0, -1].argmax())]
        yield new[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--prompt", default="The potter opened the kiln, and")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--tokenizer", default="openai-community/gpt2", help="its repository on the model hub")
    options = parser.parse_args()
    tokenizer = Tokenizer.from_file(hf_hub_download(options.tokenizer, "tokenizer.json")).compile()
    with gk.connect() as connection:
        stream = generate(connection, connection.compile(gk.load(options.model)), tokenizer.encode(options.prompt).ids)
        tokens, started = [next(stream)], time.perf_counter()
        tokens += itertools.islice(stream, options.tokens - 1)
        print(options.prompt + tokenizer.decode(tokens))
        print(f"\n{(len(tokens) - 1) / (time.perf_counter() - started):.0f} tokens a second, after the first")
