"""The review command in a process of its own, and its page in Chromium."""

import shutil
import subprocess
import sys
from contextlib import contextmanager

CHROMIUM = shutil.which("chromium")
_QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_QUIET.split())


@contextmanager
def reviewing(browser, *arguments):
    """The open page, with the server as `page.server`. It ends with a kill, as a crash would."""
    command = [sys.executable, "-m", "manyshot", "review", *map(str, arguments), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        page, faults = browser.new_page(viewport={"width": 1280, "height": 800}), []
        try:
            page.server = server
            page.on("pageerror", lambda error: faults.append(error))
            page.goto(server.stdout.readline().split()[-1])
            settle(page)
            yield page
            assert not faults
        finally:
            server.kill()
            page.close()


def settle(page):
    page.locator("body[aria-busy=false]").wait_for(state="attached")
    page.evaluate("Promise.allSettled([...document.images].map((image) => image.decode()))")


def glance(page):
    """Long enough for what is in view to count as seen."""
    settle(page)
    page.wait_for_timeout(350)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    settle(page)


@contextmanager
def another_tab(page):
    with page.context.browser.new_page(viewport=page.viewport_size) as other:
        other.goto(page.url)
        settle(other)
        yield other


def focus(page):
    """Playwright has every page keep the focus, so the event has to be sent."""
    page.evaluate("dispatchEvent(new Event('focus'))")
    settle(page)


class InputMethod:
    """Types as Chromium's own input methods do. They mark the keys that they take with code 229."""

    def __init__(self, page):
        self._devtools = page.context.new_cdp_session(page)

    def press(self, *keys):
        for key in keys:
            event = {"type": "rawKeyDown", "key": key, "windowsVirtualKeyCode": 229}
            self._devtools.send("Input.dispatchKeyEvent", event)

    def compose(self, text):
        self.press("Process")
        caret = {"selectionStart": len(text), "selectionEnd": len(text)}
        self._devtools.send("Input.imeSetComposition", {"text": text, **caret})

    def commit(self, text):
        self._devtools.send("Input.insertText", {"text": text})
