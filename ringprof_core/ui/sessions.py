"""Each visitor's workspace, and giving its memory back when they have left."""

import asyncio
import ctypes
import gc
import os
import threading
import time
import weakref
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import streamlit as st
from streamlit.runtime import Runtime
from streamlit.runtime.scriptrunner import get_script_run_ctx

from ringprof_core.ui.workspace import Workspace

_workspaces: "weakref.WeakValueDictionary[str, Workspace]" = weakref.WeakValueDictionary()
_lock = threading.Lock()


def workspace() -> Workspace:
    if "workspace" not in st.session_state:
        with _lock:
            st.session_state["workspace"] = _workspaces[_session_id()] = Workspace()
    space: Workspace = st.session_state["workspace"]
    return space


def others_size() -> int:
    with _lock:
        return sum(space.size for session, space in _workspaces.items() if session != _session_id())


def forget_uploads() -> None:
    """Streamlit keeps an upload's bytes until the session ends, long after they were parsed."""
    if Runtime.exists():
        Runtime.instance().uploaded_file_mgr.remove_session_files(_session_id())


def _session_id() -> str:
    context = get_script_run_ctx()
    return context.session_id if context else ""


@asynccontextmanager
async def closing_left_sessions(app: object) -> AsyncIterator[None]:
    """The server's lifespan. Left alone, Streamlit keeps a departed visitor's session, and all that it refers to."""
    task = asyncio.create_task(_close_left_sessions(Runtime.instance()))
    yield
    task.cancel()


async def _close_left_sessions(runtime: Runtime) -> None:
    # Time to reconnect. It must be under Streamlit's own two minutes, after which a session can no longer be closed.
    grace = min(float(os.environ.get("RINGPROF_SESSION_GRACE", "90")), 90)
    gone_since: dict[str, float] = {}
    while True:
        await asyncio.sleep(min(grace / 2, 10))
        with _lock:
            gone = [session for session in list(_workspaces) if not runtime.is_active_session(session)]
            gone_since = {session: gone_since.get(session, time.monotonic()) for session in gone}
            expired = [session for session in gone if time.monotonic() - gone_since[session] >= grace]
            for session in expired:
                _workspaces.pop(session, Workspace()).clear()
                runtime.close_session(session)
        if expired:
            gc.collect()
            with suppress(OSError, AttributeError):  # glibc keeps freed memory unless asked
                ctypes.CDLL("libc.so.6").malloc_trim(0)
