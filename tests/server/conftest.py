import pytest
from support.checkpoints import make_tokenizer
from support.server import serve

# Shows the model everything that a chat request can hold.
TEMPLATE = """
{%- if tools %}<|im_start|>tools {{ tools | tojson }}<|im_end|>{% endif %}
{%- for message in messages %}
<|im_start|>{{ message.role }} {{ message.reasoning_content }} {{ message.content }}
{%- for call in message.tool_calls %} {{ call.function | tojson }}{% endfor -%}
<|im_end|>
{%- endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant {{ enable_thinking }} {{ reasoning_effort }}{% endif %}
"""


@pytest.fixture(scope="session")
def server(tiny_model, tmp_path_factory):
    """With exact arithmetic, so that an answer does not depend on the batch that it ran in."""
    template = tmp_path_factory.mktemp("template") / "chat.jinja"
    template.write_text(TEMPLATE)
    limits = ["--context-length", 512, "--chunked-prefill-size", 48, "--threads", 1]
    flags = ["--dtype", "float32", "--served-model-name", "tiny", "--chat-template", template]
    with serve(tiny_model, *limits, *flags, "--log-level", "debug") as running:
        yield running


@pytest.fixture(scope="session")
def tokenizer():
    tokenizer = make_tokenizer()
    tokenizer.chat_template = TEMPLATE
    return tokenizer
