"""Races ResNet-50 in `wootz classify` against eager, channels-last PyTorch.

    cargo build --release
    python bench/classify.py --device cpu             # float32, batch 1
    python bench/classify.py --device cuda --random   # bfloat16, batch 64

A pass is warm, starts with its input on the device and ends when the logits are ready there. A time is the
median of a round's passes, in the best of the rounds, which alternate between the two. The logits are
checked before anything is timed.
"""

import argparse
import copy
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from safetensors.torch import save_file

HUB_MODEL = "timm/resnet50.a1_in1k"
DEFAULTS = {"cpu": ("float32", 1), "cuda": ("bfloat16", 64)}
# The relative error allowed in float32 logits. A half type may lose half as much again as PyTorch.
FLOAT32_ERROR = 1e-4
HALF_ERROR_RATIO = 1.5

Model = Any  # the hints of `timm` do not describe its models


def save_random(folder: Path) -> Model:
    model: Model = timm.create_model("resnet50")
    # Norms start as the identity, or as zero at the end of a block: both would hide mistakes.
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d) and norm.running_mean is not None and norm.running_var is not None:
            norm.weight.data.add_(0.3).mul_(torch.empty_like(norm.weight).uniform_(0.5, 1))
            norm.bias.data.normal_(0, 0.1)
            norm.running_mean.normal_(0, 0.1)
            norm.running_var.uniform_(0.5, 1.5)
    config = {"architecture": "resnet50", "num_classes": 1000, "pretrained_cfg": model.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(model.state_dict(), folder / "model.safetensors")
    return model


def run_wootz(command: list[str], *more: str) -> str:
    """Returns what it said on stderr."""
    result = subprocess.run([*command, *more], capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"wootz failed: {result.stderr}")
    return result.stderr


def time_wootz(command: list[str], passes: int) -> float:
    """Returns milliseconds."""
    return float(re.findall(r"median ([\d.]+) ms", run_wootz(command, "--time", str(passes)))[0])


def time_torch(model: Model, images: torch.Tensor, passes: int) -> float:
    """Returns milliseconds."""
    times = []
    for _ in range(passes):
        start = time.perf_counter()
        model(images)
        if images.is_cuda:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def check(ours: torch.Tensor, theirs: torch.Tensor, exact: torch.Tensor) -> None:
    error, their_error = (float((found.to(exact) - exact).norm() / exact.norm()) for found in (ours, theirs))
    allowed = FLOAT32_ERROR if theirs.dtype == torch.float32 else HALF_ERROR_RATIO * their_error
    print(f"logits: error {error:.1e} (allowed {allowed:.1e})")
    if not error <= allowed:
        sys.exit("the logits do not match")


def race(args: argparse.Namespace, scratch: Path) -> None:
    torch.manual_seed(0)
    model = save_random(scratch) if args.random else timm.create_model(f"hf-hub:{HUB_MODEL}", pretrained=True)
    # Each image has a tint of its own, so that no two have the same logits.
    pixels = torch.randn(args.batch, 224, 224, 3) + torch.randn(args.batch, 1, 1, 3)
    np.save(scratch / "images.npy", pixels.numpy())
    command = [args.wootz, "classify", "--model", str(scratch) if args.random else HUB_MODEL]
    command += ["--device", args.device, "--dtype", args.dtype, "--tensor", str(scratch / "images.npy")]

    with ThreadPoolExecutor() as pool:  # wootz fills its kernel cache while PyTorch warms up
        first_run = pool.submit(run_wootz, command, "--save-logits", str(scratch / "logits.npy"))
        precise = model.eval().to(args.device, memory_format=torch.channels_last)
        model = copy.deepcopy(precise).to(getattr(torch, args.dtype))
        images = pixels.to(args.device).permute(0, 3, 1, 2)
        with torch.inference_mode():
            torch.backends.cudnn.allow_tf32 = False
            exact = precise(images)
            torch.backends.cudnn.benchmark = True
            images = images.to(getattr(torch, args.dtype))
            logits = model(images)
        first_run.result()
    check(torch.from_numpy(np.load(scratch / "logits.npy")), logits, exact)

    ours = theirs = float("inf")
    for _ in range(args.rounds):
        ours = min(ours, time_wootz(command, args.passes))
        with torch.inference_mode():
            theirs = min(theirs, time_torch(model, images, args.passes))
    print(f"ResNet-50 in {args.dtype} on {args.device}, batch {args.batch}")
    print(f"wootz    {ours:8.2f} ms")
    print(f"PyTorch  {theirs:8.2f} ms (torch {torch.__version__}, timm {timm.__version__})")
    print(f"ratio    {theirs / ours:8.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=DEFAULTS, default="cpu")
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"])
    parser.add_argument("--batch", type=int)
    parser.add_argument("--random", action="store_true", help="random weights, which need no network")
    parser.add_argument("--passes", type=int, default=30, help="how many in a round")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--wootz", default=str(Path(__file__).parents[1] / "target/release/wootz"))
    dtype, batch = DEFAULTS[parser.parse_args().device]
    parser.set_defaults(dtype=dtype, batch=batch)
    args = parser.parse_args()
    if min(args.batch, args.passes, args.rounds) < 1:
        parser.error("--batch, --passes and --rounds must be at least 1")
    with tempfile.TemporaryDirectory() as scratch:
        race(args, Path(scratch))


if __name__ == "__main__":
    main()
