"""A config.json's fields, checked as they are read."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import msgspec

from cascade.errors import InputError

T = TypeVar("T")

TEXT_MODEL = ("text_config", "llm_config", "language_config")
_GEMMA = {"head_dim": 256, "tie_word_embeddings": True}
_GEMMA3 = _GEMMA | {
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "vocab_size": 262208,
    "max_position_embeddings": 131072,
    "sliding_window": 4096,
    "sliding_window_pattern": 6,
}
# What Transformers takes for granted of a family, so that its files may leave it out.
FAMILY_DEFAULTS: dict[str, Mapping[str, object]] = {
    "gemma": _GEMMA,
    "gemma2": _GEMMA | {"sliding_window": 4096, "sliding_window_pattern": 2},
    "gemma3": _GEMMA3,
    "gemma3_text": _GEMMA3,
    "gemma4_text": _GEMMA,
    "cohere": {"tie_word_embeddings": True},
    "cohere2": {"tie_word_embeddings": True, "sliding_window_pattern": 4},
    "gpt2": {"tie_word_embeddings": True},
    "gpt_oss": {"sliding_window_pattern": 2},
    "lfm2": {"tie_word_embeddings": True},
    "llama4_text": {"n_shared_experts": 1},
    "qwen2": {"use_sliding_window": False},
    "qwen3": {"use_sliding_window": False},
    "qwen3_next": {"full_attention_interval": 4, "attn_output_gate": True},
}


class Fields:
    """Null fields count as absent. It remembers the keys asked for, so that the others can be reported."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = {key: value for key, value in values.items() if value is not None}
        self._asked: set[str] = set()

    @classmethod
    def of_language_model(cls, config: Mapping[str, Any]) -> "Fields":
        text: Mapping[str, Any] = next(
            (config[key] for key in TEXT_MODEL if isinstance(config.get(key), dict)), {}
        )
        given = {key: value for level in (config, text) for key, value in level.items() if value is not None}
        return cls({**FAMILY_DEFAULTS.get(str(given.get("model_type")), {}), **given})

    @property
    def family(self) -> str:
        return str(self._values.get("model_type", ""))

    def get(self, kind: type[T], *keys: str) -> T | None:
        """Return the value of the first key that is present. The keys are names for one thing."""
        value: T | None = self._get(kind, keys, "")
        return value

    def flag(self, *keys: str) -> bool:
        return bool(self._get(bool, keys, "not true or false"))

    def count(self, *keys: str, default: int | None = None) -> int:
        """Return a positive number. With a default of 0, the file may say 0 too."""
        least = 0 if default == 0 else 1
        kind = Annotated[int, msgspec.Meta(ge=least, le=10**9)]
        value: int | None = self._get(kind, keys, f"not a whole number from {least} to 10^9")
        if value is not None:
            return value
        if default is None:
            raise InputError(f"{keys[0]} is missing")
        return default

    def section(self, *keys: str) -> "Fields":
        return Fields(self.get(dict[str, Any], *keys) or {})

    def unread(self) -> dict[str, Any]:
        """Return the fields that nothing asked for, but for those that are false, zero or empty."""
        return {key: value for key, value in self._values.items() if value and key not in self._asked}

    def __bool__(self) -> bool:
        return bool(self._values)

    def _get(self, kind: Any, keys: tuple[str, ...], complaint: str) -> Any:
        self._asked.update(keys)
        key = next((key for key in keys if key in self._values), None)
        if key is None:
            return None
        try:
            return msgspec.convert(self._values[key], kind, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(
                f"{key} is {json.dumps(self._values[key])[:60]}, {complaint or error}"
            ) from error
