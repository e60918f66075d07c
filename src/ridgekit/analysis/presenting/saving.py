"""The saved model: a zip archive of JSON and .npy arrays. docs/saved-models.md has the format."""

import io
import json
import math
import zipfile
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ridgekit import __version__
from ridgekit.analysis.findings import Findings
from ridgekit.analysis.presenting.files import writing
from ridgekit.analysis.presenting.migration import from_version_1
from ridgekit.analysis.response import Choice, Quality, Response, categories
from ridgekit.backend.arrays import Array
from ridgekit.data.centre import Centre
from ridgekit.inference.posterior import Estimates
from ridgekit.model.spectrum import Reduction, Spectrum
from ridgekit.tables.encoding import Block, Column, Encoder
from ridgekit.terms.blocks import FUNCTIONS, Crossing, Curve, Factor, Product
from ridgekit.terms.layout import Layout

FORMAT, VERSION = "ridgekit model", 2
_SETTINGS = (
    "rows",
    "unpenalized",
    "standardize",
    "missing",
    "reading",
    "array_width",
    "dtype",
    "formula",
    "is_bounded",
)
_BAD_ARCHIVE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError)


class Stored(NamedTuple):
    """A `Covariance` as it was saved."""

    quality: Quality
    spread: Array
    spectrum: Spectrum | None
    is_truncated: bool
    typical: Spectrum | None
    term_df: Array | None


def save(fit: Findings, file: Path, covariance: bool | int) -> None:
    if not isinstance(covariance, int | np.integer) or covariance < 0:
        raise ValueError(f"covariance must be True, False or a rank, not {covariance!r}.")
    responses = fit.responses
    # Targets with the same rows share their columns' spreads, and one decomposition.
    designs: dict[int, list[Response]] = {}
    for response in responses:
        designs.setdefault(id(response.spread), []).append(response)
    numbers = {key: number for number, key in enumerate(designs)}
    model: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "targets": [_target(response, numbers[id(response.spread)]) for response in responses],
        "columns": [asdict(column) for column in fit.encoder.columns],
        "derived": [_block(block) for block in fit.encoder.derived],
        "terms": _terms(fit.layout),
        "notes": fit.notes,
        **{name: getattr(fit, name) for name in _SETTINGS},
        "designs": [],
    }
    arrays = {
        "coef": np.array([response.coef for response in responses]),
        "intercept": np.array([response.intercept for response in responses]),
    }
    arrays["ends"] = fit.ends
    if responses[0].prior is not None:
        arrays["prior"] = responses[0].prior
    if fit.training or responses[0].saved_errors:
        for target, errors in zip(model["targets"], fit.errors(), strict=True):
            target["errors"] = {"kind": errors.kind, "df": errors.df}
        arrays["debiased"] = np.nan_to_num([errors.centre for errors in fit.errors()])
        arrays["std_error"] = np.nan_to_num([errors.std_error for errors in fit.errors()])
        for j, errors in enumerate(fit.errors() if covariance is True else ()):
            if errors.scatter is not None:
                arrays[f"scatter/{j}"] = errors.scatter[np.triu_indices_from(errors.scatter)]
    for number, sharing in enumerate(designs.values()):
        description, own = _design(sharing, covariance)
        model["designs"].append(description)
        arrays |= {f"{number}/{name}": array for name, array in own.items()}
    with (
        writing(file, fit.files if fit.training else ()) as stream,
        zipfile.ZipFile(stream, "w") as archive,
    ):
        archive.writestr("model.json", json.dumps(_spelt_out(model), indent=1, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _target(response: Response, design: int) -> dict[str, Any]:
    known = response.covariance.term_df
    return {
        "name": response.name,
        "functions": response.target.functions,
        "choice": response.choice._asdict(),
        "quality": response.quality._asdict(),
        "alphas": response.alphas.tolist(),
        "term_df": None if known is None else known.tolist(),
        "at_bound": response.at_bound,
        "design": design,
        "errors": None,
    }


def _block(block: Block) -> Any:
    return asdict(block) if isinstance(block, Product) else block.name


def _terms(layout: Layout) -> dict[str, Any]:
    """Neighbouring columns mostly have the same term, so write runs of them."""
    starts = np.flatnonzero(np.diff(layout.term_of, prepend=-1))
    runs = np.column_stack([layout.term_of[starts], np.diff(starts, append=len(layout.term_of))])
    return {
        "names": layout.names,
        "runs": runs.tolist(),
        "curves": layout.curves,
        "lead": layout.lead,
    }


def _design(responses: list[Response], covariance: bool | int) -> tuple[Any, dict[str, Array]]:
    """Describe the covariance of targets that share their rows, and return their arrays."""
    spectra, arrays = [r.spectrum for r in responses if r.spectrum], {"spread": responses[0].spread}
    if covariance is False or not spectra:
        return None, arrays
    first = spectra[0]
    rank = first.rank if covariance is True else min(covariance, first.rank)
    description = {
        "truncated": responses[0].is_truncated or bool(rank < first.rank),
        "observations": first.n,
        "weight": first.centre.weight,
        "penalised": first.nullity + first.rank,
    }
    arrays |= _covariance_arrays([one.leading(rank) for one in spectra])
    if (typical := responses[0].covariance.typical) and not description["truncated"]:
        arrays |= {f"typical/{name}": one for name, one in _covariance_arrays([typical]).items()}
    return description, arrays


def _covariance_arrays(spectra: list[Spectrum]) -> dict[str, Array]:
    first = spectra[0]
    arrays = {
        "d": first.d,
        "V": first.V,
        "scale": first.scale,
        "x_centre": np.array([first.centre.x_origin, first.centre.x_offset]),
        "y_centre": np.hstack([[s.centre.y_origin, s.centre.y_offset] for s in spectra]),
        "z": np.hstack([spectrum.z for spectrum in spectra]),
        "rss": np.hstack([spectrum.rss for spectrum in spectra]),
    }
    if first.reduction:
        arrays["free_z"] = np.hstack([s.reduction.z for s in spectra if s.reduction])
        arrays |= {"free": first.reduction.free, "overlap": first.reduction.overlap}
    return arrays


def _spelt_out(value: Any) -> Any:
    """JSON has no infinity or NaN, so write them as text, which `float` reads back."""
    if isinstance(value, dict):
        return {key: _spelt_out(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_spelt_out, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def read_model(file: Path) -> Findings:
    if not file.is_file():
        raise FileNotFoundError(f"There is no file {file}.")
    with file.open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                model = json.loads(archive.read("model.json"))
                if model["format"] != FORMAT:
                    raise ValueError(f"its format is {model['format']!r}")
                if model["version"] <= VERSION:
                    names = (name for name in archive.namelist() if name.endswith(".npy"))
                    arrays = {name.removesuffix(".npy"): _array(archive, name) for name in names}
                    if model["version"] == 1:
                        model, arrays = from_version_1(model, arrays)
                    return _fit(file.absolute(), model, arrays)
        except (*_BAD_ARCHIVE, LookupError, TypeError, ValueError) as error:
            raise ValueError(f"{file} is damaged, or is not a ridgekit model: {error}") from None
    raise ValueError(
        f"{file} has format version {model['version']}, and this ridgekit reads up to {VERSION}. "
        "Upgrade ridgekit to open it."
    )


def _array(archive: zipfile.ZipFile, name: str) -> Array:
    # Reading the member to its end checks its checksum.
    array = np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
    if array.dtype.kind != "f" or not np.isfinite(array).all():
        raise ValueError(f"{name} does not hold finite numbers")
    return array


def _fit(file: Path, model: dict[str, Any], arrays: dict[str, Array]) -> Findings:
    encoder = _encoder(model["columns"], model["derived"])
    layout, targets = _layout(model, encoder), model["targets"]
    responses, prior, width = dict[int, Response](), arrays.get("prior"), (encoder.width,)
    if arrays["coef"].shape != (len(targets), *width) or layout.term_of.shape != width:
        raise ValueError("its coefficients do not match its columns")
    for number, covariance in enumerate(model["designs"]):
        places = [j for j, target in enumerate(targets) if target["design"] == number]
        own = _within(arrays, f"{number}/")
        spectrum, others = covariance and _spectrum(covariance, own), _within(own, "typical/")
        typical = _spectrum(covariance, others) if others else None
        is_truncated = bool(covariance and covariance["truncated"])
        if own["spread"].shape != width or (spectrum and spectrum.whitened.shape[:1] != width):
            raise ValueError("its covariance does not match its columns")
        for column, j in enumerate(places):
            target, coef, intercept = targets[j], arrays["coef"][j], float(arrays["intercept"][j])
            one = spectrum and spectrum.targets(slice(column, column + 1))
            known = target["term_df"] and np.array(target["term_df"], float)
            stored = Stored(
                _quality(target["quality"]), own["spread"], one, is_truncated, typical, known
            )
            choice = _choice(target["choice"])
            alphas = np.array(
                target["alphas"] or np.where(layout.is_penalised, choice.alpha, 0), float
            )
            factor = _factor(target["name"], target["functions"])
            fit = choice, coef, intercept, alphas, categories(encoder), stored, prior
            errors = _errors(target["errors"], arrays, j)
            responses[j] = Response(factor, *fit, tuple(target["at_bound"]), errors)
    settings: dict[str, Any] = {name: model[name] for name in _SETTINGS}
    settings["missing"] = tuple(model["missing"])
    settings["saved_ends"] = arrays.get("ends")
    ordered = [responses[j] for j in range(len(targets))]
    return Findings(ordered, encoder, layout, **settings, remarks=model["notes"], files=[file])


def _within(arrays: dict[str, Array], folder: str) -> dict[str, Array]:
    return {name.removeprefix(folder): a for name, a in arrays.items() if name.startswith(folder)}


def _encoder(columns: list[dict[str, Any]], derived: list[Any]) -> Encoder:
    predictors = [Column(**_frozen(column)) for column in columns]
    by_name, blocks = {column.name: column for column in predictors}, list[Block]()
    for block in derived:
        if isinstance(block, str):
            blocks.append(by_name[block])
            continue
        fields = _frozen(block)
        fields["numbers"] = tuple(_factor(*factor) for factor in block["numbers"])
        blocks.append({"number": Product, "curve": Curve}.get(block["kind"], Crossing)(**fields))
    return Encoder(tuple(predictors), tuple(blocks))


def _frozen(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()
    }


def _factor(column: str, functions: list[str]) -> Factor:
    if unknown := set(functions) - FUNCTIONS.keys():
        raise ValueError(f"it has an unknown function, {unknown.pop()!r}")
    return Factor(column, tuple(functions))


def _layout(model: dict[str, Any], encoder: Encoder) -> Layout:
    single = Layout.of(encoder, model["unpenalized"], bands=False)
    if (terms := model["terms"]) is None:
        return single
    term_of = np.repeat(*np.array(terms["runs"]).T)
    return Layout(terms["names"], term_of, single.is_free, terms["curves"], terms["lead"])


def _choice(fields: dict[str, Any]) -> Choice:
    return Choice(**fields)._replace(alpha=float(fields["alpha"]))


def _quality(figures: dict[str, Any]) -> Quality:
    figures |= {name: float(value) for name, value in figures.items() if isinstance(value, str)}
    before, after = map(float, figures["condition"])
    return Quality(**figures)._replace(condition=(before, after))


def _errors(description: Any, arrays: dict[str, Array], j: int) -> Estimates | None:
    if description is None:
        return None
    centre, error = arrays["debiased"][j], arrays["std_error"][j]
    if not centre.shape == error.shape == (arrays["coef"].shape[1] + 1,):
        raise ValueError("its errors do not match its coefficients")
    centre, error = np.where(error > 0, [centre, error], np.nan)
    scatter = None
    if (upper := arrays.get(f"scatter/{j}")) is not None:
        scatter = np.zeros((order := math.isqrt(2 * len(upper)), order))
        scatter[np.triu_indices(order)] = scatter.T[np.triu_indices(order)] = upper
    return Estimates(description["kind"], centre, error, float(description["df"]), None, scatter)


def _spectrum(covariance: dict[str, Any], arrays: dict[str, Array]) -> Spectrum:
    (x_origin, x_offset), (y_origin, y_offset) = arrays["x_centre"], arrays["y_centre"]
    centre, reduction = Centre(x_origin, x_offset, y_origin, y_offset, covariance["weight"]), None
    if "free" in arrays:
        reduction = Reduction(
            arrays["free"], arrays["free_z"], arrays["overlap"], covariance["penalised"], None, None
        )
    d, z, rss, V, scale = (arrays[name] for name in ("d", "z", "rss", "V", "scale"))
    n, free = covariance["observations"], 1 + (len(reduction.z) if reduction else 0)
    return Spectrum(d, z, rss, V, None, centre, scale, n, free, "saved", reduction=reduction)
