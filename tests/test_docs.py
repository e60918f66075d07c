"""The code in the manual runs, and says what is true."""

import inspect
import re
import shlex
import shutil

import matplotlib
import pytest
from click.testing import CliRunner
from datasets import ROOT
from matplotlib import pyplot

import ridgekit as rk
from ridgekit.cli import main

PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        for command in re.findall("^ridgekit (.*)", code, re.MULTILINE):
            assert CliRunner().invoke(main, shlex.split(command)).exit_code == 0
    pyplot.close("all")


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^::: .*\.(\w+)$", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted({*rk.__all__, "plots", "effect_plots"} - {"plot"})


def test_every_public_signature_can_be_read():
    public = [getattr(owner, name) for owner in (rk, rk.plot) for name in owner.__all__]
    methods = [
        method
        for one in filter(inspect.isclass, public)
        for name, method in inspect.getmembers(one, inspect.isfunction)
        if not name.startswith("_")
    ]
    functions = [*filter(inspect.isfunction, public), *methods]
    assert len([inspect.signature(function) for function in functions]) > 50
