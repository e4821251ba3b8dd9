"""The group classifier: cross-validated multinomial ridge regression from features to groups."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

_FOLD_COUNT = 5
_MAX_TRAINING_USERS = 1 << 15
# L2 penalties on the mean log loss, tried in this order until the held-out loss rises.
_L2_PENALTIES = (3.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 1e-4, 1e-5)
_MAX_ITERATIONS = 30


@dataclass(frozen=True)
class GroupClassifier:
    """The model p(group | features) = softmax(features @ weight + bias).

    Attributes:
        weight: Shape (feature_count, group_count).
        bias: Shape (group_count,).
        chances: The predicted probabilities of all users. Those of training users are out-of-fold,
            so users of known and unknown group are predicted equally well.
            Shape (user_count, group_count).
    """

    weight: np.ndarray
    bias: np.ndarray
    chances: np.ndarray


def fit_group_classifier(
    features: np.ndarray,
    codes: np.ndarray,
    group_count: int,
    user_weights: np.ndarray | None = None,
) -> GroupClassifier:
    """Fit the classifier on the users whose group is known.

    Args:
        features: Shape (user_count, feature_count).
        codes: Each user's group, or -1 if it is unknown. Shape (user_count,).
        group_count: The number of groups.
        user_weights: Sampling weights, or None for equal ones. Shape (user_count,).
    """
    known = np.flatnonzero(codes >= 0)
    known = known[:: 1 + len(known) // _MAX_TRAINING_USERS]
    # Sorted by group, so that round-robin assignment stratifies the folds.
    known = known[codes[known].argsort(kind="stable")]
    weight, bias = np.zeros((features.shape[1], group_count)), np.zeros(group_count)
    held_out_logits = np.zeros((0, group_count))
    if len(known):
        training = features[known].astype(float)
        mean, scale = training.mean(0), training.std(0)
        # A column that varies only by float32 rounding carries no information.
        scale = np.where(scale > 1e-6 * np.abs(mean), scale, np.inf)
        sample_weights = np.ones(len(known)) if user_weights is None else user_weights[known]
        weights, biases, held_out_logits = _cross_validate(
            (training - mean) / scale, codes[known], group_count, sample_weights
        )
        weight = weights.mean(0) / scale[:, None]
        bias = biases.mean(0) - mean @ weight
    logits = features @ weight + bias
    logits[known] = held_out_logits
    arrays = weight, bias, softmax(logits, axis=1)
    return GroupClassifier(*(array.astype(np.float32) for array in arrays))


def compute_explained_variance(
    probabilities: np.ndarray, user_weights: np.ndarray | None = None
) -> float:
    """Return the share of the variance of group membership that is explained, in its best contrast.

    Args:
        probabilities: Shape (user_count, group_count). If they are all 0 or 1, the share is 1.
        user_weights: Sampling weights, or None for equal ones. Shape (user_count,).
    """
    shares = np.average(probabilities, axis=0, weights=user_weights)
    scaled = probabilities / np.sqrt(shares.clip(1e-12))
    covariance = np.atleast_2d(np.cov(scaled.T, ddof=0, aweights=user_weights))
    return float(np.linalg.eigvalsh(covariance)[-1].clip(1e-4, 1))


def _cross_validate(
    features: np.ndarray, codes: np.ndarray, group_count: int, sample_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each fold's weights and biases, and each user's held-out logits, at the best penalty.

    `features` are standardized. All folds are optimized together, in one L-BFGS run per penalty.
    """
    (user_count, width), users = features.shape, np.arange(len(features))
    folds, sample_weights = users % _FOLD_COUNT, sample_weights / sample_weights.mean()
    variances, axes = np.linalg.eigh(features.T @ features / user_count)
    is_training = folds != np.arange(_FOLD_COUNT)[:, None]
    loss_weights = (is_training * sample_weights / user_count).astype(np.float32)
    # Adding half a user to each group keeps the loss finite if a fold lacks a group.
    log_prior = np.log(np.bincount(codes, sample_weights, group_count) + 0.5)
    # The last feature is the bias. Rotating to principal axes and scaling by the curvature
    # preconditions L-BFGS.
    design = np.vstack([(features @ axes).T, np.ones(user_count)]).astype(np.float32)
    curvature = np.append(variances.clip(0), 1) / group_count

    offsets = np.column_stack([np.zeros((group_count, width)), log_prior])

    def compute_logits(weights: np.ndarray) -> np.ndarray:
        products = (weights + offsets).reshape(-1, width + 1).astype(np.float32) @ design
        return products.reshape(_FOLD_COUNT, group_count, user_count)

    def compute_loss(
        parameters: np.ndarray, penalties: np.ndarray, scales: np.ndarray
    ) -> tuple[float, np.ndarray]:
        weights = parameters.reshape(_FOLD_COUNT, group_count, width + 1) * scales
        # With many groups this array is large, so it becomes the errors in place.
        values = compute_logits(weights)
        values -= values.max(axis=1, keepdims=True)
        true_logits = values[:, codes, users]
        totals = np.exp(values, out=values).sum(axis=1)
        values *= (loss_weights / totals)[:, None]
        values[:, codes, users] -= loss_weights
        log_loss = ((np.log(totals) - true_logits) * loss_weights).sum(dtype=float)
        gradient = (values @ design.T + penalties * weights) * scales
        return log_loss + (penalties * weights**2).sum() / 2, gradient.ravel()

    fitted = np.zeros((_FOLD_COUNT, group_count, width + 1))
    best_loss, best = np.inf, (fitted, np.tile(log_prior, (user_count, 1)))
    options = {"maxiter": _MAX_ITERATIONS, "ftol": 3e-6}
    for penalty in _L2_PENALTIES:
        penalties = np.append(np.full(width, penalty), 1 / user_count)
        scales = (curvature + penalties) ** -0.5
        initial, arguments = (fitted / scales).ravel(), (penalties, scales)
        result = minimize(compute_loss, initial, arguments, "L-BFGS-B", jac=True, options=options)
        fitted = result.x.reshape(fitted.shape) * scales
        logits = compute_logits(fitted)[folds, :, users]
        held_out_loss = -log_softmax(logits, axis=1)[users, codes] @ sample_weights
        if held_out_loss >= best_loss:
            break
        best_loss, best = held_out_loss, (fitted, logits)
    fitted, logits = best
    return axes @ fitted[..., :-1].transpose(0, 2, 1), fitted[..., -1] + log_prior, logits
