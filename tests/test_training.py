"""Whole training runs, against PyTorch's from the same weights and batches."""

import numpy as np
import pytest
import torch
import trainers
from models import GptSize
from trainers import TorchTrainer, WootzTrainer
from wootz.utils import tree_flatten

STEPS = 50


def resnet18():
    labels = torch.randint(10, (STEPS, 8))
    images = torch.randn(10, 40, 40, 3)[labels] + torch.randn(STEPS, 8, 40, 40, 3)
    return trainers.resnet18(10, 0.001), list(zip(images, labels))


def gpt():
    """Each sequence counts on from a random token, in a stride of its own."""
    size = GptSize(vocabulary=101, context=32, width=64, heads=4, layers=2)
    starts, strides = torch.randint(size.vocabulary, (STEPS, 8, 1)), torch.randint(1, 3, (STEPS, 8, 1))
    text = (starts + strides * torch.arange(size.context + 1)) % size.vocabulary
    return trainers.gpt(size, 0.003), list(zip(text[..., :-1], text[..., 1:]))


def losses(trainer, batches):
    found = []
    for batch in batches:
        trainer.take(*batch)
        found.append(trainer.step().item())
    return np.array(found)


def weights(trainer):
    return [np.array(weight).tobytes() for _, weight in tree_flatten(trainer.model.parameters())]


@pytest.mark.parametrize("problem", [resnet18, gpt])
def test_training_follows_pytorch_and_repeats_to_the_bit(problem):
    torch.manual_seed(0)
    recipe, batches = problem()
    plain, compiled = (WootzTrainer(recipe, "float32", compiled) for compiled in (False, True))
    ours = losses(plain, batches)
    assert np.array_equal(ours, losses(compiled, batches)) and weights(plain) == weights(compiled)

    single, exact = (losses(TorchTrainer(recipe, dtype, "cpu"), batches) for dtype in ("float32", "float64"))
    assert exact[-5:].mean() < exact[0] / 2
    assert abs(ours - exact).mean() < 3 * abs(single - exact).mean()

    # Once rounding has flipped a ReLU, float32 runs drift too far apart to show a small mistake.
    np.testing.assert_allclose(losses(WootzTrainer(recipe, "float64", False), batches[:4]), exact[:4], rtol=1e-7)
