import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest
import uvicorn
from libretranslatepy import LibreTranslateAPI

from nmt import Translator
from nmt.corpus.identify import likeliest_languages
from nmt.deploy import server as batcher
from nmt.deploy.server import MOST_BYTES, MOST_CHARACTERS, Catalog, build_app
from nmt.inference.translator import DocumentTranslator
from tests.support import call, reversal_pairs, start, typed_into, wait_for


@pytest.fixture(scope="module")
def port(exported, trained):
    app = build_app(Catalog([str(exported), str(trained)], "auto"))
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
    assert answer["detectedLanguage"] == [{"confidence": 100, "language": "hch"}] * 3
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
        ({"q": "ba", "format": "html"}, 400, "format=html is not supported"),
        ({"q": "ba", "target": "fr"}, 400, "hch -> fr is not supported"),
        ({"q": "ba", "target": "../\0"}, 400, "is not supported"),
        ({}, 400, "q: Field required"),
        ({"q": [1]}, 400, "Invalid request: q"),
        ({"q": "\ud800"}, 400, "Invalid request: q"),
        ({"q": "ba", "alternatives": 99}, 400, "alternatives"),
        ({"body": "{"}, 400, "not valid JSON"),
        ({"body": "[]"}, 400, "the body"),
        ({"q": ["ba " * (MOST_CHARACTERS // 5)] * 2}, 413, "10,000"),
        ({"body": " " * (MOST_BYTES + 1)}, 413, "bytes"),
        ({"path": "/translate_file"}, 404, "Not Found"),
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
    monkeypatch.setattr(batcher, "MOST_WAITING", 28)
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


def test_the_page_works_through_the_server(port, exported, browser):
    page = browser.new_page()
    page.goto(f"http://127.0.0.1:{port}/")
    text = "ba ca da! Fa ga {x} ha\n<b>"
    assert typed_into(page, text) == Translator.load(exported).translate_document(text)
    page.wait_for_selector("#options button >> nth=1")
    assert page.locator("#direction option").count() == 3
    page.close()
