import tempfile

import pytest

from ringprof_core import InputError, load
from ringprof_core.sources.hub_address import HubAddress, parse_address
from scripts.browser import free_port
from tests.hub import OLD_SHA, SHA, TOKEN, loopback_hub
from tests.logs import blocks, pairs

FILES = {**{f"job/rank_{rank}.log": blocks(pairs([rank])) for rank in range(5)}, "README.md": "# Card"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("team/logs", ("team/logs", None, "")),
        ("hf://datasets/team/logs@v1/a/b.log", ("team/logs", "v1", "a/b.log")),
        ("hf://datasets/team/logs@refs/convert/parquet/x", ("team/logs", "refs/convert/parquet", "x")),
        ("https://huggingface.co/datasets/team/logs/viewer/default/train?row=1", ("team/logs", None, "")),
        ("huggingface.co/datasets/team/logs/blob/main/a%20b.log", ("team/logs", "main", "a b.log")),
    ],
)
def test_addresses(text, expected):
    assert parse_address(text) == HubAddress(*expected)
    assert parse_address(str(HubAddress(*expected))) == HubAddress(*expected)


@pytest.mark.parametrize(
    "text", ["https://example.invalid/datasets/a/b", "/etc/passwd", "../x", "a/b@main/../../c", TOKEN]
)
def test_other_hosts_and_paths_are_no_address(text):
    with pytest.raises(InputError, match="not the name of a Hub dataset") as refusal:
        parse_address(text)
    assert text not in str(refusal.value)


def test_a_paged_listing_is_followed_and_nothing_stays_on_disk(hub, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    hub.publish("team/logs_l20", FILES)
    [run] = load("team/logs_l20")
    assert (run.ranks.height, run.facts.gpu_model) == (5, "L20")
    assert {source.revision for source in run.sources} == {SHA}
    assert not list(tmp_path.iterdir())


def test_a_revision_and_a_path(hub):
    hub.publish("team/logs", FILES)
    hub.publish("team/logs", {"job/rank_1.log": blocks(pairs([1], base=0.5))}, OLD_SHA)
    assert load("hf://datasets/team/logs@old/job")[0].samples["value"].min() == 0.501
    assert load("hf://datasets/team/logs/job/rank_3.log")[0].ranks["rank"].to_list() == [3]


def test_a_private_dataset_is_not_served_from_any_cache(hub):
    hub.publish("team/private", FILES)
    assert load("team/private", token=TOKEN)
    with pytest.raises(InputError, match="private"):
        load(f"hf://datasets/team/private@{SHA}")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("team/absent", "no such dataset"),
        ("team/gated", "gated"),
        ("team/busy", "rate limit"),
        ("team/down", "HTTP 503"),
        ("team/stalled", "stalled"),
        ("team/broken", "broke off"),
        ("hf://datasets/team/broken@nope", "no such revision"),
        ("hf://datasets/team/broken/nope", "no files at this path"),
    ],
)
def test_each_failure_has_its_own_message_and_no_retry(hub, monkeypatch, source, cause):
    monkeypatch.setenv("RINGPROF_HUB_TIMEOUT", "1")
    hub.publish("team/broken", FILES)
    with pytest.raises(InputError, match=cause) as failure:
        load(source, token=TOKEN)
    assert TOKEN not in str(failure.value)
    assert len(hub.requests) == len(set(hub.requests))


def test_offline(monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(InputError, match="cannot be reached"):
        load("team/logs")


def test_the_size_is_checked_before_downloading(hub, monkeypatch):
    monkeypatch.setenv("RINGPROF_MAX_DOWNLOAD_MB", "1")
    hub.publish("team/logs", {"a.log": "x" * 2**21})
    with pytest.raises(InputError, match="download of 2 MB"):
        load("team/logs")
    assert not [path for path, _ in hub.requests if "resolve" in path]


def test_a_hosted_app_follows_nothing_to_another_host(hub, monkeypatch):
    with loopback_hub() as other:
        hub.elsewhere = other.url
        hub.publish("team/redirected", {"a.log": blocks(pairs())})
        hub.publish("team/paged", FILES)
        other.publish("team/logs", {"a.log": blocks(pairs())})
        assert load("team/redirected", token=TOKEN)
        assert [token for _, token in other.requests] == [None]
        monkeypatch.setenv("SPACE_ID", "team/ringprof")
        for source, cause in (("team/redirected", "another host"), ("team/paged", "listing")):
            with pytest.raises(InputError, match=cause):
                load(source)
        assert len(other.requests) == 1
