"""Pictures of a path or a fit. Each takes one, and an optional `ax`, and returns the axes."""

from ridgekit.analysis.presenting.effect_plots import effect, importance, observed, profile
from ridgekit.analysis.presenting.plots import (
    bias_variance,
    coefficients,
    geometry,
    residuals,
    selection,
    shrinkage,
    trace,
)

__all__ = [
    "bias_variance",
    "coefficients",
    "effect",
    "geometry",
    "importance",
    "observed",
    "profile",
    "residuals",
    "selection",
    "shrinkage",
    "trace",
]
