"""Calls SciPy and scikit-learn on device arrays and on NumPy's, with array API dispatch on.

It is a program, since SciPy reads `SCIPY_ARRAY_API` as it is imported. It takes a device's name.
"""

import sys

import numpy as np
import sklearn
from scipy import integrate, special, stats
from scipy.cluster import vq
from sklearn import metrics, preprocessing
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.metrics import pairwise
from sklearn.model_selection import train_test_split

import gpukern as gk


def results(X, P, y, labels, guesses):
    yield stats.describe(X)[2:]
    yield stats.zscore(X)
    yield stats.moment(X, order=3, axis=1)
    yield stats.gmean(P), stats.hmean(P), stats.variation(P), stats.sem(X)
    yield stats.entropy(P, P[::-1])
    yield stats.ttest_ind(X, P)[:2]
    yield stats.pearsonr(y, X[:, 0])[:2]
    yield stats.trim_mean(X, 0.2), stats.tmean(X, (-1, 1))
    yield stats.circmean(X), stats.rankdata(labels)
    yield stats.quantile(y, 0.3)
    yield special.logsumexp(X, axis=1), special.softmax(X, axis=0), special.log_softmax(y)
    yield special.expit(X), special.xlogy(P, P)
    yield integrate.trapezoid(X, axis=0), integrate.simpson(y), integrate.cumulative_trapezoid(y)
    yield vq.whiten(X), vq.vq(X, X[:3])[1]
    yield preprocessing.StandardScaler().fit_transform(X)
    yield preprocessing.MinMaxScaler().fit_transform(X)
    yield preprocessing.normalize(X), preprocessing.binarize(X)
    yield preprocessing.LabelEncoder().fit_transform(labels * 3)
    yield preprocessing.PolynomialFeatures().fit_transform(X)
    yield metrics.r2_score(y, X[:, 0]), metrics.mean_squared_error(X, P)
    yield metrics.accuracy_score(labels, guesses), metrics.confusion_matrix(labels, guesses)
    yield metrics.f1_score(labels, guesses, average="macro")
    yield pairwise.rbf_kernel(X), pairwise.cosine_similarity(X, P), pairwise.polynomial_kernel(X)
    yield pairwise.euclidean_distances(X, P)
    yield train_test_split(X, y, random_state=0)
    yield Ridge(solver="svd").fit(X, y).predict(P)
    yield [PCA(2, svd_solver=solver).fit_transform(X) for solver in ("full", "covariance_eigh")]
    yield LinearDiscriminantAnalysis().fit(X, labels).predict_proba(P)


def inputs():
    random = np.random.default_rng(3)
    X, P = random.standard_normal((12, 3)), random.random((12, 3))
    return X, P, X @ [1, 2, 3] + P[:, 0], np.arange(12) % 3, random.integers(0, 3, 12)


def compare(found, expected):
    """A client gives one number as a 0-d array, or as Python's, or as the element of a vector."""
    if isinstance(expected, tuple | list):
        for one, other in zip(found, expected, strict=True):
            compare(one, other)
    elif np.ndim(expected):
        assert type(found) is gk.DeviceArray
        np.testing.assert_allclose(found.numpy(), expected, rtol=1e-9, atol=1e-12)
    else:
        np.testing.assert_allclose(float(found), expected, rtol=1e-9)


if __name__ == "__main__":
    sklearn.set_config(array_api_dispatch=True)
    gk.use(sys.argv[1])
    pairs = zip(results(*map(gk.to_device, inputs())), results(*inputs()), strict=True)
    for count, pair in enumerate(pairs, 1):
        compare(*pair)
        print(count, "agree")
