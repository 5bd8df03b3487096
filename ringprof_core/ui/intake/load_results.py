"""What became of the loads: announced wherever the page is scrolled, and explained at its top."""

import polars as pl
import streamlit as st

from ringprof_core.errors import NotALog
from ringprof_core.sources.hub_client import NeedsToken
from ringprof_core.text.escaping import markdown
from ringprof_core.text.units import count, listed
from ringprof_core.ui import show
from ringprof_core.ui.intake.fetching import token_field
from ringprof_core.ui.intake.mapping_form import mapping_forms
from ringprof_core.ui.workspace.state import Workspace

_MOST_SHOWN = 4
_MOST_NAMED = 20


def load_results(space: Workspace) -> None:
    _failed_sources(space)
    _failed_uploads(space)
    _problems(space)
    mapping_forms(space)
    while space.news:
        st.toast(markdown(space.news.pop(0)), duration=6)


def _problems(space: Workspace) -> None:
    """What the last load could not read. It stays until the next load or page."""
    serious = [problem for problem in space.problems if not isinstance(problem, NotALog)]
    skipped = [problem for problem in space.problems if isinstance(problem, NotALog)]
    for group, say in ((serious, show.error), (skipped, show.warning)):
        for problem in group[:_MOST_SHOWN]:
            say(str(problem))
        if rest := group[_MOST_SHOWN:]:
            with st.expander(count(len(rest), "more file")):
                show.table(pl.DataFrame({"message": [str(problem) for problem in rest]}))


def _failed_uploads(space: Workspace) -> None:
    """They stay named on every page, since every figure may be wrong without them."""
    if failed := [f"{name} ({cause.rstrip('.')})" for name, cause in space.failed_uploads.items()]:
        show.error(
            f"The upload failed for {listed(failed, _MOST_NAMED)}. What you see lacks "
            f"{'these files' if failed[1:] else 'this file'}. Files that you add later join their run."
        )
        st.button("Go on without", key="without_uploads", type="tertiary", on_click=space.failed_uploads.clear)


def _failed_sources(space: Workspace) -> None:
    """The token is asked for here, on whichever page a link has opened."""
    failed = [request for request in space.requests if request.failure]
    if not failed:
        return

    def try_again() -> None:
        for request in failed:
            request.failure = None

    def leave_out() -> None:
        space.requests = [request for request in space.requests if request not in failed]

    for request in failed:
        show.error(str(request.failure))
    if space.entries and any(request.is_linked for request in failed):
        st.warning("Until all of this link's data is here, the page may show other runs than its sender saw.")
    with st.container(horizontal=True, vertical_alignment="bottom"):
        is_needed = any(isinstance(request.failure, NeedsToken) for request in failed)
        token_field("Your Hub token", "retry_token", placeholder=None if is_needed else "optional", width=360)
        st.button("Try again", type="primary", on_click=try_again)
        st.button("Go on without", key="without_sources", type="tertiary", on_click=leave_out)
