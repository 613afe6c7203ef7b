"""Races the decoding of `mlx-lm`, unmodified, on wootz against the same on MLX.

    python bench/decode.py
    python bench/decode.py --random  # wootz alone, checked against its CPU: needs no network and no MLX

Each side is a process of its own, on its default device. A rate counts the greedy tokens after the first, and is the
best of the rounds. No rate is shown unless the logits match.
"""

import argparse
import contextlib
import importlib
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import numpy.typing as npt
import wootz

HUB_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The same architecture, for a machine with no network.
ARCHITECTURE = {
    "model_type": "llama",
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100_000.0,
}
PROMPT = [504, 3575, 282, 4649, 314, 260]
FORMATS = ["float32", "bfloat16", "4 bits"]
# The relative error allowed in float32 logits. A half type may lose half as much again as on the other side.
FLOAT32_ERROR = 1e-4
HALF_ERROR_RATIO = 1.5

Logits = npt.NDArray[np.float32]


class Side:
    """A model in a worker, where `mlx` may be wootz. So nothing imports `mlx` before that is settled."""

    model: Any

    @classmethod
    def load(cls, weights: str, is_random: bool, on_cpu: bool) -> str:
        """Returns the device."""
        mx, nn, lm = map(importlib.import_module, ["mlx.core", "mlx.nn", "mlx_lm"])
        if on_cpu:
            mx.set_default_device(mx.cpu)
        with mx.stream(mx.cpu):  # so that both sides have the same bits
            if is_random:
                llama = importlib.import_module("mlx_lm.models.llama")
                mx.random.seed(0)
                cls.model = llama.Model(llama.ModelArgs.from_dict(ARCHITECTURE))
            else:
                cls.model = lm.load(HUB_MODEL)[0]
            cls.model.set_dtype(mx.float32 if weights == "float32" else mx.bfloat16)
            if weights == "4 bits":
                nn.quantize(cls.model, group_size=64, bits=4)
            mx.eval(cls.model.parameters())
        return str(mx.default_device())

    @classmethod
    def logits(cls) -> list[Logits]:
        """Of the prompt, whose last token is decoded alone: as the model is, and with its weights in float32."""
        mx, caches = map(importlib.import_module, ["mlx.core", "mlx_lm.models.cache"])
        parameters, results = cls.model.parameters(), []
        for _ in range(2):
            cache = caches.make_prompt_cache(cls.model)
            steps = [cls.model(mx.array([tokens]), cache=cache) for tokens in (PROMPT[:-1], PROMPT[-1:])]
            results.append(np.array(mx.concatenate(steps, axis=1).astype(mx.float32)))
            cls.model.set_dtype(mx.float32)
        cls.model.update(parameters)
        return results

    @classmethod
    def rate(cls, tokens: int) -> float:
        mx, generate = map(importlib.import_module, ["mlx.core", "mlx_lm.generate"])
        times = [time.perf_counter() for _ in generate.generate_step(mx.array(PROMPT), cls.model, max_tokens=tokens)]
        mx.synchronize(generate.generation_stream)
        return (tokens - 1) / (times[-1] - times[0])


def relative_error(found: Logits, exact: Logits) -> float:
    return float(np.linalg.norm(found - exact) / np.linalg.norm(exact))


def race(args: argparse.Namespace, weights: str, sides: list[ProcessPoolExecutor]) -> str:
    loads = [side.submit(Side.load, weights, args.random, args.random and side is sides[1]) for side in sides]
    device, _ = (load.result() for load in loads)
    (ours, widened), (theirs, exact) = (task.result() for task in [side.submit(Side.logits) for side in sides])
    error, allowed = relative_error(ours, exact), max(FLOAT32_ERROR, HALF_ERROR_RATIO * relative_error(theirs, exact))
    report = f"logits: error {error:.1e} (allowed {allowed:.1e}), in float32 {relative_error(widened, exact):.1e}"
    if not (error <= allowed and relative_error(widened, exact) <= FLOAT32_ERROR):
        sys.exit(f"{weights} does not match; {report}")

    timed = sides[:1] if args.random else sides
    rates = np.max([[side.submit(Side.rate, args.tokens).result() for side in timed] for _ in range(args.rounds)], 0)
    rival = "" if args.random else f", MLX {rates[1]:.1f}, ratio {rates[0] / rates[1]:.2f}"
    return f"{weights:8} on {device}: wootz {rates[0]:.1f} tokens/s{rival}; {report}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--weights", choices=FORMATS, nargs="+", default=FORMATS)
    parser.add_argument("--random", action="store_true", help="random weights, and no MLX")
    parser.add_argument("--tokens", type=int, default=32, help="how many to generate")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    if args.tokens < 2 or args.rounds < 1:
        parser.error("a rate needs at least 2 tokens and 1 round")
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    spawn, starts = multiprocessing.get_context("spawn"), [wootz.alias_mlx, wootz.alias_mlx if args.random else None]
    with contextlib.ExitStack() as stack:
        sides = [stack.enter_context(ProcessPoolExecutor(1, spawn, start)) for start in starts]
        for weights in args.weights:
            print(race(args, weights, sides), flush=True)


if __name__ == "__main__":
    main()
