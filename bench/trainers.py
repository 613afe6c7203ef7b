"""One training step of a model in `models.py`, in wootz and in PyTorch, from the same weights."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import wootz.core as mx
from models import Gpt, GptSize, TorchGpt, TorchResNet18
from resnet import ResNet18
from wootz import nn, optimizers


@dataclass(frozen=True)
class Recipe:
    """How to make a model and its optimizer in both frameworks. `reference` has the initial weights."""

    reference: torch.nn.Module
    model: Callable[[], nn.Module]
    optimizer: Callable[[], optimizers.Optimizer]
    torch_optimizer: Callable[..., torch.optim.Optimizer]


def resnet18(classes: int, rate: float) -> Recipe:
    return Recipe(
        TorchResNet18(classes),
        partial(ResNet18, classes),
        partial(optimizers.SGD, rate, momentum=0.9),
        partial(torch.optim.SGD, lr=rate, momentum=0.9, fused=True),
    )


def gpt(size: GptSize, rate: float) -> Recipe:
    return Recipe(
        TorchGpt(size),
        partial(Gpt, size),
        partial(optimizers.AdamW, rate, bias_correction=True),
        partial(torch.optim.AdamW, lr=rate, fused=True),
    )


def to_wootz(tensor: torch.Tensor, dtype: mx.Dtype) -> mx.array:
    """A copy of a CPU tensor. Integers stay integers."""
    return mx.array(tensor.contiguous().numpy()).astype(dtype if tensor.is_floating_point() else mx.int32)


class WootzTrainer:
    """It runs on the default device."""

    def __init__(self, recipe: Recipe, dtype: str, compiled: bool) -> None:
        self.model, optimizer, self.dtype = recipe.model(), recipe.optimizer(), getattr(mx, dtype)
        self.model.load_weights(
            [
                (name, to_wootz(weight.permute(0, 2, 3, 1) if weight.ndim == 4 else weight, self.dtype))
                for name, weight in recipe.reference.state_dict().items()
                if weight.is_floating_point()
            ]
        )
        optimizer.init(self.model.trainable_parameters())
        self.state = [self.model.state, optimizer.state]
        mx.eval(self.state)
        loss_and_gradients = nn.value_and_grad(self.model, self.model)

        def update(*batch: mx.array) -> mx.array:
            loss: mx.array
            loss, gradients = loss_and_gradients(*batch)
            optimizer.update(self.model, gradients)
            return loss

        self.update = mx.compile(update, inputs=self.state, outputs=self.state) if compiled else update

    def take(self, *batch: torch.Tensor) -> None:
        """Moves the batch of the next steps to the device."""
        self.batch = [to_wootz(tensor, self.dtype) for tensor in batch]
        mx.eval(self.batch)

    def step(self) -> mx.array:
        """Starts a step, and returns the loss before it."""
        loss = self.update(*self.batch)
        mx.async_eval(loss, self.state)
        return loss

    def wait(self) -> None:
        mx.synchronize()


class TorchTrainer:
    def __init__(self, recipe: Recipe, dtype: str, device: str) -> None:
        self.dtype, self.device = getattr(torch, dtype), device
        self.model = copy.deepcopy(recipe.reference).to(device, self.dtype)
        self.optimizer = recipe.torch_optimizer(self.model.parameters())

    def take(self, *batch: torch.Tensor) -> None:
        self.batch = [tensor.to(self.device, self.dtype if tensor.is_floating_point() else None) for tensor in batch]

    def step(self) -> torch.Tensor:
        loss: torch.Tensor = self.model(*self.batch)
        torch.autograd.backward(loss)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()

    def wait(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()
