"""The graph Fourier transform, made invariant to node order and to the signs of the eigenvectors."""

from dataclasses import dataclass

import numpy as np

from features.graph.columns import SPECTRUM_SUMMARY_NAMES
from features.measures.statistics import summarize_distribution

_EIGENVALUE_TOLERANCE = 1e-8
"""Eigenvalues this close, relative to the largest, belong to one eigenspace."""


@dataclass(frozen=True)
class Spectrum:
    """The graph Fourier transform of one signal. Both arrays have shape (node_count,)."""

    eigenvalues: np.ndarray
    """Of the Laplacian, in ascending order."""
    magnitudes: np.ndarray
    """|U^T f|. The basis of an eigenspace is arbitrary, so its vectors get equal parts of its energy."""

    def to_vector(self) -> np.ndarray:
        """Return the magnitudes and then their summary, in column order."""
        squares = self.magnitudes**2
        energy = squares.sum()
        _, _, entropy = summarize_distribution(squares / energy)
        summary = {
            "energy": energy,
            "power": energy / len(squares),
            "entropy": entropy,
            "amplitude": self.magnitudes.max(),
        }
        return np.concatenate([self.magnitudes, [summary[name] for name in SPECTRUM_SUMMARY_NAMES]])


def compute_spectra(weights: np.ndarray, signals: dict[str, np.ndarray]) -> dict[str, Spectrum]:
    """Transform several signals with one eigendecomposition of the Laplacian.

    Parameters
    ----------
    weights : ndarray of shape (node_count, node_count)
    signals : dict of str to ndarray of shape (node_count,)

    Returns
    -------
    dict of str to Spectrum
        With the keys of `signals`.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(np.diag(weights.sum(1)) - weights)
    eigenspaces = np.zeros(len(weights), int)
    eigenspaces[1:] = (eigenvalues[1:] - eigenvalues[:-1] > _EIGENVALUE_TOLERANCE * eigenvalues[-1]).cumsum()
    multiplicities = np.bincount(eigenspaces)
    spectra = {}
    for name, signal in signals.items():
        energies = np.bincount(eigenspaces, (signal @ eigenvectors) ** 2)
        spectra[name] = Spectrum(eigenvalues, np.sqrt(energies / multiplicities)[eigenspaces])
    return spectra
