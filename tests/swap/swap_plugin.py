"""A pytest plugin that runs scikit-learn's installed ridge tests against ridgekit's classes.

Tests that reach scikit-learn's private names are deselected. `make test` runs it.
"""

import ast
import re
from functools import cache
from pathlib import Path

import pytest
from sklearn import kernel_ridge, linear_model

import ridgekit as rk

# Each deliberate difference: the tests that it breaks, and how. docs/migration.md has the reasons.
DIFFERENCES = {
    "solver_ names the route really taken": {"test_ridge_regression": "cholesky' == '"},
    "every solver name gives the exact answer, with nothing to warn of or to count": {
        "test_ridge_regression_convergence_fail": "DID NOT WARN",
        "test_lbfgs_solver_error": "DID NOT WARN",
        "test_ridge_fit_intercept_sparse_sag": "DID NOT WARN",
        "test_regularization_limits_ridge_gcv": "DID NOT WARN",
        "test_n_iter": "Arrays are not equal",
    },
    "every solver name takes sparse data, an intercept and positive=True": {
        "test_ridge_fit_intercept_sparse_error": "DID NOT RAISE",
        "test_ridge_regression_check_arguments_validity": "DID NOT RAISE",
        "test_ridge_positive_error_test": "DID NOT RAISE",
    },
    "cv combines with alpha_per_target and store_cv_results": {
        "test_ridge_cv_individual_penalties": "DID NOT RAISE",
        "test_ridgecv_store_cv_results": "DID NOT RAISE|takes 2 positional arguments",
    },
    "alpha = 0 is allowed": {
        "test_ridgecv_alphas_zero": "DID NOT RAISE",
        "test_ridgecv_alphas_validation": "must be >= 0.0",
    },
    "with no grid, noiseless data gets alpha = 0, and both errors are rounding": {
        "test_ridge_cv_multioutput_sample_weight": r"violations: [\d.]+e-2\d"
    },
    "folds of one row are pooled, not scored NaN": {"test_ridgecv_sample_weight": "10.0 == 0.1"},
}


def pytest_configure():
    for name in ("Ridge", "RidgeCV", "RidgeClassifier", "RidgeClassifierCV", "ridge_regression"):
        setattr(linear_model, name, getattr(rk, name))
    kernel_ridge.KernelRidge = rk.KernelRidge


@cache
def private_functions(path):
    """Name the functions of a test file that use a private name, or call one that does."""
    body = ast.parse(Path(path).read_text()).body
    imports = [node for node in body if str(getattr(node, "module", "")).endswith("._ridge")]
    private = {alias.name for node in imports for alias in node.names}
    for function in 2 * [node for node in body if isinstance(node, ast.FunctionDef)]:
        for node in (node for statement in function.body for node in ast.walk(statement)):
            attribute = getattr(node, "attr", "")
            if getattr(node, "id", None) in private or attribute[:1] == "_" != attribute[1:2]:
                private.add(function.name)
    return private


def pytest_collection_modifyitems(items):
    def is_public(item):
        values = item.callspec.params.values() if hasattr(item, "callspec") else ()
        names = {item.originalname, *(getattr(value, "__name__", None) for value in values)}
        return not names & private_functions(item.path)

    items[:] = filter(is_public, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except (Exception, pytest.fail.Exception) as error:
        for reason, tests in DIFFERENCES.items():
            if re.search(tests.get(item.originalname, "(?!)"), str(error)):
                pytest.xfail(reason)
        raise
