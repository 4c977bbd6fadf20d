"""Headless Chromium on local files. As a program, it times the viewer on a page."""

import argparse
import shutil
import statistics
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.common.by import By

FLAGS = [
    "--headless=new",
    "--no-sandbox",  # which cannot start as root, as in a container
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--window-size=1280,860",
]

# Milliseconds from an event until the frame that shows it has been drawn and the next may start.
TIMED = """
const [action, done] = arguments, start = performance.now();
const tokens = document.querySelectorAll("#queries .token"), pane = document.getElementById("tokens");
if (action === "scroll") pane.scrollTop += 150;
else if (action === "hover") tokens[Math.floor(Math.random() * Math.min(tokens.length, 20))]
  .dispatchEvent(new PointerEvent("pointermove", {bubbles: true}));
else dispatchEvent(new KeyboardEvent("keydown", {key: action}));
requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(() => done(performance.now() - start))));
"""
UNTIL_PAINTED = """
const done = arguments[0], start = performance.now();
const look = () => document.getElementById("grid").ariaBusy === "false" ? done(performance.now() - start)
                                                                        : setTimeout(look, 10);
look();
"""


class Browser(webdriver.Chrome):
    def __init__(self):
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        for flag in FLAGS:
            options.add_argument(flag)
        super().__init__(options, webdriver.ChromeService(shutil.which("chromedriver")))
        self.set_script_timeout(300)

    def visit(self, path, address=""):
        self.get("about:blank")
        self.get(path.resolve().as_uri() + address)
        self.settle()

    def settle(self):
        self.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")

    def all(self, selector):
        return self.find_elements(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        return self.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map(x => x.textContent)", selector
        )

    def press(self, *keys):
        webdriver.ActionChains(self, duration=0).send_keys(*keys).perform()
        self.settle()

    def point_at(self, element, x=0, y=0):
        webdriver.ActionChains(self, duration=0).move_to_element_with_offset(element, x, y).perform()
        self.settle()

    def click(self, element):
        element.click()
        self.settle()

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def wait_for_grid(self):
        return self.execute_async_script(UNTIL_PAINTED)


def measure(browser, path):
    """Prints the file's size, and how long it takes to open and to answer."""
    browser.visit(path)
    loaded = browser.execute_script("return performance.now()")
    print(f"{path.name}: {path.stat().st_size / 1e6:.1f} MB, drawn {loaded:.0f} ms after it was asked for")

    def time(name, action, count=8):
        times = [browser.execute_async_script(TIMED, action) for _ in range(count)]
        print(f"  {name:34} median {statistics.median(times):4.0f} ms, worst {max(times):4.0f}")

    time("nothing, which is two frames", "")
    time("hover, all heads", "hover")
    time("next token, all heads", "ArrowDown")
    browser.execute_async_script(TIMED, "Escape")
    time("scroll, all lines of all heads", "scroll")
    time("next layer, all lines of all heads", "]")
    time("to the model view", "v", 1)
    print(f"  {'until its last head is painted':34} {browser.wait_for_grid():.0f} ms more")
    time("next head in the model view", "ArrowRight")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path)
    with Browser() as chromium:
        measure(chromium, parser.parse_args().page)
