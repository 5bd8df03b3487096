"""The sentence with which a note asks for a fact. Notes are plain strings in the API, so a page reads it back."""

import re

_PLACES = "under Facts, or with --set"
_ASKS = re.compile(rf" [^.]* {_PLACES} (?P<fact>\w+)=\S+\.$")


def ask_for(request: str, fact: str, example: str) -> str:
    """`request` is as in "Give it". The sentence must end its note."""
    return f"{request} {_PLACES} {fact}={example}."


def asked_in(note: str) -> tuple[str, str] | None:
    """The fact that a note asks for, and the note without that sentence."""
    match = _ASKS.search(note)
    return (match["fact"], note[: match.start()]) if match else None
