"""Uses the viewer as a person would. Run it in the folder that make_pages has filled; it leaves screenshots there."""

import unittest
from pathlib import Path
from xml.etree import ElementTree

from browser import Browser
from selenium.webdriver import ActionChains, Keys

TITLE = "</title></script><b>"
SHOWN = [
    *["</script>", "a<b", "<!--", "<script>", "猫", "🐈", r"\xFF\xE7\x8C", r"\x1B[31m\n", r"\x00", "${x}{{y}}%s$&"],
    *["\"\\'`", "&amp;", "<img src=x onerror=alert(1)>", "]]>", r"\u2028", " two  spaces"],
]
TARGET = ["un", "deux", "trois"]

# The tokens of one side whose rows have ink just beside them.
LINE_ENDS = """
const [side] = arguments, canvas = document.getElementById("lines"), column = document.getElementById(side);
const x = side === "keys" ? column.offsetLeft - 6 : column.offsetWidth + 6, context = canvas.getContext("2d");
const inked = token => context.getImageData(x, token.offsetTop + token.offsetHeight / 2, 1, 1).data[3] > 0;
return [...column.children].flatMap((token, place) => inked(token) ? [place] : []);
"""
# For each map in the model view, the column of its first row's darkest pixel.
FIRST_PEAKS = """
return [...document.querySelectorAll(".cell canvas")].map(canvas => {
  const shades = canvas.getContext("2d").getImageData(0, 0, canvas.width, 1).data.filter((_, i) => i % 4 === 3);
  return Math.max(...shades) > 0 ? shades.indexOf(Math.max(...shades)) : null;
});
"""


def setUpModule():
    global page
    page = Browser()
    unittest.addModuleCleanup(page.quit)


def name():
    return page.texts("#name")[0]


def answers():
    return list(zip(page.texts("#answers .word"), page.texts("#answers .share"), strict=True))


def line_ends(side):
    return page.execute_script(LINE_ENDS, side)


class Viewer(unittest.TestCase):
    def tearDown(self):
        self.assertEqual([entry for entry in page.get_log("browser") if entry["level"] == "SEVERE"], [])

    def test_tokens_stay_text_and_nothing_is_fetched(self):
        page.visit(Path("small.html"), "#head=0&query=12")
        self.assertEqual(page.texts("#queries .token"), SHOWN)
        self.assertEqual(page.texts("#keys .token"), SHOWN)
        self.assertEqual([page.title, *page.texts("h1")], [TITLE, TITLE])
        self.assertEqual(answers(), [(SHOWN[12], "75%"), (SHOWN[13], "25%")])
        self.assertEqual(page.all("img, b, [src], [href]"), [])
        self.assertEqual(page.execute_script("return performance.getEntriesByType('resource')"), [])
        page.save_screenshot("tokens.png")

    def test_tokens_stay_text_in_svg(self):
        texts = [x.text for x in ElementTree.parse("small.svg").iter("{http://www.w3.org/2000/svg}text")]
        self.assertEqual(texts[: 1 + 2 * len(SHOWN)], [TITLE, *SHOWN, *SHOWN])
        page.visit(Path("small.svg"))
        page.save_screenshot("svg.png")

    def test_weights_arrive(self):
        page.visit(Path("ramp.html"))
        *numbers, last = page.execute_script("return Array.from(state.head.codes, code => String(weightOf(code)))")
        self.assertEqual((len(numbers), last), (1001, "NaN"))
        for i, number in enumerate(numbers):
            self.assertAlmostEqual(float(number) ** 0.5, (i / 1000) ** 0.5, delta=0.501 / 254)
        page.press("]", Keys.DOWN, "s", "v")  # a layer with no rows
        self.assertEqual((name(), answers()), ("Layer 1 · Head 0", []))

    def test_hover_and_click(self):
        page.visit(Path("small.html"), "#layer=1&head=2")
        everything = list(range(len(SHOWN)))
        self.assertEqual(line_ends("keys"), everything)
        page.point_at(page.all("#queries .token")[4])
        self.assertEqual((line_ends("queries"), line_ends("keys")), ([4], [7, 8]))
        page.point_at(page.all("#keys .token")[4])
        self.assertEqual((line_ends("queries"), line_ends("keys")), ([0, 1], [4]))
        self.assertEqual(answers(), [(SHOWN[1], "75%"), (SHOWN[0], "25%")])
        page.point_at(page.all("h1")[0])
        self.assertEqual(line_ends("keys"), everything)

        page.click(page.all("#queries .token")[0])
        ActionChains(page, duration=0).key_down(Keys.SHIFT).click(page.all("#heads .chip")[0]).key_up(
            Keys.SHIFT
        ).perform()
        page.settle()
        self.assertEqual(line_ends("keys"), [1, 2, 3, 4])
        page.click(page.all("#heads .chip")[3])
        self.assertEqual(line_ends("keys"), [4, 5])

    def test_hover_on_the_matrix(self):
        page.visit(Path("small.html"), "#head=1")
        matrix = page.all("#matrix")[0]
        box, size = page.execute_script("return matrixBox"), matrix.size
        cell = box["width"] / len(SHOWN)
        page.point_at(
            matrix, int(box["x"] + 5.5 * cell - size["width"] / 2), int(box["y"] + 4.5 * cell - size["height"] / 2)
        )
        self.assertEqual(page.texts("#tip"), ["猫→🐈75%"])

    def test_keyboard(self):
        page.visit(Path("small.html"))
        page.press(Keys.DOWN, Keys.DOWN, Keys.DOWN, Keys.UP)
        self.assertEqual((line_ends("queries"), line_ends("keys")), ([1], [1, 2, 3, 4, 5]))
        page.press("a", Keys.RIGHT, Keys.RIGHT, "]")
        self.assertEqual((name(), line_ends("keys")), ("Layer 1 · Head 2", [4, 5]))
        page.refresh()
        page.settle()
        self.assertEqual((name(), line_ends("keys")), ("Layer 1 · Head 2", [4, 5]))
        page.press("s", Keys.END)
        self.assertEqual((line_ends("queries"), line_ends("keys")), ([11, 12], [15]))
        page.press(Keys.ESCAPE)
        self.assertEqual(page.all(".chosen"), [])

    def test_tab_reaches_the_buttons(self):
        page.visit(Path("small.html"))
        page.press(Keys.TAB, Keys.TAB, Keys.TAB, Keys.ENTER)
        self.assertEqual(page.texts("#kinds [aria-pressed=true]"), ["Cross"])
        self.assertEqual(page.switch_to.active_element.text, "Cross")

    def test_decoder_and_cross_attention(self):
        page.visit(Path("small.html"), "#head=3")
        page.press("k")
        self.assertEqual((page.texts("#queries .token"), page.texts("#keys .token")), (TARGET, TARGET))
        page.press("k", Keys.END)
        self.assertEqual((page.texts("#queries .token"), page.texts("#keys .token")), (TARGET, SHOWN))
        self.assertEqual((line_ends("queries"), line_ends("keys")), ([2], [5, 6]))

    def test_model_view(self):
        page.visit(Path("small.html"), "#view=model")
        page.wait_for_grid()
        self.assertEqual(page.execute_script(FIRST_PEAKS), [layer + head for layer in range(3) for head in range(4)])
        page.press(Keys.DOWN, Keys.RIGHT)
        self.assertEqual(name(), "Layer 1 · Head 1")
        page.point_at(page.all(".cell")[11])
        self.assertEqual(name(), "Layer 2 · Head 3")
        page.click(page.all(".cell")[6])
        self.assertEqual((name(), page.all("#head-view")[0].is_displayed()), ("Layer 1 · Head 2", True))

    def test_light_and_dark(self):
        def is_dark():
            return int(page.all("body")[0].value_of_css_property("background-color")[5:].split(",")[0]) < 128

        for scheme in ("dark", "light"):
            page.prefer(scheme)
            page.visit(Path("small.html"), "#view=model")
            self.assertEqual(is_dark(), scheme == "dark")
            page.save_screenshot(f"{scheme}.png")
            page.press("t")
            self.assertEqual(is_dark(), scheme != "dark")

    def test_a_large_model(self):
        """Its first layer is even, so all 3 million of that layer's weights tie."""
        page.visit(Path("large.html"))
        self.assertRegex(page.texts("#note")[0], "The (599|600) strongest")
        page.press(Keys.END)
        self.assertEqual(page.texts(".chosen"), ["511"])
        self.assertGreater(page.execute_script("return document.getElementById('tokens').scrollTop"), 10_000)
        page.press("v")
        page.wait_for_grid()
        peaks = page.execute_script(FIRST_PEAKS)
        self.assertEqual((len(peaks), peaks.count(None)), (144, 0))
        page.save_screenshot("large.png")


if __name__ == "__main__":
    unittest.main()
