"""Trains a small convolutional classifier on handwritten digits. Run it again to resume where it stopped.

The data are the 1,797 images of 8 × 8 pixels that ship with scikit-learn, from "Optical Recognition of Handwritten
Digits" by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository, 1998).

    pip install scikit-learn tqdm
    python examples/digits.py
"""

import argparse
import math
import os
from pathlib import Path

import wootz.core as mx
import wootz.optimizers as optim
from sklearn.datasets import load_digits
from tqdm import tqdm
from wootz import nn
from wootz.utils import tree_flatten, tree_unflatten

BATCH = 64
HELD_OUT = 360

Examples = tuple[mx.array, mx.array]


def digits() -> tuple[Examples, Examples]:
    """Images `[count, 8, 8, 1]` and their labels: some to train on, and the others to test with."""
    data = load_digits()
    order = mx.random.permutation(len(data.target), key=mx.random.key(0))
    images, labels = mx.array(data.images / 16)[order, :, :, None], mx.array(data.target)[order]
    return (images[HELD_OUT:], labels[HELD_OUT:]), (images[:HELD_OUT], labels[:HELD_OUT])


def classifier() -> nn.Module:
    def block(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm(outputs), nn.ReLU())

    features = [block(1, 16), block(16, 32), nn.MaxPool2d(2), block(32, 64), nn.MaxPool2d(2)]
    return nn.Sequential(*features, lambda x: x.flatten(1), nn.Dropout(0.2), nn.Linear(2 * 2 * 64, 10))


def train_epoch(model: nn.Module, optimizer: optim.Optimizer, images: mx.array, labels: mx.array) -> float:
    """One pass over the images in a random order. Returns the mean loss."""

    def loss_of(batch: mx.array) -> mx.array:
        return nn.losses.cross_entropy(model(images[batch]), labels[batch], label_smoothing=0.1, reduction="mean")

    model.train()
    order, total = mx.random.permutation(len(images)), 0.0
    for start in range(0, len(images), BATCH):
        batch = order[start : start + BATCH]
        loss, gradients = nn.value_and_grad(model, loss_of)(batch)
        optimizer.update(model, gradients)
        mx.eval(loss, model.state, optimizer.state)
        total += loss.item() * len(batch)
    return total / len(images)


def accuracy(model: nn.Module, images: mx.array, labels: mx.array) -> float:
    return float((model.eval()(images).argmax(-1) == labels).mean())


def save(path: Path, model: nn.Module, optimizer: optim.Optimizer, epochs_done: int) -> None:
    """Everything goes into one file, which is replaced atomically: a run killed at any moment can resume."""
    state = {"model": model.parameters(), "optimizer": optimizer.state, "epochs_done": mx.array(epochs_done)}
    mx.save_safetensors(path, dict(tree_flatten(state)))


def restore(path: Path, model: nn.Module, optimizer: optim.Optimizer) -> int:
    """Loads what `save` wrote, and returns the number of epochs done."""
    state = tree_unflatten(mx.load(path))
    if not isinstance(state, dict) or state.keys() != {"model", "optimizer", "epochs_done"}:
        raise ValueError("it is not a checkpoint of this program")
    model.load_weights(tree_flatten(state["model"]))
    optimizer.state = state["optimizer"]
    return int(state["epochs_done"])


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a convolutional classifier on scikit-learn's digits.")
    parser.add_argument("--epochs", type=int, default=10, help="how many in all (default: %(default)s)")
    parser.add_argument("--device", help="cpu, cuda or wgpu, with an optional :N (default: a GPU, if there is one)")
    parser.add_argument("--checkpoint", type=Path, default="digits.safetensors", help="default: %(default)s")
    options = parser.parse_args()
    if options.checkpoint.suffix != ".safetensors" or not options.checkpoint.parent.is_dir():
        parser.error("--checkpoint must name a .safetensors file in a folder that exists")
    if options.device:
        os.environ["WOOTZ_DEVICE"] = options.device  # which is read when a device is first used
    try:
        mx.default_device()
    except (RuntimeError, ValueError) as error:
        parser.error(str(error))

    training, held_out = digits()
    mx.random.seed(0)
    model = classifier()
    steps_an_epoch = math.ceil(len(training[0]) / BATCH)
    optimizer = optim.AdamW(optim.step_decay(3e-3, 0.8, steps_an_epoch), bias_correction=True)
    try:
        done = restore(options.checkpoint, model, optimizer) if options.checkpoint.exists() else 0
    except (RuntimeError, ValueError) as error:
        parser.error(f"cannot resume from {options.checkpoint}: {error}")

    progress = tqdm(range(done, options.epochs), initial=done, total=max(done, options.epochs), unit="epoch")
    for epoch in progress:
        mx.random.seed(1 + epoch)  # so a resumed run shuffles and drops out as an unbroken one does
        progress.set_postfix(loss=train_epoch(model, optimizer, *training), refresh=False)
        save(options.checkpoint, model, optimizer, epoch + 1)
    print(f"accuracy on {HELD_OUT} held-out images: {accuracy(model, *held_out):.2%}")


if __name__ == "__main__":
    main()
