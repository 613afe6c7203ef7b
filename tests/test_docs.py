"""The docstrings, and the manual's examples and links. Its Rust examples are doctests of the crate `wootz`."""

import inspect
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
import wootz
import wootz.core as mx
from wootz import nn, optimizers, utils

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODULES = [wootz, mx, mx.config, mx.cuda, mx.distributed, mx.fast, mx.linalg, mx.metal, mx.random]
MODULES += [nn, nn.init, nn.losses, nn.utils, optimizers, utils]


def public_members(owner):
    """The functions, classes and properties that wootz defines in a module or a class."""
    if inspect.ismodule(owner):
        names = [
            name
            for name, value in vars(owner).items()
            # A native function names no module, or the extension.
            if callable(value) and (getattr(value, "__module__", None) or "wootz").startswith("wootz")
        ]
    else:
        names = [name for base in owner.__mro__ if base.__module__.startswith("wootz") for name in vars(base)]
    for name in names:
        value = getattr(owner, name, None)
        value = getattr(value, "__func__", value)
        # The class describes a call on one input.
        has_several_inputs = name == "__call__" and value.__code__.co_argcount > 2 and issubclass(owner, nn.Module)
        is_documentable = inspect.isroutine(value) or inspect.isclass(value) or inspect.isdatadescriptor(value)
        if is_documentable and (has_several_inputs or not name.startswith("_")):
            yield f"{owner.__name__}.{name}", value


def test_every_function_class_and_method_has_a_docstring_of_its_own():
    names = {value: name for module in MODULES for name, value in public_members(module)}
    names |= {value: name for owner in filter(inspect.isclass, names) for name, value in public_members(owner)}
    names |= {module: module.__name__ for module in MODULES}
    assert {mx.add, mx.random.split, mx.array.item, mx.array.T, nn.LSTM.__call__, optimizers.SGD} <= names.keys()
    assert [name for value, name in names.items() if not value.__doc__] == []

    # To differ only in naming its own subject, as "Applies `relu`." would, is to be the same.
    users = defaultdict(list)
    for value, name in names.items():
        subject = "_?".join(name.rpartition(".")[2].replace("_", ""))
        users[re.sub(rf"(?i)`{subject}`", "`it`", value.__doc__)].append(name)
    assert [sharing for sharing in users.values() if len(sharing) > 1] == []


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, "python")], ids=lambda page: page.stem)
def test_the_python_examples_run(page, tmp_path):
    subprocess.run([sys.executable, "-c", "\n".join(examples(page, "python"))], cwd=tmp_path, check=True)


def test_every_page_with_rust_in_it_is_a_doctest():
    included = re.findall(r'include_str!\("\.\./\.\./\.\./(.*?)"\)', (ROOT / "crates/wootz/src/lib.rs").read_text())
    assert {ROOT / path for path in included} == {page for page in PAGES if examples(page, "rust")}


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link that stays in the repository."""
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`]*`", "", prose(page))):
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_somewhere():
    broken = [
        f"{page.name}: {file}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {file for file, _ in links(PAGES[0])}
