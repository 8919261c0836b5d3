"""Renders chat templates with libnngrad-io and with transformers' jinja2, and compares the texts.

Usage: compare_chat.py LIBRARY FOLDER...   Each folder holds templates named *.jinja.
"""

import ctypes
import json
import sys
from pathlib import Path

from transformers.utils.chat_template_utils import _compile_jinja_template


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


CITY = {"type": "string", "description": "Such as \"Zürich\" <or> 'Oslo'", "enum": ["a", "b"]}
DAYS = {"type": "array", "description": "Which", "items": {"type": "integer"}, "default": [0.5]}
PARAMETERS = {"type": "object", "properties": {"city": CITY, "days": DAYS}, "required": ["city"]}
FUNCTION = {"name": "weather", "description": "Looks it up", "parameters": PARAMETERS}
ARGUMENTS = {"city": "Zürich\n", "days": [1, 2.0, 1e-7], "exact": True, "unit": None}
CALLED = {"name": "weather", "arguments": ARGUMENTS}
CALL = {"id": "abcdefghi", "type": "function", "function": CALLED}
TALK = [
    turn("user", " Grüß dich 😀\u3000\n"),
    turn("assistant", "<think>\nA greeting.\n</think>\n\nHello! "),
    turn("user", "{{ 1 }} and\t\\n?"),
    turn("assistant", "\n你好"),
]
TOOL_USE = [
    turn("user", "Rain?"),
    turn("assistant", "", tool_calls=[CALL], reasoning_content="Ask."),
    turn("tool", '{"rain": true}', tool_call_id="abcdefghi", name="weather"),
    turn("assistant", "Yes."),
]
TOOLS = [{"type": "function", "function": FUNCTION}]
CONVERSATIONS = [
    *({"messages": TALK[:count]} for count in range(1, 5)),
    {"messages": [turn("system", "Be kind. "), *TALK], "enable_thinking": False},
    {"messages": [TALK[0], TALK[0]]},
    {"messages": [turn("user", [{"type": "text", "text": " a "}, {"type": "image"}])]},
    {"messages": TOOL_USE, "tools": TOOLS},
    {"messages": TOOL_USE[:2], "tools": TOOLS, "builtin_tools": ["weather", "code_interpreter"]},
    {"messages": [turn("system", "Be kind."), *TOOL_USE, *TALK[:2]], "tools": TOOLS},
]
DEFAULTS = {"bos_token": "<s>", "eos_token": "</s>", "tools": None, "documents": None}


def load(path):
    library = ctypes.CDLL(path)
    pointer, text = ctypes.c_void_p, ctypes.c_char_p
    for name, result, *arguments in [
        ("nn_context_create", pointer, pointer),
        ("nn_clear_error", None, pointer),
        ("nn_error_message", text, pointer),
        ("nn_chat_parse", pointer, pointer, text),
        ("nn_chat_render", text, pointer, text, ctypes.c_bool),
    ]:
        getattr(library, name).restype = result
        getattr(library, name).argtypes = arguments
    return library


def expected(source, variables, open_answer):
    """None where jinja2 fails, and we must too."""
    try:
        template = _compile_jinja_template(source)
        return template.render(**variables, add_generation_prompt=open_answer).encode()
    except Exception:
        return None


def main():
    library = load(sys.argv[1])
    context = library.nn_context_create(None)
    rendered = wrong = 0
    paths = [path for folder in sys.argv[2:] for path in sorted(Path(folder).glob("*.jinja"))]
    for path in paths:
        source = path.read_text()
        chat = library.nn_chat_parse(context, source.encode())
        for number, conversation in enumerate(CONVERSATIONS):
            variables = DEFAULTS | conversation
            for open_answer in (False, True):
                want = expected(source, variables, open_answer)
                got = library.nn_chat_render(chat, json.dumps(variables).encode(), open_answer)
                rendered += want is not None
                if got != want:
                    wrong += 1
                    got = got or library.nn_error_message(context)
                    print(f"{path.name}, conversation {number}:\n  got  {got}\n  want {want}")
                library.nn_clear_error(context)
    for line in (Path(__file__).parents[1] / "data/chat/constructs.jsonl").open():
        case = json.loads(line)
        if expected(case["template"], DEFAULTS, False) != case["text"].encode():
            wrong += 1
            print(f"jinja2 does not give the stored text for {case['template']}")
    print(f"{len(paths)} templates, {rendered} texts, {wrong} differences")
    return 1 if wrong or not rendered else 0


if __name__ == "__main__":
    sys.exit(main())
