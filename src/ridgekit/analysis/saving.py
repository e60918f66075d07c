"""The saved model: a zip archive of JSON and .npy arrays. docs/saved-models.md has the format."""

import io
import json
import math
import os
import zipfile
import zlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from ridgekit import __version__
from ridgekit.analysis.files import writing
from ridgekit.analysis.response import Choice, Quality, Response
from ridgekit.analysis.result import Fit
from ridgekit.arrays import Array
from ridgekit.linalg.centre import Centre
from ridgekit.linalg.spectrum import Reduction, Spectrum
from ridgekit.tables.encoding import Column, Encoder

FORMAT, VERSION = "ridgekit model", 1
_SETTINGS = ("unpenalized", "standardize", "notes", "missing", "array_width", "dtype")
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    IndexError,
    TypeError,
    ValueError,
    NotImplementedError,
    RuntimeError,
    OSError,
)


def save(fit: Fit, file: Path, covariance: bool | int) -> None:
    if not isinstance(covariance, int | np.integer) or covariance < 0:
        raise ValueError(f"covariance must be True, False or a rank, not {covariance!r}.")
    responses = fit.responses
    arrays = {
        "coef": np.array([response.coef for response in responses]),
        "intercept": np.array([response.intercept for response in responses]),
        "spread": fit.spread,
    }
    model = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "targets": [
            {"name": r.name, "choice": r.choice._asdict(), "quality": r.quality._asdict()}
            for r in responses
        ],
        "columns": [asdict(column) for column in fit.encoder.columns],
        **{name: getattr(fit, name) for name in _SETTINGS},
        "covariance": None,
    }
    if covariance is not False and (spectra := [r.spectrum for r in responses if r.spectrum]):
        rank = spectra[0].rank if covariance is True else min(covariance, spectra[0].rank)
        model["covariance"] = {
            "truncated": responses[0].is_truncated or bool(rank < spectra[0].rank),
            "observations": spectra[0].n,
            "weight": spectra[0].centre.weight,
            "penalised": spectra[0].nullity + spectra[0].rank,
        }
        arrays |= _covariance_arrays([spectrum.leading(rank) for spectrum in spectra])
    with (
        writing(file, fit.files if fit.training else ()) as stream,
        zipfile.ZipFile(stream, "w") as archive,
    ):
        archive.writestr("model.json", json.dumps(_spelt_out(model), indent=1, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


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


def load(file: str | os.PathLike[str]) -> Fit:
    """Open a model that `Fit.save` or `ridgekit fit --model` wrote. No code in it is run."""
    if not Path(file).is_file():
        raise FileNotFoundError(f"There is no file {file}.")
    with Path(file).open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                model = json.loads(archive.read("model.json"))
                if model["format"] != FORMAT:
                    raise ValueError(f"its format is {model['format']!r}")
                if model["version"] <= VERSION:
                    return _fit(
                        Path(file).absolute(),
                        model,
                        {
                            Path(name).stem: _array(archive, name)
                            for name in archive.namelist()
                            if name.endswith(".npy")
                        },
                    )
        except _DAMAGE as error:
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


def _fit(file: Path, model: dict[str, Any], arrays: dict[str, Array]) -> Fit:
    encoder = Encoder(tuple(Column(**c | {"levels": tuple(c["levels"])}) for c in model["columns"]))
    if arrays["coef"].shape != (len(model["targets"]), encoder.width) or arrays["spread"].shape != (
        encoder.width,
    ):
        raise ValueError("its coefficients do not match its columns")
    responses = []
    for j, target in enumerate(model["targets"]):
        choice, figures = Choice(**target["choice"]), target["quality"]
        figures |= {name: float(value) for name, value in figures.items() if isinstance(value, str)}
        quality = Quality(**figures | {"condition": tuple(map(float, figures["condition"]))})
        response = Response(
            target["name"],
            choice._replace(alpha=float(choice.alpha)),
            arrays["coef"][j],
            float(arrays["intercept"][j]),
            quality,
            None,
        )
        responses.append(response)
    if covariance := model["covariance"]:
        spectrum = _spectrum(covariance, arrays, responses[0].quality)
        responses = [
            replace(
                response,
                spectrum=spectrum.targets(slice(j, j + 1)),
                is_truncated=covariance["truncated"],
            )
            for j, response in enumerate(responses)
        ]
    settings = {name: model[name] for name in _SETTINGS}
    settings["missing"] = tuple(model["missing"])
    return Fit(responses, encoder, arrays["spread"], **settings, files=[file])


def _spectrum(covariance: dict[str, Any], arrays: dict[str, Array], quality: Quality) -> Spectrum:
    (x_origin, x_offset), (y_origin, y_offset) = arrays["x_centre"], arrays["y_centre"]
    centre, reduction = Centre(x_origin, x_offset, y_origin, y_offset, covariance["weight"]), None
    if "free" in arrays:
        reduction = Reduction(
            arrays["free"], arrays["free_z"], arrays["overlap"], covariance["penalised"], None, None
        )
    d, z, rss, V, scale = (arrays[name] for name in ("d", "z", "rss", "V", "scale"))
    spectrum = Spectrum(
        d,
        z,
        rss,
        V,
        None,
        centre,
        scale,
        covariance["observations"],
        quality.free,
        "saved",
        0.0,
        reduction,
    )
    if spectrum.whitened.shape[0] != arrays["coef"].shape[1]:
        raise ValueError("its covariance does not match its columns")
    return spectrum
