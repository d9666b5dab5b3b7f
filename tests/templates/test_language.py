"""Jinja and Python's semantics, against jinja2 in the environment that transformers sets up."""

import copy

import pytest
from support.jinja_programs import VARIABLES, random_expression, random_program
from support.template_probe import ask, quoted_parts
from transformers.utils.chat_template_utils import _compile_jinja_template

pytestmark = pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")


def render(source, variables=VARIABLES, **options):
    return ask([{"jinja": source, "variables": variables, **options}])[0]


def reference(source, variables=VARIABLES):
    try:
        # jinja2's indent filter appends to a list before it fails.
        return _compile_jinja_template(source).render(copy.deepcopy(variables))
    except Exception:
        return None


@pytest.mark.parametrize(("generate", "count"), [(random_expression, 2500), (random_program, 700)])
def test_random_programs(generate, count):
    sources = [generate(seed) for seed in range(count)]
    answers = ask({"jinja": source, "variables": VARIABLES} for source in sources)
    rendered = refused = 0
    for source, answer in zip(sources, answers, strict=True):
        expected = reference(source)
        if expected is not None and "error" in answer:
            refused += 1
        else:
            assert answer.get("text") == expected, source
            rendered += expected is not None
    assert rendered > 0.6 * count
    assert refused < 0.01 * count


@pytest.mark.parametrize(
    "source",
    [
        "{{ '<a>' + t|tojson|safe + '&' }}",
        "{{ d.items()|list }} {{ d['items'] }} {{ d.pop is defined }} {{ d['pop'] }}",
        "{% for i in [1] %}[{{ n }}]{% endfor %}{% set n = 1 %}",
        "{% for i in xs %}{% continue %}{% else %}else{% endfor %}",
        "{% set ns = namespace(_a=1, b=2) %}[{{ ns._a }}]{{ ns['b'] }}",
        "{% set a = [1] + [2] %}{% set b = a + [3] %}{% set c = a + [a] + a %}{{ a, b, c, b + b }}",
        "{% set a = s + 'a' %}{% set b = a + 'b' %}{% set c = a + a %}{{ a, b, c, b + b }}",
        "{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(128) }}",
        "{% for a in [[1, 2]] %}{% for b in a %}{{ loop.index }}{% endfor %}{{ loop.length }}{% endfor %}",
        "{{ {'a': {'b': 1}} }}{{ '}}' }}{{ [[1, 2]].0.1 }}{{ 2 ** 3 ** 2 }}{{ -7 // 2 }}{{ -7 % 3 }}\n\n",
        "{{ [1e15, 1e16, 123456789012345678.0, 0.0001, 0.00001, -0.0, 1e100, 2.5|round, 5e-324] }}",
        "{{ dict(range(20)|map('string')|map('list')|select('ge', ['1', '0'])|select('lt', ['2']))['1'] }}",
        "{{ strftime_now('%Y %%f [%z]') }} {{ strftime_now('%f')|length }}",
    ],
)
def test_corners(source):
    assert render(source)["text"] == reference(source)


def test_every_character_of_the_common_scripts():
    blocks = [(0, 0x530), (0x1E00, 0x2070), (0x3000, 0x3100), (0xFB00, 0xFB07), (0x1F600, 0x1F620)]
    variables = {"all": [chr(code) for begin, end in blocks for code in range(begin, end)]}
    # The capitals of these were added to Unicode after the version that Python 3.12 knows.
    variables["all"] = [character for character in variables["all"] if character not in "\u019b\u0264"]
    source = """{% for c in all %}
    {{ [c, c|upper, c|lower, c|trim, c.splitlines(), c|tojson(true), c|tojson] }}
    {% endfor %}"""
    assert render(source, variables)["text"].split("\n") == reference(source, variables).split("\n")


@pytest.mark.parametrize(
    ("expression", "quoted"),
    [
        ("'[' + a + ']' ~ a", [" x,é\n", " x,é\n"]),
        ("('<' + a + '>')[2:-2]", ["x,é"]),
        ("('<' + a + '>')[::-1]", ["\né,x "]),
        ("(a + '!')|trim|upper", ["X,É\n"]),
        ("('<' + a).split(',')|join('|')", [" x", "é\n"]),
        ("a|replace(',', '<t>')", [" x", "é\n"]),
        ("'<t>'.replace('t', a)", [" x,é\n"]),
        ("{'own': a, 'given': d}|tojson(true)", [" x,\\u00e9\\n", "k", "v"]),
        ("[a, 'own', d]", [" x,é\\n", "k", "v"]),
        ("'<%s>' % a + '<{}>'.format(d.k)", [" x,é\n", "v"]),
        ("(a + a)|indent(1)", [" x,é", " x,é"]),
    ],
)
def test_strings_remember_what_came_from_the_request(expression, quoted):
    source = "{% macro m() %}{{ " + expression + " }}{% endmacro %}{% set b %}{{ m() }}{% endset %}^{{ b }}"
    assert quoted_parts(render(source, {"a": " x,é\n", "d": {"k": "v"}})) == quoted


FOREVER = """{% set ns = namespace(v='x') %}
{% for i in range(99999) %}{% for j in range(99999) %}BODY{% endfor %}{% endfor %}"""


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("a\n\n{{ raise_exception('No\\n' ~ n) }}", "test, line 3: No 7"),
        (
            "{% macro f() %}\n{{ d.x.y }}{% endmacro %}\n{{ f() }}",
            "line 2: 'dict object' has no attribute 'x'",
        ),
        ("\r\n{% if n %}", "line 2: expected 'endif', but the template ends"),
        ("{{ 'a }}", "a string is not closed"),
        ("{% break %}", "'break' is outside a loop"),
        ("{{ xs.append(1) }}", "'read-only list object' has no attribute 'append'"),
        ("{% include 'other.jinja' %}", "the tag 'include' is not supported"),
        ("{{ s|wordwrap }}", "the filter 'wordwrap' is not supported"),
        ("{{ s.zfill(3) }}", "str.zfill is not supported"),
        ("{{ '%5s' % s }}", "the format '%5s' is not supported"),
        ("{{ big ** 9 }}", "more than 120 bits is not supported"),
        ("{{ range(100001) }}", "limit of 100000 items"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "limit of 2048 levels"),
        pytest.param("{{" + "(" * 9999 + "}}", "limit of 256 levels", id="parentheses"),
        pytest.param("{{ 1" + "+1" * 9999 + "}}", "limit of 256 levels", id="sum"),
        pytest.param("{% if n %}" * 9999, "limit of 256 levels", id="blocks"),
        pytest.param(" " * (2**20 + 1), "limit of 1048576 bytes", id="source"),
        (FOREVER.replace("BODY", "{% set ns.v = [ns.v] %}"), "limit of 256 levels"),
        (FOREVER.replace("BODY", "{% set ns.v = ns.v + ns.v %}"), "limit of 134217728 bytes"),
        (FOREVER.replace("BODY", ""), "limit of 20000000 steps"),
    ],
)
def test_failures_name_their_cause(source, message):
    assert message in render(source, steps=20_000_000)["error"]


def test_accumulating_in_a_loop_takes_linear_steps():
    source = """{% set ns = namespace(text='', seen=[]) %}{% for m in all %}{% set ns.text = ns.text + m %}
    {%- set ns.seen = ns.seen + [all[loop.index0:][0]] %}{% endfor %}
    {{- ns.text|length }} {{ ns.seen|length }}"""
    assert render(source, {"all": ["é" * 50] * 20_000}, steps=20_000 * 100)["text"] == "1000000 20000"
