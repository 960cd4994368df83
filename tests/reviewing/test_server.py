import http.client
import io
import json
import socket
import urllib.parse
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks.review_page import served
from bghr_jax import geometry
from bghr_jax.commands import main
from bghr_jax.geometry.overlap import host_iou
from bghr_jax.reviewing import server
from bghr_jax.reviewing.answers import other_answers
from bghr_jax.reviewing.label_files import reviewing
from bghr_jax.reviewing.session import Session

OWN = {"Origin": "http://localhost"}
CHANGE = [0, None, ["corrected", [50.0, 40.0, 30.0, 10.0, 0.5]]]


@pytest.fixture
def client(out):
    with reviewing(out) as (session, files):
        yield server.make_app(session, files, pytest.fail, "token").test_client()


def sync(client, *changes, path="/token/sync", headers=OWN):
    return client.post(path, json={"since": 0, "changes": changes}, headers=headers)


def test_it_answers_only_its_own_page(client):
    assert client.get("/token/").status_code == 200
    for path in ("/", "/set", "/tokem/set", "/é/set", "/page/main.js", "/images/0.jpg"):
        assert client.get(path).status_code == 403
    assert client.get("/token/set", headers={"Host": "example.test"}).status_code == 400
    for origin in ("http://example.test", "http://localhost:81", "null"):
        assert client.get("/token/set", headers={"Origin": origin}).status_code == 403
        assert sync(client, CHANGE, headers={"Origin": origin}).status_code == 403
    assert sync(client, CHANGE, headers={}).status_code == 403
    assert sync(client, CHANGE, path="/other/sync").status_code == 403
    assert sync(client).json["decided"] == []


def test_it_serves_only_windows_of_the_sets_images(client):
    def get(image=0, **changes):
        window = {"x0": 8, "y0": 16, "x1": 72, "y1": 48, "side": 64} | changes
        return client.get(f"/token/images/{image}.jpg", query_string=window)

    shown = np.asarray(Image.open(io.BytesIO(get().data)), float)
    assert abs(shown - np.asarray(Image.open("out/images/1.png"))[16:48, 8:72]).mean() < 4
    assert [get(x1=289).status_code, get(x0=72).status_code, get(side=9999).status_code] == [
        400
    ] * 3
    assert get(4).status_code == get("../data").status_code == 404
    assert client.get("/token/page/..%2Fserver.py").status_code == 404
    Path("out/images/2.png").unlink()
    assert "2.png" in get(1).json["error"]


@pytest.mark.parametrize(
    "change",
    [
        [10**6, *CHANGE[1:]],
        [-1, *CHANGE[1:]],
        [1, None, ["deleted", CHANGE[2][1]]],
        [1, None, ["corrected", [1, 2, 3]]],
        [1, None, ["corrected", [1, 2, 0, 4, 0]]],
        [1, None, ["corrected", [1, 2, 3, 4, float("nan")]]],
    ],
)
def test_a_bad_change_is_refused_with_those_beside_it(client, change):
    assert sync(client, CHANGE, change).status_code in (400, 404)
    assert sync(client).json["decided"] == []


def test_a_full_disk_is_reported_and_the_decision_is_not_taken_for_saved(client, full_disk):
    changes = [[box, *CHANGE[1:]] for box in range(16)]
    with full_disk:
        assert "decisions" in sync(client, *changes).json["error"]
    assert sync(client).json["decided"] == []
    assert len(sync(client, *changes).json["decided"]) == 16


def test_other_answers_fit_the_label_and_differ_from_the_proposal(out):
    proposals = (session := Session(out)).proposals
    box = int(proposals.confidence.argmin())
    found = other_answers(session, box)
    assert 1 <= len(found) <= 4 and host_iou(found, proposals.boxes[[box]]).max() < 0.9
    in_the_image = geometry.box_to_hbox(found).clip(0, 288)
    assert geometry.hbox_iou(in_the_image, proposals.hboxes[box]).min() > 0.6


def test_a_port_in_use_is_named(out, capsys):
    with socket.create_server((server.HOST, 0)) as taken:
        assert main(["review", "out", "--no-browser", "--port", str(taken.getsockname()[1])]) == 2
    assert "in use" in capsys.readouterr().err


def test_a_decision_survives_a_kill_right_after_its_answer(out):
    with served(out) as (process, address):
        parts = urllib.parse.urlsplit(address)
        assert parts.hostname == "127.0.0.1"
        connection = http.client.HTTPConnection(parts.netloc)
        body = json.dumps({"since": 0, "changes": [CHANGE]})
        connection.request("POST", f"{parts.path}sync", body, {"Origin": f"http://{parts.netloc}"})
        assert connection.getresponse().status == 200
        process.kill()
        connection.close()
    assert Session(out).decisions.get(0) == ("corrected", tuple(CHANGE[2][1]))
