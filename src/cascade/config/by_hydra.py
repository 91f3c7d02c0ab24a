"""Composition by Hydra, which is the authority on conf/ and on the grammar of overrides."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import hydra
import msgspec
import yaml
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from cascade.config.folders import yaml_names
from cascade.config.own_files import apply_own_files
from cascade.config.schema import PolicyConfig
from cascade.config.values import SWEEPS_ONLY
from cascade.errors import TOO_DEEP, InputError

Values = dict[str, Any]
_SWEEP_ERRORS = ("Ambiguous value for argument", "Sweep parameters")


def compose_by_hydra(
    folders: Sequence[Path], primary: str, overrides: Sequence[str]
) -> tuple[Values, Values]:
    """Return the values with their interpolations resolved, and the same values with them as written.

    `folders` starts with the package's. Raises InputError, with Hydra's reason, for what cannot be applied.
    """
    ConfigStore.instance().store("policy", _policy_defaults(), group="cascade_schema")
    outer = GlobalHydra.instance().hydra  # the caller may be a Hydra application itself
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(folders[0]), version_base="1.3"):
            config = _compose(folders, primary, list(overrides))
            resolved, written = OmegaConf.to_container(config, resolve=True), OmegaConf.to_container(config)
            return cast(Values, resolved), cast(Values, written)
    except (HydraException, OmegaConfBaseException) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(SWEEPS_ONLY if reason.startswith(_SWEEP_ERRORS) else reason) from error
    except RecursionError as error:
        raise InputError(f"a value or a config file cannot be read: {TOO_DEEP}") from error
    except InputError:
        raise
    except UnicodeDecodeError as error:
        files = (folder / name for folder in folders for name in yaml_names(folder))
        path = next((file for file in files if file.read_bytes().startswith(error.object)), "a config file")
        raise InputError(f"{path}: save it as UTF-8") from error
    except (yaml.YAMLError, ValueError, OSError) as error:
        raise InputError(f"a config file cannot be read: {' '.join(str(error).split())}") from error
    finally:
        GlobalHydra.instance().hydra = outer


def _compose(folders: Sequence[Path], primary: str, overrides: list[str]) -> DictConfig:
    if len(folders) == 1:
        return hydra.compose(primary, overrides)
    # This is where Hydra's own --config-dir puts a folder.
    search_path = create_config_search_path(str(folders[0]))
    for folder in folders[1:]:
        search_path.prepend("command-line", f"file://{folder}", SearchPathQuery(provider="schema"))
    GlobalHydra.instance().clear()
    loader = Hydra.create_main_hydra2("cascade", search_path).config_loader
    config = hydra.compose(primary, overrides)
    merged = loader.compute_defaults_list(primary, overrides, RunMode.RUN).defaults
    apply_own_files(config, folders, merged, overrides)
    return config


def _policy_defaults() -> Values:
    """What conf/policy/base.yaml starts from. The checksum is computed, and so is no key."""
    defaults = msgspec.structs.asdict(PolicyConfig(name="???"))
    return {key: value for key, value in defaults.items() if key != "checksum"}
