"""Putting things on a page. Any text that may hold a log's words goes through here."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import polars as pl
import streamlit as st

from ringprof_core.charts.theme import CONFIG, Chart, narrow_title
from ringprof_core.text.escaping import file_name, markdown, without_formulas
from ringprof_core.ui.hosting.download_guard import owned_type


def info(text: str) -> None:
    st.info(markdown(text))


def warning(text: str) -> None:
    st.warning(markdown(text))


def error(text: str) -> None:
    st.error("\n\n".join(map(markdown, text.splitlines())))


def caption(text: str, help: str | None = None) -> None:
    if text:
        st.caption(markdown(text), help=help)


def bullets(lines: Iterable[str]) -> None:
    st.markdown("\n".join(f"- {markdown(line)}" for line in lines))


def chart(one: Chart | None) -> None:
    if one is not None:
        with st.container(gap=None, key=f"framed_{one.name}"):
            st.html(narrow_title(one.figure))
            st.plotly_chart(one.figure, key=f"chart_{one.name}", config=CONFIG)
            csv_button(one.data, one.name)


def side_by_side(offered: Sequence[Chart | None]) -> None:
    charts = list(filter(None, offered))
    for place, one in zip((column for _ in charts[::2] for column in st.columns(2)), charts, strict=False):
        with place:
            chart(one)


def table(frame: pl.DataFrame, name: str | None = None, **columns: Any) -> None:
    st.dataframe(frame, hide_index=True, column_config=columns, placeholder="not in this log")
    if name:
        csv_button(frame, name)


def csv_button(frame: pl.DataFrame, name: str) -> None:
    download("CSV", lambda: without_formulas(frame).write_csv(), f"{name}.csv", key=f"csv_{name}", type="tertiary")


def download(label: str, content: Callable[[], str | bytes], name: str, **looks: Any) -> None:
    """The content is made only when the button is pressed."""
    name = file_name(name)
    st.download_button(label, content, name, owned_type(name), on_click="ignore", icon=":material/download:", **looks)
