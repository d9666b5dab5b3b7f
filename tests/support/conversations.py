"""Seeded conversations with tools and reasoning."""

import random

# Stands for a special token that a client types. No template has it.
TYPED = "<|typed|>"

WORDS = [
    "Hello",
    "naïve 世界 👍🏽",
    " ",
    "\n\n",
    "\u3000",
    'it\'s "so" \\ <b>&',
    "def f():\n\treturn {{ 1 }}",
    "<think>\nhm\n</think>\n",
    TYPED,
]

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "get_weather",
            "description": f"The weather in a café. {TYPED}",
            "parameters": {
                "type": "object",
                "properties": {
                    "city": {"type": "string", "description": "Its name"},
                    "unit": {
                        "type": "string",
                        "description": "Of heat",
                        "enum": ["°C", TYPED],
                        "default": "°C",
                    },
                    "days": {"type": "integer", "description": "How many", "maximum": 2**64 - 1},
                },
                "required": ["city"],
            },
        },
    },
    {
        "type": "function",
        "function": {
            "name": "edit",
            "description": "Edits\nfiles",
            "parameters": {
                "type": "object",
                "properties": {
                    "lines": {"type": "array", "description": "New", "items": {"type": "string"}},
                    "mode": {
                        "type": "object",
                        "description": "How",
                        "properties": {"items": {"type": ["number", "null"], "minimum": 1e-7}},
                        "additionalProperties": False,
                    },
                },
                "required": [],
            },
            "strict": True,
        },
    },
]


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def tool_call(number, arguments, name="get_weather"):
    return {"id": f"call{number:05}", "type": "function", "function": {"name": name, "arguments": arguments}}


def tool_result(call, content):
    return say("tool", content, tool_call_id=call["id"], name=call["function"]["name"])


def random_chat(seed):
    """A request in the form that transformers documents."""
    rng = random.Random(seed)

    def text():
        return "".join(rng.choices(WORDS, k=rng.randint(1, 4)))

    def reply(content, **fields):
        if rng.random() < 0.5:
            fields["reasoning_content"] = fields["reasoning"] = text()
        return say("assistant", content, **fields)

    def arguments():
        values = [text(), 3, -2.5, 1e21, True, None, [text(), 1.0], {TYPED: [], "b": {"c": False}}]
        return {key: rng.choice(values) for key in rng.sample(["city", "days", TYPED], rng.randint(0, 3))}

    has_tools = rng.random() < 0.6
    messages = [say("system", text())] if rng.random() < 0.5 else []
    for _ in range(rng.randint(1, 3)):
        messages.append(say("user", text()))
        for _ in range(rng.randint(0, 2) if has_tools else 0):
            calls = [tool_call(len(messages) + i, arguments()) for i in range(rng.choice([1, 1, 2]))]
            messages.append(reply(rng.choice(["", text()]), tool_calls=calls))
            messages += [tool_result(call, text()) for call in calls]
        messages.append(reply(text()))
    options = rng.choice([{}, {}, {}, {"add_generation_prompt": False}, {"continue_final_message": True}])
    return {
        "messages": messages if options else messages[:-1],
        "tools": TOOLS if has_tools else None,
        "variables": rng.choice(
            [{}, {"enable_thinking": False}, {"enable_thinking": True, "thinking": True}]
        ),
        **options,
    }
