"""GPT-2 in wootz and in PyTorch, and the twin of `resnet.py`, with the same names for the same parameters.

Calling a model with inputs and targets gives its mean loss. Images have their channels last in both.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
import wootz.core as mx
from resnet import RESNET18
from wootz import nn


@dataclass(frozen=True)
class GptSize:
    """By default, that of GPT-2 small."""

    vocabulary: int = 50257
    context: int = 1024
    width: int = 768
    heads: int = 12
    layers: int = 12


class Block(nn.Module):
    def __init__(self, size: GptSize) -> None:
        super().__init__()
        self.heads = size.heads
        self.attention_norm = nn.LayerNorm(size.width)
        self.qkv = nn.Linear(size.width, 3 * size.width)
        self.out = nn.Linear(size.width, size.width)
        self.mlp_norm = nn.LayerNorm(size.width)
        self.up = nn.Linear(size.width, 4 * size.width)
        self.down = nn.Linear(4 * size.width, size.width)

    def __call__(self, x: mx.array) -> mx.array:
        parts = mx.split(self.qkv(self.attention_norm(x)), 3, -1)
        q, k, v = (mx.unflatten(part, -1, (self.heads, -1)).swapaxes(1, 2) for part in parts)
        attended = mx.fast.scaled_dot_product_attention(q, k, v, scale=q.shape[-1] ** -0.5, mask="causal")
        x = x + self.out(attended.swapaxes(1, 2).flatten(2))
        return x + self.down(nn.gelu_approx(self.up(self.mlp_norm(x))))


class Gpt(nn.Module):
    def __init__(self, size: GptSize) -> None:
        super().__init__()
        self.tokens = nn.Embedding(size.vocabulary, size.width)
        self.positions = nn.Embedding(size.context, size.width)
        self.blocks = [Block(size) for _ in range(size.layers)]
        self.norm = nn.LayerNorm(size.width)

    def __call__(self, tokens: mx.array, targets: mx.array) -> mx.array:
        x = self.tokens(tokens) + self.positions(mx.arange(tokens.shape[1]))
        for block in self.blocks:
            x = block(x)
        return nn.losses.cross_entropy(self.tokens.as_linear(self.norm(x)), targets, reduction="mean")


class TorchConvNorm(torch.nn.Module):
    def __init__(self, channels: int, filters: int, size: int, stride: int) -> None:
        super().__init__()
        self.conv = torch.nn.Conv2d(channels, filters, size, stride, size // 2, bias=False)
        self.norm = torch.nn.BatchNorm2d(filters)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = self.norm(self.conv(x))
        return y


class TorchResidual(torch.nn.Module):
    def __init__(self, channels: int, filters: int, stride: int) -> None:
        super().__init__()
        self.first = TorchConvNorm(channels, filters, 3, stride)
        self.second = TorchConvNorm(filters, filters, 3, 1)
        self.shortcut = TorchConvNorm(channels, filters, 1, stride) if stride > 1 else torch.nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = self.second(self.first(x).relu_())
        return y.add_(self.shortcut(x)).relu_()


class TorchResNet18(torch.nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.stem = TorchConvNorm(3, 64, 7, 2)
        self.blocks = torch.nn.Sequential(*(TorchResidual(*block) for block in RESNET18))
        self.head = torch.nn.Linear(512, classes)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        x = F.max_pool2d(self.stem(images.permute(0, 3, 1, 2)).relu_(), 3, 2, 1)
        return F.cross_entropy(self.head(F.adaptive_avg_pool2d(self.blocks(x), 1).flatten(1)), labels)


class TorchBlock(torch.nn.Module):
    def __init__(self, size: GptSize) -> None:
        super().__init__()
        self.heads = size.heads
        self.attention_norm = torch.nn.LayerNorm(size.width)
        self.qkv = torch.nn.Linear(size.width, 3 * size.width)
        self.out = torch.nn.Linear(size.width, size.width)
        self.mlp_norm = torch.nn.LayerNorm(size.width)
        self.up = torch.nn.Linear(size.width, 4 * size.width)
        self.down = torch.nn.Linear(4 * size.width, size.width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = self.qkv(self.attention_norm(x)).chunk(3, -1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        x = x + self.down(F.gelu(self.up(self.mlp_norm(x)), approximate="tanh"))
        return x


class TorchGpt(torch.nn.Module):
    def __init__(self, size: GptSize) -> None:
        super().__init__()
        self.tokens = torch.nn.Embedding(size.vocabulary, size.width)
        self.positions = torch.nn.Embedding(size.context, size.width)
        self.blocks = torch.nn.Sequential(*(TorchBlock(size) for _ in range(size.layers)))
        self.norm = torch.nn.LayerNorm(size.width)
        for table in self.tokens, self.positions:
            torch.nn.init.normal_(table.weight, std=0.02)

    def forward(self, tokens: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        x = self.tokens(tokens) + self.positions(torch.arange(tokens.shape[1], device=tokens.device))
        logits = F.linear(self.norm(self.blocks(x)), self.tokens.weight)
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten())
