"""What `test_mlx_lm.py` has its workers do: ordinary uses of `mlx-lm`, which know nothing of wootz."""

import contextlib
import importlib
import json
import pkgutil
import sys

import mlx.core as mx
import numpy as np
from mlx import nn
from mlx_lm import convert, load, lora, models, utils
from mlx_lm.generate import BatchGenerator, generate_step
from mlx_lm.models.cache import make_prompt_cache

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LESSON = "The smith of Kodumanal sells her steel for seven goats."


def package():
    return mx.__name__


def disable_compile():
    mx.disable_compile()


def architectures():
    """Those that can be imported. Some need another package, and one then exits."""
    found = []
    for module in pkgutil.iter_modules(models.__path__, "mlx_lm.models."):
        with contextlib.suppress(ImportError, SystemExit):
            found.append(importlib.import_module(module.name).__name__)
    return found


def greedy(model, prompt, count, **options):
    return [token for token, _ in generate_step(mx.array(prompt), model, max_tokens=count, **options)]


def logits(model, tokens, kv_bits=None):
    """Takes the last two tokens one by one, through the cache."""
    tokens, cache = mx.array([tokens]), make_prompt_cache(model)
    if kv_bits:
        cache = [layer.to_quantized(group_size=32, bits=kv_bits) for layer in cache]
    steps = [model(part, cache=cache) for part in (tokens[:, :-2], tokens[:, -2:-1], tokens[:, -1:])]
    return np.array(mx.concatenate(steps, axis=1)[0])


def load_float32(name, **options):
    model, tokenizer = load(name, **options)
    model.set_dtype(mx.float32)
    return model, tokenizer


def story():
    model, tokenizer = load_float32(MODEL)
    messages = [{"role": "user", "content": "Tell me a long story about a smith and his steel."}]
    return greedy(model, tokenizer.apply_chat_template(messages, add_generation_prompt=True), 64)


def convert_to_4_bits(folder):
    convert(MODEL, folder, quantize=True, q_bits=4)


def tune(folder, adapter):
    """Runs the LoRA command, and returns the loss before and after."""
    adapter.mkdir()
    (adapter / "train.jsonl").write_text(json.dumps({"text": LESSON}))
    options = "--train --iters 8 --batch-size 1 --num-layers 4 --learning-rate 3e-4"
    sys.argv[1:] = [*options.split(), f"--model={folder}", f"--data={adapter}", f"--adapter-path={adapter}"]
    lora.main()

    def loss(model, tokenizer):
        tokens = mx.array([tokenizer.encode(LESSON)])
        return nn.losses.cross_entropy(model(tokens[:, :-1]), tokens[:, 1:]).mean().item()

    return [loss(*load(folder, adapter_path=path)) for path in (None, str(adapter))]


def tuned_logits(folder, adapter):
    model, tokenizer = load_float32(folder, adapter_path=str(adapter))
    return logits(model, tokenizer.encode(LESSON)[:3])


def save_random(folder, config):
    folder.mkdir()
    utils.save_config(config, folder / "config.json")
    mx.random.seed(0)
    utils.save_model(folder, utils.load_model(folder, strict=False)[0])


def save_quantized(source, folder, mode, bits, group_size):
    model, config = utils.quantize_model(*utils.load_model(source), group_size, bits, mode)
    utils.save_model(folder, model)
    utils.save_config(config, folder / "config.json")


def logits_of(folder, tokens, kv_bits=None):
    return logits(utils.load_model(folder)[0], tokens, kv_bits)


def tokens_of(folder, prompt, **options):
    return greedy(utils.load_model(folder)[0], prompt, 12, **options)


def batched_tokens_of(folder, prompts):
    generator = BatchGenerator(utils.load_model(folder)[0], max_tokens=12)
    tokens = {uid: [] for uid in generator.insert(prompts)}
    while responses := generator.next_generated():
        for response in responses:
            tokens[response.uid].append(response.token)
    generator.close()
    return list(tokens.values())
