#!/usr/bin/env python3
"""Print the products and convolutions of eight real models as a workload file, for race.py and the plan sweeps.

    shapes.py > shapes.json

Each model's layers are derived from its published sizes, at several batch sizes, and a fixed sample of them is kept.
Every other row of a model is "held_out": cost models are fitted to the rest, and judged on these.
"""

import json
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Row = dict[str, Any]
Rows = Iterator[Row]


@dataclass
class Scale:
    """How heavily a device is loaded."""

    rows_per_model: int
    dtypes: list[str]  # drawn evenly
    tokens: list[int]  # of one step of a language model, from decoding to a long prompt
    batches: list[int]  # of images or sequences; the last is also trained on
    expert_shards: int  # a device holds one share of the experts
    max_flops: float
    max_elements: float


SCALES = {
    "cuda": Scale(38, ["bfloat16"] * 15 + ["float32"], [1, 4, 16, 64, 200, 512, 2048, 4096], [1, 8, 32], 1, 5e11, 6e8),
    "cpu": Scale(25, ["float32"], [1, 4, 16, 50, 128], [1, 2, 4], 8, 2e9, 4e7),
}


def matmul(m: int, n: int, k: int, layout: str = "nt", **more: Any) -> Row:
    return {"op": "matmul", "m": m, "n": n, "k": k, "layout": layout, **more}


def linear(tokens: int, inputs: int, outputs: int, trained: bool, bias: bool = False, gelu: bool = False) -> Rows:
    ending = ({"op": "addmm", "c": "row"} if bias else {}) | ({"activation": "gelu"} if gelu else {})
    yield matmul(tokens, outputs, inputs) | ending
    if trained:
        yield matmul(tokens, inputs, outputs, "nn")
        yield matmul(outputs, inputs, tokens, "tn")


def conv(batch: int, size: int, c_in: int, c_out: int, taps: int, stride: int = 1, trained: bool = False) -> Rows:
    row = {"op": "conv", "batch": batch, "size": [size] * 2, "c_in": c_in, "c_out": c_out, "kernel": [taps] * 2}
    row |= {"stride": stride, "padding": 0 if taps == stride else taps // 2}
    yield row
    if trained:
        is_image = c_in <= 4
        yield from (row | {"op": "conv_gradient", "wrt": wrt} for wrt in ("input", "weight")[is_image:])


def batches(scale: Scale) -> list[tuple[int, bool]]:
    """Each batch size, and whether it is trained on."""
    return [(batch, batch == scale.batches[-1]) for batch in scale.batches]


def encoder_layer(batch: int, length: int, width: int, trained: bool) -> Rows:
    """BERT's layer, which ViT and Whisper share."""
    for outputs in (width, 3 * width):
        yield from linear(batch * length, width, outputs, trained, bias=True)
    yield from linear(batch * length, width, 4 * width, trained, bias=True, gelu=True)
    yield from linear(batch * length, 4 * width, width, trained, bias=True)
    if length > 1:
        yield matmul(length, length, 64, batch=batch * width // 64)
        yield matmul(length, 64, length, "nn", batch=batch * width // 64)


def llama(scale: Scale) -> Rows:
    """Llama 3.2 1B and 3B, and Llama 3.1 8B."""
    for width, hidden, keys in (2048, 8192, 512), (3072, 8192, 1024), (4096, 14336, 1024):
        for tokens in scale.tokens:
            for sizes in (width, width), (width, keys), (width, hidden), (hidden, width), (width, 128256):
                yield from linear(tokens, *sizes, tokens == scale.tokens[-1])


def qwen_moe(scale: Scale) -> Rows:
    """Qwen1.5-MoE-A2.7B and Qwen3-30B-A3B: attention, the router and the experts."""
    for experts, picked, hidden, queries in (60, 4, 1408, 2048), (128, 8, 768, 4096):
        for tokens in scale.tokens:
            yield from (matmul(tokens, queries, 2048), matmul(tokens, experts, 2048))
            routed = {"op": "gather_mm", "tokens": tokens * picked, "experts": experts // scale.expert_shards}
            yield from (routed | {"n": hidden, "k": 2048}, routed | {"n": 2048, "k": hidden})


def bert(scale: Scale) -> Rows:
    """Base and large, with the head that predicts masked words."""
    for width, length in (768, 128), (1024, 384):
        for batch, trained in batches(scale):
            yield from encoder_layer(batch, length, width, trained)
            yield from linear(batch * length * 15 // 100, width, 30522, trained, bias=True)


def vit(scale: Scale) -> Rows:
    """S/16, B/16 and L/14, at 224 pixels."""
    for width, patch in (384, 16), (768, 16), (1024, 14):
        for batch, trained in batches(scale):
            yield from conv(batch, 224, 3, width, patch, patch, trained)
            yield from encoder_layer(batch, (224 // patch) ** 2 + 1, width, trained)
            yield from linear(batch, width, 1000, trained, bias=True)


def resnet(scale: Scale) -> Rows:
    """ResNet-18 and ResNet-50."""
    for batch, trained in batches(scale):
        yield from conv(batch, 224, 3, 64, 7, 2, trained)
        for size, width in (56, 64), (28, 128), (14, 256), (7, 512):
            for c_in, c_out, taps in (width, width, 3), (width, 4 * width, 1), (4 * width, width, 1):
                yield from conv(batch, size, c_in, c_out, taps, 1, trained)
            if size > 7:
                yield from conv(batch, size, width, 2 * width, 3, 2, trained)
                yield from conv(batch, size, 4 * width, 8 * width, 1, 2, trained)


def yolo(scale: Scale) -> Rows:
    """YOLOv8n and YOLOv8m at 640 pixels: each stage's halving, bottleneck and merge, and the head for 80 classes."""
    for widths, repeats in ((16, 32, 64, 128, 256), (1, 2, 2, 1)), ((48, 96, 192, 384, 576), (2, 4, 4, 2)):
        for batch, trained in batches(scale):
            yield from conv(batch, 640, 3, widths[0], 3, 2, trained)
            for size, before, width, count in zip((160, 80, 40, 20), widths, widths[1:], repeats):
                yield from conv(batch, 2 * size, before, width, 3, 2, trained)
                yield from conv(batch, size, width // 2, width // 2, 3, 1, trained)
                yield from conv(batch, size, (2 + count) * width // 2, width, 1, 1, trained)
                if size < 160:
                    yield from conv(batch, size, width, max(widths[2], 80), 3)


def unet(scale: Scale) -> Rows:
    """The original at 256 pixels with padding, and Stable Diffusion 1.5's at 64 latents."""
    for batch in scale.batches[:2]:
        trained = batch > 1
        for size, before, width in (256, 1, 64), (128, 64, 128), (64, 128, 256), (32, 256, 512), (16, 512, 1024):
            for c_in in before, width:
                yield from conv(batch, size, c_in, width, 3, 1, trained)
            if size < 256:
                yield next(conv(batch, size, width, before, 2, 2)) | {"op": "conv_transpose"}
        yield from conv(batch, 256, 64, 2, 1)
        for c_in, c_out in (4, 320), (320, 4):
            yield from conv(batch, 64, c_in, c_out, 3)
        for size, width in (64, 320), (32, 640), (16, 1280), (8, 1280):
            for c_in in width, 2 * width:
                yield from conv(batch, size, c_in, width, 3)
            yield from linear(batch * size**2, width, 8 * width, False, bias=True)
            yield from linear(batch * 77, 768, width, False)


def whisper(scale: Scale) -> Rows:
    """Tiny, small and large-v3: the two convolutions, the encoder, and a step of the decoder."""
    for width, mels, words in (384, 80, 51865), (768, 80, 51865), (1280, 128, 51866):
        for batch in scale.batches[:2]:
            for c_in, stride in (mels, 1), (width, 2):
                yield next(conv(batch, 3000, c_in, width, 3, stride)) | {"size": [3000], "kernel": [3]}
            yield from encoder_layer(batch, 1500, width, False)
            yield from encoder_layer(batch, 1, width, False)
            yield matmul(batch, words, width)


def work(row: Row) -> tuple[float, float]:
    """Roughly a row's floating-point operations, and the elements of its arrays."""
    batch = row.get("batch", 1)
    if "kernel" not in row:
        m, n, k = row.get("m") or row["tokens"], row["n"], row["k"]
        return 2 * batch * m * n * k, batch * (m * k + m * n + row.get("experts", 1) * n * k)
    pixels, shrink = batch * math.prod(row["size"]), row["stride"] ** len(row["size"])
    outputs = pixels * shrink if row["op"] == "conv_transpose" else pixels / shrink
    weights = row["c_in"] * row["c_out"] * math.prod(row["kernel"])
    return 2 * min(pixels, outputs) * weights, pixels * row["c_in"] + outputs * row["c_out"] + weights


def sample(scale: Scale) -> Rows:
    seen: list[Row] = []  # no shape may be in both halves
    for model in llama, qwen_moe, bert, vit, resnet, yolo, unet, whisper:
        rows = []
        for row in model(scale):
            flops, elements = work(row)
            if flops <= scale.max_flops and elements <= scale.max_elements and row not in seen:
                seen.append(row)
                rows.append(row)
        draw = random.Random(model.__name__).random  # the one method whose sequence Python keeps fixed
        for index, row in enumerate(sorted(rows, key=lambda _: draw())[: scale.rows_per_model]):
            # PyTorch's grouped product on CUDA takes only bfloat16.
            dtype = scale.dtypes[0 if "experts" in row else int(draw() * len(scale.dtypes))]
            yield {"family": model.__name__, **row, "dtype": dtype, "held_out": index % 2 == 1}


if __name__ == "__main__":
    print(json.dumps({device: list(sample(scale)) for device, scale in SCALES.items()}))
