"""Made-up outcomes, for tests that are worked out by hand."""

from pathlib import Path

import msgspec

from analysis.studies.laar.fleet import Fleet, Model
from cascade.router.fitted import Fitted, ModelFit
from cascade.sim.step_time import StepTime
from profiling.accuracy.lookups import Query, Workload
from profiling.accuracy.outcomes import Manifest, Measurement, Outcome
from support.cases import make_config, make_system

WORKLOAD = Workload(
    tokenizer="tokenizer.json",
    languages=["en", "ja", "zh"],
    lengths_tokens=[300, 900],
    queries=3,
    timed_queries=1,
    max_output_tokens=40,
    seed=0,
)


def query(number):
    return Query(0, "evaluation", "en", 300, number, False, 2)


def measurement(model, queries, is_correct, latency_s=1.0):
    """Every prompt has four blocks and a token, and every answer three tokens."""
    outcomes = {
        each: Outcome(*msgspec.structs.astuple(each), 65, 3, latency_s / 2, latency_s, is_correct(each), "")
        for each in queries
    }
    return Measurement(Path(model), Manifest(model=model, date="", workload=WORKLOAD), outcomes)


def fleet(fast_solves, slow_solves, fast_logit=0.0):
    """On `fast` a token takes 1 ms: a cold attempt 67 ms, and a repeat 3. `slow` takes three times as long."""
    models, config, queries = [], make_config(), [query(number) for number in range(8)]
    for name, ms, solves in (("fast", 1, fast_solves), ("slow", 3, slow_solves)):
        system = make_system(config, step_time=StepTime(source="", knots_tokens=(0, 1), base_ms=(0.0, ms)))
        estimator = system.estimator._replace(coefficients=(0.0, 0.0, ms / 1e3, 0.0, 0.0, 0.0))
        answers = measurement(name, queries, lambda each, solves=solves: each.number in solves)
        models.append(Model(name, answers, config, system._replace(estimator=estimator), 2 * ms / 1e3))
    fits = {
        "fast": ModelFit(s_per_token=0.001, intercept=fast_logit, language={}, bucket=[0]),
        "slow": ModelFit(s_per_token=0.003, intercept=0, language={}, bucket=[0]),
    }
    return Fleet(models, Fitted(source="made up", bucket_chars=[300], bucket_tokens=[65], models=fits))
