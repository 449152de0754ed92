"""Draws docs/report.png: the top of the HTML report of a made-up set."""

import io
import os
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.conftest import ROOT
from tests.morning import two_nights

_OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
_MOST_BYTES = 150_000


def launch(playwright):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "this needs chromium on PATH"
    return playwright.chromium.launch(
        executable_path=chromium,
        args=[*_OFFLINE, "--disable-lcd-text"],
        chromium_sandbox=os.geteuid() != 0,
    )


def with_palette(screenshot):
    """Which takes a third of the bytes."""
    from PIL import Image

    small = io.BytesIO()
    picture = Image.open(io.BytesIO(screenshot)).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
        small, "PNG", optimize=True
    )
    return small.getvalue()


def draw():
    two_nights("--report", "scan.html")
    file = Path("scan.html").resolve()
    file.write_text(file.read_text("utf-8").replace(os.getcwd(), "/corpus"), "utf-8")
    with sync_playwright() as playwright:
        page = launch(playwright).new_page(viewport={"width": 1200, "height": 2000}, offline=True)
        page.goto(file.as_uri())
        box = page.locator("article").nth(1).bounding_box()
        height = box["y"] + box["height"] + 12
        return page.screenshot(clip={"x": 0, "y": 0, "width": 1200, "height": height})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        picture = with_palette(draw())
        os.chdir(ROOT)
    assert len(picture) < _MOST_BYTES, f"the picture has grown to {len(picture):,} bytes"
    (ROOT / "docs/report.png").write_bytes(picture)
