"""Plots draw the right numbers, and the report keeps users' text as text."""

import base64
import re
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from datasets import houses, problem
from matplotlib import pyplot
from numpy.testing import assert_allclose

import ridgekit as rk

matplotlib.use("agg")
NASTY = "_$\\frac{$ <script>alert(1)</script> " + "long " * 30


@pytest.fixture(autouse=True)
def close():
    yield
    pyplot.close("all")


SOURCES = {
    "path": lambda: rk.ridge_path(*problem(0, 30, 2)),
    "wide": lambda: rk.fit(*problem(0, 20, 400)),
    "table": lambda: rk.fit(
        houses().rename(columns={"area": NASTY, "price": "$y$^"}), "$y$^", cv=3
    ),
    "mean": lambda: rk.fit(*problem(0, 30, 3), alpha=np.inf),
    "least squares": lambda: rk.fit(*problem(0, 30, 3, k=2), alpha=0),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_every_plot_fits_in_its_figure(source):
    subject = source()
    for name in rk.plot.__all__:
        ax = getattr(rk.plot, name)(subject)
        ax.figure.draw_without_rendering()
        assert ax.get_title()
        assert ax.get_position().width > 0.4


def test_the_curves_are_those_of_the_path():
    X, y = problem(2, 30, 3, noise=1)
    path, (_, given) = rk.ridge_path(X, y), pyplot.subplots()
    assert rk.plot.selection(path, given, criterion="loo") is given
    alphas, scores = given.lines[0].get_data()
    assert_allclose(scores, path.score(alphas))
    assert_allclose(given.lines[1].get_xdata(), path.select("loo"))
    ends = [line.get_ydata()[0] for line in rk.plot.trace(path, against="df").lines[:3]]
    assert_allclose(sorted(ends), sorted(path.coef(0) * X.std(axis=0)))
    assert_allclose(rk.plot.shrinkage(path, alpha=9).lines[0].get_ydata(), path.shrinkage(9))
    alphas, mse = rk.plot.bias_variance(path).lines[0].get_data()
    assert_allclose(mse, path.bias_variance(alphas).mse)
    assert_allclose(
        rk.plot.residuals(path, alpha=9).collections[0].get_offsets()[:, 1], path.loo_residuals(9)
    )


def test_the_geometry_runs_from_least_squares_to_zero():
    path = rk.ridge_path(*problem(2, 30, 2))
    lines = {line.get_label(): line.get_xydata() for line in rk.plot.geometry(path, alpha=20).lines}
    assert_allclose(lines["path to zero"][[0, -1]], [path.coef(0), [0, 0]])
    assert_allclose(np.linalg.norm(lines["equal penalty"], axis=1), np.linalg.norm(path.coef(20)))


def test_the_report_is_self_contained_and_escaped(tmp_path):
    fit = rk.fit(houses().rename(columns={"area": NASTY, "town": "町<b>"}), "price")
    fit.report(tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    pictures = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', page)
    assert len(pictures) == page.count("src=") == 9
    for html in (page, fit.summary()._repr_html_()):
        assert not re.search("<script|<b>|href=|http", html)
        assert "町&lt;b&gt;=Bath" in html
    drawn = (ElementTree.fromstring(base64.b64decode(picture)).itertext() for picture in pictures)
    assert any("町<b>=Bath" in "".join(text) for text in drawn)
    fit.save(tmp_path / "m", covariance=False)
    rk.load(tmp_path / "m").report(tmp_path / "a.html")
    assert "confidence intervals" in (tmp_path / "a.html").read_text(encoding="utf-8")
