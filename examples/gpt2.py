"""Generate text with distilgpt2, fine-tune it on a lighthouse keeper's log, and generate again.

The first run downloads the model (350 MB) from huggingface.co.
`python -m benchmarks.gpt2` checks this code against PyTorch, and times it.
"""

import argparse
import json
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import optax
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from tqdm import trange

import defgrad as dg
from defgrad import nn

MODEL = "distilbert/distilgpt2"
OPTIMISER = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-4))

LOG = """\
Monday. Wind from the west, sea moderate. I trimmed the wick at dusk and lit the lamp. Two \
trawlers passed to the north. The gulls have taken the gallery rail again.
Tuesday. Wind from the south, fog by noon. I sounded the horn until midnight and lit the lamp \
early. No ships seen, though I heard one. The cat will not leave the stove.
Wednesday. Wind from the north, sea rough. I cleaned the salt from the lens and lit the lamp. The \
supply boat turned back at the reef. There is flour for nine days, and tea for four.
Thursday. Wind from the east, sky clear. I wound the clockwork, carried up the oil and lit the \
lamp. A schooner dipped her flag to us. The gulls have given up the gallery rail.
Friday. No wind at all, sea like glass. I painted the stairs from the top down and lit the lamp \
late, for which I am sorry. The supply boat came with flour, oil and a letter, but no tea.
Saturday. Wind from the west, rain all day. I mended the landing rope and lit the lamp. A steamer \
stood too close to the reef, then saw our light and bore away. That is what we are here for.
"""


class Config(NamedTuple):
    heads: int
    eps: float
    end_of_text: int


def load(name=MODEL):
    """The parameters, the configuration and the tokenizer of a GPT-2 model."""
    settings = json.loads(Path(hf_hub_download(name, "config.json")).read_text())
    stored = load_file(hf_hub_download(name, "model.safetensors"))
    weights = {path.removeprefix("transformer."): array for path, array in stored.items()}

    def layer(path):
        return dg.asarray(weights[f"{path}.weight"]), dg.asarray(weights[f"{path}.bias"])

    parts = ["ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"]
    params = {
        "wte": dg.asarray(weights["wte.weight"]),
        "wpe": dg.asarray(weights["wpe.weight"]),
        "h": [{part: layer(f"h.{i}.{part}") for part in parts} for i in range(settings["n_layer"])],
        "ln_f": layer("ln_f"),
    }
    config = Config(settings["n_head"], settings["layer_norm_epsilon"], settings["eos_token_id"])
    return params, config, Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))


def dense(x, layer):
    weight, bias = layer
    return x @ weight + bias


def norm(x, layer, config):
    return nn.layer_norm(x, x.shape[-1], *layer, config.eps)


def attention(x, block, config, cache, start):
    batch, length, _ = x.shape
    packed = dense(x, block["attn.c_attn"]).reshape(batch, length, 3, config.heads, -1)
    q, k, v = packed.transpose(2, 0, 3, 1, 4)
    if cache is None:
        mixed = nn.scaled_dot_product_attention(q, k, v, is_causal=True)
    else:
        keys, values = cache
        keys[:, :, start : start + length] = k
        values[:, :, start : start + length] = v
        seen = dg.arange(keys.shape[2]) <= start + dg.arange(length)[:, None]
        mixed = nn.scaled_dot_product_attention(q, keys, values, seen)
    return dense(mixed.transpose(0, 2, 1, 3).reshape(x.shape), block["attn.c_proj"])


def features(params, config, tokens, caches=None, start=0):
    """The last layer's output for `tokens`, (batch, length), which stand from `start` on.

    With `caches`, each block also attends to the earlier keys and values there, and adds its own.
    """
    positions = start + dg.arange(tokens.shape[1])
    x = nn.embedding(tokens, params["wte"]) + nn.embedding(positions, params["wpe"])
    for i, block in enumerate(params["h"]):
        x = x + attention(
            norm(x, block["ln_1"], config), block, config, caches and caches[i], start
        )
        hidden = nn.gelu(dense(norm(x, block["ln_2"], config), block["mlp.c_fc"]), "tanh")
        x = x + dense(hidden, block["mlp.c_proj"])
    return norm(x, params["ln_f"], config)


def loss(params, config, tokens):
    """The mean cross-entropy of each token, given those before it."""
    logits = nn.linear(features(params, config, tokens[:, :-1]), params["wte"])
    return nn.cross_entropy(logits.reshape(-1, logits.shape[-1]), tokens[:, 1:].reshape(-1))


@dg.defn
def generate(params, config, prompt, key, limit, temperature=0.7, top=40):
    """Continue `prompt` to the end of the text, or to `limit` tokens. Gives them and their count."""

    shape = 1, config.heads, limit, params["wte"].shape[1] // config.heads
    caches = [(dg.zeros(shape, dg.float32), dg.zeros(shape, dg.float32)) for _ in params["h"]]

    def following(new, start):
        x = features(params, config, new.reshape(1, -1), caches, start)
        logits, candidates = dg.top_k(nn.linear(x[0, -1], params["wte"]), top)
        return candidates[
            dg.random.categorical(dg.random.fold_in(key, start), logits / temperature)
        ]

    tokens, count = dg.pad(prompt, (0, limit - len(prompt))), len(prompt)
    token = following(prompt, 0)
    while count < limit and token != config.end_of_text:
        tokens[count] = token
        token = following(token, count)
        count += 1
    return tokens, count


@dg.defn(donate=("params", "state"))
def train_step(params, state, config, tokens):
    value, grads = dg.value_and_grad(loss)(params, config, tokens)
    updates, state = dg.from_jax(OPTIMISER.update)(grads, state, params)
    return dg.tree.map(dg.add, params, updates), state, value


def fine_tune(params, config, text, steps, batch=4, length=32):
    rng, state = np.random.default_rng(0), dg.from_jax(OPTIMISER.init)(params)
    windows = np.lib.stride_tricks.sliding_window_view(text, length + 1)
    for _ in (bar := trange(steps, desc="Fine-tuning")):
        params, state, value = train_step(params, state, config, rng.choice(windows, batch))
        bar.set_postfix(loss=f"{value:.2f}")
    return params


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompt", default="Sunday. Wind from the")
    parser.add_argument("--tokens", type=int, default=48, help="how many to generate, at most")
    parser.add_argument("--steps", type=int, default=20, help="how many steps to fine-tune for")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    params, config, tokenizer = load()
    prompt = np.array(tokenizer.encode(options.prompt).ids or [config.end_of_text])
    limit, context = len(prompt) + options.tokens, len(params["wpe"])
    if not len(prompt) <= limit <= context:
        parser.error(f"--tokens must be between 0 and {context - len(prompt)} for this prompt")

    def show(title, params):
        start = time.perf_counter()
        tokens, count = generate(params, config, prompt, dg.random.key(options.seed), limit)
        text = tokenizer.decode(tokens.tolist()[: int(count)])
        print(f"\n{title} ({time.perf_counter() - start:.1f} s):\n{text}\n", flush=True)

    show("As downloaded, with the time to compile", params)
    params = fine_tune(params, config, np.array(tokenizer.encode(LOG).ids), options.steps)
    show("Fine-tuned", params)


if __name__ == "__main__":
    main()
