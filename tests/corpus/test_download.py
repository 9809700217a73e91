import gzip
import hashlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from nmt import InputError
from nmt.corpus import downloads
from nmt.corpus.splits import load_splits
from tests.corpus.test_reader import DEMO_PAIRS, plain, zipped
from tests.support import config_of

ARCHIVE = zipped({"_about.txt": "about", "ita.txt": plain((b, a, "CC-BY 2.0") for a, b in DEMO_PAIRS)})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["User-Agent"]))
        kind = self.path.split("/")[1]
        body = self.server.files.get(self.path, b"<!DOCTYPE html><p>Log in" if kind == "page" else ARCHIVE)
        time.sleep(0.5 if kind == "slow" else 0)
        self.send_response(404 if kind == "missing" else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:100] if kind == "cut" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.requests, running.files, running.url = [], {}, f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


def test_tatoeba_downloads_once_and_serves_both_directions(server, monkeypatch):
    monkeypatch.setattr(downloads, "TATOEBA_URL", f"{server.url}/anki")
    forward = load_splits(config_of("data=tatoeba").data).train
    backward = load_splits(config_of("data=tatoeba", "data.source_lang=en", "data.target_lang=it").data).train
    assert (forward.sources[0], forward.targets[0]) in DEMO_PAIRS and backward.sources == forward.targets
    assert server.requests == [("/anki/ita-eng.zip", "Mozilla/5.0")]


def test_multi30k_is_checked_against_its_checksums(server, monkeypatch):
    monkeypatch.setattr(downloads, "MULTI30K_URL", server.url)
    server.files = {f"/{name}": gzip.compress(f"{name}\n".encode()) for name in downloads.MULTI30K_SHA256}
    with pytest.raises(InputError, match="SHA256"):
        load_splits(config_of("data=multi30k").data)
    checksums = {path[1:]: hashlib.sha256(body).hexdigest() for path, body in server.files.items()}
    monkeypatch.setattr(downloads, "MULTI30K_SHA256", checksums)
    test = load_splits(config_of("data=multi30k").data).test
    assert (test.sources, test.targets) == (["raw/test_2016_flickr.en.gz"], ["raw/test_2016_flickr.de.gz"])


@pytest.mark.parametrize(
    "kind, cause", [("missing", "404"), ("page", "web page"), ("cut", "broken"), ("slow", "timed")]
)
def test_a_failed_download_leaves_nothing_and_says_where_to_put_the_file(server, monkeypatch, kind, cause):
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.1 if kind == "slow" else 30)
    url, path = f"{server.url}/{kind}/a.zip", downloads.cache_folder() / "a.zip"
    with pytest.raises(InputError, match=f"{cause}.*put it at {path}$"):
        downloads.fetch(url, "a.zip")
    assert not [file for file in path.parent.iterdir() if file.suffix != ".lock"]
    path.write_bytes(ARCHIVE)
    assert downloads.fetch(url, "a.zip") == path and len(server.requests) == 1


def test_jobs_that_start_together_download_once(server):
    with ThreadPoolExecutor(4) as pool:
        paths = set(pool.map(downloads.local_path, [f"{server.url}/slow/a.zip?x=1"] * 4))
    assert [path.read_bytes() for path in paths] == [ARCHIVE] and len(server.requests) == 1
