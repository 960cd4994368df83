"""How soon the review page opens, and how soon a key acts, in headless Chromium.

python -m benchmarks.review_page DIR

DIR is an output of `bghr refine`. The work is done on a copy.
"""

import argparse
import contextlib
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks import timing

_FLAGS = "gpu quic background-networking component-update sync"
SHOWN = """() => document.querySelector("#sheet figure") &&
  [...document.querySelectorAll("#sheet image")].every((image) => image.getAttribute("href"))"""
# From the key's own time stamp to the end of the first frame that is drawn after it.
_CLOCK = """addEventListener("keydown", ({ timeStamp }) => requestAnimationFrame(() =>
  setTimeout(() => (window.lag = performance.now() - timeStamp))))"""
_KEYS = ("ArrowRight", "2", "e", "m", "h", "z", "Space", "Enter")
_SHEETS, _SECONDS_A_SHEET = 10, 3


@contextlib.contextmanager
def chromium() -> Generator[Browser]:
    with sync_playwright() as playwright:
        flags = [f"--disable-{flag}" for flag in _FLAGS.split()]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@contextlib.contextmanager
def served(folder: Path) -> Generator[tuple[subprocess.Popen, str]]:
    """The command's process, and the page's address."""
    command = [sys.executable, "-m", "bghr_jax", "review", folder, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server, server.stdout.readline().split()[-1]
        finally:
            server.terminate()
            server.communicate()


def lag_of(page: Page, key: str) -> float:
    page.evaluate("window.lag = 0")
    page.keyboard.press(key)
    return page.wait_for_function("() => window.lag").json_value()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="DIR")
    args = parser.parse_args()
    print(timing.hardware())
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        folder = shutil.copytree(args.folder, Path(scratch, args.folder.name))
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.add_init_script(_CLOCK)
        start = time.perf_counter()
        with served(folder) as (_, address):
            listening = time.perf_counter()
            page.goto(address)
            page.wait_for_function(SHOWN)
            shown = time.perf_counter()
            page.wait_for_selector("#answers[aria-busy=false]", timeout=120_000)
            print(f"{page.inner_text('#set-size')}, from the start of the command:")
            print(f"  listening          {listening - start:.2f} s")
            print(f"  first sheet shown  {shown - start:.2f} s")
            print(f"  other answers      {time.perf_counter() - start:.2f} s")
            lags = []
            for _ in range(_SHEETS):
                page.wait_for_timeout(1000 * _SECONDS_A_SHEET)
                lags.append([lag_of(page, key) for key in _KEYS])
            for key, own in zip(_KEYS, np.transpose(lags), strict=True):
                print(f"  {key:<18} median {np.median(own):.0f} ms, slowest {own.max():.0f} ms")


if __name__ == "__main__":
    main()
