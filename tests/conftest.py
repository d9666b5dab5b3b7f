import functools

import pytest
from support.server import hide_gpus

hide_gpus()


@pytest.fixture(scope="session")
def checkpoint_of(tmp_path_factory):
    """Maps a family to the folder of a tiny checkpoint with random weights, and the same in transformers."""
    # Here, since importing PyTorch takes seconds.
    from support.checkpoints import make_checkpoint
    from support.families import FAMILIES

    @functools.cache
    def make(family):
        folder = tmp_path_factory.mktemp(family)
        return folder, make_checkpoint(folder, family, **FAMILIES[family])

    return make


@pytest.fixture(scope="session")
def tiny_model(checkpoint_of):
    """The folder of a tiny Qwen3.5 checkpoint."""
    return checkpoint_of("qwen3_5")[0]
