"""Where chats resume, with published templates."""

import os
from contextlib import contextmanager

import pytest
from support.checkpoints import make_tokenizer
from support.conversations import TOOLS
from support.parity import COLD
from support.server import serve
from support.template_probe import real_templates

TOKENIZER = make_tokenizer()
# The letters from p on are one token each, so a reply in them comes back as the tokens that were drawn.
LETTERS = {str(TOKENIZER.convert_tokens_to_ids(letter)): 100 for letter in "pqrstuvwxyz"}


class Chat:
    def __init__(self, warm, cold, template):
        self.warm, self.cold, self.template = warm, cold, template
        self.tools = None
        self.variables = {}

    def send(self, messages):
        """Returns the reply and the cached tokens."""
        body = {"messages": messages, "tools": self.tools, "chat_template_kwargs": self.variables}
        body |= {"max_tokens": 12, "temperature": 0, "logprobs": True, "logit_bias": LETTERS}
        reply = self.warm.post("/v1/chat/completions", **body)
        assert reply["choices"] == self.cold.post("/v1/chat/completions", **body)["choices"]
        return reply["choices"][0]["message"]["content"], reply["usage"]["prompt_tokens_details"][
            "cached_tokens"
        ]

    def tokens(self, messages):
        return TOKENIZER.apply_chat_template(
            messages,
            tools=self.tools,
            chat_template=self.template,
            add_generation_prompt=True,
            **self.variables,
        )["input_ids"]

    def shared(self, first, second):
        return len(os.path.commonprefix([self.tokens(first), self.tokens(second)]))


@pytest.fixture
def open_chat(tiny_model, tmp_path):
    @contextmanager
    def open_with(name, *flags):
        template = real_templates()[name] if name else TOKENIZER.chat_template
        (tmp_path / "chat.jinja").write_text(template)
        common = ["--chat-template", tmp_path / "chat.jinja", "--threads", 1, "--context-length", 8192]
        with serve(tiny_model, *common, *flags) as warm, serve(tiny_model, *common, *COLD) as cold:
            yield Chat(warm, cold, template)

    return open_with


def user(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize("thinking", [False, True])
@pytest.mark.parametrize("name", ["qwen3_5_think", "qwen3", "nemotron_3_nano", "glm4moe", "lfm2", None])
def test_a_next_turn_computes_at_most_one_shared_token(open_chat, name, thinking):
    with open_chat(name) as chat:
        chat.variables = {"enable_thinking": thinking}
        messages, seen = [{"role": "system", "content": "Be brief. " * 30}], []
        for turn in range(4):
            messages.append(user(f"Question {turn}. " * 9))
            text, cached = chat.send(messages)
            assert cached >= len(os.path.commonprefix([seen, chat.tokens(messages)])) - 1
            seen = chat.tokens(messages) + TOKENIZER.encode(text)
            messages.append({"role": "assistant", "content": text})


def test_regenerating_and_editing_resume_at_the_changed_message(open_chat):
    with open_chat("qwen3_5_think") as chat:
        messages = []
        for turn in range(5):
            messages.append(user(f"Question {turn}. " * 20))
            messages.append({"role": "assistant", "content": chat.send(messages)[0]})
        assert chat.send(messages[:-1])[1] >= len(chat.tokens(messages[:-1])) - 32
        edited = [*messages[:4], user("Rather this.")]
        assert chat.send(edited)[1] == chat.shared(edited, messages[:5])


def test_the_second_question_resumes_at_the_end_of_the_system_prompt(open_chat):
    with open_chat("qwen3_5_think") as chat:
        chats = [[{"role": "system", "content": "Mind the rules. " * 170}, user(text * 40)] for text in "XYZ"]
        assert [chat.send(messages)[1] for messages in chats] == [0] + 2 * [chat.shared(*chats[:2])]


@pytest.mark.parametrize("preserved", [False, True])
def test_a_new_question_after_a_tool_loop_with_little_room(open_chat, preserved):
    with open_chat("qwen3_6", "--max-mamba-cache-size", 6) as chat:
        chat.tools, chat.variables = TOOLS, {"preserve_thinking": preserved}
        messages, previous = [user("Look it up. " * 20)], None
        for index in range(11):
            cached = chat.send(messages)[1]
            assert previous is None or cached >= chat.shared(previous, messages) - 1
            previous = list(messages)
            call = {"type": "function", "function": {"name": "search", "arguments": {"page": index}}}
            messages.append(
                {"role": "assistant", "content": "", "reasoning_content": "Hmm. " * 20, "tool_calls": [call]}
            )
            messages.append({"role": "tool", "content": f"Result {index}. " * 15})
        messages[-2:] = [
            {"role": "assistant", "content": "Done.", "reasoning_content": "So."},
            user("And now?"),
        ]
        shared = chat.shared(previous, messages)
        assert (shared > len(chat.tokens(previous)) - 10) == preserved
        first_header_end = len(chat.tokens(messages[:1])) - len(TOKENIZER.encode("<think>\n"))
        assert chat.send(messages)[1] >= (shared - 1 if preserved else first_header_end)
