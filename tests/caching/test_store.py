import json
import os
import pickle
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import weak_models

from prepfold.caching.keys import digest
from prepfold.caching.store import Cache
from prepfold.errors import InputError
from prepfold.frozen import FrozenDict
from prepfold.graph.inference import infer
from prepfold.graph.proto import to_proto
from prepfold.graph.storage import load_graph


@pytest.fixture
def cache(tmp_path):
    return Cache.at(tmp_path / "cache")


def test_values_come_back_as_they_were_and_share_what_they_shared(cache):
    graph = infer(load_graph(weak_models.unequal_channels("Elu")))
    plain = (None, -0.0, float("inf"), "\udc80", b"\0", {1: [2]}, frozenset("ab"), np.float32(3), Path("a"))
    cache.put(key := cache.key("kind", 1), (graph, graph.exposing([]), plain, np.arange(6).reshape(2, 3).T[::2]))
    first, second, again, array = cache.get(key)
    assert (to_proto(first), again, list(map(type, again))) == (to_proto(graph), plain, list(map(type, plain)))
    assert (first.constants is second.constants, array.tolist()) == (True, [[0, 3], [2, 5]])
    assert digest(first) == digest(graph)


def test_digests_tell_values_apart_and_files_by_content(tmp_path):
    values = [1, 1.0, "1", b"1", [1], (1,), [[1]], ["a", "b"], ["ab"], [["a"], "b"], None, "None", {"a": 1}]
    values += [np.zeros(4, np.int8), np.zeros(1, np.int32), np.zeros((2, 2), np.int8)]
    assert len(set(map(digest, values))) == len(values)
    assert digest(FrozenDict(a=1, b=2)) == digest(FrozenDict(b=2, a=1))
    for name, text in {"a": "same", "b": "same", "c": "Same"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(text)
    assert digest(tmp_path / "a/file") == digest(tmp_path / "b/file") != digest(tmp_path / "c/file")


def test_any_damage_is_a_miss_or_harmless(cache, tmp_path):
    (tmp_path / "file").write_text("content")
    cache.put(key := cache.key("kind", 1), ["text", b"bytes"], {"file": tmp_path / "file"})
    [entry] = cache.folder.glob("*/*.entry")
    whole, misses = entry.read_bytes(), 0
    for at in range(0, len(whole), 3):
        entry.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        value = cache.get(key, out := tmp_path / str(at))
        assert value in (None, ["text", b"bytes"])
        assert value is None or [each.read_text() for each in out.glob("*")] in ([], ["content"])
        misses += value is None
    assert misses > 80


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize(
    "record",
    [
        ["dataclass", "os", "mkdir", {"path": "sprung"}],
        ["dataclass", "prepfold.io.writing", "subprocess", {}],
        ["dataclass", "this", "s", {}],
        ["collection", "exec", ["open('sprung', 'w')"]],
        ["array", 0, 8, "object", [1]],
        ["message", 0, 8, "load"],
    ],
)
def test_nothing_in_an_entry_is_run_and_no_file_leaves_its_folder(cache, record, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cache.put(key := cache.key("kind", 1), 1)
    with ZipFile(cache.folder / f"{key}.entry", "w") as entry:
        entry.writestr("value.json", json.dumps([key, [0], [record]]))
        entry.writestr("data", pickle.dumps(Trap()))
        entry.writestr("files/../sprung", "")
    assert (cache.get(key, tmp_path / "out"), Path("sprung").exists()) == (None, False)


def test_the_size_is_bounded_by_dropping_what_was_used_longest_ago_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("PREPFOLD_CACHE_GB", "0.000035")
    cache, keys = Cache.at(tmp_path), {}
    (tmp_path / "kind").mkdir()
    (tmp_path / "kind" / "mine.entry").write_bytes(bytes(50_000))
    for number, name in enumerate("abc"):
        cache.put(keys.setdefault(name, cache.key("kind", name)), bytes(10_000))
        os.utime(tmp_path / f"{keys[name]}.entry", (number, number))
    cache.get(keys["a"])
    for name, size in {"d": 10_000, "too large": 40_000}.items():
        cache.put(keys.setdefault(name, cache.key("kind", name)), bytes(size))
    assert [name for name, key in keys.items() if cache.get(key)] == ["a", "c", "d"]
    assert (tmp_path / "kind" / "mine.entry").exists()


def test_the_usual_folder_is_private_and_dispensable_but_a_named_one_is_needed(tmp_path, monkeypatch):
    monkeypatch.delenv("PREPFOLD_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert Cache.at(None).folder.stat().st_mode & 0o077 == 0
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert Cache.at(None).remembered("kind", 1, lambda: 2) == 2
    with pytest.raises(InputError, match="Cannot keep a cache in"):
        Cache.at(tmp_path / "file")
