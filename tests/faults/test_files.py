"""Kills, a full disk, two writers and damage, on single files and on the store."""

import errno
import resource
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

import cascade
from analysis.pipeline.paths import STORE
from analysis.pipeline.upkeep import discard_damaged, lock_store
from cascade.files import atomic, write_json, write_text
from cascade.sim import native

SMALL = [
    "trace=reasoning",
    "trace.fraction=0.02",
    "hardware=linear",
    "hardware.base_ms=10",
    "hardware.per_token_ms=0.1",
]


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@contextmanager
def files_of_at_most(size_bytes):
    """The kernel then fails a write as it does on a full disk."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@pytest.fixture(scope="module")
def results():
    return [cascade.simulate(*SMALL, "cluster.instances=1", seed=seed) for seed in (1, 2)]


def test_a_killed_writer_leaves_the_old_file_and_the_next_one_leaves_no_trace():
    write_text(Path("out/a.txt"), "old")
    script = """
import os, pathlib, cascade.files
with cascade.files.atomic(pathlib.Path("out/a.txt")) as scratch:
    scratch.write_text("half of a long text")
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert contents("out") == {"a.txt": b"old", ".partial.a.txt": b"half of a long text"}
    with atomic(Path("out/a.txt")) as scratch, scratch.open("a") as file:
        file.write("new")
    assert contents("out") == {"a.txt": b"new"}


def test_a_full_disk_keeps_the_earlier_result_and_names_the_file(results):
    results[0].write("out")
    before = contents("out")
    with pytest.raises(OSError, match=r"out/requests\.parquet") as raised, files_of_at_most(12_000):
        results[1].write("out")
    assert (raised.value.errno, contents("out")) == (errno.EFBIG, before)


def test_two_results_written_to_one_folder_never_mix(results):
    for index, result in enumerate(results):
        result.write(f"alone{index}")
    with ThreadPoolExecutor(2) as pool:
        for _ in range(10):
            list(pool.map(lambda result: result.write("both"), results))
            assert contents("both") in (contents("alone0"), contents("alone1"))


@pytest.mark.parametrize("filler", [b"", b"\xff" * 99], ids=["cut off", "overwritten"])
def test_damaged_machine_code_is_compiled_again(filler, monkeypatch):
    # A compiler that takes no time: it counts its runs, and gives the real one's code.
    Path("code").write_bytes(code := native.machine_code())
    Path("quick.py").write_text(
        "import sys\nopen('runs', 'a').write('x')\nsys.stdout.buffer.write(open('code', 'rb').read())\n"
    )
    monkeypatch.setattr(native, "COMPILE", [sys.executable, "quick.py"])
    monkeypatch.setenv("CASCADE_CACHE", "cache")
    assert native.machine_code() == code
    (file,) = Path("cache").rglob("*.bin")
    whole = file.read_bytes()
    middle = len(whole) // 2
    file.write_bytes(whole[:middle] + filler + (whole[middle + len(filler) :] if filler else b""))
    assert (native.machine_code(), native.machine_code(), Path("runs").read_text()) == (code, code, "xx")


def test_a_second_run_waits_for_the_first(capsys):
    STORE.mkdir(parents=True)
    with FileLock(STORE / "lock"):
        second = threading.Thread(target=lock_store.__wrapped__)
        second.start()
        second.join(0.2)
        assert second.is_alive()
    second.join()
    assert "Waiting for another run" in capsys.readouterr().err


@pytest.mark.parametrize("kept", [0, 0.5], ids=["emptied", "cut off"])
@pytest.mark.parametrize(
    ("damaged", "output"),
    [
        ("fits/a.json", "fits/a.json"),
        ("traces/a.npz", "traces/a.npz"),
        ("sweeps/a/run/summary.json", "sweeps/a"),
        ("sweeps/a/run/requests.parquet", "sweeps/a"),
    ],
)
def test_only_the_damaged_output_is_discarded(results, damaged, output, kept):
    for name in "ab":
        write_json(STORE / f"fits/{name}.json", {"format_version": 1})
        with atomic(STORE / f"traces/{name}.npz") as scratch:
            np.savez(scratch, np.arange(9))
        results[0].write(STORE / f"sweeps/{name}/run")
    write_text(Path("run/metrics.csv"), "")
    outputs = set(STORE.glob("*/*"))
    discard_damaged(Path("run"))
    assert (set(STORE.glob("*/*")), list(contents("run"))) == (outputs, ["metrics.csv"])

    whole = (STORE / damaged).read_bytes()
    (STORE / damaged).write_bytes(whole[: int(kept * len(whole))])
    discard_damaged(Path("run"))
    assert (set(STORE.glob("*/*")), contents("run")) == (outputs - {STORE / output}, {})
