"""Fetching public files, from a server on loopback."""

import dataclasses
import functools
import hashlib
import http.server
import re
import threading

import h5py
import numpy as np
import pytest
from typer.testing import CliRunner

from popinfer.cli.app import app
from popinfer.plugin import public_data as public
from tests.catalog.helpers import assert_rejected, catalog

REGISTRY = {file.name: file for file in public.list_public_files()}
CONTENT = b"a_1\n0.25\n0.5\n"


class Mirror(http.server.SimpleHTTPRequestHandler):
    def log_request(self, *arguments):
        self.server.requested_paths.append(self.path)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """An HTTP server and a replacement registry of public files. `add_file` adds a file to both."""
    (tmp_path / "served").mkdir()
    server = http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(Mirror, directory=tmp_path / "served")
    )
    server.requested_paths, entries = [], []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def add_file(content=CONTENT, entry=None):
        entry = entry or public.PublicFile(
            "bbh/GW1.csv", "One event", "Its authors", "", hashlib.sha256(CONTENT).hexdigest()
        )
        if content is not None:
            (tmp_path / "served" / entry.name).write_bytes(content)
        entries.append(dataclasses.replace(entry, url=f"http://127.0.0.1:{server.server_port}/{entry.name}"))

    server.add_file = add_file
    monkeypatch.setattr(public, "list_public_files", lambda: entries)
    monkeypatch.setattr(public, "get_cache_directory", lambda: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("POPINFER_DATA", raising=False)
    yield server
    server.shutdown()
    server.server_close()


def test_a_file_is_fetched_once_with_progress(server, capsys):
    server.add_file()
    for name in ("GW1.csv", "bbh/GW1.csv", "GW*"):
        assert list(catalog(f"data:{name}").samples(["a_1"]).columns["a_1"]) == [0.25, 0.5]
    assert server.requested_paths == ["/GW1.csv"]
    assert "Fetching GW1.csv" in capsys.readouterr().err


def test_a_corrupt_cached_file_is_fetched_again(server):
    server.add_file()
    public.find_data_files("GW1.csv")[0].write_text("a_1\n0.9\n")
    assert public.find_data_files("GW1.csv")[0].read_bytes() == CONTENT


@pytest.mark.parametrize(("content", "fragments"), [(b"a_1\n0.9\n", "wrong hash"), (None, "POPINFER_DATA")])
def test_a_failed_download_is_reported_and_leaves_nothing(content, fragments, server, tmp_path):
    server.add_file(content)
    assert_rejected(lambda: public.find_data_files("GW1.csv"), "GW1.csv", fragments)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_a_prefetched_data_directory_needs_no_network(server, tmp_path, monkeypatch):
    server.add_file()
    listing = CliRunner().invoke(app, ["data"]).output
    assert all(fragments in listing for fragments in ("data:GW1.csv", "Its authors", "not fetched"))
    assert CliRunner().invoke(app, ["data", "--all", "--out", str(tmp_path / "mine")]).exit_code == 0
    (tmp_path / "mine" / "own.txt").touch()
    monkeypatch.setenv("POPINFER_DATA", str(tmp_path / "mine"))
    assert public.find_data_files("GW1.csv") + public.find_data_files("own.txt") == [
        tmp_path / "mine/bbh/GW1.csv",
        tmp_path / "mine/own.txt",
    ]
    assert len(server.requested_paths) == 1


@pytest.mark.parametrize(
    ("name", "fragments"), [("GW2.csv", "Did you mean 'GW1.csv'"), ("../x", "name"), ("", "name")]
)
def test_an_unknown_name_is_rejected(name, fragments, server):
    server.add_file()
    assert_rejected(lambda: public.find_data_files(name), fragments)


def test_the_gwtc_3_groups_are_made_from_their_source(data, server):
    server.add_file(
        (data / REGISTRY["gwinferno_GWTC3_69evs_1000samps_nospin.nc"].relative_path).read_bytes(),
        REGISTRY["gwtc3_bbh_69events.h5"],
    )
    (converted,) = public.find_data_files("gwtc3_bbh_69events.h5")
    with h5py.File(converted) as actual, h5py.File(data / "bbh" / converted.name) as expected:
        assert list(actual) == list(expected)
        for event, group in expected.items():
            assert list(actual[event]) == list(group)
            assert all(np.array_equal(actual[event][name], group[name]) for name in group)


def test_gw190425_is_made_from_arrays_and_checked(data, server, tmp_path):
    entry = REGISTRY["GW190425_PhenomPNRT_lowspin.csv"]
    arrays = dict(
        zip(entry.columns, np.loadtxt(data / entry.relative_path, delimiter=",", skiprows=1).T, strict=True)
    )
    np.savez(tmp_path / "other.npz", **{name: values[:9] for name, values in arrays.items()})
    server.add_file((tmp_path / "other.npz").read_bytes(), entry)
    assert_rejected(lambda: public.find_data_files(entry.name), "wrong hash")
    np.savez(tmp_path / "source.npz", **arrays, metadata={"pickled": "and never opened"})
    (tmp_path / "source.npz").replace(tmp_path / "served" / entry.name)
    assert public.find_data_files(entry.name)[0].read_bytes() == (data / entry.relative_path).read_bytes()


def test_a_pulsars_table_is_thinned_from_its_source(data, server, tmp_path):
    entry, size = REGISTRY["J0740_Salmi2024.csv"], 30_000
    source = np.zeros((size, 2))
    rows = np.random.default_rng(0).choice(size, 10_000, replace=False)
    source[np.sort(rows)] = np.loadtxt(data / entry.relative_path, delimiter=",", skiprows=1)
    np.savez(tmp_path / "source.npz", mass=source[:, 0], radius=source[:, 1])
    server.add_file((tmp_path / "source.npz").read_bytes(), entry)
    assert public.find_data_files(entry.name)[0].read_bytes() == (data / entry.relative_path).read_bytes()


def test_the_registrys_hashes_are_those_of_the_public_files(data):
    assert all(file.is_intact(data / file.relative_path) for file in REGISTRY.values())
    assert all(file.sha256 or file.source_sha256 for file in REGISTRY.values())


def test_every_file_that_an_example_or_page_names_can_be_fetched(examples):
    pages = [
        *examples.rglob("*.toml"),
        *(examples.parent / "docs").rglob("*.md"),
        examples.parent / "README.md",
    ]
    referenced = {name for page in pages for name in re.findall(r"data:([\w/.-]+\.\w+)", page.read_text())}
    assert referenced
    assert referenced <= {*REGISTRY, *(file.relative_path for file in REGISTRY.values())}
