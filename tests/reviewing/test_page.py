"""The page in Chromium, worked as a user would."""

import contextlib
import shutil
import threading

import numpy as np
import pytest
from playwright.sync_api import expect
from werkzeug.serving import make_server

from benchmarks.review_page import SHOWN, chromium
from bghr_jax import geometry
from bghr_jax.geometry.overlap import host_iou
from bghr_jax.reviewing import server
from bghr_jax.reviewing.label_files import reviewing
from bghr_jax.reviewing.session import Filter
from tests.reviewing.conftest import CLASSES, IMAGES

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def tabs(browser):
    """Opens tabs with sheets of six. None may have an error, or ask another host for anything."""
    faults = []

    def open_tab(address):
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda r: r.url.startswith(address[:21]) or faults.append(r.url))
        page.goto(address)
        page.wait_for_function(SHOWN)
        return page

    with browser.new_context(viewport={"width": 1130, "height": 600}) as context:
        yield open_tab
    assert faults == []


@contextlib.contextmanager
def serving(folder, token="token", port=0):
    """The one other answer for each box is the box turned a little."""
    with reviewing(folder) as (session, files):
        others = session.proposals.boxes[:, None] + [0, 0, 0, 0, 0.3]
        app = server.make_app(session, files, others.__getitem__, token)
        listener = make_server(server.HOST, port, app, threaded=True)
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        try:
            yield session, f"http://{server.HOST}:{listener.port}/{token}/"
        finally:
            listener.shutdown()
            listener.server_close()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator("#saving")).to_have_text("Saved")


def test_each_way_to_fix_a_box(out, tabs):
    with serving(out) as (session, address):
        page, [box] = tabs(address), session.sheet(Filter(), 1).boxes
        proposal, hbox = session.proposals.boxes[box], session.proposals.hboxes[box]

        def after(*keys):
            press(page, *keys)
            return np.array(session.decisions.get(box).box)

        def drag(start, end):
            """Between two points of the image."""
            place = """([x, y]) => { const svg = document.querySelector(".close-up svg");
              return new DOMPoint(x, y).matrixTransform(svg.getScreenCTM()).toJSON() }"""
            for point, button in ((start, page.mouse.down), (end, page.mouse.up)):
                found = page.evaluate(place, point.tolist())
                page.mouse.move(found["x"], found["y"])
                button()
            return after()

        expect(page.locator("#answers")).to_have_attribute("aria-busy", "false")
        assert np.allclose(after("2"), proposal + np.array([0, 0, 0, 0, 0.3]))
        assert np.allclose(after("m")[4], -proposal[4] - 0.3)
        quad, upright = geometry.box_to_quad(geometry.hbox_to_box(hbox)), after("h")
        assert host_iou(upright[None], geometry.hbox_to_box(hbox[None])) > 0.999

        page.hover("#sheet figure")
        angle = page.inner_text("#angle")
        page.mouse.wheel(0, 900)
        expect(page.locator("#angle")).not_to_have_text(angle)
        turned = after()
        assert 0.02 < turned[4] % (np.pi / 2) < np.pi / 4
        assert geometry.hbox_iou(geometry.box_to_hbox(turned), hbox) > 0.85
        assert np.allclose(after("Shift+E")[2:], turned[2:] + np.radians([0, 0, 0.5]))

        press(page, "h")
        middle, outwards = quad[1:3].mean(axis=0), (quad[1] - quad[0]) / 5
        wider = geometry.box_to_hbox(drag(middle, middle + outwards))
        assert np.allclose(wider, hbox + np.r_[0, 0, outwards], atol=0.3)
        assert np.allclose(after("z"), upright)
        aimed = drag(quad[0], min(geometry.box_to_quad(turned), key=lambda corner: corner[1]))
        assert host_iou(aimed[None], turned[None]) > 0.9

        press(page, "r", "w")
        assert session.decisions.get(box) is None
        others = np.diff(session.proposals.starts)[session.proposals.owners[box]] - 1
        expect(page.locator("#scene .others polygon")).to_have_count(int(others))


def test_sheets_undo_and_filters_with_names_that_stay_text(out, tabs):
    with serving(out) as (session, address):
        page = tabs(address)
        size = page.locator("#sheet figure").count()
        order = session.sheet(Filter(), 2 * size).boxes
        press(page, "s", "Enter")
        assert sorted(session.sheet(Filter("reviewed"), 99).boxes) == sorted(order[1:size])
        shown = "() => [...document.querySelector('#sheet').children].map((tile) => tile.box.id)"
        assert page.evaluate(shown) == order[size:]

        page.reload()
        page.wait_for_function(SHOWN)
        press(page, "z")
        expect(page.locator("#sheet [data-state=skipped]")).to_have_count(1)
        assert session.count(Filter("reviewed")) == 0 and page.evaluate(shown) == order[:size]

        press(page, "c")
        expect(page.locator("#chips")).to_have_text(CLASSES[0])
        assert set(page.locator("#sheet .name").all_inner_texts()) == {CLASSES[0]}
        press(page, "Escape")
        expect(page.locator("#chips")).to_have_text("")
        press(page, "/", "<", "B")
        expect(page.locator("#images .list span")).to_have_text([IMAGES[0]])
        assert page.locator("img, .list b").count() == 1  # the logo

        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_two_tabs_and_a_restart_lose_nothing(out, tabs):
    with serving(out) as (session, address):
        stale, other = tabs(address), tabs(address)
        size = stale.locator("#sheet figure").count()
        order = session.sheet(Filter(), size + 1).boxes
        stale.route("**/sync", lambda route: route.abort())
        press(other, "e", "e")
        corrected = session.decisions.get(order[0])
        other.close()
        stale.keyboard.press("Enter")
        stale.unroute("**/sync")
        expect(stale.locator("#toast")).to_contain_text("Another tab")
        press(stale, "z", "y")
        assert session.decisions.get(order[0]) == corrected and corrected.kind == "corrected"
        assert session.count(Filter("reviewed")) == size
        stale.route("**/token/sync", lambda route: route.abort())  # or it has the old connection

    stale.keyboard.press("r")
    expect(stale.locator("#problem")).to_contain_text("keeps 1 decision")
    with serving(out, "new", int(address.split(":")[2].split("/")[0])) as (session, address):
        expect(tabs(address).locator("[data-view=reviewed] small")).to_have_text(str(size - 1))
        assert session.decisions.get(order[0]) is None
        expect(stale).to_have_url(address)
