"""Fitted classifiers as plain arrays.

With two classes a row has one score, which favors label 1 above 0. With more, it has one for each class.

The search evaluates these objects and a saved model holds them, so no model depends on scikit-learn's
internals. This module's path and its class names, fields and formulas are the saved format: add new
classes, and never change these.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol

import numpy as np

_ROW_CHUNK_SIZE = 2048
_DISTANCE_KERNELS = ("rbf", "laplace")
_PROBABILITY_OFFSET = 1e-3
"""Keeps the logarithm finite where a classifier, such as a tree, gives a probability of 0."""


class Scorer(Protocol):
    """Maps an array of shape (row_count, column_count) to a score, or to new columns, for each row."""

    def __call__(self, x: np.ndarray, /) -> np.ndarray: ...


def apply_in_chunks(function: Scorer, x: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """Return `function(x[rows])`, computed in chunks to bound memory. `rows` defaults to all rows."""
    rows = np.arange(len(x)) if rows is None else rows
    first_chunk = function(x[rows[:_ROW_CHUNK_SIZE]])
    result = np.empty((len(rows), *first_chunk.shape[1:]), first_chunk.dtype)
    result[:_ROW_CHUNK_SIZE] = first_chunk
    for start in range(_ROW_CHUNK_SIZE, len(rows), _ROW_CHUNK_SIZE):
        chunk = slice(start, start + _ROW_CHUNK_SIZE)
        result[chunk] = function(x[rows[chunk]])
    return result


def compute_squared_distances(x: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return squared Euclidean distances of shape (len(x), len(basis))."""
    distances = x @ basis.T
    distances *= -2
    distances += np.einsum("ij,ij->i", x, x)[:, None]
    distances += np.einsum("ij,ij->i", basis, basis)
    return np.maximum(distances, 0, out=distances)


@dataclass(frozen=True)
class Scaling:
    """Centers and scales each column, limits it to ±`bound` with tanh, and replaces NaN with 0."""

    centre: np.ndarray
    factor: np.ndarray
    bound: float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = self.bound * np.tanh((x - self.centre) * (self.factor / self.bound))
        scaled[np.isnan(scaled)] = 0
        return scaled


@dataclass(frozen=True)
class Columns:
    """Selects the columns whose indices are in `chosen`."""

    chosen: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x.take(self.chosen, axis=1)


@dataclass(frozen=True)
class Stretch:
    """Multiplies each column by its factor."""

    factors: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x * self.factors


@dataclass(frozen=True)
class Chain:
    """Applies `steps` in order."""

    steps: tuple[Scorer, ...]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        for step in self.steps:
            x = step(x)
        return x


@dataclass(frozen=True)
class Linear:
    """An affine map, followed by a ReLU if `rectify` is set."""

    weights: np.ndarray
    intercept: np.ndarray | float
    rectify: bool = False

    def __call__(self, x: np.ndarray) -> np.ndarray:
        result = x.astype(np.float64, copy=False) @ self.weights + self.intercept
        return np.maximum(result, 0) if self.rectify else result


@dataclass(frozen=True)
class Kernel:
    """The kernel matrix against `basis`. `kind` is rbf, poly or sigmoid, as in libsvm, or laplace."""

    basis: np.ndarray
    kind: str
    gamma: float
    degree: int = 3
    offset: float = 0.0

    def __call__(self, x: np.ndarray) -> np.ndarray:
        # In float32, BLAS rounding would make a row's score depend on the other rows of its batch.
        return self.compute_matrix(x.astype(np.float64))

    def compute_matrix(self, x: np.ndarray) -> np.ndarray:
        """Return the kernel matrix in the dtype of `x`."""
        basis = self.basis.astype(x.dtype, copy=False)
        if self.kind in _DISTANCE_KERNELS:
            return self._convert_distances(compute_squared_distances(x, basis))
        return self._convert_products(x @ basis.T)

    def convert_gram(self, gram: np.ndarray) -> np.ndarray:
        """Return the kernel matrix of `basis` against itself, given `basis @ basis.T`."""
        if self.kind not in _DISTANCE_KERNELS:
            return self._convert_products(gram)
        squared_norms = gram.diagonal().copy()
        distances = -2 * gram
        distances += squared_norms[:, None]
        distances += squared_norms
        return self._convert_distances(np.maximum(distances, 0, out=distances))

    def _convert_distances(self, squared_distances: np.ndarray) -> np.ndarray:
        exponents = np.multiply(squared_distances, self.gamma, out=squared_distances)
        if self.kind == "laplace":
            np.sqrt(exponents, out=exponents)
        return np.exp(np.negative(exponents, out=exponents), out=exponents)

    def _convert_products(self, products: np.ndarray) -> np.ndarray:
        products = self.gamma * products + self.offset
        if self.kind == "sigmoid":
            return np.tanh(products)
        # NumPy's power is 50 times slower for an exponent above 2.
        return reduce(np.multiply, [products] * self.degree)


@dataclass(frozen=True)
class Neighbours:
    """The weighted mean vote, from -1 to 1, of the `count` nearest rows of `basis`."""

    basis: np.ndarray
    votes: np.ndarray
    count: int

    def __call__(self, x: np.ndarray) -> np.ndarray:
        distances = compute_squared_distances(x.astype(np.float64), self.basis.astype(np.float64))
        votes = self.votes[np.argpartition(distances, self.count - 1)[:, : self.count]]
        return votes.sum(axis=1) / np.abs(votes).sum(axis=1)


@dataclass(frozen=True)
class Trees:
    """The sum of a row's leaf values over all trees. Trees share the node arrays; a leaf is its own child."""

    roots: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    children: np.ndarray
    value: np.ndarray
    depth: int
    intercept: np.ndarray | float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        nodes = np.tile(self.roots, (len(x), 1))
        for _ in range(self.depth):
            goes_right = np.take_along_axis(x, self.column[nodes], axis=1) > self.threshold[nodes]
            nodes = self.children[nodes, goes_right.view(np.uint8)]
        return self.value[nodes].sum(axis=1) + self.intercept


@dataclass(frozen=True)
class SideBySide:
    """Stacks the scores of `members` as columns."""

    members: tuple[Scorer, ...]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.column_stack([member(x) for member in self.members])


@dataclass(frozen=True)
class WeightedSum:
    """The weighted sum of the scores of `members`."""

    members: tuple[Scorer, ...]
    weights: np.ndarray
    intercept: np.ndarray | float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.stack([member(x) for member in self.members], axis=-1) @ self.weights + self.intercept


@dataclass(frozen=True)
class EstimatorScorer:
    """The decision function of a user's scikit-learn classifier, or else its log-probabilities."""

    estimator: Any

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if hasattr(self.estimator, "decision_function"):
            return self.estimator.decision_function(x).astype(np.float64)
        logits = np.log(self.estimator.predict_proba(x).astype(np.float64) + _PROBABILITY_OFFSET)
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits


@dataclass(frozen=True)
class ShrinkDirections:
    """Multiplies a row's component along each of the orthonormal `directions` by that direction's factor."""

    directions: np.ndarray
    factors: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        removed_components = (x.astype(np.float64) @ self.directions.T) * (1 - self.factors)
        return x - (removed_components @ self.directions).astype(x.dtype)


@dataclass(frozen=True)
class Margin:
    """Half the difference between the soft maximum of the positive columns and that of the other columns."""

    is_positive: np.ndarray
    sharpness: float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        positive_maximum = np.logaddexp.reduce(self.sharpness * x[:, self.is_positive], axis=1)
        negative_maximum = np.logaddexp.reduce(self.sharpness * x[:, ~self.is_positive], axis=1)
        return (positive_maximum - negative_maximum) / (2 * self.sharpness)
