import hashlib
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from cascade.cli.main import main
from cascade.errors import InputError
from cascade.traces.catalogue import BAILIAN_FILES, CATALOGUE, Dataset, PublicFile
from cascade.traces.fetch import fetch
from cascade.traces.standin import write_standin

CONTENT = b"a trace\n" * 20_000
FILE = PublicFile("sample.jsonl", "sample", hashlib.sha256(CONTENT).hexdigest())


@pytest.fixture
def server(monkeypatch):
    """A loopback server, and a catalogue that names nothing else."""
    state = SimpleNamespace(status=200, body=CONTENT, length=len(CONTENT), requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            self.send_response(state.status)
            if state.length is not None:
                self.send_header("Content-Length", str(state.length))
            self.end_headers()
            self.wfile.write(state.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        state.url = f"http://127.0.0.1:{http.server_port}"
        dataset = Dataset(f"{state.url}/public", "Apache-2.0", "Nobody", (FILE,))
        monkeypatch.setattr("cascade.traces.fetch.CATALOGUE", {"sample": dataset})
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield state
        http.shutdown()


def test_a_file_is_downloaded_only_while_it_is_not_right(server, tmp_path):
    (path,) = fetch(["sample"], tmp_path / "traces")
    assert fetch(["sample"], tmp_path / "traces") == [tmp_path / "traces" / FILE.name]
    assert (path.read_bytes(), server.requests) == (CONTENT, ["/public/sample.jsonl"])
    path.write_text("damaged")
    fetch(["sample"], tmp_path / "traces")
    assert path.read_bytes() == CONTENT


def test_a_mirror_replaces_the_address(server, tmp_path):
    server.length = None
    (path,) = fetch(["sample"], tmp_path, mirror=f"{server.url}/mirror/")
    assert (path.read_bytes(), server.requests) == (CONTENT, ["/mirror/sample.jsonl"])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"status": 404, "body": b"", "length": 0}, "404"),
        ({"body": CONTENT.upper()}, f"not the published {FILE.sha256}"),
        ({"body": CONTENT[:100]}, "IncompleteRead"),
    ],
)
def test_a_failed_download_leaves_nothing(server, tmp_path, fault, message):
    vars(server).update(fault)
    with pytest.raises(InputError, match=f"cannot fetch .*{message}"):
        fetch(["sample"], tmp_path / "traces")
    assert list((tmp_path / "traces").iterdir()) == []


def test_an_unknown_name_is_refused_before_any_download(server, tmp_path):
    with pytest.raises(InputError, match="no public trace 'other'; choose from sample"):
        fetch(["sample", "other"], tmp_path)
    assert server.requests == []


def test_public_addresses_name_a_fixed_commit():
    dataset = CATALOGUE["mooncake"]
    assert dataset.url(dataset.files[0]).endswith(
        "/Mooncake/3b5a594133958449a1feaf1c9e0fc1b553e34a28/FAST25-release/traces/conversation_trace.jsonl"
    )


def test_the_stand_in_never_overwrites_a_download(write, monkeypatch, tmp_path):
    monkeypatch.setitem(BAILIAN_FILES, "coder", replace(BAILIAN_FILES["coder"], sha256=FILE.sha256))
    path = write(CONTENT, f"traces/{BAILIAN_FILES['coder'].name}")
    with pytest.raises(InputError, match="is the real trace"):
        write_standin(path.parent, 0)
    assert list(path.parent.iterdir()) == [path]


def test_weka_s_files_are_checked_by_their_form_and_then_found(server, load, monkeypatch, capsys):
    weka = CATALOGUE["weka"]
    assert weka.url(weka.files[-1]).endswith(
        "/94f6046dfd9c0c8bc0cdb24a5aa6579bac8669bf/traces/trace_0739.json"
    )
    monkeypatch.setattr(
        "cascade.traces.fetch.CATALOGUE", {"weka": replace(weka, base_url="", files=weka.files[:2])}
    )
    command = ["fetch", "datasets=[weka]", f"mirror={server.url}"]
    assert main(command) == 2
    assert "it is not a session in Weka's format" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"run `cascade fetch datasets=\[weka\]`"):
        load("weka")

    server.body, server.length = b'{"requests": [{"t": 0, "in": 5, "out": 1}]}', None
    assert main(command) == main(command) == 0
    assert server.requests == ["/trace_0001.json", "/trace_0001.json", "/trace_0002.json"]
    assert "2 files in data/traces/weka\nNo checksums are known for weka" in capsys.readouterr().out
    assert load("weka").notes[-1] == "weka: 2 sessions, where the published corpus has 739"
