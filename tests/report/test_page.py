"""The page, as Chromium lays it out."""

import html
import json
import re
import subprocess
import sys

import pytest

import fmatic as fm
from tests.harness.needs import require_tool
from tests.report.kernels import dot, line_of

NEIGHBOUR = '<div class="code lines part"><h1>A</h1><h2>B</h2><p><i>C</i><code>D</code></p></div>'
PROBE = """
const inside = id => document.getElementById(id).contentDocument;
const all = (root, selector) => [...root.querySelectorAll(selector)];
const style = node => node.ownerDocument.defaultView.getComputedStyle(node);
const box = (page, selector) => page.querySelector(selector).getBoundingClientRect().toJSON();
const layout = page => ({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    source: box(page, ".source"), assembly: box(page, ".assembly"),
    chart: box(page, "svg"), call: box(page, "circle"),
});
const colours = page => {
    const found = style(page.querySelector(".fmatic-report"));
    return [found.color, found.backgroundColor].map(c => c.match(/\\d+/g).map(Number)[1]);
};
const looks = page => all(page, "body > div:first-child *").map(node => {
    const found = style(node);
    return [...found].filter(x => !/origin/.test(x)).map(x => found.getPropertyValue(x)).join();
});
onload = () => {
    const wide = inside("wide"), rows = all(wide, ".source div");
    const sum = rows.find(row => row.textContent.includes("s +="));
    const marked = () => all(wide, ".assembly div")
        .filter(row => style(row).backgroundColor != "rgba(0, 0, 0, 0)")
        .map(row => row.textContent);
    const before = marked();
    sum.focus();
    document.body.textContent = JSON.stringify({
        before, marked: marked(), sum: sum.textContent,
        active: all(wide, "script, img, link, iframe, [src], [href]").length,
        fetched: wide.defaultView.performance.getEntriesByType("resource").length,
        wide: layout(wide), narrow: layout(inside("narrow")),
        light: colours(wide), dark: colours(inside("dark")),
        alone: looks(inside("alone")), beside: looks(inside("dark")),
        bars: all(wide, ".track").map(t => t.firstChild.offsetWidth / t.offsetWidth),
    });
};
"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    chromium, folder = require_tool("chromium"), tmp_path_factory.mktemp("page")
    report = fm.compile(dot, "f64[1000]", "f64[1000]", target="skylake").explain()
    notebook = f'<!doctype html><body data-jp-theme-light="false">{NEIGHBOUR}'
    frames = {
        "wide": (1100, report.html()),
        "narrow": (320, report.html()),
        "dark": (800, notebook + report._repr_html_()),
        "alone": (800, notebook),
    }
    page = "".join(
        f'<iframe id="{name}" width="{width}" height="4000" srcdoc="{html.escape(text)}"></iframe>'
        for name, (width, text) in frames.items()
    )
    path = folder / "frames.html"
    path.write_text(f'<meta charset="utf-8"><script>{PROBE}</script><body>{page}', "utf-8")
    options = ["--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={folder}/profile"]
    options += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [chromium, *options, "--dump-dom", path.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))


def test_users_text_stays_text_and_nothing_is_fetched(seen):
    assert '</div><img src="x"><script>document.title = "{{ 6 * 7 }}"</script>' in seen["sum"]
    assert seen["active"] == seen["fetched"] == 0


def test_selecting_a_line_marks_its_instructions(seen):
    assert seen["before"] == []
    assert all(row.startswith(str(line_of(dot, "s +="))) for row in seen["marked"])
    assert {"vmulsd", "vaddsd"} <= {row.split()[1] for row in seen["marked"]}


def test_source_stands_beside_assembly_or_on_a_phone_above_it(seen):
    wide, narrow = seen["wide"], seen["narrow"]
    assert wide["source"]["top"] == wide["assembly"]["top"]
    assert wide["source"]["right"] < wide["assembly"]["left"]
    assert narrow["source"]["bottom"] < narrow["assembly"]["top"]
    assert wide["overflow"] == narrow["overflow"] == 0


def test_the_charts_are_drawn(seen):
    chart, call = seen["wide"]["chart"], seen["wide"]["call"]
    assert chart["left"] < call["left"] < call["right"] < chart["right"]
    assert chart["top"] < call["top"] < call["bottom"] < chart["bottom"]
    # The recurrence of 4 cycles, then 2 loads on 2 ports among the others.
    assert seen["bars"][0] > 0.95
    assert pytest.approx(1 / 4, abs=0.02) in seen["bars"]


def test_it_follows_a_notebooks_theme_and_leaves_its_styles_alone(seen):
    (ink, paper), (dark_ink, dark_paper) = seen["light"], seen["dark"]
    assert paper - ink > 150
    assert dark_ink - dark_paper > 150
    assert len(seen["alone"]) == 5
    assert seen["beside"] == seen["alone"]


def test_text_needs_no_jinja():
    program = (
        "import sys, fmatic as fm; str(fm.compile('i,i', 'f64[9]', 'f64[9]').explain());"
        "sys.exit('jinja2' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
