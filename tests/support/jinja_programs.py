"""Seeded Jinja programs. Most are well typed, and the rest check that errors agree too."""

import random

VARIABLES = {
    "s": " Héllo, wörld\u3000\n",
    "t": "a,b,,c <x> 'q' \"r\"\t\x1c\x7f\u200b😀",
    "u": "ΟΔΟΣ straße İ ǆ-it's\r\n\nend",
    "n": 7,
    "big": 2**64 - 1,
    "f": 2.5,
    "xs": [3, 1, 2, 1],
    "words": ["b", "A", "a", "é"],
    "d": {"b": 1, "a": [1.0, None, True], "items": "i", "pop": "p", "C": {"e": "é\n"}},
    "ms": [{"role": "user", "n": 2}, {"role": "Tool", "n": 1, "calls": []}, {"role": "user", "n": 0}],
    "nil": None,
}

# Each rule lists its leaves, then its other forms. A word in «» stands for a rule.
GRAMMAR = {
    "str": (
        r"s ¦ t ¦ u ¦ '' ¦ ',' ¦ 'l' ¦ ' a b ' ¦ 'é\n' ¦ '12' ¦ ' -1_0.5e1' ¦ 'x' 'y' ¦ '\u00e9\x41\101\q'",
        """«str» + «str» ¦ «any» ~ «any» ¦ «str» * «small» ¦ «str»[«small»] ¦ «str»[«bound»:«bound»]
        ¦ «str»[«bound»:«bound»:«bound»] ¦ «any»|string ¦ «any»|trim ¦ «str»|trim(«str») ¦ «any»|upper
        ¦ «str»|lower ¦ «str»|capitalize ¦ «str»|title ¦ «str».title() ¦ «str».strip() ¦ «str».lstrip(«str»)
        ¦ «str».rstrip(«str») ¦ «str».replace(«str», «str») ¦ «any»|replace(«str», «any», «small»)
        ¦ «str».join(«strs») ¦ «list»|join(«str») ¦ ms|join('-', attribute='role') ¦ «any»|tojson
        ¦ «any»|tojson(indent=«small») ¦ «any»|tojson(ensure_ascii=true, sort_keys=true)
        ¦ «any»|tojson(separators=(',', ':')) ¦ «str»|indent ¦ «str»|indent(«small», «bool», «bool»)
        ¦ «str»|safe ¦ «any»|e ¦ «str»|reverse ¦ «str»|first ¦ «str»|last ¦ «str».removeprefix(«str»)
        ¦ «str».removesuffix(«str») ¦ '%s=%r %d%%' % («any», «any», «num») ¦ '%.2f'|format(«num»)
        ¦ '{}{{{k}}}'.format(«any», k=«any») ¦ «strs»|max ¦ «any»|default(«str», «bool»)""",
    ),
    "small": ("0 ¦ 1 ¦ 2 ¦ 3 ¦ -1 ¦ -2 ¦ 30 ¦ -30", "«small»"),
    "bound": ("¦ ¦ nil", "«small»"),
    "num": (
        "n ¦ f ¦ big ¦ 0 ¦ 3 ¦ 0.1 ¦ 1e16 ¦ 1.5e-5 ¦ 0.0001 ¦ 1_000 ¦ 0x1f ¦ true",
        """«num» + «num» ¦ «num» - «num» * «num» ¦ «num» / «num» ¦ «num» // «num» ¦ «num» % «num» ¦ -«num»
        ¦ «num» ** 2 ¦ n ** -1 ¦ «num»|abs ¦ «num»|round ¦ «num»|round(1, 'floor') ¦ «any»|int ¦ «any»|float
        ¦ «any»|length ¦ «str»|int(5) ¦ «str».find(«str») ¦ «str».rfind(«str», «small») ¦ «str».index(«str»)
        ¦ «str».count(«str», «small», «small») ¦ «list».count(«any») ¦ xs.index(«small») ¦ xs|sum
        ¦ ms|sum('n', 1) ¦ «list»|min ¦ «small»""",
    ),
    "bool": (
        "true ¦ False",
        """not «any» ¦ «any» == «any» ¦ «any» != «any» ¦ «num» < «num» <= «num» ¦ «str» >= «str»
        ¦ «list» > «list» ¦ «any» in «any» ¦ «str» not in «str» ¦ «any» is «test» ¦ «any» is not «test»
        ¦ «num» is odd ¦ «num» is divisibleby 3 ¦ «any» is sameas false ¦ «any» is in «list»
        ¦ «str».startswith(«str») ¦ «str».endswith((«str», «str»), «small») ¦ «str».isspace()
        ¦ «str».isalpha()
        ¦ «str».islower() ¦ «str».isdigit() ¦ d.items is callable ¦ d.pop is defined
        ¦ d['keys'] is defined""",
    ),
    "test": (
        """defined ¦ undefined ¦ none ¦ string ¦ mapping ¦ iterable ¦ sequence ¦ number ¦ integer ¦ float
        ¦ boolean ¦ true ¦ false ¦ callable ¦ upper ¦ escaped""",
        "«test»",
    ),
    "strs": (
        "words ¦ [] ¦ d.keys()",
        """«str».split() ¦ «str».split(«str») ¦ «str».split(none, «small») ¦ «str».rsplit(«str», 1)
        ¦ «str».rsplit(maxsplit=1) ¦ «str».splitlines(«bool») ¦ «str».partition(«str») ¦ «str»|list
        ¦ «str».rpartition(«str») ¦ ms|map(attribute='role')|list ¦ «strs»|map('upper')|list ¦ «dict»|list""",
    ),
    "list": (
        "xs ¦ ms ¦ words ¦ (1,) ¦ ()",
        """«strs» ¦ [«any», «any»] ¦ («any», «any») ¦ «list» + «list» ¦ «list» * «small» ¦ «lazy»|list
        ¦ «list»[«bound»:«bound»:«bound»] ¦ «list»|sort ¦ «strs»|sort(«bool», «bool») ¦ «dict».items()
        ¦ ms|sort(attribute='role,n') ¦ «dict»|dictsort ¦ «dict».values()|list
        ¦ range(«small», «small», «small»)[«bound»::«bound»]|list""",
    ),
    "lazy": (
        "d|items ¦ missing|items ¦ nil|select",
        """«list»|select ¦ «list»|reject('«test»') ¦ «list»|select('equalto', «any») ¦ «list»|unique
        ¦ ms|selectattr('role', '==', 'user') ¦ ms|rejectattr('calls', 'defined') ¦ «list»|reverse
        ¦ ms|map(attribute='calls', default=«any») ¦ «list»|map('replace', 'a', 'b') ¦ «dict»|items""",
    ),
    "dict": ("d ¦ {} ¦ ms.0", "{«str»: «any», «any»: {'k': «any»}} ¦ dict(«dict», z=«any») ¦ ms[«small»]"),
    "any": (
        "nil ¦ missing ¦ x ¦ y ¦ ns.v ¦ s ¦ n ¦ xs ¦ d",
        """«str» ¦ «str» ¦ «num» ¦ «bool» ¦ «list» ¦ «dict» ¦ «any» and «any» or «any» ¦ «any» if «any»
        ¦ «any» if «bool» else «any» ¦ «any».a ¦ «dict»[«any»] ¦ «dict».get(«str», «any») ¦ «list»[«small»]
        ¦ «list»|first ¦ «list»|last ¦ «any» + «any»""",
    ),
    "body": (
        "a ¦ {{ x }} ¦ {{ y }} ¦ {{ n }} ¦ {{ ns.v }} ¦ {% set x = 1 %} ¦ {% set n = 'n' %} ¦ {{ m(2) }}",
        """«body»«gap»«body» ¦ «body»«body»«body» ¦ «gap»{{«dash» «any» «dash»}}«gap» ¦ {% set y = «any» %}
        ¦ «gap»{#«sign» c «sign»#}«gap»
        ¦ «gap»{%«sign» raw «dash»%}«gap»{{ {% }«gap»{%«sign» endraw «sign»%}«gap»
        ¦ {% set ns.v = ns.v ~ «any» %} ¦ {% set x, y = «any», «any» %} ¦ {% set x %}«body»{% endset %}{{ x }}
        ¦ «gap»{%«sign» if «any» «sign»%}«gap»«body»{% elif «any» %}«body»{% else %}b«gap»{% endif %}«gap»
        ¦ {% for x in «list» %}«pass»«pass»{% else %}«body»{% endfor %}
        ¦ {% for x in xs if x != ns.v %}«pass»{% set ns.v = x + 1 %}{% endfor %}
        ¦ {% for x, y in «dict»|items %}«pass»{% endfor %} ¦ {% filter upper|trim %}«body»{% endfilter %}
        ¦ {% set g = «lazy» %}{{ g|list }}{{ g|list }}{{ g is sequence }}{{ 1 if g }}
        ¦ {% macro k(x, y=n) %}«body»{% endmacro %}«body»{{ k(«any») }}{{ k(y=«any») }}
        ¦ {% macro k(x) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ k(1, *«list», z=«any», **«dict») }}
        ¦ {% macro k() %}<{{ caller(«any») }}>{% endmacro %}{% call(y) k() %}«body»{% endcall %}
        ¦ {% with x = «any», y = x %}«body»{% endwith %} ¦ {% generation %}«body»{% endgeneration %}""",
    ),
    "pass": (
        """{{ loop.index }}{{ loop.first }} ¦ {{ loop.last }} ¦ {{ loop.revindex0 }}/{{ loop.length }}
        ¦ {{ loop.previtem }}{{ loop.nextitem }} ¦ {{ loop.cycle('p', 'q') }}""",
        """«body» ¦ «pass»«pass» ¦ {% if «bool» %}{% break %}{% endif %}
        ¦ {% if «bool» %}{% continue %}{% endif %}""",
    ),
}
CHOICES = {
    "gap": ["", " ", "\n", "\n  ", " \n\n\t", "b ", "\r\n", "\u3000", "\r"],
    "dash": ["", "", "-"],
    "sign": ["", "", "-", "+"],
}
EXPRESSIONS = {"str", "num", "bool", "strs", "list", "lazy", "dict", "any"}
PRELUDE = "{% set ns = namespace(v=2) %}{% macro m(a) %}{{ a }}{{ x }}{{ n }}{% endmacro %}"


def expand(rng, rule, depth):
    if rule in CHOICES:
        return rng.choice(CHOICES[rule])
    leaves, forms = GRAMMAR[rule]
    form = rng.choice((forms if depth > 0 and rng.random() < 0.85 else leaves).split("¦")).strip()
    first, *rest = form.split("«")
    text = first
    for part in rest:
        inner, after = part.split("»")
        text += (
            expand(
                rng,
                inner,
                min(depth - 1, 1) if rule not in EXPRESSIONS and inner in EXPRESSIONS else depth - 1,
            )
            + after
        )
    # Leaving the parentheses out now and then tests precedence.
    return f"({text})" if rule in EXPRESSIONS and rng.random() < 0.85 else text


def random_expression(seed):
    rng = random.Random(seed)
    return (
        PRELUDE
        + "{{ ["
        + expand(rng, rng.choice(["str", "str", "num", "bool", "list", "any"]), rng.randint(1, 3))
        + "] }}"
    )


def random_program(seed):
    rng = random.Random(seed)
    return PRELUDE + expand(rng, "body", 3) + expand(rng, "body", 2)
