"""`wootz classify` against `timm`. WOOTZ_BIN names the binary."""

import functools
import io
import json
import os
import re
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import timm
import torch
from PIL import Image, ImageOps
from safetensors.torch import save_file
from timm.data import ImageNetInfo, create_transform, resolve_model_data_config

WOOTZ = os.environ.get("WOOTZ_BIN", str(Path(__file__).parents[1] / "target/release/wootz"))
RESNET18, RESNET50 = "timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"
SHIPPED = ["chelsea.png", "coffee.png", "astronaut.png", "motorcycle_left.png", "camera.png", "rocket.jpg"]
PHOTOGRAPHS = [Path(skimage.data.data_dir) / name for name in SHIPPED]
CAT = PHOTOGRAPHS[0]
# Pillow resizes in fixed point, so a few pixels differ by one level. JPEG decoders differ by a few levels everywhere.
PNG_ERROR, JPEG_ERROR = 0.002, 0.02


def run(*arguments):
    command = [WOOTZ, "classify", *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, check=False)


def classify(tmp_path, *arguments):
    """Runs the command, and returns what it printed and its logits."""
    result = run("--save-logits", tmp_path / "logits.npy", *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout, np.load(tmp_path / "logits.npy")


@functools.cache
def pretrained(name):
    return timm.create_model(f"hf-hub:{name}", pretrained=True).eval()


def prepared(model, paths):
    transform = create_transform(**resolve_model_data_config(model))
    return torch.stack([transform(ImageOps.exif_transpose(Image.open(path)).convert("RGB")) for path in paths])


def logits_of(model, images):
    with torch.inference_mode():
        return model(images).float().numpy()


def as_tensor(tmp_path, images):
    np.save(tmp_path / "images.npy", images.permute(0, 2, 3, 1).numpy())
    return "--tensor", tmp_path / "images.npy"


def relative_error(found, exact):
    """The worst of any image's, leaving out the level that all its classes share."""
    return (np.linalg.norm(found - exact, axis=-1) / np.linalg.norm(exact - exact.mean(-1)[:, None], axis=-1)).max()


def save_random(folder, architecture, classes=7, **changes):
    torch.manual_seed(0)
    model = timm.create_model(architecture, num_classes=classes, zero_init_last=False)
    model.pretrained_cfg |= changes.pop("pretrained_cfg", {})
    for name, weight in model.state_dict().items():
        if "bn" in name and weight.is_floating_point():
            weight.uniform_(0.2, 0.4) if name.endswith("weight") else weight.add_(0.2 * torch.rand_like(weight))
    config = {"architecture": architecture, "num_classes": classes, "pretrained_cfg": model.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(config | changes))
    save_file(model.state_dict(), folder / "model.safetensors")
    return model.eval()


def png(width, height, depth, colour_type, rows):
    """For what Pillow does not write."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows)), b"IEND"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize(("name", "arguments"), [(RESNET18, []), (RESNET50, ["--model", RESNET50])])
def test_photographs_get_the_same_top_five(tmp_path, name, arguments):
    text, _ = classify(tmp_path, *arguments, *PHOTOGRAPHS)
    model, info = pretrained(name), ImageNetInfo()
    best = torch.tensor(logits_of(model, prepared(model, PHOTOGRAPHS))).softmax(-1).topk(5)
    lines = text.splitlines()
    assert lines[::6] == [str(path) for path in PHOTOGRAPHS]
    del lines[::6]
    percents, classes, labels = zip(*(line.split(maxsplit=2) for line in lines))
    assert [int(index) for index in classes] == best.indices.flatten().tolist()
    assert list(labels) == [info.index_to_description(int(index)) for index in classes]
    np.testing.assert_allclose([float(p.rstrip("%")) for p in percents], 100 * best.values.flatten(), rtol=0, atol=1)


@pytest.mark.parametrize("name", [RESNET18, RESNET50])
def test_the_same_tensor_gives_the_same_logits(tmp_path, name):
    images = prepared(pretrained(name), PHOTOGRAPHS)
    _, ours = classify(tmp_path, "--model", name, *as_tensor(tmp_path, images))
    np.testing.assert_allclose(ours, logits_of(pretrained(name), images), rtol=0, atol=1e-3)


def test_wgpu_gives_the_labels_and_logits_of_the_cpu(tmp_path):
    (expected, exact), (text, logits) = (classify(tmp_path, "--device", name, CAT) for name in ("cpu", "wgpu"))
    assert re.sub(r"[\d.]+%", "", text) == re.sub(r"[\d.]+%", "", expected)
    np.testing.assert_allclose(logits, exact, rtol=0, atol=1e-3)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_half_type_loses_no_more(tmp_path, dtype):
    images, half = prepared(pretrained(RESNET18), PHOTOGRAPHS[:2]), getattr(torch, dtype)
    _, ours = classify(tmp_path, "--dtype", dtype, *as_tensor(tmp_path, images))
    theirs = logits_of(pretrained.__wrapped__(RESNET18).to(half), images.to(half))
    exact = logits_of(pretrained(RESNET18), images)
    assert np.array_equal(torch.tensor(ours).to(half).float(), ours)
    assert np.linalg.norm(ours - exact) < 1.5 * np.linalg.norm(theirs - exact)


@pytest.mark.parametrize("depth", [26, 34, 101, 152, 200])
def test_other_depths_from_a_folder(tmp_path, depth):
    model, images = save_random(tmp_path, f"resnet{depth}"), torch.randn(2, 3, 45, 70)
    _, ours = classify(tmp_path, "--model", tmp_path, *as_tensor(tmp_path, images))
    assert relative_error(ours, logits_of(model, images)) < 1e-4


def test_a_model_has_its_own_preprocessing_and_labels(tmp_path):
    own = {"input_size": (3, 96, 96), "interpolation": "bilinear", "crop_pct": 0.7, "mean": (0.1, 0.5, 0.9)}
    model = save_random(tmp_path, "resnet18", 2, pretrained_cfg=own, label_names=["ant", "bee"])
    text, ours = classify(tmp_path, "--model", tmp_path, CAT)
    np.testing.assert_allclose(ours, logits_of(model, prepared(model, [CAT])), rtol=0, atol=1e-4)
    assert sorted(line.split()[1:] for line in text.splitlines()[1:]) == [["0", "ant"], ["1", "bee"]]


def assert_read_as_pillow_does(tmp_path, files, allowed):
    paths = [tmp_path / name for name in files]
    for path in paths:
        path.write_bytes(files[path.name])
    _, ours = classify(tmp_path, *paths)
    theirs = logits_of(pretrained(RESNET18), prepared(pretrained(RESNET18), paths))
    errors = {path.name: relative_error(ours[[i]], theirs[[i]]) for i, path in enumerate(paths)}
    assert max(errors.values()) < allowed, errors


def test_every_kind_of_png(tmp_path):
    cat = Image.open(CAT)
    files = {f"{mode}.png": encoded(cat.convert(mode), "PNG") for mode in ["1", "L", "LA", "P", "RGBA"]}
    files["few colours.png"] = encoded(cat.quantize(16), "PNG", bits=4, transparency=3)
    files["misnamed.jpg"] = files["no extension"] = encoded(cat, "PNG")
    for size in [(1, 1), (40, 30), (235, 236), (238, 235), (2000, 1500), (3, 200), (900, 20)]:
        files[f"{size}.png"] = encoded(cat.resize(size), "PNG", compress_level=1)
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x112] = orientation
        files[f"turned {orientation}.png"] = encoded(cat, "PNG", exif=exif)
    assert_read_as_pillow_does(tmp_path, files, PNG_ERROR)  # more than one batch


def test_every_kind_of_jpeg(tmp_path):
    cat, exif = Image.open(CAT), Image.Exif()
    exif[0x112] = 6
    files = {f"{mode}.jpg": encoded(cat.convert(mode), "JPEG") for mode in ["L", "RGB", "CMYK"]}
    files["progressive.jpg"] = encoded(cat, "JPEG", progressive=True)
    files["restarts.jpg"] = encoded(cat, "JPEG", subsampling="4:2:2", restart_marker_rows=1)
    files["turned.jpg"] = encoded(cat.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif)
    files["with a film after it.jpg"] = files["RGB.jpg"] + bytes(range(256)) * 9
    files["misnamed.png"] = files["RGB.jpg"]
    assert_read_as_pillow_does(tmp_path, files, JPEG_ERROR)


@pytest.mark.parametrize(("mode", "colour_type"), [("L", 0), ("RGB", 2), ("LA", 4), ("RGBA", 6)])
def test_sixteen_bits_give_the_answer_of_eight(tmp_path, mode, colour_type):
    cat = Image.open(CAT).convert(mode)
    cat.save(tmp_path / "8.png")
    rows = [(row * 257).astype(">u2").tobytes() for row in np.asarray(cat, dtype=int)]
    (tmp_path / "16.png").write_bytes(png(*cat.size, 16, colour_type, rows))
    _, logits = classify(tmp_path, tmp_path / "8.png", tmp_path / "16.png")
    np.testing.assert_allclose(logits[0], logits[1], rtol=0, atol=1e-4)


def test_only_the_middle_of_a_long_thin_image_is_resized(tmp_path):
    sizes = [(1, 1), (1, 1_000_000), (1_000_000, 1)]  # whole, the last two would take 165 GB
    for size in sizes:
        Image.new("RGB", size, "teal").save(tmp_path / f"{size}.png")
    _, logits = classify(tmp_path, *(tmp_path / f"{size}.png" for size in sizes))
    np.testing.assert_allclose(logits[1:], logits[[0, 0]], rtol=0, atol=1e-4)


def test_bad_files_are_named_and_the_rest_are_classified(tmp_path):
    cat = Image.open(CAT)
    jpeg = encoded(cat, "JPEG", comment=encoded(cat.resize((8, 8)), "JPEG"))  # as if it had a thumbnail
    frame = jpeg.rindex(b"\xff\xc0") + 5
    bad = {
        "empty.png": (b"", "not a JPEG or PNG"),
        "text.jpg": (b"a cat", "not a JPEG or PNG"),
        "cat.gif": (encoded(cat, "GIF"), "GIF"),
        "cut.png": (CAT.read_bytes()[:100_000], "end of file"),
        "cut.jpg": (jpeg[: len(jpeg) // 2], "truncated"),
        "huge.png": (png(100_000, 100_000, 1, 0, []), "640 MiB"),
        "huge.jpg": (jpeg[:frame] + b"\xff" * 4 + jpeg[frame + 4 :], "640 MiB"),
    }
    for name, (contents, _) in bad.items():
        (tmp_path / name).write_bytes(contents)
    causes = {name: cause for name, (_, cause) in bad.items()} | {"absent.png": "No such file", "": "directory"}
    result = run(CAT, *(tmp_path / name for name in causes), CAT)
    assert result.returncode == 1
    assert result.stdout.count("Egyptian cat") == 2
    assert "9 of 11 images could not be read" in result.stderr
    for name, cause in causes.items():
        assert re.search(f"{re.escape(str(tmp_path / name))}: .*{cause}", result.stderr), result.stderr


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"architecture": "resnet50d"}, "resnet50d"),
        ({"architecture": "vit_base_patch16_224"}, "vit_base_patch16_224"),
        ({"model_args": {"act_layer": "silu"}}, "act_layer"),
        ({"global_pool": "max"}, "global_pool"),
        ({"num_classes": 0}, "num_classes"),
        ({"label_names": ["ant"]}, "label_names"),
        ({"input_size": [1, 224, 224]}, "input_size"),
        ({"input_size": [3, 99999, 99999]}, "input_size"),
        ({"crop_pct": 0}, "crop_pct"),
        ({"crop_mode": "squash"}, "squash"),
        ({"interpolation": "lanczos"}, "lanczos"),
        ({"std": [1, 0, 1]}, "std"),
    ],
)
def test_what_would_run_wrongly_is_refused_by_name(tmp_path, changes, cause):
    preprocessing = pretrained(RESNET18).pretrained_cfg | changes
    config = {"architecture": "resnet18", "num_classes": 1000, "pretrained_cfg": preprocessing} | changes
    (tmp_path / "config.json").write_text(json.dumps(config))
    result = run("--model", tmp_path, CAT)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr.partition("config.json")[2]


def test_a_tensor_is_checked_and_can_be_timed(tmp_path):
    images = torch.zeros(1, 3, 32, 32)
    assert "median" in run(*as_tensor(tmp_path, images), "--time", "2").stderr
    assert "NaN" in run(*as_tensor(tmp_path, images / 0)).stderr
    np.save(tmp_path / "first.npy", images.numpy())
    assert "(batch, height, width, 3)" in run("--tensor", tmp_path / "first.npy").stderr
