"""What `--html` writes, in a real browser."""

import functools
import http.server
import json
import math
import os
import pickle
import shutil
import threading
from pathlib import Path

import pytest
from plain_files import write_safetensors
from test_diff import make_trainers_run

# A browser asks its maker for updates unless it is told not to, and then can resolve no name.
BROWSER_FLAGS = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-extensions",
    "--no-proxy-server",
    "--window-size=1200,900",
]
BROWSER_FLAGS += ["--host-resolver-rules=MAP * ^NOTFOUND"]
# With a port instead, the driver looks up "localhost", and probes a public IPv6 address for that.
BROWSER_FLAGS += ["--remote-debugging-pipe"]


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, path):
        self.url = Path(path).resolve().as_uri()
        self.driver.get(self.url)

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.driver.execute_script(script, selector)

    def names(self, table="tensors"):
        return self.texts(f"#{table} td:first-child")

    def click(self, selector, text):
        matches = self.driver.find_elements("css selector", selector)
        matches[self.texts(selector).index(text)].click()

    def require_silence(self):
        """No message in the console, and no request but for the page itself."""
        assert self.driver.get_log("browser") == []
        log = [
            json.loads(each["message"])["message"] for each in self.driver.get_log("performance")
        ]
        sent = [each["params"] for each in log if each["method"] == "Network.requestWillBeSent"]
        urls = {each["request"]["url"] for each in sent if each["documentURL"] == self.url}
        assert urls - {"data:,"} == {self.url}


@pytest.fixture(scope="module")
def driver():
    webdriver = pytest.importorskip("selenium.webdriver")
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("there is no chromium with a chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in BROWSER_FLAGS:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    options.ignore_local_proxy_environment_variables()
    no_bus = dict.fromkeys(["DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS"], "disabled:")
    service = webdriver.chrome.service.Service(
        shutil.which("chromedriver"), env=os.environ | no_bus
    )
    with webdriver.Chrome(options=options, service=service) as browser:
        yield browser


@pytest.fixture
def page(driver):
    page = Page(driver)
    yield page
    page.require_silence()


def write_tuned_pair(layers):
    before = {f"h.{i}.{kind}": [1.0, 2.0] for i in range(layers) for kind in ("q.w", "v.w")}
    after = before | {f"h.{i}.q.w": [1.0, 2.0 + i] for i in range(layers)} | {"head": [1.0]}
    return write_safetensors("a.safetensors", before), write_safetensors("b.safetensors", after)


def test_the_page_of_a_diff_sorts_and_filters(ckpt, page):
    ckpt("diff", *write_tuned_pair(12), "--html", "page.html", code=1)
    page.open("page.html")
    assert page.find("h1").text.startswith("11 of 25 tensors changed, all under h.{1..11}.q;")
    assert (len(page.texts(".grid .cell.same")), len(page.texts(".grid .cell"))) == (13, 25)
    assert page.names()[:2] == ["h.11.q.w", "h.10.q.w"]
    page.click("#tensors th button", "Relative")
    assert page.names()[:2] == ["h.1.q.w", "h.2.q.w"]
    page.click("#tensors th button", "Name")
    page.find("#tensors input").send_keys("H.1 q")
    assert page.names() == ["h.1.q.w", "h.10.q.w", "h.11.q.w"]
    page.find('.cell[aria-label="h.3.v.w"]').click()
    assert page.names() == ["h.3.v.w"]
    page.find("#tensors .controls button").click()
    page.click("#tensors option", "added (1)")
    assert page.names() == ["head"]


def test_a_page_has_a_dark_look(ckpt, page):
    ckpt("diff", *write_tuned_pair(2), "--html", "page.html", code=1)
    page.open("page.html")
    reds = []
    for scheme in ("dark", "light"):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        page.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        colour = page.find("body").value_of_css_property("background-color")
        reds.append(int(colour.split("(")[1].split(",")[0]))
    assert reds[0] < 50 < 200 < reds[1]


def test_the_page_of_a_checkpoint(ckpt, page):
    tensors = {"big.a": [1.0, 3.0] * 50, "big.b": [math.nan] + [1.0] * 49, "small": [2.0] * 50}
    write_safetensors("w.safetensors", tensors)
    ckpt("save", "a.pt", "w.safetensors", "--set", f"seed={2**60 + 1}")
    assert ckpt.json("inspect", "a.pt", "--html", "page.html") == ckpt.json("inspect", "a.pt")
    page.open("page.html")
    areas = [page.find(each).rect for each in (".box.module", ".treemap")]
    shares = [area["width"] * area["height"] for area in areas]
    assert shares[0] / shares[1] == pytest.approx(0.75, 0.01)
    row = ["big.a", "float32", "[100]", "400 B", "1", "3", "2", "1", "", ""]
    assert page.texts("#tensors tr:first-child td") == row
    assert len(page.texts(".histogram")) == 3
    assert page.texts("#values td") == ["seed", "int", str(2**60 + 1)]
    page.click("#tensors th button", "NaN or ∞")
    assert page.names()[0] == "big.b"
    page.click(".box", "small200 B")
    assert page.names() == ["small"]


def test_the_page_of_a_run_marks_the_first_nan(ckpt, page):
    make_trainers_run()
    ckpt("run", "scan", "run", "--html", "page.html")
    page.open("page.html")
    assert page.texts(".chart h3")[2:] == ["loss"]
    assert page.texts(".tile.alarm b") == ["100"]
    loss = page.find(".chart:last-child")
    mark, *points = loss.find_elements("css selector", ".mark, .point")
    assert mark.get_attribute("x1") == points[1].get_attribute("cx")
    page.click("#checkpoints th button", "loss")
    assert page.names("checkpoints") == ["5", "100", "200", "10"]


def test_text_from_a_file_stays_text(ckpt, page):
    markup = "</script><!--<img src=x onerror=alert(1)>{DATA}"
    Path("a.pkl").write_bytes(pickle.dumps({"keep": 1}))
    Path("b.pkl").write_bytes(pickle.dumps({markup: markup, "a\u202eb\n\udc80": 1, "__proto__": 1}))
    write_safetensors("w.safetensors", {markup: [1.0], "constructor.0.x": [2.0]})
    odd_path = os.fsdecode(b"<b>\xff.pt")
    ckpt("save", odd_path, "b.pkl", "w=w.safetensors")
    for command, code in [(["inspect"], 0), (["diff", "a.pkl"], 1)]:
        ckpt(*command, odd_path, "--html", "page.html", code=code)
        page.open("page.html")
        assert "<b>\\xff.pt" in page.driver.title
        assert {markup, "a\\u202eb\\n\\udc80", "__proto__"} <= set(page.names("values"))
        assert page.names() == [f"w.{markup}", "w.constructor.0.x"]
        assert (page.texts("img"), len(page.texts("script"))) == ([], 2)


def test_pages_draw_only_a_part_of_many_tensors(ckpt, page):
    before, after = write_tuned_pair(10_000)
    for command, code in [(["inspect"], 0), (["diff", before], 1)]:
        ckpt(*command, after, "--html", "page.html", code=code)
        page.open("page.html")
        assert page.driver.execute_script("return document.querySelectorAll('*').length") < 5000
        # In one step, since each key would draw the table anew.
        paste = "arguments[0].value = '.9999.'; arguments[0].dispatchEvent(new Event('input'))"
        page.driver.execute_script(paste, page.find("#tensors input"))
        assert page.names() == ["h.9999.q.w", "h.9999.v.w"]
        assert page.find("#tensors .count").text == "2 of 20,001 tensors"


def test_a_page_replaces_only_an_earlier_page(ckpt):
    before, after = write_tuned_pair(2)
    Path("index.html").write_text("<!doctype html>\n<p>mine")
    for command in [["inspect", before], ["diff", before, before], ["run", "scan", "."]]:
        for target in (after, "index.html"):
            kept = Path(target).read_bytes()
            assert "does not replace it" in ckpt.error(*command, "--html", target)
            assert Path(target).read_bytes() == kept
        ckpt(*command, "--html", "new/page.html", code=1 if "run" in command else 0)
        assert f'showHeader("{command[0]}' in Path("new/page.html").read_text()


def test_a_page_has_no_secret_of_a_url(ckpt):
    before, _ = write_tuned_pair(2)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=os.getcwd())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        place = f"127.0.0.1:{server.server_port}/{before}"
        environment = {**os.environ, "no_proxy": "127.0.0.1"}
        url = f"http://me:hunter2@{place}?key=hunter3"
        try:
            for command in [["inspect"], ["diff", before]]:
                ckpt(*command, url, "--html", "page.html", env=environment)
                text = Path("page.html").read_text()
                assert f"http://{place}" in text
                assert "hunter" not in text
        finally:
            server.shutdown()
