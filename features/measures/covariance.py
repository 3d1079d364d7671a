"""Features of the covariance of L*, a* and b*. One pigment at varying density keeps them near a line."""

import numpy as np

_FIRST_OF_PAIR = [0, 0, 1]
_SECOND_OF_PAIR = [1, 2, 2]


def compute_covariance_features(covariance: np.ndarray, variance_floor: float) -> np.ndarray:
    """Summarize covariance matrices of (L*, a*, b*).

    Parameters
    ----------
    covariance : ndarray of shape (..., 3, 3)
    variance_floor : float
        Added to each variance before its logarithm is taken.

    Returns
    -------
    ndarray of shape (..., 10)
        In the order of `COVARIANCE_NAMES`: three correlations, the regression slopes of a* and b* on L*, the
        log SD of the two residuals, and the log SD along the principal axes in descending order.
    """
    variances = covariance.diagonal(axis1=-2, axis2=-1)
    variance_products = variances[..., _FIRST_OF_PAIR] * variances[..., _SECOND_OF_PAIR]
    correlations = covariance[..., _FIRST_OF_PAIR, _SECOND_OF_PAIR] / np.sqrt(variance_products)
    lightness_variance = variances[..., :1]
    chroma_variances = variances[..., 1:]
    lightness_chroma_covariances = covariance[..., 0, 1:]
    slopes = lightness_chroma_covariances / lightness_variance
    residual_variances = chroma_variances - slopes * lightness_chroma_covariances
    principal_variances = np.linalg.eigvalsh(covariance)[..., ::-1]
    log_sds = np.log(np.concatenate([residual_variances, principal_variances], -1) + variance_floor) / 2
    return np.concatenate([correlations, slopes, log_sds], -1)
