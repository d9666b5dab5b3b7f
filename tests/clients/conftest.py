import anthropic
import openai
import pytest
from support.agent import REPLIES, Agent
from support.scripted import make_scripted_checkpoint
from support.server import serve
from support.template_probe import real_templates


@pytest.fixture(scope="session")
def scripted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripted")
    return folder, make_scripted_checkpoint(folder, REPLIES, real_templates()["qwen3_8"])


@pytest.fixture(scope="session")
def agent(scripted):
    """Qwen3.8's template over scripted replies."""
    folder, model = scripted
    with serve(folder, "--threads", 1) as server:
        yield Agent(server, model)


@pytest.fixture(scope="session")
def openai_client(agent):
    http_client = openai.DefaultHttpxClient(trust_env=False)  # no proxy
    url = f"{agent.server.url}/v1"
    with openai.OpenAI(base_url=url, api_key="none", max_retries=0, http_client=http_client) as client:
        yield client


@pytest.fixture(scope="session")
def anthropic_client(agent):
    http_client = anthropic.DefaultHttpxClient(trust_env=False)
    url = agent.server.url
    with anthropic.Anthropic(base_url=url, api_key="none", max_retries=0, http_client=http_client) as client:
        yield client
