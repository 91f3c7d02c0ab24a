"""Composition by Hydra, which is the authority on conf/ and on the grammar of overrides."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import hydra
import msgspec
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from cascade.config.schema import PolicyConfig
from cascade.errors import InputError

Values = dict[str, Any]


def compose_by_hydra(conf: Path, primary: str, overrides: Sequence[str]) -> tuple[Values, Values]:
    """Return the values with their interpolations resolved, and the same values with them as written.

    Raises InputError, with Hydra's reason, for overrides that cannot be applied.
    """
    ConfigStore.instance().store("policy", _policy_defaults(), group="cascade_schema")
    outer = GlobalHydra.instance().hydra  # the caller may be a Hydra application itself
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(conf), version_base="1.3"):
            config = hydra.compose(primary, list(overrides))
            resolved, written = OmegaConf.to_container(config, resolve=True), OmegaConf.to_container(config)
            return cast(Values, resolved), cast(Values, written)
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(str(error).partition("\n")[0]) from error
    finally:
        GlobalHydra.instance().hydra = outer


def _policy_defaults() -> Values:
    """What conf/policy/base.yaml starts from. The checksum is computed, and so is no key."""
    defaults = msgspec.structs.asdict(PolicyConfig(name="???"))
    return {key: value for key, value in defaults.items() if key != "checksum"}
