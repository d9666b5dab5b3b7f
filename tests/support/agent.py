"""An agent's conversation with a scripted model, the same in every API."""

import uuid
from dataclasses import dataclass

from support.scripted import Scripted, chopped
from support.server import Server

CODE = '  if tag == "</parameter>":\n    print("é😀")'
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}, "count": {"type": "integer"}}}
FUNCTION = {"name": "write", "description": "Writes.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
ARGUMENTS = [{"text": CODE, "count": 1}, {"text": "007"}, {}]
QUESTION = {"role": "user", "content": "Go"}
OMITTED = "[image omitted: this model reads only text]"


def call(name, arguments):
    values = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{values}</function>\n</tool_call>"


CALLS = "\n".join(call("write", each) for each in ARGUMENTS)
FITTING_CALLS = [call("write", each) for each in ARGUMENTS[1:]]  # a grammar bars the tag in CODE
REPLIES = {
    "calls": chopped(f"Plan.\n</think>\n\nOn it.\n\n{CALLS}"),
    "answer": chopped("Fine.\n</think>\n\nAll done.", 3),
    "plain": chopped(" is done.", 3),
    "named": chopped(f"</think>\n\n{call('write', {'count': 2})}"),
    "forced": [b"Plan.\n</think>\n\n", *(piece for each in FITTING_CALLS for piece in chopped(each))],
    "json": chopped('Not {"count": "x"}.\n</think>\n\n{"count": 5}', 4),
    "unfit": [b"</think>", *chopped(call("write", {"count": "many"}))],
    "custom": chopped(f"</think>{call('patch', {'input': CODE})}{call('files__write', {'count': 3})}"),
    "bytes": [b"</think>", b"\xf0\x9f", b"\x98\x80", b"\xff\xe2\x80", *chopped(call("write", {"text": "a"}))],
    "special": [
        "<|image_pad|>",
        "<TOOLCALL>",
        b'[{"name": "write", "arguments": {"count": 4}}]',
        "</TOOLCALL>",
    ],
}


def history(results, calls=tuple(("write", each) for each in ARGUMENTS)):
    """The conversation after the reply "calls", as transformers takes it."""
    tool_calls = [{"type": "function", "function": {"name": name, "arguments": each}} for name, each in calls]
    turn = {"role": "assistant", "reasoning_content": "Plan.", "content": "On it.", "tool_calls": tool_calls}
    return [QUESTION, turn, *({"role": "tool", "content": result} for result in results)]


@dataclass
class Agent:
    server: Server
    model: Scripted

    def asks(self, reply, **extra):
        """Options for an SDK: the reply to give, and a cache that no other request has touched."""
        self.salt = uuid.uuid4().hex
        return {"model": "any", "extra_body": self.model.pick(reply) | {"cache_salt": self.salt} | extra}

    def assert_prompt(self, length, messages, **options):
        """The last request's prompt was transformers' for these messages: the cache has all of that."""
        options = {"add_generation_prompt": True} | options
        ids = self.model.tokenizer.apply_chat_template(messages, return_dict=False, **options)
        assert length == len(ids)
        limit = {"max_new_tokens": 1}
        reply = self.server.post(
            "/generate", input_ids=[*ids, 0], cache_salt=self.salt, sampling_params=limit
        )
        assert reply["meta_info"]["cached_tokens"] == len(ids)
