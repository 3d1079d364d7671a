"""The `stack` model: kernel ridge regression on weighted feature families, built to hold at other clinics.

Out-of-fold scores of one member for each family give the family weights, which keep many weak columns from
dominating a few strong ones. By default the score comes from the joint member on all weighted families alone,
because changes of acquisition cancel between families there.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve, cholesky, solve_triangular
from scipy.linalg.lapack import strtri
from scipy.optimize import nnls

from jobs.learning.estimators.classifiers import TrainingData, compute_default_gamma
from jobs.learning.estimators.stability import build_stabilizer, load_stability_table
from jobs.learning.scorers import (
    Chain,
    Columns,
    Kernel,
    Linear,
    Margin,
    Scorer,
    Stretch,
    WeightedSum,
    apply_in_chunks,
)
from jobs.learning.splits import assign_folds, sample_groups

DEFAULT_LANDMARK_COUNT = 2200
EXACT_ROWS_PER_LANDMARK = 3
"""Up to this many rows for each landmark, the exact solution is about as fast as the approximation."""
_INNER_FOLD_COUNT = 5
_MAX_FAMILY_WEIGHT_ROWS = 1500
_MIN_SUBCLASS_SIZE = 20
_MARGIN_SHARPNESS = 3.0
_ROW_CHUNK_SIZE = 4096
_KERNEL_JITTER = 1e-2
_UNIFORM_PRIOR_STRENGTH = 20.0
"""Ridge penalty that shrinks the family weights towards equal values, in units of training rows."""


@dataclass(frozen=True)
class _RidgeProblem:
    """The data and hyperparameters that all members share."""

    x: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    kernel_name: str
    gamma_factor: float
    alpha: float

    def make_kernel(self, basis: np.ndarray) -> Kernel:
        return Kernel(basis, self.kernel_name, self.gamma_factor * compute_default_gamma(basis))


@dataclass(frozen=True)
class _FittedMember:
    scorer: Scorer
    out_of_fold_scores: np.ndarray


def fit_stack(
    data: TrainingData,
    kernel: str = "laplace",
    gamma_factor: float = 0.1,
    alpha: float = 0.08,
    joint: float = 1.0,
    landmarks: int = DEFAULT_LANDMARK_COUNT,
    robustness: float = 0.3,
    by_diagnosis: bool = True,
) -> Scorer:
    """Fit the stack.

    Parameters
    ----------
    data : TrainingData
        Scaled training rows.
    kernel : {"laplace", "rbf"}
        Kernel of every member.
    gamma_factor : float
        Kernel coefficient, as a multiple of 1 / total variance of the member's columns.
    alpha : float
        Ridge penalty.
    joint : float
        Weight of the joint member in the final score, from 0 to 1.
    landmarks : int
        Number of rows in the basis of the Nystroem approximation, which large training sets use.
    robustness : float
        How strongly movements caused by image acquisition are suppressed. 0 turns that off.
    by_diagnosis : bool
        Whether a binary task is fitted with one output for each diagnosis, where `data` has diagnoses.

    Returns
    -------
    Scorer
        Its scores have the shape of `data.signs`.
    """
    if kernel not in ("laplace", "rbf"):
        raise ValueError(f'expected "laplace" or "rbf", got {kernel=}')
    if min(gamma_factor, alpha, landmarks) <= 0:
        raise ValueError(f"expected positive values, got {gamma_factor=}, {alpha=} and {landmarks=}")
    if not 0 <= joint <= 1:
        raise ValueError(f"expected a value from 0 to 1, got {joint=}")
    if robustness < 0:
        raise ValueError(f"expected a value of at least 0, got {robustness=}")
    stabilizer: Scorer = Chain(())
    if data.stability_indices is not None and data.scaling_factors is not None:
        table = load_stability_table()
        stabilizer = build_stabilizer(table, data.stability_indices, data.scaling_factors, robustness)
    signs, output_steps = _encode_outputs(data if by_diagnosis else replace(data, diagnoses=None))
    weights = data.weights / data.weights.mean()
    intercept = np.average(signs, axis=0, weights=weights)
    targets = (signs - intercept).astype(np.float32)
    problem = _RidgeProblem(
        apply_in_chunks(stabilizer, data.x), targets, weights, kernel, gamma_factor, alpha
    )

    transforms, member_weights = _select_members(problem, data, joint)
    if len(data.y) <= EXACT_ROWS_PER_LANDMARK * landmarks:
        members = [_fit_exact_member(problem, transform).scorer for transform in transforms]
    else:
        landmark_rows = np.random.default_rng(data.seed).permutation(len(data.y))[:landmarks]
        members = [_fit_nystroem_member(problem, transform, landmark_rows) for transform in transforms]
    return Chain((stabilizer, WeightedSum(tuple(members), member_weights, intercept), *output_steps))


def assign_subclasses(y: np.ndarray, diagnoses: np.ndarray) -> np.ndarray:
    """Split each class by diagnosis, and return consecutive subclass indices.

    An unknown diagnosis (-1) or a rare one joins the most common known diagnosis of its class.
    """
    subclasses = np.empty(len(y), int)
    subclass_count = 0
    for label in np.unique(y):
        class_diagnoses = diagnoses[y == label]
        sizes = np.bincount(class_diagnoses[class_diagnoses >= 0], minlength=1)
        is_common = np.isin(class_diagnoses, np.flatnonzero(sizes >= _MIN_SUBCLASS_SIZE))
        _, indices = np.unique(np.where(is_common, class_diagnoses, sizes.argmax()), return_inverse=True)
        subclasses[y == label] = subclass_count + indices
        subclass_count += indices.max() + 1
    return subclasses


def _encode_outputs(data: TrainingData) -> tuple[np.ndarray, tuple[Scorer, ...]]:
    """Return the regression targets as -1 and 1, and the steps from their estimates to the scores.

    One output for a mixture of diagnoses would learn that mixture, which differs between clinics.
    """
    if data.class_count > 2 or data.diagnoses is None:
        return data.signs, ()
    subclasses = assign_subclasses(data.y, data.diagnoses)
    indices, first_rows = np.unique(subclasses, return_index=True)
    if len(indices) == 2:
        return data.signs, ()
    return 2.0 * (subclasses[:, None] == indices) - 1, (Margin(data.y[first_rows] == 1, _MARGIN_SHARPNESS),)


def _select_members(
    problem: _RidgeProblem, data: TrainingData, joint: float
) -> tuple[list[Scorer], np.ndarray]:
    """Return the input transform and the weight of each member whose weight is not 0."""
    selectors = [
        Columns(np.flatnonzero(data.column_families == family)) for family in np.unique(data.column_families)
    ]
    if len(selectors) == 1:
        return [*selectors], np.ones(1)
    rows = sample_groups(data.y, data.groups, _MAX_FAMILY_WEIGHT_ROWS, data.seed)
    sample = _select_rows(problem, data.y, rows)
    fold_indices = assign_folds(data.y[rows], data.groups[rows], _INNER_FOLD_COUNT, data.seed)
    scores = [_fit_exact_member(sample, selector, fold_indices).out_of_fold_scores for selector in selectors]
    family_weights = fit_family_weights(np.stack(scores, axis=-1), sample.targets, sample.weights)

    column_factors = np.zeros(data.x.shape[1], np.float32)
    for selector, family_weight in zip(selectors, family_weights, strict=True):
        # Dividing by the family's variance would restore the weight that the stabilizer has removed.
        column_factors[selector.chosen] = np.sqrt(family_weight / np.sqrt(len(selector.chosen)))
    joint_transform = Chain(
        (Columns(np.flatnonzero(column_factors)), Stretch(column_factors[column_factors > 0]))
    )
    transforms: list[Scorer] = [*selectors, joint_transform]
    member_weights = np.append((1 - joint) * family_weights, joint)
    used_indices = np.flatnonzero(member_weights)
    return [transforms[index] for index in used_indices], member_weights[used_indices]


def _select_rows(problem: _RidgeProblem, y: np.ndarray, rows: np.ndarray) -> _RidgeProblem:
    """Restrict a problem to `rows`, in which each class keeps its fraction of the total weight."""
    class_totals = np.bincount(y, problem.weights)
    sampled_totals = np.bincount(y[rows], problem.weights[rows])
    weights = problem.weights[rows] * class_totals[y[rows]] / sampled_totals[y[rows]]
    return replace(
        problem, x=problem.x[rows], targets=problem.targets[rows], weights=weights / weights.mean()
    )


def _fit_exact_member(
    problem: _RidgeProblem, transform: Scorer, fold_indices: np.ndarray | None = None
) -> _FittedMember:
    """Fit kernel ridge regression on `transform(x)`. Without folds, the out-of-fold scores are 0."""
    basis = transform(problem.x)
    kernel = problem.make_kernel(basis)
    system = kernel.convert_gram(basis @ basis.T)
    system[np.diag_indices_from(system)] += problem.alpha / problem.weights
    # The matrix is symmetric, and its transpose is Fortran-ordered, which saves LAPACK a copy.
    factor = cholesky(system.T, lower=True, overwrite_a=True, check_finite=False)
    coefficients = cho_solve((factor, True), problem.targets, check_finite=False)

    out_of_fold_scores = np.zeros_like(problem.targets)
    if fold_indices is not None:
        # A fold's residuals without that fold follow from its diagonal block of the inverse, with no refit.
        inverse_factor = strtri(factor, lower=True, overwrite_c=True)[0].T
        for fold_index in np.unique(fold_indices):
            rows = np.flatnonzero(fold_indices == fold_index)
            fold_factor = inverse_factor[rows]
            residuals = np.linalg.solve(fold_factor @ fold_factor.T, coefficients[rows])
            out_of_fold_scores[rows] = problem.targets[rows] - residuals
    return _FittedMember(Chain((transform, kernel, Linear(coefficients, 0.0))), out_of_fold_scores)


def _fit_nystroem_member(problem: _RidgeProblem, transform: Scorer, landmark_rows: np.ndarray) -> Scorer:
    """Fit kernel ridge regression in the span of the landmarks, in linear time in the row count."""
    basis = transform(problem.x[landmark_rows])
    kernel = problem.make_kernel(basis)
    identity = np.eye(len(basis), dtype=np.float32)
    basis_factor = cholesky(
        kernel.convert_gram(basis @ basis.T) + _KERNEL_JITTER * identity, lower=True, check_finite=False
    )
    gram = problem.alpha * identity
    moment = np.zeros((len(basis), *problem.targets.shape[1:]), np.float32)
    for start in range(0, len(problem.x), _ROW_CHUNK_SIZE):
        rows = slice(start, start + _ROW_CHUNK_SIZE)
        root_weights = np.sqrt(problem.weights[rows], dtype=np.float32)
        kernel_rows = kernel.compute_matrix(transform(problem.x[rows]))
        embedded = solve_triangular(
            basis_factor, kernel_rows.T, lower=True, overwrite_b=True, check_finite=False
        )
        embedded *= root_weights
        gram += embedded @ embedded.T
        moment += embedded @ (problem.targets[rows].T * root_weights).T
    factor = cho_factor(gram.T, lower=True, overwrite_a=True, check_finite=False)
    solution = cho_solve(factor, moment, check_finite=False)
    coefficients = solve_triangular(basis_factor, solution, lower=True, trans="T")
    return Chain((transform, kernel, Linear(coefficients, 0.0)))


def fit_family_weights(scores: np.ndarray, targets: np.ndarray, sample_weights: np.ndarray) -> np.ndarray:
    """Fit non-negative weights that sum to 1 for out-of-fold `scores` of shape (*targets.shape, families)."""
    family_count = scores.shape[-1]
    root_weights = np.repeat(np.sqrt(sample_weights), targets.size // len(targets))
    # A near-interpolating member ignores the class weights, so its scores have an uninformative offset.
    centered_scores = (scores - np.average(scores, axis=0, weights=sample_weights)).reshape(-1, family_count)
    prior_scale = np.sqrt(_UNIFORM_PRIOR_STRENGTH)
    design = np.vstack([centered_scores * root_weights[:, None], prior_scale * np.eye(family_count)])
    response = np.append(targets.ravel() * root_weights, np.full(family_count, prior_scale / family_count))
    weights = nnls(design, response)[0]
    return weights / weights.sum() if weights.any() else np.full(family_count, 1 / family_count)
