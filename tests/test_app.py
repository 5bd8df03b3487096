"""What a browser cannot see: the work that a page causes."""

from pathlib import Path

import pytest
from streamlit.testing.v1 import AppTest

from ringprof_core.analysis import replay

ROOT = Path(__file__).parents[1]
PAGES = sorted(f"pages/{path.name}" for path in ROOT.glob("pages/*.py"))


def opened(**parameters):
    app = AppTest.from_file(ROOT / "app.py", default_timeout=120)
    app.query_params.update(parameters)
    return app.run()


def test_a_second_visit_to_a_page_parses_and_replays_nothing(monkeypatch):
    app = opened(src="example:two-weeks", tab="whatif", bandwidth_scale="2")
    charts = {page: len(app.switch_page(page).run().get("plotly_chart")) for page in PAGES}
    assert sum(charts.values()) > 10
    monkeypatch.setattr(replay, "beside_each_step", None)  # every replay calls it, and would now fail
    monkeypatch.setattr("ringprof_core.loading.unpack", None)
    for page in PAGES:
        assert len(app.switch_page(page).run().get("plotly_chart")) == charts[page]
        assert not app.error


@pytest.mark.parametrize(
    "damage",
    [
        {"set": "{"},
        {"set": '{"simulated/two_cards": {"gpus": -1, "x": []}}'},
        {"src": '{"source": 1'},
        {
            "run": "x",
            "metric": "x",
            "iteration": "-9",
            "window": "nan,1",
            "ranks": "a",
            "lanes": "99",
            "forecast": "1e99",
        },
    ],
)
def test_a_damaged_link_breaks_no_page(damage):
    app = opened(**{"src": "example:two-cards", **damage})
    assert bool(app.error) == ("run" not in damage)
    for page in PAGES:
        assert app.switch_page(page).run().title
        assert not app.exception
        assert "unexpected" not in str([error.value for error in app.error])
