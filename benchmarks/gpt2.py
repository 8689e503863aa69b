"""Check the distilgpt2 example against PyTorch and JAX, and time its steps beside theirs.

It needs the `gpt2` extra. PyTorch takes part if `torch` and `transformers` are installed.
"""

from __future__ import annotations

import argparse
import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import defgrad as dg
from benchmarks.timing import interleaved, require_agreement, seconds, turn
from examples import gpt2

_Calls = dict[str, Callable[[], Any]]
_PROMPT, _GENERATED = 8, 32


def _jax_loss(params: Any, config: gpt2.Config, tokens: Any) -> Any:
    def norm(x: Any, layer: Any) -> Any:
        return jax.nn.standardize(x, epsilon=config.eps) * layer[0] + layer[1]

    x = params["wte"][tokens[:, :-1]] + params["wpe"][: tokens.shape[1] - 1]
    for block in params["h"]:
        packed = gpt2.dense(norm(x, block["ln_1"]), block["attn.c_attn"])
        q, k, v = jnp.unstack(packed.reshape(*x.shape[:2], 3, config.heads, -1), axis=2)
        mixed = jax.nn.dot_product_attention(q, k, v, is_causal=True)
        x = x + gpt2.dense(mixed.reshape(x.shape), block["attn.c_proj"])
        hidden = jax.nn.gelu(gpt2.dense(norm(x, block["ln_2"]), block["mlp.c_fc"]))
        x = x + gpt2.dense(hidden, block["mlp.c_proj"])
    logits = norm(x, params["ln_f"]) @ params["wte"].T
    return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()


def _looping(step: Callable[..., Any], params: Any, state: Any) -> Callable[[], Any]:
    """Calls of a step that consumes its parameters and its state."""

    def call() -> Any:
        nonlocal params, state
        params, state, value = step(params, state)
        return params, value

    return call


@dg.defn
def _logits(params: Any, config: gpt2.Config, tokens: Any) -> Any:
    return dg.nn.linear(gpt2.features(params, config, tokens), params["wte"])


def _in_defgrad(params: Any, config: gpt2.Config, tokens: Any) -> _Calls:
    gradient, key = dg.value_and_grad(gpt2.loss), dg.random.key(0)
    limit = _PROMPT + _GENERATED
    return {
        "gradient": lambda: gradient(params, config, tokens),
        "step": _looping(
            lambda params, state: gpt2.train_step(params, state, config, tokens),
            dg.tree.map(lambda x: dg.asarray(np.array(x)), params),
            dg.from_jax(gpt2.OPTIMISER.init)(params),
        ),
        "generation": lambda: gpt2.generate(params, config, tokens[0, :_PROMPT], key, limit, top=1)[
            0
        ],
    }


def _in_jax(params: Any, config: gpt2.Config, tokens: Any) -> _Calls:
    gradient = jax.jit(jax.value_and_grad(lambda params, tokens: _jax_loss(params, config, tokens)))

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def step(params: Any, state: Any, tokens: Any) -> Any:
        value, grads = gradient(params, tokens)
        updates, state = gpt2.OPTIMISER.update(grads, state, params)
        return optax.apply_updates(params, updates), state, value

    fixed, trained = (dg.tree.map(lambda x: jnp.array(np.array(x)), params) for _ in range(2))
    return {
        "gradient": lambda: gradient(fixed, tokens),
        "step": _looping(
            functools.partial(step, tokens=tokens), trained, gpt2.OPTIMISER.init(trained)
        ),
    }


def _in_torch(params: Any, tokens: Any) -> _Calls:
    import torch
    from transformers import GPT2LMHeadModel

    # `from_pretrained` leaves dropout off, as the example has it.
    model, trained = (GPT2LMHeadModel.from_pretrained(gpt2.MODEL) for _ in range(2))
    optimiser = torch.optim.AdamW(trained.parameters(), 1e-4, weight_decay=1e-4, fused=True)
    ids = torch.as_tensor(tokens, dtype=torch.int64)

    def backward(model: Any) -> Any:
        model.zero_grad()
        logits = model(ids[:, :-1], use_cache=False).logits
        value = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())
        value.backward()
        return value.detach()

    def exact() -> Any:
        """The logits, the loss and its gradients, in float64."""
        wide = GPT2LMHeadModel.from_pretrained(gpt2.MODEL).double()
        value, body = backward(wide), wide.transformer

        def layer(path: str) -> tuple[Any, Any]:
            return body.get_submodule(path).weight.grad, body.get_submodule(path).bias.grad

        grads = {
            "wte": body.wte.weight.grad,
            "wpe": body.wpe.weight.grad,
            "h": [{x: layer(f"h.{i}.{x}") for x in block} for i, block in enumerate(params["h"])],
            "ln_f": layer("ln_f"),
        }
        return wide(ids[:, :-1]).logits.detach(), (value, grads)

    def step() -> None:
        backward(trained)
        torch.nn.utils.clip_grad_norm_(trained.parameters(), 1.0)
        optimiser.step()

    def generation() -> Any:
        prompt = ids[:1, :_PROMPT]
        options = {"attention_mask": torch.ones_like(prompt), "pad_token_id": 0, "do_sample": False}
        return model.generate(prompt, max_new_tokens=_GENERATED, **options)[0]

    gradient = functools.partial(backward, model)
    return {"gradient": gradient, "step": step, "generation": generation, "exact": exact}


def _compare(what: str, ours: Any, theirs: Any, tolerance: float = 1e-3) -> None:
    require_agreement(what, ours, theirs, tolerance)
    pairs = zip(*(map(np.asarray, dg.tree.leaves(x)) for x in (ours, theirs)), strict=True)
    error = max(np.linalg.norm(x - y) / np.linalg.norm(y) for x, y in pairs)
    print(f"{what}: the largest relative difference of an array is {error:.1e}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpt2", description=__doc__)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--length", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    dg.configure(cache_dir=None)
    params, config, tokenizer = gpt2.load()
    text = np.array(tokenizer.encode(gpt2.LOG).ids, np.int32)
    tokens = np.resize(text, (options.batch, options.length + 1))

    ours, peers = _in_defgrad(params, config, tokens), {"JAX": _in_jax(params, config, tokens)}
    if importlib.util.find_spec("torch") and importlib.util.find_spec("transformers"):
        peers["PyTorch"] = torch = _in_torch(params, tokens)
        exact = torch["exact"]()
        for dtype, tolerance in ((np.float64, 1e-10), (np.float32, 1e-3)):
            cast = dg.tree.map(functools.partial(dg.asarray, dtype=dtype), params)
            against = f"in {dtype.__name__}, against PyTorch in float64"
            _compare(
                f"Logits {against}", _logits(cast, config, tokens[:, :-1]), exact[0], tolerance
            )
            gradients = dg.value_and_grad(gpt2.loss)(cast, config, tokens)
            _compare(f"Loss and gradients {against}", gradients, exact[1], tolerance)
        _compare("Greedy tokens, against PyTorch", ours["generation"](), torch["generation"]())
    _compare("Loss and gradients, against JAX", ours["gradient"](), peers["JAX"]["gradient"]())

    libraries = {"defgrad": ours, **peers}
    print(f"\nJAX {jax.__version__}, {options.batch}x{options.length} tokens, in seconds\n")
    print("| |", " | ".join(libraries), "|\n" + "|---" * (1 + len(libraries)) + "|")
    for task, title in (
        ("gradient", "Loss and gradient"),
        ("step", "A training step, with clipping and AdamW"),
        ("generation", f"Generating {_GENERATED} tokens"),
    ):
        calls = {name: library[task] for name, library in libraries.items() if task in library}
        for call in calls.values():
            seconds(call)
        turns = {name: functools.partial(turn, call) for name, call in calls.items()}
        times = interleaved(turns, options.rounds)
        cells = (f"{times[name]:.2f}" if name in times else "" for name in libraries)
        print(f"| {title} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
