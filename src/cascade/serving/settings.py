"""scheduler.json: all that the plug-in knows of the policy, the classes and the hardware."""

import os
from pathlib import Path
from typing import Annotated

from msgspec import Meta
from msgspec.structs import asdict

from cascade.config.links import Link
from cascade.config.schema import Count, NonNegative, PolicyConfig, Positive, Section, Seed
from cascade.errors import InputError
from cascade.files import FORMAT_VERSION, read_json
from cascade.policy.budget import Estimator
from cascade.policy.step_model import SIZES, StepModel, from_estimator
from cascade.policy.switches import policy_estimator

FILE_NAME = "scheduler.json"
PATH_VARIABLE = "CASCADE_SCHEDULER_JSON"  # unlike --additional-config, it is no part of vLLM's compile key
STRICT_KEY = "cascade_strict"  # in --additional-config

Size = Annotated[int, Meta(ge=0, le=10**15)]


class ClassSlo(Section, frozen=True):
    ttft_s: Positive
    tpot_s: Positive


class EstimatorSettings(Section, frozen=True):
    """The fitted TTFT estimator as it is stored, with the fields of `policy.budget.Estimator`."""

    coefficients: tuple[NonNegative, NonNegative, NonNegative, NonNegative, NonNegative, NonNegative]
    token_budget: Count
    max_decodes: Size
    max_context_tokens: Size
    guardband: Positive


class StepModelSettings(Section, frozen=True):
    """The step times as they are stored, with the fields of `policy.step_model.StepModel`."""

    base_s: Annotated[tuple[Positive, ...], Meta(min_length=len(SIZES), max_length=len(SIZES))]
    mixed_s: NonNegative
    pair_s: NonNegative
    kv_token_s: NonNegative
    decode_s: NonNegative


class ServerSettings(Section, frozen=True):
    """The server that was simulated, under the names of the config's keys. Its token budget is the estimator's."""

    tensor_parallel: Count
    max_seqs: Count
    weight_dtype: str
    kv_cache_dtype: str


class PluginSettings(Section, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    policy: PolicyConfig
    classes: dict[str, ClassSlo]
    default_class: str
    estimator: EstimatorSettings
    kv_bytes_per_token: Count
    dram: Link  # to HBM
    nvme: Link  # to DRAM
    # Earlier releases did not write these.
    server: ServerSettings | None = None
    step_model: StepModelSettings | None = None
    seed: Seed = 0  # for a policy file that draws

    def __post_init__(self) -> None:
        if self.default_class not in self.classes:
            raise ValueError(f"default_class {self.default_class!r} is not among the classes")
        if self.policy.pace_by_slack and not self.policy_step_model().base_s[0]:
            raise ValueError(
                "policy.pace_by_slack needs a step_model, or an estimator in which steps take time"
            )

    def policy_step_model(self) -> StepModel:
        return (
            StepModel(**asdict(self.step_model))
            if self.step_model
            else from_estimator(self.policy_estimator())
        )

    def policy_estimator(self) -> Estimator:
        fitted = Estimator(**asdict(self.estimator))
        return policy_estimator(fitted, self.policy.guardband, self.policy.max_token_budget)


def load_settings(additional_config: object) -> PluginSettings:
    """Read the file that vLLM's --additional-config names, or else the environment."""
    given = additional_config if isinstance(additional_config, dict) else {}
    path = given.get("cascade", os.environ.get(PATH_VARIABLE))
    if not isinstance(path, str):
        raise InputError(
            f"""Cascade needs --additional-config '{{"cascade": "FOLDER/{FILE_NAME}"}}'. """
            "`cascade simulate out=FOLDER` writes that file"
        )
    return read_json(Path(path), PluginSettings)
