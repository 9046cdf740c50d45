"""Typed random expressions and conditions. `depth` is how many more levels they may have."""

from dataclasses import replace

import dialect
import literals
from scope import Scope
from tree import (
    BINARY,
    BOOL,
    DATE,
    DECIMAL,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT32,
    INT64,
    INTEGERS,
    NOTHING,
    NUMBERS,
    TEXT,
    TIMESTAMP,
    Sql,
    Type,
    listed,
    optional,
    sql,
    typed,
)

COMPARISONS = ["=", "=", "<>", "<", "<=", ">", ">="]
DISTINCTIONS = ["IS DISTINCT FROM", "IS NOT DISTINCT FROM"]
DATE_PARTS = ["year", "quarter", "month", "week", "day"]
TIME_PARTS = ["hour", "minute", "second"]


def value(scope: Scope, type: Type, depth: int) -> Sql:
    subqueries = scope.subqueries if scope.chance(0.12) else None
    if subqueries and (found := subqueries.subquery_value(scope, type)):
        return found
    if depth <= 0 or scope.chance(0.3):
        return leaf(scope, type)
    if type == BOOL and scope.chance(0.8):
        return condition(scope, depth - 1)
    makers = MAKERS[type] if MAKERS[type] and scope.chance(0.7) else [case, choice, null_if]
    return scope.pick(*makers)(scope, type, depth - 1)


def leaf(scope: Scope, type: Type) -> Sql:
    if type == DECIMAL and not scope.column(DECIMAL):
        return to_decimal(scope, type, 0)
    return (scope.chance(0.93) and scope.column(type)) or literals.literal(scope, type)


def partner(scope: Scope, type: Type, depth: int) -> Sql:
    """An operand which, beside one of this type, gives a result of this type."""
    if scope.chance(0.45):
        return literals.operand(scope, type)
    narrower = {INT64: [INT32], FLOAT32: INTEGERS, FLOAT64: NUMBERS, DECIMAL: [INT32]}
    if type in narrower and scope.chance(0.3):
        return value(scope, scope.pick(*narrower[type]), depth)
    return value(scope, type, depth)


def pair(scope: Scope, type: Type, depth: int) -> list[Sql]:
    """Two operands that unite to this type."""
    if type == FLOAT64 and scope.chance(0.15):
        both = [value(scope, scope.pick(*INTEGERS), depth), literals.fraction(scope, INT64)]
    else:
        both = [value(scope, type, depth), partner(scope, type, depth)]
    return both[::-1] if scope.chance(0.25) else both


def case(scope: Scope, type: Type, depth: int) -> Sql:
    first, last = pair(scope, type, depth)
    if scope.chance(0.3):
        subject = value(scope, scope.any_type(), depth)
        head, tests = sql("CASE {0}", subject), [like_typed(scope, subject) for _ in range(2)]
    else:
        head, tests = sql("CASE"), [condition(scope, depth) for _ in range(2)]
    more = optional(" WHEN {0} THEN {1}", tests[1], leaf(scope, type))
    more = more if first.type == type and scope.chance(0.3) else NOTHING
    otherwise = NOTHING if first.type == type and scope.chance(0.25) else sql(" ELSE {0}", last)
    return typed(type, "({0} WHEN {1} THEN {2}{3}{4} END)", head, tests[0], first, more, otherwise)


def choice(scope: Scope, type: Type, depth: int) -> Sql:
    function = scope.pick("COALESCE", "COALESCE", "GREATEST", "LEAST")
    return typed(type, function + "({0}, {1})", *pair(scope, type, depth))


def null_if(scope: Scope, type: Type, depth: int) -> Sql:
    other = literals.operand(scope, type) if scope.chance(0.6) else value(scope, type, depth)
    return typed(type, "NULLIF({0}, {1})", value(scope, type, depth), other)


def divisor(scope: Scope, node: Sql) -> Sql:
    """Seldom zero, since an error teaches little."""
    if node.type is None or scope.chance(0.1):
        return node
    return typed(node.type, f"NULLIF({{0}}, CAST(0 AS {node.type.value}))", node)


def integer_arithmetic(scope: Scope, type: Type, depth: int) -> Sql:
    operator = scope.pick(*"+-*/%", "-", "abs")
    left, right = pair(scope, type, depth)
    if operator == "abs":
        return dialect.integer_sign(scope.pick("-", "abs"), value(scope, type, depth))
    right = divisor(scope, right) if operator in "/%" else right
    return dialect.integer_arithmetic(type, operator, left, right)


def float_arithmetic(scope: Scope, type: Type, depth: int) -> Sql:
    if scope.chance(0.25):
        function = scope.pick("-", "-", "abs", "floor", "ceil")
        return typed(type, f"({function}({{0}}))", value(scope, type, depth))
    # Which of two equal zeros a query keeps is open, so the sign of x / 0 must not show.
    form = scope.pick("({0} + {1})", "({0} - {1})", "({0} * {1})", "({0} % {1})", "abs({0} / {1})")
    return typed(type, form, *pair(scope, type, depth))


def decimal_arithmetic(scope: Scope, type: Type, depth: int) -> Sql:
    left, right = pair(scope, type, depth)
    if scope.chance(0.15):
        return typed(type, scope.pick("(-({0}))", "abs({0})"), value(scope, type, depth))
    if scope.chance(0.15):
        return typed(type, "({0} % {1})", left, divisor(scope, right), raises=True)
    form = scope.pick("({0} + {1})", "({0} - {1})", "CAST({0} * {1} AS DECIMAL(30,2))")
    return typed(type, form, left, right, raises=True)


def cast_function(scope: Scope) -> str:
    return "TRY_CAST" if scope.chance(0.85 if scope.pool.wild else 0.3) else "CAST"


def to_decimal(scope: Scope, type: Type | None, depth: int, shape: str = "") -> Sql:
    shape = shape or scope.pick("5,2", "12,2", "18,2", "38,2")
    operand = value(scope, scope.pick(*NUMBERS, *[DECIMAL] * (depth > 0)), depth)
    return typed(type, f"{cast_function(scope)}({{0}} AS DECIMAL({shape}))", operand, raises=True)


def to_number(scope: Scope, type: Type, depth: int) -> Sql:
    source = scope.pick(*NUMBERS, *NUMBERS, DECIMAL, BOOL)
    if source == DECIMAL and type in FLOATS:
        # Few enough digits that any way of converting gives the nearest float.
        operand = to_decimal(scope, None, depth, "7,2")
    else:
        operand = value(scope, source, depth)
    safe = source in (type, BOOL, INT32) or type == FLOAT64 or (source, type) == (INT64, FLOAT32)
    function = scope.pick("CAST", "CAST", "TRY_CAST") if safe else cast_function(scope)
    return dialect.cast(function, operand, type, raises=not safe and function == "CAST")


def from_text(scope: Scope, type: Type, depth: int) -> Sql:
    column = scope.column(TEXT)
    if column and column.is_stored and scope.chance(0.5):
        return dialect.cast("TRY_CAST", column, type, raises=False)
    source = DATE if type in (DATE, TIMESTAMP) else INT32
    text = sql("CAST({0} AS VARCHAR)", leaf(scope, source))
    return dialect.cast("TRY_CAST", text, type, raises=False)


def to_text(scope: Scope, type: Type, depth: int) -> Sql:
    source = scope.pick(INT32, INT64, BOOL, DECIMAL, DATE)
    # A computed date may be outside the years 1 to 9999, which have no one spelling.
    operand = literals.literal(scope, DATE) if source == DATE else value(scope, source, depth)
    if source == DATE and (column := scope.column(DATE)) and column.is_stored:
        operand = column
    return typed(type, scope.pick("CAST({0} AS VARCHAR)", "CAST({0} AS TEXT)"), operand)


def text_function(scope: Scope, type: Type, depth: int) -> Sql:
    start, count = scope.rng.randint(0, 3), scope.rng.randint(0, 3)
    text = value(scope, TEXT, depth)
    if scope.chance(0.35):
        forms = ["({0} || {1})", "concat({0}, {1})", "replace({0}, 'a', {1})"]
        forms += ["concat_ws('-', {0}, {1})"]
        return typed(type, scope.pick(*forms), text, partner(scope, TEXT, depth))
    if scope.chance(0.1):
        form = scope.pick("regexp_replace({0}, {1}, '#')", "regexp_replace({0}, {1}, '', 'g')")
        return typed(type, form, text, literals.regex(scope))
    forms = [f"{name}({{0}})" for name in ["upper", "lower", "trim", "ltrim", "rtrim", "reverse"]]
    forms += [f"substr({{0}}, {start}, {count})", f"substr({{0}}, {start})"]
    forms += [f"left({{0}}, {count - 1})", f"right({{0}}, {count - 1})", f"repeat({{0}}, {count})"]
    forms += [f"lpad({{0}}, {count}, '*')", f"split_part({{0}}, 'b', {start + 1})"]
    return typed(type, scope.pick(*forms), text)


def text_measure(scope: Scope, type: Type, depth: int) -> Sql:
    text = value(scope, TEXT, depth)
    if scope.chance(0.5):
        return typed(type, "length({0})", text)
    return typed(type, "strpos({0}, {1})", text, partner(scope, TEXT, depth))


def date_part(scope: Scope, depth: int) -> Sql:
    """It has no type, since it may be an integer or a float."""
    source = scope.pick(DATE, TIMESTAMP)
    part = scope.pick(*DATE_PARTS, "dow", "doy", *TIME_PARTS * (source == TIMESTAMP))
    form = scope.pick(f"extract({part} FROM {{0}})", f"date_part('{part}', {{0}})")
    return sql(form, value(scope, source, depth))


def whole_date_part(scope: Scope, type: Type, depth: int) -> Sql:
    return typed(type, f"CAST({{0}} AS {type.value})", date_part(scope, depth))


def interval(scope: Scope, *units: str) -> str:
    return f"{scope.pick('+', '-')} INTERVAL '{scope.pick(1, 1, 2, 30, 400)} {scope.pick(*units)}'"


def date_function(scope: Scope, type: Type, depth: int) -> Sql:
    if scope.chance(0.5):
        return dialect.cast("CAST", value(scope, TIMESTAMP, depth), DATE, raises=False)
    return dialect.shift_date(value(scope, DATE, depth), interval(scope, "days", "days", "months"))


def timestamp_function(scope: Scope, type: Type, depth: int) -> Sql:
    time = value(scope, TIMESTAMP, depth)
    match scope.pick("cast", "milliseconds", "truncate", "shift"):
        case "cast":
            operand = scope.pick(time, value(scope, DATE, depth))
            return dialect.cast(scope.pick("CAST", "TRY_CAST"), operand, type, raises=False)
        case "milliseconds":
            return dialect.to_milliseconds(time)
        case "truncate":
            return typed(type, f"date_trunc('{scope.pick(*DATE_PARTS, *TIME_PARTS)}', {{0}})", time)
    by = interval(scope, "years", "months", "days", "hours", "seconds", "milliseconds")
    return typed(type, f"({{0}} {by})", time, raises=True)


MAKERS: dict[Type, list] = {
    BOOL: [],
    INT32: [integer_arithmetic] * 5 + [to_number] * 3 + [from_text, whole_date_part],
    INT64: [integer_arithmetic] * 6 + [to_number] * 2 + [from_text, whole_date_part, text_measure],
    FLOAT32: [float_arithmetic, float_arithmetic, to_number],
    FLOAT64: [float_arithmetic] * 5 + [to_number] * 3 + [from_text],
    DECIMAL: [decimal_arithmetic] * 4 + [to_decimal] * 4 + [from_text],
    TEXT: [text_function] * 4 + [to_text],
    DATE: [date_function] * 4 + [from_text],
    TIMESTAMP: [timestamp_function] * 8 + [from_text],
    BINARY: [],
}


def output_only(scope: Scope, depth: int) -> Sql:
    """An expression whose type or last digits are too loose to compute on."""
    left, right = pair(scope, DECIMAL, depth)
    match scope.pick("part", "scale", "product", "quotient", "float"):
        case "part":
            return date_part(scope, depth)
        case "scale":
            return to_decimal(scope, None, depth, scope.pick("3,0", "5,1", "20,0", "12,4"))
        case "product":
            return typed(None, "({0} * {1})", left, right, raises=True)
        case "quotient":
            return dialect.decimal_division(left, divisor(scope, right))
    return replace(sql("CAST({0} AS DOUBLE)", value(scope, DECIMAL, depth)), inexact=True)


def comparable(scope: Scope, type: Type) -> Type:
    """Mostly the same type, or else another that it can be compared with."""
    for family in (NUMBERS, [DECIMAL, *INTEGERS], [DATE, TIMESTAMP]):
        if type in family and scope.chance(0.3):
            return scope.pick(*family)
    return type


def like_typed(scope: Scope, subject: Sql) -> Sql:
    """An item for a list, whose items all take one type with the subject."""
    assert subject.type
    if scope.chance(0.15):
        return leaf(scope, subject.type)
    return Sql("NULL") if scope.chance(0.07) else literals.comparand(scope, subject.type)


def condition(scope: Scope, depth: int) -> Sql:
    subqueries = scope.subqueries if scope.chance(0.3) else None
    if subqueries and (found := subqueries.subquery_condition(scope)):
        return found
    if depth > 0 and scope.chance(0.45):
        return connect(scope, lambda: condition(scope, depth - 1))
    subject = value(scope, scope.any_type(), depth if scope.chance(0.45) else 0)
    if depth > 0 and scope.chance(0.25):
        # Optimizers merge the tests of one column.
        return connect(scope, lambda: scope.pick(in_list, in_list, test)(scope, subject, 0))
    return test(scope, subject, depth)


def connect(scope: Scope, make) -> Sql:
    if scope.chance(0.12):
        truth = scope.pick("TRUE", "FALSE", "NULL")
        return typed(BOOL, f"({{0}} IS {scope.pick('', 'NOT ')}{truth})", make())
    if scope.chance(0.15):
        return typed(BOOL, "(NOT {0})", make())
    both = typed(BOOL, scope.pick("({0} AND {1})", "({0} OR {1})"), make(), make())
    return typed(BOOL, "(NOT {0})", both) if scope.chance(0.15) else both


def test(scope: Scope, subject: Sql, depth: int) -> Sql:
    if subject.type == BOOL and scope.chance(0.5):
        return subject
    if subject.type == TEXT and scope.chance(0.55):
        return text_test(scope, subject, depth)
    weights = {comparison: 12, in_list: 3, between: 2, null_test: 2, loose_comparison: 0.5}
    return scope.weighted(weights)(scope, subject, depth)


def comparison(scope: Scope, subject: Sql, depth: int) -> Sql:
    assert subject.type
    if scope.chance(0.6):
        other = literals.comparand(scope, subject.type)
    else:
        other = value(scope, comparable(scope, subject.type), depth - 1)
    sides = (other, subject) if scope.chance(0.2) else (subject, other)
    return typed(BOOL, f"({{0}} {scope.pick(*COMPARISONS * 2, *DISTINCTIONS)} {{1}})", *sides)


def loose_comparison(scope: Scope, _: Sql, depth: int) -> Sql:
    subject = scope.pick(date_part(scope, 0), to_decimal(scope, None, 0, scope.pick("5,1", "12,4")))
    return typed(BOOL, f"({{0}} {scope.pick(*COMPARISONS)} {{1}})", subject, literals.whole(scope))


def in_list(scope: Scope, subject: Sql, depth: int) -> Sql:
    count = scope.pick(0, 1, 1, 2, 3, 5)
    more = listed((optional(", {0}", like_typed(scope, subject)) for _ in range(count)), "")
    form = scope.pick("({0} IN ({1}{2}))", "({0} NOT IN ({1}{2}))")
    return typed(BOOL, form, subject, like_typed(scope, subject), more)


def between(scope: Scope, subject: Sql, depth: int) -> Sql:
    form = f"({{0}} {scope.pick('', 'NOT ')}BETWEEN {{1}} AND {{2}})"
    return typed(BOOL, form, subject, like_typed(scope, subject), like_typed(scope, subject))


def null_test(scope: Scope, subject: Sql, depth: int) -> Sql:
    return typed(BOOL, scope.pick("({0} IS NULL)", "({0} IS NOT NULL)"), subject)


def text_test(scope: Scope, subject: Sql, depth: int) -> Sql:
    if scope.chance(0.15):
        function = scope.pick("starts_with", "ends_with", "contains")
        return typed(BOOL, function + "({0}, {1})", subject, partner(scope, TEXT, depth - 1))
    if scope.chance(0.35):
        operator = scope.pick("~", "~", "!~", "~*", "!~*")
        return dialect.matches(operator, subject, literals.regex(scope))
    computed = sql("({0} || '%')", leaf(scope, TEXT))
    pattern = computed if scope.chance(0.1) else literals.like_pattern(scope)
    operator = scope.pick("LIKE", "LIKE", "NOT LIKE", "ILIKE", "NOT ILIKE")
    return dialect.like(operator, subject, pattern)


def link(scope: Scope, left: list[Sql], right: list[Sql]) -> Sql:
    """Compares a column of each list, to join or to correlate."""
    one = scope.pick(*left)
    type = comparable(scope, one.type)
    others = [c for c in right if c.type == type] or [c for c in right if c.type == one.type]
    if not others:
        return test(scope.local(), one, 0)
    other = scope.pick(*others)
    if scope.chance(0.1):
        other = value(replace(scope.local(), columns=right), other.type, 1)
    operator = scope.pick(*["="] * 10, *COMPARISONS, *DISTINCTIONS, "IS NOT DISTINCT FROM")
    return typed(BOOL, f"({{0}} {operator} {{1}})", *scope.rng.sample([one, other], 2))
