"""Every file by URL: in memory, on an S3 server and on a web server, both of which run here on loopback."""

import json
import os
import sys
import tempfile
import threading
import uuid
from base64 import b64encode
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import fsspec
import numpy as np
import pandas as pd
import pytest
import zarr

from argda_scale import adapt, load
from argda_scale.cli.terminal import Terminal
from argda_scale.errors import InputError
from argda_scale.io import urls
from bench.object_store import loopback_s3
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
    argda(command).refused(4, "finished result")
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


@pytest.fixture
def web(task):
    with ThreadingHTTPServer(("127.0.0.1", 0), Guarded) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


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
    ],
)
def test_the_text_of_a_url(given, shown):
    assert urls.locate(given) == shown
    assert urls.join(given, "a") == f"{shown}/a"
