"""The app outside the checkout."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from scripts.browser import go_to, serving, traces, visit
from tests.browser.conftest import PAGES, shown

ROOT = Path(__file__).parents[2]


def pip(*arguments):
    subprocess.run(
        [sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps", "--no-build-isolation"], check=True
    )


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_opens_every_page(browser, tmp_path, source):
    if source == "wheel":
        pip("wheel", ROOT, "--wheel-dir", tmp_path)
    elif not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    pip("install", next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}"), "--target", site := tmp_path / "site")
    assert (site / "ringprof_core/report/report.html.j2").exists()
    command = (sys.executable, site / "bin/ringprof", "serve")
    with serving("example:two-weeks", command=command, env={"PYTHONPATH": str(site)}, cwd=tmp_path) as server:
        page, elsewhere = visit(browser, server.url), []
        page.on(
            "request",
            lambda request: request.url.startswith((server.url, "data:", "blob:")) or elsewhere.append(request.url),
        )
        assert all("simulated" in shown(go_to(page, name)) for name in PAGES)
        assert not elsewhere
        page.context.close()


def test_streamlit_run_works_and_listens_on_loopback_only(browser):
    with serving(
        command=(sys.executable, "-m", "streamlit", "run", "app.py"), port_flag="--server.port", cwd=ROOT
    ) as server:
        page = visit(browser, f"{server.url}/heatmaps?src=example:faults")
        assert traces(page, "heatmap")[0]["z"].shape == (32, 32)
        assert {one.laddr.ip for one in psutil.Process(server.pid).net_connections() if one.status == "LISTEN"} == {
            "127.0.0.1"
        }
        page.context.close()
