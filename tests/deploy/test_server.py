import io
import json
import re
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import docx
import pytest
import requests
import uvicorn
from libretranslatepy import LibreTranslateAPI

from nmt import Translator
from nmt.corpus.identify import likeliest_languages
from nmt.deploy import batching, server
from nmt.deploy.catalog import Catalog
from nmt.deploy.server import MOST_BYTES, MOST_CHARACTERS, build_app
from nmt.documents.segments import Segment
from nmt.inference.documents import DocumentTranslator
from nmt.inference.loading import load_models
from tests.support import call, reversal_pairs, start, typed_into, wait_for, write_pairs


@pytest.fixture(scope="module")
def port(exported, trained):
    app = build_app(Catalog([str(exported), str(trained)], "auto"), ["moz-extension://a"])
    server, listener = uvicorn.Server(uvicorn.Config(app, log_level="warning")), socket.create_server(("127.0.0.1", 0))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    yield listener.getsockname()[1]
    server.should_exit = True
    thread.join()


def post(port, path="/translate", body=None, **fields):
    connection = HTTPConnection("127.0.0.1", port)
    body = json.dumps({"source": "hch", "target": "tar"} | fields) if body is None else body
    connection.request("POST", path, body, {"Content-Type": "application/json"})
    with connection.getresponse() as response:
        return response.status, json.load(response)


def test_the_command_serves_the_real_client_on_loopback(exported):
    address = start("serve", exported, "--port", "0").stdout.readline().split()[-1]
    client, translator = LibreTranslateAPI(address), Translator.load(exported)
    assert address.startswith("http://127.0.0.1:")
    assert client.translate("ba ca da\n\n  fa ga", "hch", "tar") == translator.translate_document("ba ca da\n\n  fa ga")
    assert client.translate("bo co do", "auto", "hch") == translator.translate(["bo co do"], to="hch")[0]
    assert client.languages()[0] == {"code": "hch", "name": "Huichol", "targets": ["tar"]}
    assert {one["language"] for one in client.detect("ba ca")} == {"hch", "tar"}
    assert "Cannot listen" in call("serve", exported, "--port", address.rpartition(":")[2]).error


def test_lists_alternatives_and_detection_have_libretranslates_shapes(port, exported):
    texts, translator = ["ba ca da", "", "fa ga ha la"], Translator.load(exported)
    status, answer = post(port, q=texts, source="auto", alternatives=2, api_key="ignored")
    assert status == 200 and answer["translatedText"] == translator.translate(texts)
    assert answer["alternatives"][:2] == [[one.text for one in translator.translate_n_best(texts, 3)[0][1:]], []]
    assert [each["language"] for each in answer["detectedLanguage"]] == ["hch"] * 3
    assert post(port, q=texts[0], format="text") == (200, {"translatedText": answer["translatedText"][0]})


@pytest.mark.parametrize(
    "text, expected",
    [("Dove sono le chiavi di casa?", "it"), ("Where are the keys?", "en"), ("ᎣᏏᏲ ᏙᎯᏧ", "chr")]
    + [("Jichhurux janiw markar sarkiristti", "ay")],
)
def test_detection_copes_with_languages_that_the_identifier_lacks(text, expected):
    assert likeliest_languages(text, ["en", "ay", "it", "chr"])[0][0] == expected


@pytest.mark.parametrize(
    "fields, status, message",
    [
        ({"q": "ba", "format": "pdf"}, 400, "pdf format is not supported"),
        ({"q": "ba", "target": "fr"}, 400, "fr is not supported"),
        ({"q": "ba", "target": "../\0"}, 400, "is not supported"),
        ({}, 400, "missing q parameter"),
        ({"q": [1]}, 400, "Invalid request: q"),
        ({"q": "\ud800"}, 400, "Invalid request: q"),
        ({"q": "ba", "alternatives": 99}, 400, "alternatives"),
        ({"body": "{"}, 400, "not valid JSON"),
        ({"body": "[]"}, 400, "the body"),
        ({"q": ["ba", "b" * (MOST_CHARACTERS + 1)]}, 413, "10,000"),
        ({"body": " " * (MOST_BYTES + 1)}, 413, "bytes"),
        ({"path": "/translate_file"}, 400, "missing file"),
    ],
)
def test_a_bad_request_gets_an_error_that_says_why(port, fields, status, message):
    found, answer = post(port, **fields)
    assert found == status and message in answer["error"]


def test_waiting_requests_share_a_batch_each_gets_its_own_answer_and_the_surplus_is_refused(
    port, exported, monkeypatch
):
    sources, sizes, go = [source for source, _ in reversal_pairs(32)], [], threading.Event()
    options = DocumentTranslator.options
    monkeypatch.setattr(
        DocumentTranslator, "options", lambda *a: (sizes.append(len(a[1])), go.wait(60), options(*a))[2]
    )
    monkeypatch.setattr(batching, "MOST_WAITING", 28)
    with ThreadPoolExecutor(32) as pool:
        asked = [pool.submit(post, port, q=sources[0])]
        wait_for(lambda: sizes)
        asked += [pool.submit(post, port, q=source) for source in sources[1:]]
        wait_for(lambda: sum(one.done() for one in asked) == 3)
        go.set()
    answers = zip((one.result() for one in asked), Translator.load(exported).translate(sources), strict=True)
    assert (
        sorted(status for (status, answer), own in answers if answer.get("translatedText", own) == own)
        == [200] * 29 + [429] * 3
    )
    assert sizes == [1, 28]


def test_the_requests_of_weblate_mastodon_discourse_and_curl(port, exported):
    url, translator = f"http://127.0.0.1:{port}", Translator.load(exported)
    languages = {"source": "hch", "target": "tar", "api_key": ""}
    weblate = requests.post(f"{url}/translate", data=languages | {"q": "ba [X7X] ca da"}).json()["translatedText"]
    assert weblate.count("[X7X]") == 1 and weblate != "ba [X7X] ca da"

    link = '<a href="https://a.example/x" translate="no"><span class="invisible">https://</span>a.example/x</a>'
    tag = '<a href="/tags/ba" class="mention hashtag">#<span>bacada</span></a>'
    toot = [f"<p>ba ca da {link} {tag}</p>", "", "fa &amp; ga ha"]
    mastodon = post(port, q=toot, source="Auto", format="html", api_key=None)[1]
    assert (
        link in mastodon["translatedText"][0]
        and tag in mastodon["translatedText"][0]
        and "<p>ba ca" not in str(mastodon)
    )
    assert len(mastodon["detectedLanguage"]) == 3 and all(
        "targets" in x for x in requests.get(f"{url}/languages").json()
    )

    assert requests.post(f"{url}/detect", data={"q": "ba ca da", "api_key": ""}).json()[0]["language"]
    discourse = requests.post(f"{url}/translate", data=languages | {"q": "<p>ba ca da</p>", "format": "html"}).json()
    assert discourse["translatedText"] == f"<p>{translator.translate(['ba ca da'])[0]}</p>"

    form = {"Content-Type": "application/x-www-form-urlencoded"}
    curl = requests.post(f"{url}/translate", "q=ba ca {è}&source=hch&target=tar".encode(), headers=form)
    assert "{è}" in curl.json()["translatedText"]
    assert requests.get(f"{url}/health").json() == {"status": "ok"}
    assert ".docx" in requests.get(f"{url}/frontend/settings").json()["supportedFilesFormat"]
    for origin, allowed in (("moz-extension://a", "moz-extension://a"), ("https://other.example", None)):
        answer = requests.options(
            f"{url}/translate", headers={"Origin": origin, "Access-Control-Request-Method": "POST"}
        )
        assert answer.headers.get("Access-Control-Allow-Origin") == allowed

    upload = requests.post(f"{url}/translate_file", languages, files={"file": ("a.md", b"# ba ca da\n")}).json()
    assert requests.get(upload["translatedFileUrl"]).text == translator.translate_document("# ba ca da\n")


def test_each_text_is_detected_on_its_own_and_other_languages_are_named(exported, monkeypatch):
    monkeypatch.setattr("nmt.deploy.catalog.standard", {"hch": "it", "tar": "en"}.get)
    catalog = Catalog([str(exported)], "auto")
    texts = "Dove sono le chiavi?", "The meeting was moved to Thursday.", "Где мои ключи? Я не могу их найти.", "Ciao!"
    assert [catalog.detect(text, "en")[0]["language"] for text in texts] == ["it", "en", "ru", "it"]
    monkeypatch.setattr("nmt.deploy.catalog.standard", {"hch": "fil", "tar": "en"}.get)
    assert Catalog([str(exported)], "auto").code("fil") == "tl"


def test_a_stalled_body_and_a_client_that_leaves_are_dropped_quietly(port, monkeypatch, capfd):
    monkeypatch.setattr(server, "STALL_SECONDS", 0.1)
    head = "POST /translate HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", port)) as stalled:
        stalled.sendall(head.format(99).encode() + b"q=ba")
        assert b" 408 " in stalled.recv(99)
    sizes, options = [], DocumentTranslator.options
    monkeypatch.setattr(
        DocumentTranslator, "options", lambda *a: (sizes.append(len(a[1])), time.sleep(0.2), options(*a))[2]
    )
    body = "source=hch&target=tar&q=" + "ba ca! " * 500
    with socket.create_connection(("127.0.0.1", port)) as leaving:
        leaving.sendall((head.format(len(body)) + body).encode())
        wait_for(lambda: sizes)
    assert post(port, q="ba")[0] == 200 and sum(sizes) < 200 and "Traceback" not in capfd.readouterr().err


def test_the_served_page_translates_a_word_file_with_a_correction_and_offers_a_sheet(port, exported, browser):
    page = browser.new_page()
    page.goto(f"http://127.0.0.1:{port}/")
    text = "ba ca da! Fa ga {x} ha\n<b>"
    assert typed_into(page, text) == Translator.load(exported).translate_document(text)

    letter = docx.Document()
    letter.add_paragraph("ba ca ").add_run("da").bold = True
    letter.save("letter.docx")
    page.set_input_files("#file", "letter.docx")
    page.wait_for_selector("#close:visible")
    page.click("#rows .edit")
    page.fill(".editor textarea", "do co bo mine")
    page.keyboard.press("Enter")
    page.wait_for_selector("text=Your correction")
    with page.expect_download() as download:
        page.click("#download")
    (paragraph,) = docx.Document(io.BytesIO(Path(download.value.path()).read_bytes())).paragraphs
    assert paragraph.text == "do co bo mine" and sum(bool(run.bold) for run in paragraph.runs) == 1
    with page.expect_download() as download:
        page.click("#review")
    download.value.save_as("sheet.xlsx")
    assert download.value.suggested_filename == "letter.tar.review.xlsx"
    assert Translator.load(exported, memory="sheet.xlsx").translate(["ba ca da"]) == ["do co bo mine"]
    page.close()


def test_the_served_page_reads_a_web_page_in_the_encoding_that_it_declares(port, browser):
    Path("old.html").write_bytes('<meta charset="windows-1252"><p>ba ca €5</p>'.encode("cp1252"))
    page = browser.new_page()
    page.goto(f"http://127.0.0.1:{port}")
    page.wait_for_selector("[data-state=ready]")
    page.set_input_files("#file", "old.html")
    page.wait_for_selector("#rows li")
    page.wait_for_selector("[data-state=ready]")
    assert "€5" in page.text_content("#output") and "\ufffd" not in page.text_content("main")


def test_a_correction_on_the_page_is_never_lost_or_left_out(port, browser):
    def downloaded():
        with page.expect_download() as download:
            page.click("#download")
        return Path(download.value.path()).read_text()

    page, text = browser.new_page(), "ba <i>ca</i> da!\n\nfa ga!\n\nba ca da!"
    page.goto(f"http://127.0.0.1:{port}/")
    typed_into(page, text)
    page.click("#rows .edit >> nth=0")
    page.fill(".editor textarea", "all <i>of</i> mine!")  # and it is never saved
    first, _, last = downloaded().split("\n\n")
    assert (first.count("<i>"), re.sub("</?i>", "", first), last) == (1, "all of mine!", "all of mine!")
    page.fill(".editor textarea", "still mine!")
    assert typed_into(page, f"{text}\n").endswith("still mine!\n")

    page.click("#rows .edit >> nth=2")
    alternative = page.inner_text(".offers button >> nth=0")
    page.click(".offers button >> nth=0")
    page.reload()
    assert typed_into(page, text).endswith(f"\n{alternative}")
    page.click("#rows .edit >> nth=2")
    page.fill(".editor textarea", "second thoughts")
    page.keyboard.press("Escape")
    assert downloaded().endswith(f"\n{alternative}")
    page.close()


@pytest.mark.heavy
@pytest.mark.parametrize("trouble", [signal.SIGTERM, signal.SIGSTOP])
def test_the_page_carries_on_after_its_server_stops_or_hangs_in_mid_translation(exported, browser, trouble):
    process = start("serve", exported, "--port", "0")
    address = process.stdout.readline().split()[-1]
    page, text = browser.new_page(), "\n\n".join(f"{source}!" for source, _ in reversal_pairs(400))
    page.goto(address)
    page.route("**/page/sentences", lambda route: route.fulfill(status=408, json={"error": "Too late"}), times=1)
    page.fill("#input", text)
    page.wait_for_selector("#rows .edit")
    process.send_signal(trouble)
    page.wait_for_selector("#offline:visible")
    assert page.is_disabled("#download")
    if trouble == signal.SIGSTOP:
        process.send_signal(signal.SIGCONT)
    else:
        process.wait()
        start("serve", exported, "--port", address.rpartition(":")[2])
    page.wait_for_selector("[data-state=ready]")
    assert page.text_content("#output") == Translator.load(exported).translate_document(text)
    assert page.is_hidden("#offline")
    page.close()


def test_a_language_without_a_model_is_refused_and_not_sent_back_as_translated(port, monkeypatch):
    monkeypatch.setattr("nmt.deploy.catalog.other_language", lambda text, _: ("ru", 1.0) if text == "Где?" else None)
    status, answer = post(port, q="Где?", source="auto")
    assert status == 400 and "ru is not supported" in answer["error"]
    assert post(port, q=["ba ca da fa", "Где?"], source="auto")[0] == 200  # a label goes with the whole post


def test_a_glossary_without_a_header_is_turned_round_for_a_model_of_the_reverse_direction(exported):
    glossary = write_pairs(Path("terms.tsv"), [("xx", "yy")])
    assert load_models([exported]).resources([glossary], (), target_first=True).pairs("glossary") == [("yy", "xx")]


def test_large_uploads_hold_up_nobody_and_stop_when_their_clients_leave(port, monkeypatch):
    reading, stopped = threading.Event(), []

    def endless(*_, **__):
        reading.set()
        try:
            while True:
                Segment()
                time.sleep(0.01)
        finally:
            stopped.append(True)

    monkeypatch.setattr(server, "open_document", endless)
    body = json.dumps({"source": "hch", "target": "tar", "name": "a.txt", "data": "YSBh" * 30_000})
    clients = [HTTPConnection("127.0.0.1", port) for _ in range(8)]
    for client in clients:
        client.request("POST", "/page/read", body, {"Content-Type": "application/json"})
    wait_for(reading.is_set)
    assert post(port, q="<p>ba ca</p>", format="html")[1]["translatedText"].startswith("<p>") and not stopped
    for client in clients:
        client.close()
    monkeypatch.undo()
    assert post(port, "/page/read", body)[0] == 200 and stopped


def test_a_client_is_not_told_where_a_missing_glossary_was(exported):
    glossary = write_pairs(Path("terms.tsv"), [("ba", "Term")])
    server = start("serve", exported, "--port", "0", "--glossary", glossary)
    port = int(next(line for line in server.stdout if "http://" in line).rpartition(":")[2])
    glossary.unlink()
    status, answer = post(port, q="ba ca")
    assert status == 500 and "glossary" in answer["error"] and "terms.tsv" not in answer["error"]
