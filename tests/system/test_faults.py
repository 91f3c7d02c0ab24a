"""After any of these, the same command ends with the files of an unbroken run."""

import os
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from cascade.results.csvs import read_csv
from support.runs import command, products, tracked

RUN = command("--cores=2")
# Each shows that a stage is under way.
STAGES = [
    "_store/traces/*.npz",
    "_store/step_times/*.json",
    "_store/points/*.json",
    "_store/sweeps/*/*/summary.json",
    "smoke/simulations/*",
    ".partial.mlflow.db-journal",
    "smoke/figures/fig05*.pdf",
    "_artifacts/*",
]


def assert_same(folder, unbroken):
    assert products(folder) == products(unbroken)
    assert tracked(folder) == tracked(unbroken)


def test_a_kill_at_every_stage(tmp_path, unbroken):
    waiting = set(STAGES)
    while waiting:
        run = subprocess.Popen(RUN, start_new_session=True)
        while not (reached := {stage for stage in waiting if any(Path("results").glob(stage))}):
            assert run.poll() is None, f"it ended before {waiting}"
            time.sleep(0.01)
        os.killpg(run.pid, signal.SIGKILL)
        run.wait()
        waiting -= reached
    subprocess.run(RUN, check=True)
    assert_same(tmp_path, unbroken)


@pytest.mark.skipif(not shutil.which("unshare"), reason="needs Linux, to mount a small disk")
def test_a_disk_that_fills_three_times(tmp_path, unbroken):
    used_kb = int(subprocess.check_output(["du", "-sk", unbroken]).split()[0])
    script = f"""
        mkdir disk && mount -t tmpfs tmpfs disk && cd disk || exit 1
        for size in {used_kb // 8} {used_kb // 2} {used_kb * 9 // 10}; do
            mount -o remount,size=${{size}}k "$PWD"
            {shlex.join(RUN)} && exit 1
        done
        mount -o remount,size={used_kb * 2}k "$PWD" && {shlex.join(RUN)} && cp -r results ..
    """
    subprocess.run(["unshare", "--map-root-user", "--mount", "sh", "-c", script], check=True)
    assert_same(tmp_path, unbroken)


def test_two_runs_at_once_on_a_damaged_store(tmp_path, unbroken):
    shutil.copytree(unbroken / "results/_store", "results/_store")
    # A trace is made again only for a job that needs it, as the sweep of the other traces does.
    sweeps = ["sweeps/main*focus-studied*/*/*.parquet", "sweeps/main*other-studied*/*/summary.json"]
    for pattern in ("traces/coder*.npz", "capacities/*studied*", *sweeps):
        os.truncate(next(Path("results/_store").glob(pattern)), 100)
    runs = [subprocess.Popen(each) for each in (RUN, command("--cores=2", run="other"))]
    assert [run.wait() for run in runs] == [0, 0]
    assert products(tmp_path) == products(unbroken)
    assert Path("results/other/metrics.csv").read_bytes() == Path("results/smoke/metrics.csv").read_bytes()
    logged = tracked(tmp_path)
    assert (logged[len(logged) // 2 :], len(logged)) == (tracked(unbroken), 2 * len(tracked(unbroken)))


def test_names_stay_text_from_a_users_file_to_the_report(tmp_path):
    classes = ["$\\bad$ & 5%", "<script>x</script>", "=1+1", "NA", "[1] ../a.b"]
    name = "<i>$x_$ `touch hit`;$(touch hit)"
    rows = [f"{i / 20},{200 + i * 37 % 3000},{5 + i % 40},{classes[i % 5]}\n" for i in range(600)]
    Path(f"{name}.csv").write_text("".join(["time_s,input_tokens,output_tokens,class\n", *rows]))
    hydra = f"trace.path='{name}.csv' trace.fraction=1 cluster.instances=1"
    subprocess.run(command("--cores=2", hydra=hydra), check=True)

    assert sorted(path.name for path in tmp_path.iterdir()) == [".snakemake", f"{name}.csv", "results"]
    page, figures = Path("results/smoke/report.html").read_text(), Path("results/smoke/figures")
    assert ("<script>" in page, "<i>" in page, "&lt;script&gt;x" in page) == (False, False, True)
    assert r"the \<i>\$x\_\$ \`touch" in (figures / "claims.md").read_text()
    assert r"\$\textbackslash{}bad\$ \& 5\%" in (figures / "table3_slos.tex").read_text()
    for table in ("table3_slos", "fig16_attainment_by_class"):
        assert set(read_csv(figures / f"{table}.csv")["class"]) == set(classes)
    assert {status for _, _, status in tracked(tmp_path)} == {"FINISHED"}
