"""The public traces: where they come from, whom to credit, and where they are looked for."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from cascade.errors import InputError

DATA_FOLDER = Path("data/traces")
WEKA = "weka"
_LENGTH_FILES = ("1_sys_prompt", "2_passages", "3_history", "4_user_input", "5_web_search")
_SESSION_SUFFIXES = (".json", ".jsonl", ".json.gz", ".jsonl.gz")


@dataclass(frozen=True)
class PublicFile:
    name: str
    class_name: str
    sha256: str | None  # None where it is not known

    def find(self) -> Path | None:
        """The copy in ./data/traces, or else in the folder that CASCADE_TRACES names."""
        paths = (folder / self.name for folder in _folders())
        return next((path for path in paths if path.is_file()), None)


@dataclass(frozen=True)
class Dataset:
    base_url: str  # of the folder that holds the files, at a fixed commit
    licence: str
    credit: str
    files: tuple[PublicFile, ...]
    folder: str = ""  # that holds them, inside the folder of traces

    def url(self, file: PublicFile, mirror: str | None = None) -> str:
        return f"{(mirror or self.base_url).rstrip('/')}/{file.name}"


CATALOGUE = {
    "bailian": Dataset(
        base_url="https://media.githubusercontent.com/media/alibaba-edu/qwen-bailian-usagetraces-anon/"
        "5f7439c51ec248a0c585f7d90a41a6f57773b912",
        licence="Apache-2.0",
        credit="Wang et al., USENIX ATC 2025",
        files=(
            PublicFile(
                "qwen_traceA_blksz_16.jsonl",
                "chatbot",
                "07cedc9ed8aff301994ac68ed4aede8123b7603673575eeba9dd677de663db17",
            ),
            PublicFile(
                "qwen_traceB_blksz_16.jsonl",
                "tool_agent",
                "68e3f98e2d601d60d0abf4b89bc8a3654372abab7b1cde6373a13d0054379d59",
            ),
            PublicFile(
                "qwen_coder_blksz_16.jsonl",
                "coder",
                "3d74974cebb7bccb69b1ca6ea210a44d9a3033443c0271ed015327284dea1aff",
            ),
            PublicFile(
                "qwen_thinking_blksz_16.jsonl",
                "reasoning",
                "41ac36d9d1b54d084eeb6b05e9d142ba9d02f8bf79cfc9fff418d8ab7cdee906",
            ),
        ),
    ),
    "mooncake": Dataset(
        base_url="https://raw.githubusercontent.com/kvcache-ai/Mooncake/"
        "3b5a594133958449a1feaf1c9e0fc1b553e34a28/FAST25-release/traces",
        licence="Apache-2.0",
        credit="Qin et al., FAST 2025",
        files=(
            PublicFile(
                "conversation_trace.jsonl",
                "conversation",
                "b8cbb061a85206d729d91cdc2981f43c9e0d99209dce588d3af5f7934408b9df",
            ),
        ),
    ),
    "azure": Dataset(
        base_url="https://raw.githubusercontent.com/Azure/AzurePublicDataset/"
        "b469a113cedca53ddc3bdea71a143dc4b7d8700c/data",
        licence="CC-BY-4.0",
        credit="Patel et al., Splitwise, ISCA 2024",
        files=(
            PublicFile(
                "AzureLLMInferenceTrace_conv.csv",
                "conversation",
                "2f1e5b666d4e3055fdbba98598ce2ec307767b9064e03e2fa46676dbcc7d0bf8",
            ),
            PublicFile(
                "AzureLLMInferenceTrace_code.csv",
                "code",
                "54e9a6d2a4bd06ba1e060304b900abbc74cbea53de96506e60fe5bb4f2277fb6",
            ),
        ),
    ),
    WEKA: Dataset(
        base_url="https://raw.githubusercontent.com/callanjfox/kv-cache-tester/"
        "94f6046dfd9c0c8bc0cdb24a5aa6579bac8669bf/traces",
        licence="Apache-2.0",
        credit="Weka's kv-cache-tester",
        files=tuple(PublicFile(f"trace_{number:04}.json", "default", None) for number in range(1, 740)),
        folder=WEKA,
    ),
}
BAILIAN_FILES = {file.class_name: file for file in CATALOGUE["bailian"].files}
CLASSES = tuple(BAILIAN_FILES)


def find_weka() -> Path | None:
    """Weka's sessions as one file of lines, or else as a folder of files."""
    for folder in (folder / WEKA for folder in _folders()):
        if (lines := folder / "sessions.jsonl.gz").is_file():
            return lines
        if any(map(_is_session_file, folder.glob("*"))):
            return folder
    return None


def session_files(folder: Path) -> list[Path]:
    """The files of a folder that are read as sessions, by name."""
    if files := sorted(filter(_is_session_file, folder.iterdir())):
        return files
    raise InputError(f"{folder}: not a regular file, nor a folder with sessions in .json or .jsonl files")


def length_files(path: Path) -> list[Path]:
    """The files beside a trace that give the lengths of the pieces that its ids name, as RAGPulse has them."""
    return [file for name in _LENGTH_FILES if (file := path.parent / f"{name}.jsonl").is_file()]


def with_length_files(paths: Iterable[Path]) -> list[Path]:
    return [file for path in paths for file in (path, *length_files(path))]


def _is_session_file(path: Path) -> bool:
    return path.name.lower().endswith(_SESSION_SUFFIXES) and not path.name.startswith(".") and path.is_file()


def _folders() -> tuple[Path, Path]:
    return DATA_FOLDER, Path(os.environ.get("CASCADE_TRACES") or DATA_FOLDER).expanduser()
