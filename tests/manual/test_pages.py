"""The manual, as a reader would type it, page by page: `make test-manual`.

Quick commands run. One that takes long, or needs a server or the network, is checked as far as it can be without.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from importlib import import_module
from pathlib import Path

import pytest

from cascade.cli.main import main
from cascade.config.compose import compose
from support.runs import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("data/*/README.md"))]
NEED_A_SERVER = ("fetch", "profile", "replay", "route")
# The setting-up of a shell, and of vLLM's own environment, which tests/live covers.
ELSEWHERE = (". .venv/", "pip install", "PROMETHEUS_MULTIPROC_DIR=", "--kv-transfer-config", ".venv-vllm/")
LLAMA_3_8B = {
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128_256,
    "max_position_embeddings": 8192,
}


def blocks(page, language):
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```$", page.read_text(), re.MULTILINE | re.DOTALL)
    return [textwrap.dedent(text) for kind, text in found if kind == language]


def commands(page):
    for block in blocks(page, "sh"):
        yield from filter(None, re.sub(r"\\?\n +", " ", block).splitlines())
    for transcript in blocks(page, ""):
        yield from re.findall(r"^\$ (.*)", transcript, re.MULTILINE)


def lay_out_the_readers_files():
    assert main(["init", "."]) == 0
    rows = [(n / 4, 200 + n * 37 % 3000, 5 + n % 40) for n in range(400)]
    keys = ("time_s", "input_tokens", "output_tokens")
    jsonl = "".join(json.dumps(dict(zip(keys, row, strict=True))) + "\n" for row in rows)
    files = {
        "my_trace.jsonl": jsonl,
        "mine.jsonl": jsonl,
        "mine.csv": "".join(",".join(map(str, row)) + "\n" for row in [keys, *rows]),
        "log.csv": blocks(ROOT / "docs/ttca.md", "csv")[0],
        "my_policy.py": blocks(ROOT / "docs/own-policy.md", "python")[0],
        "Llama-3-8B/config.json": json.dumps(LLAMA_3_8B),
        "results/profile/profile.json": Path("data/measurements/smollm2_cpu/profile.json").read_text(),
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    shutil.copytree("data/measurements/lookups_cpu", "results/mine/lookups")


def shell(line, cwd=None):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(["bash", "-c", line], cwd=cwd, env=os.environ | {"PATH": path}, capture_output=True)
    assert done.returncode == 0, f"{line}\n{done.stderr.decode()[-2000:]}"
    return done.stdout.decode()


def follow(line):
    """Returns what it printed, if it ran."""
    program, *arguments = shlex.split(line.removeprefix(".venv/bin/"), comments=True)
    if program == "make":
        shell(shlex.join(["make", "--dry-run", *arguments]), cwd=ROOT)
    elif program == "snakemake":
        shell(shlex.join(["snakemake", "--dry-run", *arguments]))
    elif program == "cascade" and arguments[0] in NEED_A_SERVER:
        compose(import_module(f"cascade.cli.commands.{arguments[0]}").CONFIG, arguments[1:])
    elif program == "sh":  # a script that an earlier command wrote, which starts a server
        shell(shlex.join(["sh", "-n", arguments[0]]))
    elif program in ("cascade", "printf"):
        return shell(line)
    else:
        assert line.startswith(ELSEWHERE), f"say in this file how to check: {line}"
    return ""


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))], ids=lambda page: page.name)
def test_its_commands_work_and_print_what_it_shows(page):
    lay_out_the_readers_files()
    printed = "".join(map(follow, commands(page))).splitlines()
    for transcript in blocks(page, ""):
        if transcript.startswith("$"):
            shown = [line for line in transcript.splitlines() if not line.startswith("$")]
            assert [line for line in shown if line not in printed] == []
    for program in blocks(page, "python"):
        if program.startswith("import cascade"):
            shell(shlex.join(["python", "-c", program]))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_its_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
