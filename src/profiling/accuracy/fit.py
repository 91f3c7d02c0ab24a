"""Fits each model's chance of success, LAAR's Q(m, x), and its time a token, c(m), on the fit split alone."""

from collections.abc import Mapping

import numpy as np
from sklearn.linear_model import LogisticRegression

from cascade.errors import InputError
from cascade.router.features import LANGUAGES, bucket_of, language_of
from cascade.router.fitted import Fitted, ModelFit
from profiling.accuracy.outcomes import Measurement, Outcome


def fit_laar(measurements: Mapping[str, Measurement]) -> Fitted:
    first = next(iter(measurements.values()))
    queries = first.of("fit")
    if not any(query.timed for query in queries):
        raise InputError(f"the models in {first.folder.parent} share no timed query of the fit split")
    by_length: dict[int, list[int]] = {}
    for query in sorted(queries, key=lambda query: query.length_tokens):
        by_length.setdefault(query.length_tokens, []).append(len(query.prompt()))
    bucket_chars = [round(float(np.mean(chars))) for chars in by_length.values()]
    if bucket_chars != sorted(set(bucket_chars)):
        raise InputError(f"the lengths {list(by_length)} are too close for their prompts to be told apart")
    return Fitted(
        source="Key lookups " + " and ".join(dict.fromkeys(each.source() for each in measurements.values())),
        bucket_chars=bucket_chars,
        bucket_tokens=list(by_length),
        models={model: _fit_model(each.of("fit"), bucket_chars) for model, each in measurements.items()},
    )


def _fit_model(outcomes: list[Outcome], bucket_chars: list[int]) -> ModelFit:
    """Fit one model, on the language and the length bucket that the router would read from each prompt."""
    # Two more rows with no features, half a success and half a failure, let a model that is always right
    # or always wrong be fitted, and keep its Q off 0 and 1.
    features = np.zeros((len(outcomes) + 2, len(LANGUAGES) + len(bucket_chars)))
    for row, prompt in enumerate(outcome.prompt() for outcome in outcomes):
        features[row, LANGUAGES.index(language_of(prompt))] = 1
        features[row, len(LANGUAGES) + bucket_of(len(prompt), bucket_chars)] = 1
    correct = [*(outcome.correct for outcome in outcomes), True, False]
    model = LogisticRegression(tol=1e-8).fit(features, correct, [1.0] * len(outcomes) + [0.5, 0.5])
    # Rounded, so that the last bits of a linear algebra library cannot change a decision.
    intercept, *weights = np.round([*model.intercept_, *model.coef_[0]], 4).tolist()
    timed = [outcome for outcome in outcomes if outcome.timed]
    s_per_token = sum(each.latency_s for each in timed) / sum(each.length_tokens for each in timed)
    return ModelFit(
        s_per_token=float(f"{s_per_token:.6g}"),
        intercept=intercept,
        language=dict(zip(LANGUAGES, weights, strict=False)),
        bucket=weights[len(LANGUAGES) :],
    )
