import base64
import json
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import sync_playwright

from tests.generated import write_textures

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
CLASS_NAMES = ["<b>x</b>", "=1+1", "木 $a$"]


@pytest.fixture
def page():
    if not CHROMIUM:
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", *OFFLINE_FLAGS])
        yield browser.new_page()
        browser.close()


def test_report_of_a_real_run_escapes_names_and_requests_no_resource(page, tmp_path):
    files = sorted(write_textures(tmp_path / "images", per_class=8).glob("*/*.png"))
    labels = [name for name in CLASS_NAMES for _ in range(8)]
    labels[-1] = CLASS_NAMES[0]  # a wrong label, so that the page shows a misclassification
    (tmp_path / "broken.png").write_bytes(files[0].read_bytes()[:100])
    rows = ["path,label", *map("{},{}".format, files, labels), f"broken.png,{CLASS_NAMES[0]}"]
    (tmp_path / "manifest.csv").write_text("\n".join(rows), "utf-8")
    command = [sys.executable, "-W", "error", "-c", "from retinatex.cli import main; main()", "evaluate"]
    options = "--recipe lbp --recipe bf-lbp --classifier nearest --splits 10 --snr 20 --snr 5 --repeats 1"
    output_options = "--skip-bad --workers 1 --store store --out out --json"
    stdout = subprocess.check_output(
        [*command, "manifest.csv", *f"{options} {output_options}".split()], cwd=tmp_path
    )

    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.on("console", lambda message: requested.append(message.text))  # reports blocked requests
    standalone_page = (tmp_path / "out/report.html").rename(tmp_path / "standalone.html")
    page.goto(standalone_page.as_uri())

    assert [url for url in requested if not url.startswith("data:")] == [standalone_page.as_uri()]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator("b, script").count() == 0
    table_rows = page.locator("#results tbody tr").all_inner_texts()
    for row, result in zip(table_rows, json.loads(stdout)["results"], strict=True):
        assert {result["recipe"], f"{100 * result['accuracy']:.2f}"} <= set(row.split())
    assert page.locator("#classes td:nth-child(2)").all_inner_texts() == CLASS_NAMES
    assert CLASS_NAMES[0] in page.locator("#misclassifications figcaption").all_inner_texts()
    for figure in ("accuracy-by-snr-db", "filter-maps"):
        assert page.locator(f"#figure-{figure} img").is_visible()
    confusion_svg = base64.b64decode(
        page.locator("#figure-confusion img").get_attribute("src").partition(",")[2]
    )
    assert b">&lt;b&gt;x&lt;/b&gt;</text>" in confusion_svg
    assert page.get_by_role("cell", name="broken.png", exact=True).is_visible()
    assert all(word in page.inner_text("#provenance") for word in ("retinatex", "Seeds", "sigma1"))
