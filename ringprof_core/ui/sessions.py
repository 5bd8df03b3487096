"""Each visitor's workspace, and giving its memory back when they have left."""

import gc
import os
import threading
import time
import weakref

import streamlit as st
from streamlit.runtime import Runtime
from streamlit.runtime.scriptrunner import get_script_run_ctx

from ringprof_core.ui.workspace import Workspace

_workspaces: "weakref.WeakValueDictionary[str, Workspace]" = weakref.WeakValueDictionary()
_lock = threading.Lock()
_reaper: threading.Thread | None = None


def workspace() -> Workspace:
    global _reaper
    if "workspace" not in st.session_state:
        with _lock:
            st.session_state["workspace"] = _workspaces[_session_id()] = Workspace()
            if _reaper is None and Runtime.exists():
                _reaper = threading.Thread(target=_reap, args=(Runtime.instance(),), daemon=True)
                _reaper.start()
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


def _reap(runtime: Runtime) -> None:
    """Streamlit drops a closed session only when a later one closes. The grace lets a visitor reconnect."""
    grace = float(os.environ.get("RINGPROF_SESSION_GRACE", "120"))
    gone_since: dict[str, float] = {}
    while True:
        time.sleep(min(grace / 2, 10))
        with _lock:
            gone = [session for session in list(_workspaces) if not runtime.is_active_session(session)]
            gone_since = {session: gone_since.get(session, time.monotonic()) for session in gone}
            expired = [session for session in gone if time.monotonic() - gone_since[session] >= grace]
            for session in expired:
                _workspaces.pop(session, Workspace()).clear()
                runtime.uploaded_file_mgr.remove_session_files(session)
        if expired:
            gc.collect()
