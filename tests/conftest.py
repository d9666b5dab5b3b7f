import pytest


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a tiny Qwen3.5 checkpoint with random weights."""
    from support.checkpoints import make_checkpoint  # here, since importing PyTorch takes seconds

    folder = tmp_path_factory.mktemp("tiny_model")
    make_checkpoint(folder)
    return folder
