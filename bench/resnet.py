"""ResNet-18 in wootz. It is apart from `models.py` so that a process can run it without importing PyTorch."""

import wootz.core as mx
from wootz import nn

# Each block's input channels, output channels and stride.
RESNET18 = [(64, 64, 1), (64, 64, 1), (64, 128, 2), (128, 128, 1)]
RESNET18 += [(128, 256, 2), (256, 256, 1), (256, 512, 2), (512, 512, 1)]


class ConvNorm(nn.Module):
    def __init__(self, channels: int, filters: int, size: int, stride: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, filters, size, stride, size // 2, bias=False)
        self.norm = nn.BatchNorm(filters)

    def __call__(self, x: mx.array) -> mx.array:
        return self.norm(self.conv(x))


class Residual(nn.Module):
    def __init__(self, channels: int, filters: int, stride: int) -> None:
        super().__init__()
        self.first = ConvNorm(channels, filters, 3, stride)
        self.second = ConvNorm(filters, filters, 3, 1)
        self.shortcut = ConvNorm(channels, filters, 1, stride) if stride > 1 else nn.Identity()

    def __call__(self, x: mx.array) -> mx.array:
        return nn.relu(self.second(nn.relu(self.first(x))) + self.shortcut(x))


class ResNet18(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.stem = ConvNorm(3, 64, 7, 2)
        self.pool = nn.MaxPool2d(3, 2, 1)
        self.blocks = [Residual(*block) for block in RESNET18]
        self.head = nn.Linear(512, classes)

    def logits(self, images: mx.array) -> mx.array:
        x = self.pool(nn.relu(self.stem(images)))
        for block in self.blocks:
            x = block(x)
        return self.head(x.mean((1, 2)))

    def __call__(self, images: mx.array, labels: mx.array) -> mx.array:
        return nn.losses.cross_entropy(self.logits(images), labels, reduction="mean")
