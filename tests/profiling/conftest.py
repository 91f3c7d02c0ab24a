"""The shipped models and GPUs, as conf/ composes them."""

from pathlib import Path

import msgspec
import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from cascade.config.schema import HardwareConfig, ModelConfig

CONF = Path(__file__).parents[2] / "conf"


def compose_group(group, schema):
    names = [file.stem for file in (CONF / group).glob("*.yaml") if file.stem != "base"]
    with initialize_config_dir(str(CONF), version_base=None):
        configs = {name: compose(f"{group}/{name}")[group] for name in names}
    return {name: msgspec.convert(OmegaConf.to_container(each), schema) for name, each in configs.items()}


@pytest.fixture(scope="session")
def models():
    return compose_group("model", ModelConfig)


@pytest.fixture(scope="session")
def gpus():
    return compose_group("hardware", HardwareConfig)
