"""Races the decoding of `wootz generate` against that of `transformers`.

    cargo build --release
    python bench/generate.py --device cpu --dtype float32
    python bench/generate.py --device cuda --dtype bfloat16 --random

Both decode greedily from the same token ids. A rate counts the tokens after the first, and is the best of
the rounds, which alternate between the two. The logits are checked before anything is timed.
"""

# mypy: allow-untyped-calls

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig
from transformers.generation.streamers import BaseStreamer

HUB_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Tell me a long story about a smith and his steel."
# The same architecture, for a machine with no network.
ARCHITECTURE: dict[str, Any] = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_parameters": {"rope_type": "default", "rope_theta": 100_000.0},
    "tie_word_embeddings": True,
}
# The relative error allowed in float32 logits. A half type may lose half as much again as `transformers`.
FLOAT32_ERROR = 1e-4
HALF_ERROR_RATIO = 1.5

Logits = npt.NDArray[np.float32]
Model = Any  # the hints of `transformers` do not describe its models


class Clock(BaseStreamer):
    """Notes when `generate` hands over the prompt, and then each token."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, value: torch.Tensor) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def run_wootz(args: argparse.Namespace, model: str, prompt: list[int], *more: str) -> float:
    """Returns the decoding rate."""
    command = [args.wootz, "generate", "--model", model, "--device", args.device, "--dtype", args.dtype]
    command += ["--tokens", ",".join(map(str, prompt)), "--max-tokens", str(args.tokens), "--ignore-eos"]
    result = subprocess.run([*command, *more], capture_output=True, text=True, check=False)
    rate = re.search(r"decode: \d+ tokens, ([\d.]+) tokens/s", result.stderr)
    if result.returncode or not rate:
        sys.exit(f"wootz failed: {result.stderr}")
    return float(rate[1])


def run_transformers(model: Model, prompt: list[int], tokens: int) -> float:
    """Returns the decoding rate."""
    clock, inputs = Clock(), torch.tensor([prompt], device=model.device)
    model.generation_config.eos_token_id = None
    model.generate(inputs, max_new_tokens=tokens, do_sample=False, streamer=clock)
    return (len(clock.times) - 2) / (clock.times[-1] - clock.times[1])


def load(name: str, device: str, dtype: str) -> Model:
    model: Model = AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype))
    return model.to(device)


def logits_of(model: Model, prompt: list[int], chosen: list[int]) -> Logits:
    inputs = torch.tensor([prompt + chosen[:-1]], device=model.device)
    return np.asarray(model(inputs).logits[0, -len(chosen) :].float().cpu())


def relative_error(found: Logits, exact: Logits) -> float:
    return float(np.linalg.norm(found - exact) / np.linalg.norm(exact))


def check(args: argparse.Namespace, name: str, model: Model, prompt: list[int], ours: Logits) -> None:
    chosen = ours.argmax(-1).tolist()
    theirs = exact = logits_of(model, prompt, chosen)
    allowed = FLOAT32_ERROR
    if args.dtype != "float32":
        exact = logits_of(load(name, args.device, "float32"), prompt, chosen)
        allowed = HALF_ERROR_RATIO * relative_error(theirs, exact)
    error, same = relative_error(ours, exact), (theirs.argmax(-1) == chosen).sum()
    print(f"logits: error {error:.1e} (allowed {allowed:.1e}); {same} of {len(chosen)} tokens are the same")
    if not error <= allowed:
        sys.exit("the logits do not match")


def race(args: argparse.Namespace, scratch: Path) -> None:
    if args.random:
        name, prompt = str(scratch), list(range(100, 140))
        torch.manual_seed(0)
        with torch.device(args.device):
            AutoModelForCausalLM.from_config(LlamaConfig(**ARCHITECTURE)).bfloat16().save_pretrained(name)
    else:
        name, messages = HUB_MODEL, [{"role": "user", "content": PROMPT}]
        tokenizer: Any = AutoTokenizer.from_pretrained(name)
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    model = load(name, args.device, args.dtype)

    run_wootz(args, name, prompt, "--save-logits", str(scratch / "logits.npy"))  # also fills the kernel cache
    check(args, name, model, prompt, np.load(scratch / "logits.npy"))
    ours = theirs = 0.0
    for _ in range(args.rounds):
        ours = max(ours, run_wootz(args, name, prompt))
        theirs = max(theirs, run_transformers(model, prompt, args.tokens))
    print(f"{args.dtype} on {args.device}, {args.tokens} tokens after a prompt of {len(prompt)}")
    print(f"wootz         {ours:8.1f} tokens/s")
    print(f"transformers  {theirs:8.1f} tokens/s (version {transformers.__version__}, torch {torch.__version__})")
    print(f"ratio         {ours / theirs:8.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--random", action="store_true", help="random weights, which need no network")
    parser.add_argument("--tokens", type=int, default=64, help="how many to generate")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--wootz", default=str(Path(__file__).parents[1] / "target/release/wootz"))
    args = parser.parse_args()
    if args.tokens < 2 or args.rounds < 1:
        parser.error("a rate needs at least 2 tokens and 1 round")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        race(args, Path(scratch))


if __name__ == "__main__":
    main()
