"""The published `mlx-lm`, unmodified, in one process on wootz and in another on the installed `mlx`."""

import multiprocessing
import pkgutil
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import wootz
from safetensors.numpy import load_file

TINY = {
    "vocab_size": 128,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10_000.0,
    "max_position_embeddings": 512,
    "tie_word_embeddings": False,
}
EXPERTS = TINY | {
    "model_type": "qwen3_moe",
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
    "decoder_sparse_step": 1,
    "mlp_only_layers": [],
    "norm_topk_prob": True,
}
# So many that `mlx-lm` sorts them by expert.
TOKENS = np.random.default_rng(0).integers(128, size=40).tolist()


class Task(str):
    """Arrives in a worker as the function of this name, so that this process imports no `mlx`."""

    def __reduce__(self):
        return pkgutil.resolve_name, (f"mlx_lm_tasks:{self}",)


class Worker(ProcessPoolExecutor):
    def start(self, task, *arguments, **options):
        return self.submit(Task(task), *arguments, **options)

    def __call__(self, task, *arguments, **options):
        return self.start(task, *arguments, **options).result()


@pytest.fixture(scope="module")
def workers():
    """One on wootz, and one on MLX."""
    spawn = multiprocessing.get_context("spawn")
    with Worker(1, spawn, wootz.alias_mlx) as ours, Worker(1, spawn) as theirs:
        assert both([ours, theirs], "package") == ["wootz.core", "mlx.core"]
        theirs("disable_compile")  # or it runs a C++ compiler
        yield ours, theirs


@pytest.fixture(scope="module")
def experts(workers, tmp_path_factory):
    """The folder of a tiny random mixture of experts, saved by MLX."""
    folder = tmp_path_factory.mktemp("experts") / "model"
    workers[1]("save_random", folder, EXPERTS)
    return folder


def both(workers, task, *arguments, **options):
    started = [worker.start(task, *arguments, **options) for worker in workers]
    return [future.result() for future in started]


def assert_close(ours, theirs, tolerance=1e-4):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert np.linalg.norm(ours - theirs) < tolerance * np.linalg.norm(theirs)


def test_every_architecture_can_be_imported(workers):
    ours, theirs = both(workers, "architectures")
    assert ours == theirs and len(ours) > 100


def test_a_real_model_generates_the_same_tokens(workers):
    ours, theirs = both(workers, "story")
    assert ours == theirs and len(ours) == 64


def test_a_real_model_is_converted_and_tuned_and_then_loads_in_mlx(workers, tmp_path):
    ours, model, adapter = workers[0], tmp_path / "model", tmp_path / "adapter"
    ours("convert_to_4_bits", model)
    assert 8 * (model / "model.safetensors").stat().st_size < 4.6 * 135e6
    before, after = ours("tune", model, adapter)
    assert after < 0.7 * before
    assert_close(*both(workers, "tuned_logits", model, adapter))


def test_a_mixture_of_experts_gives_the_same_logits(workers, experts):
    assert_close(*both(workers, "logits_of", experts, TOKENS))


@pytest.mark.parametrize("packing", [("affine", 4, 64), ("affine", 3, 32), ("mxfp4", 4, 32), ("nvfp4", 4, 16)], ids=str)
def test_quantized_experts_are_saved_alike_and_load_in_either(workers, experts, packing, tmp_path):
    folders = [tmp_path / "ours", tmp_path / "theirs"]
    for worker, folder in zip(workers, folders):
        worker("save_quantized", experts, folder, *packing)
    ours, theirs = (load_file(folder / "model.safetensors") for folder in folders)
    assert ours["model.layers.0.mlp.switch_mlp.up_proj.weight"].dtype == np.uint32
    np.testing.assert_equal(ours, theirs)
    assert_close(*(worker("logits_of", folder, TOKENS) for worker, folder in zip(workers, folders[::-1])))


def test_a_quantized_cache_gives_the_same_results(workers, experts):
    # A key that lies between two codes may go either way, which moves it by 1/255 of its group's range.
    assert_close(*both(workers, "logits_of", experts, TOKENS, kv_bits=8), tolerance=1e-3)
    ours, theirs = both(workers, "tokens_of", experts, TOKENS, kv_bits=8, kv_group_size=32, quantized_kv_start=0)
    assert ours == theirs


def test_a_batch_generates_what_each_prompt_does_alone_in_mlx(workers, experts):
    (ours, theirs), prompts = workers, [TOKENS[:3], TOKENS[3:30], TOKENS[30:]]
    assert ours("batched_tokens_of", experts, prompts) == [theirs("tokens_of", experts, prompt) for prompt in prompts]
