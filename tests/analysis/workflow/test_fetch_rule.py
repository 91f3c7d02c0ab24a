"""`snakemake fetch`, against a mirror on the loopback interface."""

import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SNAKEFILE = Path(__file__).parents[3] / "Snakefile"


def fetch_from(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        config = f"fetch=mirror=http://127.0.0.1:{server.server_port} datasets=[mooncake]"
        command = [
            sys.executable,
            "-m",
            "snakemake",
            "-s",
            SNAKEFILE,
            "--cores",
            "1",
            "fetch",
            "--config",
            config,
        ]
        try:
            return subprocess.run(command, capture_output=True, text=True, check=False)
        finally:
            server.shutdown()


def test_it_downloads_into_data_traces(real_traces):
    assert fetch_from(real_traces).returncode == 0
    name = "conversation_trace.jsonl"
    assert Path("data/traces", name).read_bytes() == (real_traces / name).read_bytes()


def test_a_wrong_checksum_leaves_nothing_behind(tmp_path):
    (tmp_path / "conversation_trace.jsonl").write_text("{}")
    done = fetch_from(tmp_path)
    assert done.returncode != 0
    assert "SHA-256" in done.stderr
    assert not list(Path("data/traces").iterdir())
