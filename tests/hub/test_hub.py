"""Downloads and the cache, with huggingface_hub as the judge of the layout."""

import json
import os
import pty
import random
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from huggingface_hub import HfApi, hf_hub_download, scan_cache_dir, try_to_load_from_cache
from support.mock_hub import NAME, MockHub
from support.server import KRAIT

PROBE = KRAIT.with_name("hub_probe")
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
TEXTS = {"config.json": b"{}", "tokenizer.json": b'{"a": 1}', "chat_template.jinja": b""}
FILES = TEXTS | {WEIGHTS: random.Random(0).randbytes(300_000)}
SHARDS = {f"Q4_K_M/M-Q4_K_M-0000{i}-of-00002.gguf": random.Random(i).randbytes(5000) for i in (1, 2)}


@pytest.fixture
def hub():
    hub = MockHub()
    hub.publish(FILES | {"README.md": b"text", "pytorch_model.bin": b"old"})
    yield hub
    hub.close()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / ".cache/huggingface/hub"


@pytest.fixture
def run(hub, tmp_path):
    def run(name=NAME, revision="main", fetch="model", download_dir="", stderr=subprocess.PIPE, **variables):
        environment = {"HOME": tmp_path, "HF_ENDPOINT": hub.url + "/"} | variables
        command = [PROBE, name, revision, fetch, download_dir]
        return subprocess.run(
            command,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            timeout=60,
        )

    return run


def folder(result):
    assert result.returncode == 0, result.stderr
    return Path(result.stdout.splitlines()[-1])


def contents(result):
    root = folder(result)
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def refusal(result):
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    return line


def index(*names):
    return json.dumps({"weight_map": {f"tensor{i}": name for i, name in enumerate(names)}}).encode()


def test_huggingface_hub_reads_our_download(run, hub, cache):
    result = run()
    assert contents(result) == FILES
    assert not scan_cache_dir(cache).warnings
    for name in FILES:
        assert try_to_load_from_cache(NAME, name, cache) == str(folder(result) / name)
        theirs = hf_hub_download(
            NAME, name, cache_dir=cache.with_name("theirs"), endpoint=hub.url, token=False
        )
        assert os.readlink(theirs) == os.readlink(folder(result) / name)


def test_we_read_huggingface_hubs_download(run, hub, cache):
    for name in FILES:
        hf_hub_download(NAME, name, cache_dir=cache, endpoint=hub.url, token=False)
    hub.requests.clear()
    assert contents(run(HF_HUB_OFFLINE="True")) == contents(run(fetch="nothing")) == FILES
    assert not hub.requests
    assert contents(run()) == FILES
    assert {method for method, *_ in hub.requests} == {"HEAD"}


def test_a_second_start_asks_only_for_the_commit(run, hub):
    commit = folder(run()).name
    hub.requests.clear()
    assert contents(run(revision=commit)) == FILES
    assert not hub.requests
    assert contents(run()) == FILES
    assert {name for _, name, *_ in hub.requests} == {"config.json"}


def test_only_the_shards_that_the_index_names(run, hub):
    shards = {"a #1.safetensors": b"first", "sub/b.safetensors": b"second"}
    files = TEXTS | shards | {INDEX: index(*shards, *shards)}
    hub.publish(files | {"consolidated.safetensors": b"all"}, "refs/pr/1")
    assert contents(run(revision="refs/pr/1")) == files


def test_config_only(run):
    assert "cache lacks its config.json" in refusal(run(fetch="nothing"))
    assert list(contents(run(fetch="config"))) == list(contents(run(fetch="nothing"))) == ["config.json"]
    assert f"lacks its {WEIGHTS} (HF_HUB_OFFLINE" in refusal(run(HF_HUB_OFFLINE="1"))


def test_all_but_the_weights_and_then_those(run):
    assert contents(run(fetch="text")) == TEXTS
    assert contents(run()) == FILES


def test_a_new_commit_reuses_blobs_and_replaces_the_old_only_when_whole(run, hub):
    run()
    changed = FILES | {"config.json": b"{ }"}
    hub.publish(changed)
    assert contents(run()) == changed
    assert len(hub.downloads()) == 1
    hub.publish(FILES | {WEIGHTS: b"newer"})
    hub.faults = ["denied"]
    assert contents(run(fetch="config")) == {"config.json": b"{}"}
    assert contents(run()) == contents(run(HF_HUB_OFFLINE="1")) == changed


@pytest.mark.parametrize(
    ("variables", "root"),
    [
        ({"XDG_CACHE_HOME": "~/x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/y z"}, "y z/hub"),
        ({"HF_HOME": "~/y", "HF_HUB_CACHE": "~/z"}, "z"),
    ],
)
def test_cache_location(variables, root, run, tmp_path):
    assert (folder(run(**variables)) / WEIGHTS).resolve().parents[2] == tmp_path / root
    assert folder(run(download_dir=tmp_path / "here", **variables)).parents[2] == tmp_path / "here"


@pytest.mark.parametrize(("variables", "token"), [({}, "saved"), ({"HF_TOKEN": "given\n"}, "given")])
def test_the_token_goes_to_the_hub_alone(variables, token, run, hub, cache):
    cache.mkdir(parents=True)
    cache.with_name("token").write_bytes(b"\xef\xbb\xbfsaved\r\n")
    assert contents(run(**variables)) == FILES
    sent = {(to_store, headers["Authorization"]) for _, _, headers, to_store in hub.requests}
    assert sent == {(False, f"Bearer {token}"), (True, None)}


def test_proxy(run, hub):
    hub.publish({"config.json": b"{}"})
    folder(run(fetch="config", HF_ENDPOINT=hub.store_url, http_proxy=hub.url))
    assert hub.requests and not hub.downloads()


@pytest.mark.parametrize("resumes", [True, False])
def test_a_cut_download_goes_on(resumes, run, hub):
    hub.resumes = resumes
    hub.faults = ["cut", "busy", "denied"]
    assert "HTTP status 403" in refusal(run())
    assert contents(run()) == FILES
    assert [span for _, span in hub.downloads()] == [None] + 3 * ["bytes=1000-"]


def test_damage_is_never_kept(run, hub, cache):
    hub.faults = ["damaged"]
    assert f"{WEIGHTS} arrived damaged" in refusal(run())
    hub.faults = ["cut", "denied"]
    refusal(run())
    (partial,) = cache.glob("*/blobs/*.incomplete")
    partial.write_bytes(b"not the start of the file")
    assert contents(run()) == FILES


def test_starts_at_the_same_time_download_once(run, hub):
    with ThreadPoolExecutor() as pool:
        assert [contents(result) for result in pool.map(run, [NAME] * 4)] == [FILES] * 4
    assert len(hub.downloads()) == 1


def test_the_cache_serves_when_the_hub_does_not(run, hub):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert f"cannot get config.json of {NAME} from {endpoint}" in refusal(run(HF_ENDPOINT=endpoint))
        run()
        assert contents(run(HF_ENDPOINT=endpoint)) == FILES
        silent.listen()
        assert contents(run(HF_ENDPOINT=endpoint)) == FILES
    hub.refusal = (503, "")
    assert contents(run()) == FILES


def test_progress_bar_on_a_terminal_only(run, tmp_path):
    assert run(download_dir=tmp_path / "plain").stderr == ""
    ours, theirs = pty.openpty()
    folder(run(stderr=theirs))
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        assert b"=] 100% of " in terminal.read(4096)


def test_refusals_of_the_hub(run, hub):
    assert "owner/modle is neither a folder nor a model" in refusal(run("owner/modle"))
    assert 'no revision "v2"' in refusal(run(revision="v2"))
    hub.publish(TEXTS)
    assert "no weights in safetensors" in refusal(run())
    hub.publish({"README.md": b""})
    assert "with a config.json" in refusal(run())
    hub.refusal = (401, "GatedRepo")
    assert "is gated" in refusal(run())


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        ({"X-Linked-Size": 2**60}, "make room"),
        ({"X-Linked-Size": 1}, "more than the 1 bytes"),
        ({"ETag": '"../../escaped"'}, "does not answer as a Hugging Face hub"),
        ({"X-Repo-Commit": "../../escaped"}, "does not answer as a Hugging Face hub"),
    ],
)
def test_bad_descriptions(headers, cause, run, hub):
    hub.headers = headers
    assert cause in refusal(run())


@pytest.mark.parametrize("shard", ["../../../escaped", "a/../../b", "/escaped", "", "a\nb", 7])
def test_a_shard_outside_the_model(shard, run, hub):
    hub.publish(TEXTS | {INDEX: index(shard)})
    assert "not a file inside the model" in refusal(run())


def test_paths_need_no_network(run, hub, tmp_path):
    assert folder(run(tmp_path)) == tmp_path
    (tmp_path / WEIGHTS).touch()
    assert "give the model's folder" in refusal(run(tmp_path / WEIGHTS))
    assert "not a branch" in refusal(run("owner/other", revision="../../escaped"))
    for path in [
        "./missing",
        "../missing",
        str(tmp_path / "missing"),
        "a/b/c",
        "~/model",
        "model/",
        "a b",
        "",
    ]:
        assert "does not exist" in refusal(run(path))
    assert not hub.requests


def test_a_tag_picks_one_gguf_model(run, hub):
    meanings = {
        "q4_k_m": "M-BF16-Q4_K_M.gguf",
        "Q4_K": "m_q4_k.GGUF",
        "BF16": "BF16/M-00001-of-00001.gguf",
        "F16": "M.f16.gguf",
        "Q4_0": "Cloud-Q4_0.gguf",
        "Q4_K_XL": "M-Q4_K_XL.gguf",
        "ud-q4_k_xl": "M-UD-Q4_K_XL.gguf",
        "IQ1_S": "UD-IQ1_S/M-UD-IQ1_S.gguf",
        "IQ4_XS": "M-IQ4_XS-imatrix.gguf",
        "MXFP4_MOE": "M-MXFP4_MOE.gguf",
        "a-q8_0.gguf": "sub/A-Q8_0.gguf",
        "B-Q8_0.gguf": "B-Q8_0.gguf",
        "plain.gguf": "plain.gguf",
    }
    others = [
        "mmproj-F16.gguf",
        "mtp-M-Q4_0.gguf",
        "MTP/M-Q4_0.gguf",
        "imatrix.gguf",
        "../M-Q2_K.gguf",
        "Q2_K.md",
    ]
    hub.publish({name: name.encode() for name in [*meanings.values(), *others]})
    for tag, name in meanings.items():
        assert folder(run(f"{NAME}:{tag}")).read_text() == name
    assert len(hub.downloads()) == len(meanings)
    for tag, name in meanings.items():
        assert folder(run(f"{NAME}:{tag}", HF_HUB_OFFLINE="1")).read_text() == name

    assert refusal(run(f"{NAME}:Q8_0")).endswith("as the tag: B-Q8_0.gguf, sub/A-Q8_0.gguf")
    tags = (
        "B-Q8_0.gguf, BF16, Q4_0, Q4_K_M, IQ4_XS, MXFP4_MOE, Q4_K_XL, UD-Q4_K_XL, f16, UD-IQ1_S, q4_k, "
        "plain.gguf, sub/A-Q8_0.gguf"
    )
    assert refusal(run(f"{NAME}:Q2_K")).endswith(f'"Q2_K"; it has {tags}')


@pytest.mark.parametrize("beside", [{}, {"config.json": b"{}"}])
def test_a_gguf_repository_needs_a_tag(beside, run, hub):
    assert "has no GGUF model" in refusal(run(f"{NAME}:Q4_0"))
    hub.publish(beside | {"M-Q4_0.gguf": b"4", "M-Q8_0.gguf": b"8"})
    assert refusal(run()).endswith(f"{NAME}:TAG, of Q4_0, Q8_0")


def test_a_split_gguf_model(run, hub, cache):
    commit = hub.publish(SHARDS, "refs/pr/1")
    first, second = SHARDS
    assert [
        file.rfilename for file in HfApi(hub.url, token=False).model_info(NAME, revision=commit).siblings
    ] == [*SHARDS]

    def resolve(**options):
        return run(f"{NAME}:Q4_K_M", "refs/pr/1", **options)

    assert 'lacks its GGUF model with the tag "Q4_K_M"' in refusal(resolve(fetch="nothing"))
    for fetch in ("config", "text"):
        assert f"{first} of {NAME} is needed" in refusal(resolve(fetch=fetch))
    assert not hub.downloads()

    hub.faults = [None, "cut", "denied"]
    assert "HTTP status 403" in refusal(resolve())
    path = folder(resolve())
    assert hub.downloads()[-1] == (second, "bytes=1000-")
    assert try_to_load_from_cache(NAME, first, cache, "refs/pr/1") == str(path)
    assert {name: (path.parents[1] / name).read_bytes() for name in SHARDS} == SHARDS

    hub.requests.clear()
    assert folder(resolve(HF_HUB_OFFLINE="1")) == folder(run(f"{NAME}:{second}", commit)) == path
    assert not hub.requests
    hub.refusal = (503, "")
    assert folder(resolve()) == path
    hub.refusal = None

    newer = hub.publish(SHARDS | {"README.md": b"text"}, "refs/pr/1")
    path = folder(resolve(fetch="config"))
    assert path.parents[1].name == newer and not hub.downloads()
    (path.parents[1] / second).unlink()
    assert f"lacks its {second}" in refusal(resolve(HF_HUB_OFFLINE="1"))


def test_bad_gguf_repositories(run, hub):
    first, second = SHARDS
    hub.publish({first: b"only"})
    assert f"lacks {second}" in refusal(run(f"{NAME}:Q4_K_M"))
    assert "neither a folder nor a model" in refusal(run("owner/modle:Q4_K_M"))
    assert 'no revision "v2"' in refusal(run(f"{NAME}:Q4_K_M", "v2"))
    for hub.listing in (b"[]", b'{"sha": "../../escaped", "siblings": []}'):
        assert "does not answer as a Hugging Face hub" in refusal(run(f"{NAME}:Q4_K_M"))


def test_gguf_paths(run, hub, tmp_path):
    first, second = (tmp_path / name for name in SHARDS)
    first.parent.mkdir()
    for path in (first, second, tmp_path / "mmproj-F16.gguf", tmp_path / "tokenizer.json"):
        path.touch()
    assert folder(run(first)) == folder(run(first.parent)) == folder(run(tmp_path)) == first
    assert folder(run(tmp_path, fetch="text")) == tmp_path
    (tmp_path / "M-Q8_0.gguf").touch()
    assert refusal(run(tmp_path)).endswith(f"M-Q8_0.gguf, {first.relative_to(tmp_path)}")
    assert folder(run(f"{tmp_path}:Q4_K_M")) == first
    (tmp_path / "config.json").touch()
    assert folder(run(tmp_path)) == tmp_path
    for path in ("missing.gguf", "models/missing.gguf", tmp_path / "a:b.gguf"):
        assert f'file "{path}" does not exist' in refusal(run(path))
    assert not hub.requests


def test_the_real_hub(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    result = subprocess.run([PROBE, name, "main", "config", tmp_path], capture_output=True, text=True)
    ours, theirs = folder(result) / "config.json", Path(hf_hub_download(name, "config.json"))
    assert (ours.parent.name, ours.readlink()) == (theirs.parent.name, theirs.readlink())
    assert ours.read_bytes() == theirs.read_bytes()
