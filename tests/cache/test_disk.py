"""The disk tier."""

import hashlib
import resource
import shutil
import signal
import stat

import pytest
from safetensors.torch import load_file
from support.checkpoints import add_tensors
from support.parity import COLD, answer, random_prompt
from support.server import refusal, serve

PROMPT = random_prompt(600)


def files_in(folder, kind=""):
    return sorted(folder.glob(f"*-{kind}*.krait-cache"), key=lambda path: int(path.name.split("-")[2]))


@pytest.fixture(scope="module")
def stored(tiny_model, tmp_path_factory):
    """A folder with one turn in it, the next turn's prompt, and its cold answer."""
    folder = tmp_path_factory.mktemp("stored") / "cache"
    with serve(tiny_model, "--disk-cache-dir", folder) as server:
        prompt = PROMPT + answer(server, PROMPT).tokens + [1, 2, 3]
    with serve(tiny_model, *COLD) as server:
        return folder, prompt, answer(server, prompt)


@pytest.fixture
def folder(stored, tmp_path):
    return shutil.copytree(stored[0], tmp_path / "cache")


@pytest.mark.parametrize("family", ["qwen3_5", "mamba2", "llama"])
def test_a_restart_reuses_as_much_as_a_warm_server(checkpoint_of, tmp_path, family):
    model, _ = checkpoint_of(family)
    with serve(model) as server:
        prompt = PROMPT + answer(server, PROMPT).tokens + [1, 2, 3]
        warm = answer(server, prompt)
    with serve(model, "--disk-cache-dir", tmp_path) as server:
        answer(server, PROMPT)
    with serve(model, "--disk-cache-dir", tmp_path) as server:
        assert answer(server, prompt, fields={"cache_salt": "other"}).cached == 0
        restarted = answer(server, prompt)
        assert (restarted, restarted.cached) == (warm, 607)
        assert server.request("POST", "/flush_cache").status == 200
        assert not list(tmp_path.iterdir())


def test_files_are_private_versioned_and_checksummed(stored):
    assert stat.S_IMODE(stored[0].stat().st_mode) == 0o700
    assert len(files_in(stored[0])) == 4
    for path in stored[0].iterdir():
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        header, payload = path.read_bytes().split(b"\n", 1)
        assert header.decode().split() == ["krait-cache", "1", path.stem, hashlib.sha256(payload).hexdigest()]


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "empty": lambda path: path.write_bytes(b""),
    "corrupt": flip_a_bit,
    "from a later version": lambda path: path.write_bytes(
        path.read_bytes().replace(b"cache 1", b"cache 2", 1)
    ),
    "another's contents": lambda path: shutil.copy(files_in(path.parent, path.name.split("-")[1])[0], path),
}


@pytest.mark.parametrize(("kind", "cached"), [("end", 584), ("block", 0)])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_a_logged_miss(tiny_model, stored, folder, damage, kind, cached):
    _, prompt, expected = stored
    DAMAGE[damage](files_in(folder, kind)[-1])
    with serve(tiny_model, "--disk-cache-dir", folder) as server:
        actual = answer(server, prompt)
        assert (actual, actual.cached) == (expected, cached)
        assert "disk cache miss" in server.log()


@pytest.mark.parametrize(
    "flags",
    [
        ("--mamba-ssm-dtype", "float16"),
        ("--kv-cache-dtype", "fp8_e4m3"),
        ("--quantization", "int8"),
        ("--enable-int8-mamba-checkpoint",),
        ("--json-model-override-args", '{"rms_norm_eps": 0.1}'),
        (),
    ],
)
def test_files_are_bound_to_the_types_and_to_each_weight(tiny_model, stored, folder, tmp_path, flags):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    if not flags:
        name, tensor = next(
            item for item in load_file(model / "model.safetensors").items() if "A_log" in item[0]
        )
        add_tensors(model, {name: tensor + 1e-3})
    with serve(model, "--disk-cache-dir", folder, *flags) as server:
        assert answer(server, stored[1]).cached == 0
        assert "4 files are for other weights or types" in server.log()


def test_a_moved_model_keeps_its_files(tiny_model, stored, folder, tmp_path):
    with serve(shutil.copytree(tiny_model, tmp_path / "model"), "--disk-cache-dir", folder) as server:
        assert answer(server, stored[1]).cached == 607


def test_the_folder_stays_within_its_size_and_spares_other_files(tiny_model, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    flags = ["--disk-cache-dir", tmp_path, "--disk-cache-size", 0.002]
    with serve(tiny_model, *flags) as server:
        for seed in range(20):
            prompt = random_prompt(300, seed)
            prompt += answer(server, prompt).tokens
    assert 1e6 < sum(path.stat().st_size for path in files_in(tmp_path)) <= 2e6
    assert (tmp_path / "notes.txt").read_text() == "mine"
    with serve(tiny_model, *flags) as server:
        assert answer(server, prompt).cached == 307


@pytest.mark.parametrize("family", ["qwen3_5", "llama"])
def test_a_prompt_too_long_for_the_folder_keeps_its_start(checkpoint_of, tmp_path, family):
    model, _ = checkpoint_of(family)
    flags = ["--disk-cache-dir", tmp_path, "--disk-cache-size", 0.0005]
    with serve(model, *flags) as server:
        answer(server, random_prompt(4000))
        assert server.log().count("exceeds --disk-cache-size") == 1
    lengths = [int(path.name.split("-")[2]) for path in files_in(tmp_path)]
    assert lengths == list(range(256, lengths[-1] + 1, 256))


def test_a_folder_that_was_cleaned_away_is_made_again(tiny_model, folder):
    with serve(tiny_model, "--disk-cache-dir", folder) as server:
        shutil.rmtree(folder)
        answer(server, PROMPT)
    assert len(files_in(folder)) == 4


def limit_files(size, on_excess):
    def apply():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGXFSZ, on_excess)

    return {"preexec_fn": apply, "restore_signals": False}


def test_a_full_disk_does_not_stop_serving(tiny_model, stored, tmp_path):
    with serve(tiny_model, "--disk-cache-dir", tmp_path, **limit_files(50_000, signal.SIG_IGN)) as server:
        answer(server, PROMPT)
        server.wait_until(lambda: server.metric("disk_failures_total") > 0)
        actual = answer(server, stored[1])
        assert (actual, actual.cached) == (stored[2], 607)
        # Each snapshot tries one file, and not all the blocks before it.
        answer(server, random_prompt(4000, 1))
        assert server.metric("disk_failures_total") < 40
        assert server.log().count("the disk cache stores nothing for now") == 1
    assert not list(tmp_path.iterdir())


def test_a_death_in_the_middle_of_a_write_loses_only_that_file(tiny_model, stored, folder):
    # The signal for a file that is too large kills as SIGKILL does, and at a known byte.
    dying = limit_files(50_000, signal.SIG_DFL)
    with serve(tiny_model, "--disk-cache-dir", folder, exit_code=-signal.SIGXFSZ, **dying) as server:
        connection = server.send("POST", "/generate", {"input_ids": random_prompt(300, 1)})
        server.process.wait(60)
        connection.close()
    assert [path.stat().st_size for path in folder.glob("*.krait-partial")] == [50_000]
    with serve(tiny_model, "--disk-cache-dir", folder) as server:
        assert not list(folder.glob("*.krait-partial"))
        actual = answer(server, stored[1])
        assert (actual, actual.cached) == (stored[2], 607)


def test_a_folder_that_cannot_be_used_is_refused(tiny_model, tmp_path):
    (tmp_path / "file").touch()
    line = refusal(tiny_model, "--disk-cache-dir", tmp_path / "file" / "cache", "--log-level", "error")
    assert "for the disk cache: Not a directory" in line
