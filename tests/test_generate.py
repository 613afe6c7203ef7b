"""`wootz generate` against `transformers`. WOOTZ_BIN names the binary."""

import json
import os
import subprocess
from pathlib import Path

import mlx.core
import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

WOOTZ = os.environ.get("WOOTZ_BIN", str(Path(__file__).parents[1] / "target/release/wootz"))
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

TINY = {
    "vocab_size": 101,
    "hidden_size": 48,
    "intermediate_size": 72,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
}
LINEAR = {"rope_type": "linear", "rope_theta": 500.0, "factor": 4.0}
# Of the four frequencies, one is kept, one is blended and two are slowed.
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 5000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
VARIANTS = {
    "grouped heads": ("llama", {}),
    "a key head each": ("llama", {"num_key_value_heads": 6}),
    "one key head": ("llama", {"num_key_value_heads": 1, "head_dim": 20}),
    "tied": ("llama", {"tie_word_embeddings": True, "rms_norm_eps": 0.01}),
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "gelu": ("llama", {"hidden_act": "gelu"}),
    "linear rope": ("llama", {"rope_parameters": LINEAR}),
    "llama3 rope": ("llama", {"rope_parameters": LLAMA3}),
    "mistral": ("mistral", {"sliding_window": 512}),
    "qwen2": ("qwen2", {}),
}


def generate(tmp_path, *arguments):
    """Runs the command, and returns what it printed and its logits."""
    logits = tmp_path / "logits.npy"
    command = [WOOTZ, "generate", "--save-logits", logits, *arguments]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout.removesuffix("\n"), np.load(logits)


def save_tiny(folder, family="llama", dtype=torch.float32, **changes):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **TINY | changes))
    # Biases start at zero and norms at one, and small weights make attention flat: all would hide mistakes.
    for parameter in model.parameters():
        parameter.data = (parameter.data + 0.15 * torch.randn_like(parameter)).to(dtype)
    model.save_pretrained(folder, max_shard_size="50KB")
    assert (folder / "model.safetensors.index.json").exists()


def logits_of_both(folder, prompt_length):
    """Our logits for 12 steps, and a function from a dtype to those of `transformers` for the same tokens."""
    prompt = np.random.default_rng(0).integers(TINY["vocab_size"], size=prompt_length).tolist()
    tokens = ",".join(map(str, prompt))
    text, ours = generate(folder, "--model", folder, "--tokens", tokens, "--max-tokens", "12", "--ignore-eos")
    chosen = [int(token) for token in text.split(",")]
    assert chosen == ours.argmax(-1).tolist()

    def theirs(dtype):
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, attn_implementation="eager")
        with torch.inference_mode():
            return model(torch.tensor([prompt + chosen[:-1]])).logits[0, -12:].float().numpy()

    return ours, theirs


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_tiny_model_gives_the_same_logits(tmp_path, variant):
    family, changes = VARIANTS[variant]
    save_tiny(tmp_path, family, **changes)
    ours, theirs = logits_of_both(tmp_path, 250)  # the cache grows during these steps
    np.testing.assert_allclose(ours, theirs(torch.float32), rtol=0, atol=1e-4)


def test_wgpu_gives_the_tokens_and_logits_of_the_cpu(tmp_path):
    save_tiny(tmp_path)
    arguments = "--model", tmp_path, "--tokens", ",".join(map(str, range(40))), "--max-tokens", "6", "--ignore-eos"
    (expected, exact), (text, logits) = (generate(tmp_path, *arguments, "--device", name) for name in ("cpu", "wgpu"))
    assert text == expected
    np.testing.assert_allclose(logits, exact, rtol=0, atol=1e-4)


@pytest.mark.parametrize("prompt_length", [1, 257, 600])
def test_prompts_of_any_length(tmp_path, prompt_length):
    save_tiny(tmp_path)
    ours, theirs = logits_of_both(tmp_path, prompt_length)
    np.testing.assert_allclose(ours, theirs(torch.float32), rtol=0, atol=1e-4)


@pytest.mark.parametrize(("rope", "kind_key"), [(LINEAR, "type"), (LLAMA3, "rope_type")])
def test_the_old_spelling_of_rope(tmp_path, rope, kind_key):
    save_tiny(tmp_path, rope_parameters=rope)
    config = json.loads((tmp_path / "config.json").read_text())
    scaling = config["rope_scaling"] = config.pop("rope_parameters")
    config["rope_theta"] = scaling.pop("rope_theta")
    scaling[kind_key] = scaling.pop("rope_type")
    (tmp_path / "config.json").write_text(json.dumps(config))
    ours, theirs = logits_of_both(tmp_path, 100)
    np.testing.assert_allclose(ours, theirs(torch.float32), rtol=0, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_half_model_runs_in_its_own_dtype_and_loses_no_more(tmp_path, dtype):
    save_tiny(tmp_path, dtype=dtype)
    ours, theirs = logits_of_both(tmp_path, 40)
    exact = theirs(torch.float32)
    assert np.array_equal(torch.tensor(ours).to(dtype).float(), ours)
    assert np.linalg.norm(ours - exact) < 1.5 * np.linalg.norm(theirs(dtype) - exact)


def save_quantized_by_mlx(source, folder, formats):
    """Saves a copy of the model in `source`, and returns one for `transformers` with the same weights unpacked."""
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    usual = {key: value for key, value in formats.items() if not isinstance(value, dict)}
    weights = {}
    for name, parameter in model.named_parameters():
        weights[name], layer = mlx.core.array(parameter.detach().numpy()), name.removesuffix(".weight")
        if parameter.ndim == 2 and parameter.shape[1] % 64 == 0:
            parts = mlx.core.quantize(weights[name], **formats.get(layer, usual))
            weights |= {f"{layer}.{key}": part for key, part in zip(("weight", "scales", "biases"), parts)}
            unpacked = mlx.core.dequantize(*parts, **formats.get(layer, usual), dtype=mlx.core.float32)
            parameter.data = torch.tensor(np.array(unpacked))
    folder.mkdir()
    mlx.core.save_safetensors(str(folder / "model.safetensors"), weights)
    config = json.loads((source / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization": formats, "quantization_config": formats}))
    return model


MIXED = {"mode": "mxfp4", "model.layers.1.mlp.up_proj": {"group_size": 32, "bits": 6}}


@pytest.mark.parametrize(("formats", "tied"), [({"bits": 4}, True), ({"bits": 3}, False), (MIXED, False)])
def test_quantized_weights(tmp_path, formats, tied):
    dense, packed = tmp_path / "dense", tmp_path / "packed"
    save_tiny(dense, "qwen2", hidden_size=192, tie_word_embeddings=tied)  # the rows of down_proj are no whole groups
    model = save_quantized_by_mlx(dense, packed, formats)
    prompt = ["--tokens", "5,100,0,7", "--max-tokens", "6", "--ignore-eos"]
    _, ours = generate(tmp_path, "--model", packed, *prompt)
    with torch.inference_mode():
        theirs = model(torch.tensor([[5, 100, 0, 7, *ours.argmax(-1)[:-1]]])).logits[0, -6:].numpy()
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max())
    if "bits" in formats:
        _, on_load = generate(tmp_path, "--model", dense, "--bits", str(formats["bits"]), *prompt)
        np.testing.assert_array_equal(on_load, ours)


def test_the_default_model_gives_the_same_64_tokens(tmp_path):
    prompt = "Tell me a long story about a smith in Tamil Nadu — and his steel."
    text, logits = generate(tmp_path, prompt, "--dtype", "float32", "--max-tokens", "64")

    tokenizer = AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    model = AutoModelForCausalLM.from_pretrained(DEFAULT_MODEL, dtype=torch.float32)
    messages = [{"role": "user", "content": prompt}]
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    tokens = model.generate(**inputs, max_new_tokens=64, do_sample=False)[0, inputs["input_ids"].shape[1] :]
    assert len(tokens) == 64
    assert logits.argmax(-1).tolist() == tokens.tolist()
    assert text == tokenizer.decode(tokens)
