"""Races a training step of ResNet-18 (SGD with momentum) and of GPT-2 small (AdamW) against eager PyTorch.

    python bench/train.py --device cpu    # float32: 16 images of 224², and 2 × 256 tokens
    python bench/train.py --device cuda   # bfloat16: 128 images, and 8 × 1024 tokens

PyTorch has its channels last and uses its fused optimizers and attention. Both sides may run ahead of the device.
A time is the mean of a round's steps, in the best of the rounds, which alternate between the sides. Peak memory is
the most that a side's allocator has handed out during a warm step, weights and optimizer state included. The first
losses are checked before anything is timed.
"""

import argparse
import gc
import itertools
import math
import sys
import time
from collections import Counter

import torch
import trainers
import wootz.core as mx
from models import GptSize
from trainers import Recipe, TorchTrainer, WootzTrainer

DEFAULTS = {
    "cpu": dict(dtype="float32", images=16, sequences=2, tokens=256, steps=1),
    "cuda": dict(dtype="bfloat16", images=128, sequences=8, tokens=1024, steps=10),
}
WARM_UP_STEPS = 2
# How far, relatively, a loss may be from PyTorch's, which in bfloat16 has only eight bits.
LOSS_ERROR = {"float32": 1e-3, "bfloat16": 2e-2}

Trainer = WootzTrainer | TorchTrainer


def problem(name: str, args: argparse.Namespace) -> tuple[str, Recipe, list[torch.Tensor]]:
    """Its title, its recipe and a batch."""
    torch.manual_seed(0)
    if name == "resnet18":
        batch = [torch.randn(args.images, 224, 224, 3), torch.randint(1000, (args.images,))]
        return f"ResNet-18, {args.images} images", trainers.resnet18(1000, 0.01), batch
    text = torch.randint(GptSize.vocabulary, (args.sequences, args.tokens + 1))
    title = f"GPT-2 small, {args.sequences} × {args.tokens} tokens"
    return title, trainers.gpt(GptSize(), 3e-4), [text[:, :-1], text[:, 1:]]


def allocated(device: str) -> tuple[int, int]:
    """The bytes in use by wootz, and by PyTorch on a GPU."""
    gc.collect()
    return mx.get_active_memory(), torch.cuda.memory_allocated() if device == "cuda" else 0


def peak_bytes(trainer: Trainer, before: tuple[int, int]) -> int:
    """Takes a step. `before` is what was `allocated` before the trainer existed."""
    if isinstance(trainer, WootzTrainer):
        mx.reset_peak_memory()
        trainer.step()
        return max(mx.get_peak_memory(), mx.get_active_memory()) - before[0]
    if trainer.device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        trainer.step()
        return torch.cuda.max_memory_allocated() - before[1]
    # On the CPU only the profiler counts allocations, and only those that it sees.
    with torch.profiler.profile(profile_memory=True) as profile:
        trainer.step()
    assert profile.profiler is not None and profile.profiler.kineto_results is not None
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    states = (tensor for state in trainer.optimizer.state.values() for tensor in state.values())
    lasting = [*trainer.model.state_dict().values(), *states, *trainer.batch]
    return max(itertools.accumulate(changes, initial=sum(tensor.nbytes for tensor in lasting)))


def milliseconds(trainer: Trainer, steps: int) -> float:
    trainer.wait()
    start = time.perf_counter()
    for _ in range(steps):
        trainer.step()
    trainer.wait()
    return 1e3 * (time.perf_counter() - start) / steps


def print_kernels(trainer: Trainer) -> None:
    """The GPU's time in one step, for each kernel's name."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        milliseconds(trainer, 1)
    times: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    for event in profile.events() or []:
        if event.device_type.name == "CUDA":
            times[event.name] += event.device_time
            counts[event.name] += 1
    print(f"{times.total():10.0f} µs {counts.total():5} × all kernels")
    for name, total in times.most_common(20):
        print(f"{total:10.0f} µs {counts[name]:5} × {name[:100]}")


def race(name: str, args: argparse.Namespace) -> None:
    title, recipe, batch = problem(name, args)
    print(f"{title}, in {args.dtype} on {args.device}")
    sides: dict[str, Trainer] = {}
    peaks, losses = {}, {}
    for side in "PyTorch", "wootz", "wootz, compiled":
        before = allocated(args.device)
        if side == "PyTorch":
            sides[side] = TorchTrainer(recipe, args.dtype, args.device)
        else:
            sides[side] = WootzTrainer(recipe, args.dtype, compiled=side != "wootz")
        sides[side].take(*batch)
        losses[side] = [float(sides[side].step()) for _ in range(WARM_UP_STEPS)]
        peaks[side] = peak_bytes(sides[side], before)
        pairs = zip(losses[side], losses["PyTorch"])
        if not all(math.isclose(*pair, rel_tol=LOSS_ERROR[args.dtype]) for pair in pairs):
            sys.exit(f"the losses do not match: {losses}")

    times = dict.fromkeys(sides, math.inf)
    for _, side in itertools.product(range(args.rounds), sides):
        times[side] = min(times[side], milliseconds(sides[side], args.steps))
    print(f"{'':16}{'ms':>10}{'speed':>8}{'peak MB':>10}  first losses")
    for side in sides:
        first = ", ".join(f"{loss:.4f}" for loss in losses[side])
        print(f"{side:16}{times[side]:10.2f}{times['PyTorch'] / times[side]:8.2f}{peaks[side] / 1e6:10.0f}  {first}")
    for side in sides if args.profile else []:
        print(side)
        print_kernels(sides[side])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=DEFAULTS, default="cpu")
    parser.add_argument("--models", nargs="+", choices=["resnet18", "gpt2"], default=["resnet18", "gpt2"])
    parser.add_argument("--dtype", choices=LOSS_ERROR)
    parser.add_argument("--images", type=int, help="ResNet's batch")
    parser.add_argument("--sequences", type=int, help="GPT's batch")
    parser.add_argument("--tokens", type=int, help="in a sequence")
    parser.add_argument("--steps", type=int, help="how many in a round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--profile", action="store_true", help="also list the GPU's slowest kernels")
    parser.set_defaults(**DEFAULTS[parser.parse_args().device])
    args = parser.parse_args()
    if min(args.images, args.sequences, args.tokens, args.steps, args.rounds) < 1:
        parser.error("every count must be at least 1")
    if args.tokens > GptSize.context:
        parser.error(f"--tokens must be at most {GptSize.context}")
    if args.profile and args.device != "cuda":
        parser.error("--profile needs --device cuda")
    mx.set_default_device(mx.gpu if args.device == "cuda" else mx.cpu)
    torch.backends.cudnn.benchmark = True
    print(f"torch {torch.__version__}")
    for name in args.models:
        race(name, args)


if __name__ == "__main__":
    main()
