"""Every file by URL: in memory, on an S3 server and on a web server, both of which run here on loopback."""

import io
import json
import os
import sys
import tempfile
import threading
import uuid
import zipfile
from base64 import b64encode
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import ClassVar
from unittest import mock

import aiohttp
import cloudpickle
import deltalake
import fsspec
import numpy as np
import pandas as pd
import pytest
import s3fs
import zarr
from scipy import sparse

from argda_scale import adapt, load
from argda_scale.cli.terminal import Terminal
from argda_scale.errors import InputError
from argda_scale.io import urls
from argda_scale.io.adapters import as_reader
from argda_scale.io.formats import parquet
from argda_scale.io.zarr_stores import open_store
from argda_scale.model import storage
from bench.object_store import loopback_s3
from tests.io.cells import VALUES, cells, save
from tests.io.reading import X, Y, read
from tests.small_task import fit

QUICK = "--outputs proba,embeddings,model --tol 0 --max-iter 2"
RESULT = ["labels.csv", "model.zarr", "result.zarr", "run.json"]
# aiohttp's sessions are closed only as the interpreter ends.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")


@pytest.fixture(scope="module")
def bucket():
    with loopback_s3() as url:
        yield url


@pytest.fixture(params=["memory", "s3"])
def root(request, task, tmp_path, monkeypatch):
    """An empty remote folder. The temporary folder is the test's own."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return f"{request.getfixturevalue('bucket') if request.param == 's3' else 'memory://bucket'}/{uuid.uuid4().hex}"


def table(url):
    with urls.open_binary(url) as file:
        return pd.read_parquet(file) if url.endswith(".parquet") else pd.read_csv(file)


def failing(method, word):
    """A context in which the driver's method fails for paths that have the word."""
    real = fsspec.url_to_fs

    def url_to_fs(*arguments, **options):
        def call(*paths, **more):
            if word in str(paths):
                raise TimeoutError("the network is down")
            return getattr(driver, method)(*paths, **more)

        driver, path = real(*arguments, **options)
        return mock.Mock(wraps=driver, protocol=driver.protocol, async_impl=driver.async_impl, **{method: call}), path

    return mock.patch.object(fsspec, "url_to_fs", url_to_fs)


def write_inputs(task):
    source, target = (
        pd.DataFrame(task.X).add_prefix("f").assign(label=task.y),
        pd.DataFrame(task.target).add_prefix("f"),
    )
    os.makedirs("in/parts")
    source.to_csv("in/s.csv.gz", index=False)
    source.to_parquet("in/s.parquet")
    source.to_excel("in/s.xlsx", index=False)
    for part in range(12):
        target[5 * part : 5 * part + 5].to_parquet(f"in/parts/part-{part}.parquet", index=False)
    zarr.create_group("in/t.zarr").create_array("X", data=task.target, chunks=(8, 6), shards=(16, 6))
    with zarr.storage.ZipStore("in/t.zarr.zip", mode="w") as store:
        zarr.create_group(store).create_array("X", data=task.target, chunks=(8, 6), shards=(16, 6))
    np.save("in/s.npy", task.X)
    np.save("in/y.npy", task.y)
    os.link("t.npz", "in/t.npz")


def test_each_format_gives_the_labels_of_a_local_run_and_zarr_and_parquet_are_not_copied(
    argda, task, root, monkeypatch
):
    write_inputs(task)
    urls.copy("in", root)
    fetched, copy_file = set(), urls.copy_file
    monkeypatch.setattr(urls, "copy_file", lambda *places: (fetched.add(Path(places[0]).name), copy_file(*places)))
    for files in (
        "{0}/s.parquet {0}/t.zarr",
        "{0}/s.csv.gz {0}/parts/",
        "{0}/s.xlsx {0}/t.zarr.zip",
        "{0}/s.npy {0}/t.npz --labels {0}/y.npy",
    ):
        for place, out in ((root, "remote"), ("in", "local")):
            done = argda(f"adapt {files.format(place)} -o {out} --outputs labels --max-iter 0 --overwrite")
            assert done.code == 0, done.err
        assert Path("remote/labels.csv").read_bytes() == Path("local/labels.csv").read_bytes()
    assert fetched == {"s.csv.gz", "s.xlsx", "s.npy", "t.npz", "y.npy"}


def test_every_command_reads_and_writes_there(argda, task, root, tree):
    for name in ("s.npz", "t.npz"):
        urls.copy(name, f"{root}/{name}")
    argda(f"adapt s.npz t.npz -o local {QUICK}")
    before, out = tree(), f"{root}/out"
    assert argda(f"plan {root}/s.npz {root}/t.npz -o {out} --json").record["n_target"] == 60
    record = adapt(f"{root}/s.npz", f"{root}/t.npz", out, tol=0, max_iter=2)
    assert urls.names_in(out) == sorted([*RESULT, "report.html"])
    assert (record["source"], record) == (f"{root}/s.npz", json.loads(urls.read_bytes(f"{out}/run.json")))
    assert urls.read_bytes(f"{out}/labels.csv") == Path("local/labels.csv").read_bytes()

    assert argda(f"predict {out}/model.zarr {root}/t.npz -o {root}/new.parquet").code == 0
    assert table(f"{root}/new.parquet").label.tolist() == table(f"{out}/labels.csv").label.tolist()
    argda(f"predict {out}/model.zarr t.npz -o {root}/new.parquet").refused(4, "exists")
    argda(f"predict {out}/model.zarr t.npz -o {out}/run.json --overwrite").refused(2, "would damage")
    argda(f"predict {out}/model.zarr {root}/t.npz -o {root}/t.npz --overwrite").refused(2, "is an input")

    assert argda(f"update {out}/model.zarr {root}/t.npz -o {root}/later --outputs labels").code == 0
    assert argda(f"adapt --from {root}/later -o {root}/again --json").record["command"] == "update"

    assert argda(f"suggest {out} --audit -n 30 -o {root}/rows.csv").code == 0
    rows = table(f"{root}/rows.csv")
    with fsspec.open(f"{root}/rows.csv", "w") as file:
        rows.assign(label=task.truth[rows.row]).to_csv(file, index=False)
    argda(f"suggest {out} -o {root}/rows.csv --overwrite").refused(4, "holds labels")
    assert argda(f"score {out} {root}/rows.csv --apply --json").record["scored_rows"] == 30
    again = argda(f"adapt --from {out} --known {root}/rows.csv -o {out} --outputs labels --overwrite --json").record
    assert (again["n_known"], again["files"]["known"]) == (30, [f"{root}/rows.csv"])
    assert urls.names_in(out) == ["labels.csv", "result.zarr", "run.json"]
    assert tree() == before  # no scratch, and no folder named after the scheme


@pytest.mark.parametrize("name", ["model.zip", "model.zarr"])
def test_save_and_load(task, root, name):
    for max_iter in (0, 1):
        (model := fit(*task[:3], max_iter=max_iter)).save(url := f"{root}/{name}")
    with failing("put_file", name), pytest.raises(ConnectionError):
        fit(*task[:3], max_iter=0).save(url)
    assert urls.names_in(root) == [name]
    np.testing.assert_array_equal(load(url).predict_proba(task.target), model.predict_proba(task.target))
    urls.copy("s.npz", f"{root}/mine/{name}")
    with pytest.raises(InputError, match="not part of a saved model"):
        model.save(f"{root}/mine/{name}")
    with pytest.raises(InputError, match="does not exist"):
        load(f"{root}/absent.zip")


def test_the_promises_on_overwriting_hold(argda, root):
    command = f"adapt s.npz t.npz -o {root} {QUICK}"
    urls.copy("s.npz", f"{root}/labels.csv")
    argda(command + " --overwrite").refused(4, "labels.csv", "not part of a result")
    urls.remove(f"{root}/labels.csv")
    assert argda(command).code == 0
    assert "already" in argda(command).out
    argda(command + " --alpha 0.3").refused(4, "finished result")
    for name in ("result.zarr/mine.npz", "model.zarr/mine.npz", "labels.csv"):
        urls.copy("s.npz", f"{root}/{name}")
        before = urls.files_under(root)
        argda(command + " --overwrite").refused(4, name, "would be lost")
        assert urls.files_under(root) == before
        urls.remove(f"{root}/{name}")


def test_a_run_that_is_cut_off_resumes(argda, task, root, monkeypatch):
    """First in the fit, then while it reads, and then while it uploads."""
    write_inputs(task)
    urls.copy("in/t.zarr", f"{root}/t.zarr")
    argda(f"adapt s.npz in/t.zarr -o local {QUICK}")
    command = f"adapt s.npz {root}/t.zarr -o {root}/out {QUICK} --quiet --json"

    def interrupt(self, stage, round, done, total):
        if round == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Terminal, "progress", interrupt)
        argda(command).refused(130)
    for method, word in (("cat_file", "X/c/1"), ("put_file", "result.zarr")):
        with failing(method, word):
            argda(command).refused(5, "the network is down", "resumes")
        assert not urls.exists(f"{root}/out/run.json")
    assert argda(command).record["resumed_from"] == "round 2"
    assert urls.read_bytes(f"{root}/out/labels.csv") == Path("local/labels.csv").read_bytes()
    assert (urls.names_in(f"{root}/out"), os.listdir("tmp")) == (RESULT, [])


@pytest.mark.parametrize("root", ["memory"], indirect=True)
def test_a_cut_at_any_request_of_publishing_leaves_a_whole_result_or_one_to_finish(argda, root, monkeypatch):
    command = "adapt s.npz t.npz --max-iter 0 --overwrite -o "
    argda(f"{command}{root}/out --outputs model --no-safeguard --alpha 0.1")
    old, copies = urls.read_bytes(f"{root}/out/labels.csv"), []
    driver = fsspec.url_to_fs(root, use_listings_cache=False)[0]

    def copying(original, *paths, **options):
        if copies or str(paths[-1]).endswith("old.json"):
            copies.append({name: urls.read_bytes(f"{root}/out/{name}") for name in urls.files_under(f"{root}/out")})
        return original(*paths, **options)

    with monkeypatch.context() as patch:
        for method in ("cp_file", "rm_file"):
            patch.setattr(driver, method, partial(copying, getattr(driver, method)))
        assert argda(f"{command}{root}/out --outputs labels").code == 0
    new = {name: urls.read_bytes(f"{root}/out/{name}") for name in urls.files_under(f"{root}/out")}
    assert len(copies) > 40
    assert new["labels.csv"] != old
    for number, files in enumerate(copies):
        if "run.json" in files:
            assert files["labels.csv"] == (old if "model.zarr/zarr.json" in files else new["labels.csv"])
        if any(name.startswith(".argda/ready") and name.endswith("/run.json") for name in files):
            driver.pipe({f"{root}/{number}/{name}": content for name, content in files.items()})
            assert argda(f"{command}{root}/{number} --outputs labels").code == 0  # as if on another machine
            assert {
                name: urls.read_bytes(f"{root}/{number}/{name}") for name in urls.files_under(f"{root}/{number}")
            } == new


class Guarded(SimpleHTTPRequestHandler):
    """Serves the current folder to the right password or token."""

    def send_head(self):
        if self.headers["Authorization"] != "Basic " + b64encode(b"ann:hunter2").decode() and "=t0ken" not in self.path:
            return self.send_error(403)
        return self.send_error(500) if "broken.zarr/c" in self.path else super().send_head()

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture
def web(task):
    with serving(Guarded) as host:
        yield host


@pytest.fixture
def site(task):
    """A web server for the current folder, at `url`. Its attributes say how it behaves, and `sent` what it sent."""

    class Site(SimpleHTTPRequestHandler):
        ranges, lengths, no_index, drops = True, True, None, "no such word"
        sent: ClassVar[list[tuple[str, int]]] = []

        def translate_path(self, path):
            """export.csv?week=1 is the file export.csv.1"""
            name, _, query = path.partition("?")
            return super().translate_path(f"{name}.{query.rpartition('=')[2]}" if query else name)

        def send_head(self):
            path = Path(self.translate_path(self.path))
            if self.drops in f"{self.command} {self.path}":
                return None
            if not path.is_file():
                return self.send_error(self.no_index) if self.no_index and path.is_dir() else super().send_head()
            content, wanted = path.read_bytes(), self.ranges and self.headers["Range"]
            self.send_response(206 if wanted else 200)
            if wanted:
                first, last = map(int, wanted.removeprefix("bytes=").split("-"))
                content = content[first : last + 1]
            if self.lengths:
                self.send_header("Content-Length", len(content))
            self.end_headers()
            if self.command == "GET":
                self.sent.append((path.name, len(content)))
            return io.BytesIO(content)

        def log_message(self, *arguments):
            pass

    with serving(Site) as host:
        Site.url = f"http://{host}"
        yield Site


@pytest.mark.parametrize("form", ["http://ann:hunter2@{}", "http://{}?sig=t0ken"])
def test_credentials_in_a_url_are_used_and_never_repeated(argda, task, web, form):
    for name in ("t.zarr", "broken.zarr"):
        zarr.create_array(name, data=task.target)
    Path("known.csv").write_text("row,label\n0,0\n")
    source, target, known, broken, absent = (
        form.format(f"{web}/{name}") for name in ("s.npz", "t.zarr", "known.csv", "broken.zarr", "absent.csv")
    )
    done = argda(f"adapt {source} {target} --known {known} -o out --max-iter 0 --json --verbose")
    assert (done.record["target"], done.record["n_known"]) == (f"http://{web}/t.zarr", 1)
    failures = [
        argda(f"{line} -o other --verbose")
        for line in (f"adapt {source} {broken}", f"adapt {absent} t.npz", f"adapt s.npz t.npz {source}")
    ]
    assert [each.code for each in failures] == [5, 2, 2]
    said = "".join(each.out + each.err for each in (done, *failures)).encode()
    for text in (said, *(path.read_bytes() for path in Path("out").rglob("*") if path.is_file())):
        assert b"hunter2" not in text
        assert b"t0ken" not in text


@pytest.mark.parametrize("root", ["s3"], indirect=True)
def test_the_environments_keys_reach_no_file_and_an_absent_bucket_is_refused_first(argda, root):
    done = argda(f"adapt s.npz t.npz -o {root} --max-iter 0 --json --verbose")
    written = b"".join(urls.read_bytes(f"{root}/{name}") for name in urls.files_under(root))
    assert done.code == 0
    assert b"dummy-" not in written + (done.out + done.err).encode()
    argda("adapt s.npz t.npz -o s3://absent/out").refused(2, "s3://absent/out cannot be written")
    assert not urls.exists("s3://absent")


def test_what_cannot_be_a_url_is_refused_and_leaves_nothing(argda, tree, monkeypatch):
    before = tree()
    argda("adapt s.npz t.npz -o nonsense://b/out").refused(2, "no driver", "nonsense")
    argda("adapt s.npz t.npz -o out --work-dir memory://b/w").refused(2, "--work-dir")
    with pytest.raises(InputError, match="two slashes"):
        adapt("s.npz", "t.npz", Path("memory://b/out"))
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.setitem(sys.modules, "s3fs.core", None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "s3", raising=False)
    argda("adapt s3://bucket/s.npz t.npz -o out").refused(2, "argda-scale[s3]")
    assert tree() == before


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("https://ann:a/b+c@host:8443/d/t.csv?sig=x%3D&se=1", "https://host:8443/d/t.csv"),
        ("https://token@host/t.csv", "https://host/t.csv"),
        ("sftp://ann:p@ss@host/t.csv", "sftp://host/t.csv"),
        ("http://host:80/ann@lab.csv", "http://host:80/ann@lab.csv"),
        ("s3://bucket/ann@lab/out/", "s3://bucket/ann@lab/out"),
        ("file:///data/t.csv", "/data/t.csv"),
        ("file://localhost/my%20dir/%C3%A9%25.csv", "/my dir/é%.csv"),
        ("az://container@account.blob.core.windows.net/t.csv", "az://container@account.blob.core.windows.net/t.csv"),
        ("zip://in/t.csv::https://ann:pw@host/a.zip?sig=x", "https://host/a.zip/in/t.csv"),
    ],
)
def test_the_text_of_a_url(given, shown):
    assert urls.locate(given) == shown
    assert urls.join(given, "a") == f"{shown}/a"
    assert urls.join(urls.parent(given), "a") == shown.rpartition("/")[0] + "/a"


@pytest.mark.parametrize(
    ("query", "recorded"),
    [
        ("week=1&format=csv&day=2024-05-01", "?week=1&format=csv&day=2024-05-01"),
        ("versionId=3HL4kqtJlcpXroDTDmJ.rmSpXd3dIbrH", "?versionId=3HL4kqtJlcpXroDTDmJ.rmSpXd3dIbrH"),
        ("X-Amz-Date=20240501&X-Amz-Signature=f00d&versionId=7", "?versionId=7"),
        ("sv=2024-05-04&sp=r&se=2025&sig=a%2Fb&snapshot=2024", "?snapshot=2024"),
        ("access_token=word&api_key=word&Password=word", ""),
        ("key=word", "?key=withheld-98c1"),
        ("t=hunter2", "?t=withheld-f52f"),
        ("hunter2", "?withheld-f52f"),
    ],
)
def test_a_record_keeps_what_names_the_data_and_no_key(query, recorded):
    assert urls.absolute(f"https://host/t.csv?{query}") == f"https://host/t.csv{recorded}"
    assert urls.redact(f"see 'https://host/t.csv?{query}'") == f"see 'https://host/t.csv{recorded}'"


FRAME = pd.DataFrame(X, columns=list("abcdef")).assign(label=Y)
LABELS = "--outputs labels --max-iter 0 --json"


@pytest.mark.parametrize("suffix", ["csv", "npz"])
def test_two_queries_are_two_files_and_a_repeat_reads_the_same_ones(argda, task, site, suffix):
    for week, rows, labels in ((1, task.X, task.y), (2, task.target[:50], task.truth[:50])):
        with open(f"export.{suffix}.{week}", "wb") as file:
            frame = pd.DataFrame(rows).add_prefix("f").assign(label=labels)
            frame.to_csv(file, index=False) if suffix == "csv" else np.savez(file, X=rows, y=labels)
    Path("known.csv.1").write_text("row,label\n0,0\n")
    url = f"{site.url}/export.{suffix}?week="
    first = argda(f"adapt {url}1 {url}2 --known {site.url}/known.csv?week=1 -o out {LABELS}").record
    for record in (first, argda("adapt --from out -o again --json").record):
        assert (record["target"], record["n_target"], record["n_known"]) == (f"{url}2", 50, 1)


def test_a_repeat_asks_for_a_query_that_might_be_a_key(argda, site):
    os.link("t.npz", "t.npz.1AbC9xYz77")
    assert "1AbC9xYz77" not in argda(f"adapt s.npz {site.url}/t.npz?id=1AbC9xYz77 -o out {LABELS}").out
    argda("adapt --from out -o again").refused(2, "give the whole URL again")


def test_two_versions_of_an_object_are_two_files(argda, task, bucket):
    (driver := s3fs.S3FileSystem()).mkdir("versions")
    driver.make_bucket_versioned("versions")
    names = []
    for rows, labels in ((task.X, task.y), (task.target[:50], task.truth[:50]), (task.X[:9], task.y[:9])):
        content = pd.DataFrame(rows).add_prefix("f").assign(label=labels).to_parquet()
        version = driver.call_s3("put_object", Bucket="versions", Key="t.parquet", Body=content)["VersionId"]
        names.append(f"s3://versions/t.parquet?versionId={version}")
    for command in (f"{names[0]} {names[1]} -o out {LABELS}", "--from out -o again --json"):
        record = argda(f"adapt {command}").record
        assert (record["n_source"], record["n_target"]) == (len(task.X), 50)


@pytest.mark.parametrize("root", ["s3"], indirect=True)
def test_an_input_is_spared_under_any_spelling(argda, task, root):
    argda("adapt s.npz t.npz -o out --max-iter 0 --outputs model")
    pd.DataFrame(task.target).add_prefix("f").to_csv("t.csv", index=False)
    urls.copy("t.csv", given := f"{root}/t.csv")
    for out in (given.replace("s3:", "s3a:"), given.replace("s3:", "S3:"), f"{given}/", f"simplecache::{given}"):
        argda(f"predict out/model.zarr {given} -o {out} --overwrite").refused(2, "is an input")
    assert urls.read_bytes(given) == Path("t.csv").read_bytes()


def test_a_file_url_is_decoded(argda):
    assert argda(f"adapt s.npz t.npz -o {Path('my dir/out').absolute().as_uri()} {LABELS}").code == 0
    assert (Path("my dir/out/run.json").exists(), Path("my%20dir").exists()) == (True, False)


@pytest.fixture
def requests(monkeypatch):
    """The requests to S3, each as its method and its arguments."""
    made, call = [], s3fs.S3FileSystem._call_s3

    async def noted(self, method, *arguments, **options):
        made.append((method, options))
        return await call(self, method, *arguments, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", noted)
    return made


@pytest.mark.parametrize("root", ["s3"], indirect=True)
def test_a_download_is_one_stream_and_not_parts_in_memory(root, requests, monkeypatch):
    urls.copy("s.npz", url := f"{root}/s.npz")
    with urls._driver(url) as (driver, _):
        monkeypatch.setattr(driver, "default_block_size", 100)
    urls.copy_file(url, "copy")
    assert [options.get("Range") for method, options in requests if method == "get_object"] == [None]


@pytest.mark.parametrize("root", ["s3"], indirect=True)
def test_a_stores_chunks_are_found_by_one_listing_and_a_worker_gets_no_key(root, requests):
    zarr.create_array("t.zarr", data=np.ones((30, 2)), chunks=(1, 2))
    urls.copy("t.zarr", f"{root}/t.zarr")
    reader = as_reader(zarr.open_array(open_store(f"{root}/t.zarr")[0], mode="r"))
    requests.clear()
    assert reader.gaps() == []
    assert 0 < len(requests) < 5
    sent = cloudpickle.dumps(reader)
    assert (reader.portable, b"dummy-" in sent, cloudpickle.loads(sent).read(3, 4).tolist()) == (True, False, [[1, 1]])
    urls.remove(f"{root}/t.zarr")
    with pytest.raises(InputError, match=f"{root}/t.zarr was removed, or a worker"):
        cloudpickle.loads(sent).read(3, 4)


@pytest.mark.parametrize("lack", ["ranges", "lengths"])
@pytest.mark.parametrize("name", ["t.parquet", "t.csv", "t.zarr.zip"])
def test_a_file_that_cannot_be_read_in_ranges_is_fetched_once(site, lack, name):
    setattr(site, lack, False)
    FRAME.to_parquet("t.parquet", row_group_size=2)
    FRAME.to_csv("t.csv", index=False)
    with zarr.storage.ZipStore("t.zarr.zip", mode="w") as store:
        zarr.save_group(store, X=X, y=np.array(Y))
    np.testing.assert_array_equal(read(f"{site.url}/{name}")[0].X, X)
    assert site.sent == [(name, os.path.getsize(name))]


@pytest.mark.parametrize("ranges", [True, False])
def test_a_sharded_store_on_a_web_server(site, ranges):
    site.ranges = ranges
    zarr.create_array("t.zarr", data=X, chunks=(1, 6), shards=(4, 6))
    reader = as_reader(zarr.open_array(open_store(f"{site.url}/t.zarr")[0], mode="r"))
    assert (reader.gaps(), reader.read(1, 3).tolist()) == ([], X[1:3].tolist())


def test_only_silence_ends_a_download(site):
    with urls._driver(f"{site.url}/s.npz") as (driver, _):
        limits = driver.kwargs["timeout"]
    assert (limits.total, limits.sock_read) == (None, 300)
    with mock.patch.object(aiohttp.ClientSession, "_request", side_effect=TimeoutError) as request:
        with pytest.raises(ConnectionError):
            urls.copy_file(f"{site.url}/s.npz", "copy")
        assert request.call_args.kwargs["timeout"] is limits


@pytest.mark.parametrize(
    ("target", "drops"),
    [("{}/t.npz", "/t.npz"), ("{}/t.npz", "GET /t.npz"), ("{}/t.zarr", "/c/"), ("zip://X.npy::{}/t.npz", "GET /t.npz")],
)
def test_a_dropped_connection_is_no_absent_file(argda, task, site, target, drops):
    zarr.create_array("t.zarr", data=task.target)
    site.drops = drops
    argda(f"adapt s.npz {target.format(site.url)} -o out --quiet").refused(5, "cannot be reached")


@pytest.mark.parametrize(("status", "consolidated"), [(403, False), (404, True)])
def test_a_stores_members_are_opened_by_name_where_nothing_is_listed(site, status, consolidated):
    site.no_index = status
    save(cells(layers={"counts": sparse.csr_matrix(2 * VALUES)}), Path("cells.zarr"))
    zarr.save_group("plain", **{"rows" if consolidated else "X": X, "y": np.array(Y)})
    if consolidated:
        with pytest.warns(UserWarning, match="Consolidated metadata"):
            zarr.consolidate_metadata("plain")
    else:
        Path("cells.zarr/.zmetadata").unlink(missing_ok=True)
    assert read("cells.zarr", f"{site.url}/cells.zarr", features="counts")[1].X.tolist() == (2 * VALUES).tolist()
    assert read(f"{site.url}/plain")[0].y == Y


@pytest.mark.parametrize("name", ["parts", "parts.parquet"])
def test_a_folder_of_parts_is_read_from_its_index_pages(site, name):
    FRAME.assign(label=list("aab") + ["c d/é"] * 3).to_parquet(name, partition_cols=["label"])
    source = read(f"{site.url}/{name}")[0]
    assert (source.X.tolist(), source.y) == (X.tolist(), list("aab") + ["c d/é"] * 3)


@pytest.mark.parametrize("root", ["s3"], indirect=True)
def test_a_model_that_is_replaced_while_it_loads_is_loaded_whole(task, root, monkeypatch):
    old, new = (fit(*task[:3], max_iter=rounds) for rounds in (0, 1))
    old.save(url := f"{root}/model.zip")
    new.save("new.zip")
    unflatten = storage._unflatten
    monkeypatch.setattr(storage, "_unflatten", lambda *given: (urls.copy("new.zip", url), unflatten(*given))[1])
    np.testing.assert_array_equal(load(url).predict_proba(task.target), old.predict_proba(task.target))


@pytest.mark.parametrize("place", ["disk", "ranges", "no ranges"])
def test_a_file_in_a_zip_file(site, place):
    site.ranges = place == "ranges"
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("in/t.csv", FRAME.to_csv(index=False))
        archive.writestr("t.parquet", FRAME[::-1].to_parquet(index=False))
    url = "a.zip" if place == "disk" else f"{site.url}/a.zip"
    source, target = read(f"zip://in/t.csv::{url}", f"zip://t.parquet::{url}")
    assert (source.X.tolist(), target.X.tolist()) == (X.tolist(), X[::-1].tolist())
    assert urls.absolute(f"zip://in/t.csv::{url}") == f"zip://in/t.csv::{urls.absolute(url)}"
    with pytest.raises(InputError, match="does not exist"):
        read(f"zip://absent.csv::{url}")


def test_a_delta_table_is_read_through_the_driver(root):
    for rows in (FRAME[::-1], FRAME):
        deltalake.write_deltalake("table", rows.assign(k="a b"), mode="overwrite", partition_by="k")
    deltalake.DeltaTable("table").create_checkpoint()
    urls.copy("table", f"{root}/table")
    for place in ("table", "table/k=a%20b"):
        source = read(f"{root}/{place}", domain="k")[0]
        assert (source.X.tolist(), source.domains) == (X.tolist(), ["a b"] * 6)


@pytest.mark.parametrize("root", ["memory"], indirect=True)
def test_no_output_is_published_by_a_copy_that_has_not_ended(argda, root, monkeypatch):
    """Azure's driver returns at once, and the copy is an empty file until the store has made it."""
    driver = fsspec.url_to_fs(root, use_listings_cache=False)[0]
    monkeypatch.setattr(driver, "cp_file", lambda source, target: driver.pipe_file(target, b""))
    assert argda(f"adapt s.npz t.npz -o {root}/out {LABELS}").record["n_target"] == 60
    assert len(table(f"{root}/out/labels.csv")) == 60


def test_a_partition_folder_at_a_url_is_left_by_slashes_on_windows_too(monkeypatch):
    monkeypatch.setattr(os, "sep", "\\")
    assert parquet._table_root(urls.locate("memory://k=1/day=2")) is None
