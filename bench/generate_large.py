"""How near `wootz generate` comes to a card's copy bandwidth, on the 8 billion bfloat16 weights of Llama 3.

    cargo build --release
    python bench/generate_large.py

The weights are drawn on the card, which needs 20 GB. Each token has to read all of them but the table of embeddings.
The rate counts every token after the first. It is the better of two runs, of which the first fills the kernel cache.
The bandwidth is that of a copy by PyTorch, and counts the bytes that it reads and those that it writes. The logits
after some decoding are checked against those that the same tokens give as a prompt, through other kernels.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

CONFIG: dict[str, Any] = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "rope_theta": 500_000.0,
}
PROMPT = list(range(100, 140))
CHECKED_TOKENS = 16
# The two ways round bfloat16 at other places, a few hundred times over. Unrelated logits are 1.4 apart.
ALLOWED_ERROR = 0.1


def bytes_per_token(config: dict[str, Any]) -> int:
    width = config["hidden_size"]
    key_width = width // config["num_attention_heads"] * config["num_key_value_heads"]
    rows = 2 * width + 2 * key_width + 3 * config["intermediate_size"]
    return int(2 * width * (config["num_hidden_layers"] * rows + config["vocab_size"]))


def generate(command: list[str], prompt: list[int], tokens: int, *more: str) -> tuple[list[int], str]:
    """The answer, and what was said on stderr."""
    more += ("--tokens", ",".join(map(str, prompt)), "--max-tokens", str(tokens))
    result = subprocess.run([*command, *more], capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"wootz failed: {result.stderr}")
    return [int(token) for token in result.stdout.split(",")], result.stderr


def decoding_error(command: list[str], scratch: Path) -> float:
    decoded, prompted = (str(scratch / name) for name in ["decoded.npy", "prompted.npy"])
    answer, _ = generate(command, PROMPT, CHECKED_TOKENS, "--save-logits", decoded)
    generate(command, PROMPT + answer[:-1], 1, "--save-logits", prompted)
    found, expected = np.load(decoded)[-1], np.load(prompted)[-1]
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def copy_bandwidth() -> float:
    """Bytes a second, in the best of some copies."""
    source, target = torch.ones((2, 1 << 30), device="cuda")
    times = []
    for _ in range(10):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        start.record()
        target.copy_(source)
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3)
    return float(2 * source.nbytes / min(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tokens", type=int, default=400, help="how many to generate")
    parser.add_argument("--wootz", default=str(Path(__file__).parents[1] / "target/release/wootz"))
    args = parser.parse_args()
    if args.tokens < 2:
        parser.error("a rate needs at least 2 tokens")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "config.json").write_text(json.dumps(CONFIG))
        command = [args.wootz, "generate", "--model", scratch, "--random-weights", "--seed", "0", "--ignore-eos"]
        command += ["--device", "cuda", "--dtype", "bfloat16"]
        error = decoding_error(command, Path(scratch))
        notes = "".join(generate(command, PROMPT, args.tokens)[1] for _ in range(2))
    rate = max(map(float, re.findall(r"decode: \d+ tokens, ([\d.]+) tokens/s", notes)))
    read = rate * bytes_per_token(CONFIG)
    print(f"{rate:.1f} tokens/s, {1e3 / rate:.2f} ms a token, {read / 1e9:.0f} GB/s of weights")
    copied = copy_bandwidth()
    print(f"{torch.cuda.get_device_name()} copies {copied / 1e9:.0f} GB/s, of which that is {read / copied:.0%}")
    print(f"logits: error {error:.1e} (allowed {ALLOWED_ERROR:.1e})")
    if not error <= ALLOWED_ERROR:
        sys.exit("the logits do not match")


if __name__ == "__main__":
    main()
