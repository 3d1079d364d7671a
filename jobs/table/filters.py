"""Evaluation of `--where` filters.

A filter has the syntax of a pandas query. It is parsed with `ast` and interpreted here, never passed to
`eval`, so that it can do nothing but compare values.
"""

import ast
import operator
import re
import unicodedata
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from features.quality import QUALITY_FLAGS
from jobs.errors import ConfigError

# A number with a leading zero is a code, and stays text.
_NUMBER_PATTERN = r"[+-]?(?:0|[1-9]\d{0,14})(?:\.\d+)?"
_BOOLEAN_TEXTS = {"true": True, "false": False}
_TOKEN = re.compile(r"""(?P<string>'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|`(?P<name>(?:``|[^`])*)`|[&|\r\n]""")
_REPLACEMENTS = {"&": " and ", "|": " or ", "\r": " ", "\n": " "}

_ORDERINGS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_ARITHMETIC: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_MATH_FUNCTIONS = ("abs", "sqrt", "exp", "log", "log10", "floor", "ceil")
_TEXT_METHODS = ("contains", "startswith", "endswith", "match", "fullmatch", "lower", "upper", "strip", "len")


def evaluate_filter(where: str, rows: pd.DataFrame, metadata: pd.DataFrame) -> pd.Series:
    """Evaluate a filter for each row.

    Parameters
    ----------
    where : str
        A condition on the columns of `rows` and `metadata`, and on `flagged`. See docs/store.md.
    rows : DataFrame
        Typed columns, including `label` and the quality flags.
    metadata : DataFrame
        Text columns with the index of `rows`. A missing value is an empty string.

    Returns
    -------
    Series of bool, with the index of `rows`

    Raises
    ------
    ConfigError
        If `where` is not a valid condition, names an unknown column, or does more than compare.
    """
    flags = (rows[name] for name in QUALITY_FLAGS)
    labels = rows["label"].astype(float) if pd.api.types.is_numeric_dtype(rows["label"]) else rows["label"]
    columns = rows.assign(flagged=reduce(operator.or_, flags), label=labels)
    try:
        with np.errstate(all="ignore"):
            matches = _FilterInterpreter(columns, metadata).evaluate_filter(where)
    except SyntaxError as error:
        raise ConfigError(
            f"--where {where!r} is invalid: {error.msg}. Compare with ==, put text in quotes, "
            "and put a column name that has spaces in backticks."
        ) from None
    except (TypeError, ValueError, OverflowError, RecursionError, MemoryError, re.error) as error:
        raise ConfigError(f"--where {where!r} cannot be evaluated: {error}.") from None
    if not (isinstance(matches, pd.Series) and pd.api.types.is_bool_dtype(matches)):
        raise ConfigError(
            f"--where {where!r} is not a condition. Compare with ==, as in \"sex == 'female'\"."
        )
    return matches.fillna(False).astype(bool)


class _FilterInterpreter:
    """Evaluates the supported syntax nodes. A value is a Series, a literal, or a list of literals."""

    def __init__(self, columns: pd.DataFrame, metadata: pd.DataFrame) -> None:
        self._columns = columns
        self._metadata = metadata
        self._quoted_names: dict[str, str] = {}

    def evaluate_filter(self, where: str) -> Any:
        return self._evaluate(ast.parse(_TOKEN.sub(self._translate_token, where).strip(), mode="eval").body)

    def _translate_token(self, token: re.Match[str]) -> str:
        """Translate a pandas token to Python. In pandas, & and | have the precedence of `and` and `or`."""
        if token["name"] is None:
            return token["string"] or _REPLACEMENTS[token[0]]
        identifier = f"_quoted_column_{len(self._quoted_names)}"
        self._quoted_names[identifier] = token["name"].replace("``", "`")
        return f" {identifier} "

    def _evaluate(self, node: ast.expr, *, as_text: bool = False) -> Any:
        """Return a node's value. With `as_text`, a metadata column keeps its original text."""
        match node:
            case ast.Constant(value=str() | bool() as value):
                return value
            case ast.Constant(value=int() | float() as value):
                # Unlike a Python integer, a float64 cannot grow without bound.
                return np.float64(value)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self._evaluate_literal(item) for item in items]
            case ast.Name(id=identifier):
                return self._get_column(self._quoted_names.get(identifier, identifier), as_text=as_text)
            case ast.BoolOp(op=boolean_operator, values=operands):
                combine = operator.and_ if isinstance(boolean_operator, ast.And) else operator.or_
                return reduce(combine, map(self._evaluate_condition, operands))
            case ast.UnaryOp(op=ast.Not() | ast.Invert(), operand=operand):
                return ~self._evaluate_condition(operand)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self._evaluate_number(operand)
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self._evaluate_number(operand)
            case ast.BinOp(left=left, op=arithmetic, right=right) if type(arithmetic) in _ARITHMETIC:
                return _ARITHMETIC[type(arithmetic)](
                    self._evaluate_number(left), self._evaluate_number(right)
                )
            case ast.Compare(left=left, ops=comparisons, comparators=operands):
                return reduce(operator.and_, map(self._compare, [left, *operands], comparisons, operands))
            case ast.Call():
                return self._evaluate_call(node)
        raise self._make_unsupported_error(node)

    def _evaluate_call(self, call: ast.Call) -> Any:
        match call:
            case ast.Call(ast.Name(id=function), [argument], []) if function in _MATH_FUNCTIONS:
                return getattr(np, function)(self._evaluate_number(argument))
            case ast.Call(ast.Attribute(column, "isna" | "isnull"), [], []):
                return _is_missing(self._evaluate(column))
            case ast.Call(ast.Attribute(column, "notna" | "notnull"), [], []):
                return ~_is_missing(self._evaluate(column))
            case ast.Call(ast.Attribute(column, "isin"), [values], []):
                return self._compare(column, ast.In(), values)
            case ast.Call(ast.Attribute(column, "between"), [minimum, maximum], []):
                return self._compare(minimum, ast.LtE(), column) & self._compare(column, ast.LtE(), maximum)
            case ast.Call(ast.Attribute(ast.Attribute(column, "str"), method)) if method in _TEXT_METHODS:
                texts = self._evaluate(column, as_text=True)
                if not (isinstance(texts, pd.Series) and _is_text(texts)):
                    raise TypeError(f"{self._unparse(column)} is not a text column")
                arguments = map(self._evaluate, call.args)
                keywords = {str(item.arg): self._evaluate_literal(item.value) for item in call.keywords}
                return getattr(texts.str, method)(
                    *(tuple(value) if isinstance(value, list) else value for value in arguments), **keywords
                )
        raise self._make_unsupported_error(call)

    def _compare(self, left_node: ast.expr, comparison: ast.cmpop, right_node: ast.expr) -> Any:
        left = self._evaluate(left_node)
        right = self._evaluate(right_node)
        # Compared with text, a column of numbers is text again: patient_id == '17' matches.
        if _is_text(right):
            left = self._evaluate(left_node, as_text=True) if isinstance(left_node, ast.Name) else left
        elif _is_text(left):
            right = self._evaluate(right_node, as_text=True) if isinstance(right_node, ast.Name) else right
        if not (isinstance(left, pd.Series) or isinstance(right, pd.Series)):
            raise TypeError("each comparison needs a column on one side")
        if type(comparison) in _ORDERINGS:
            if _is_text(left) != _is_text(right):
                operands = f"{self._unparse(left_node)} and {self._unparse(right_node)}"
                raise TypeError(f"{operands} cannot be ordered, because only one of them is text")
            return _ORDERINGS[type(comparison)](left, right) & ~_is_missing(left) & ~_is_missing(right)
        if isinstance(comparison, ast.Is | ast.IsNot):
            raise TypeError("use == instead of `is`")
        if not isinstance(left, pd.Series):
            matches = _match_values(right, left)
        elif not isinstance(right, pd.Series):
            matches = _match_values(left, right)
        else:
            is_membership = isinstance(comparison, ast.In | ast.NotIn)
            matches = (left.isin(right) if is_membership else left == right) & ~_is_missing(left)
        matches = matches.fillna(False)
        return ~matches if isinstance(comparison, ast.NotEq | ast.NotIn) else matches

    def _evaluate_condition(self, node: ast.expr) -> pd.Series:
        value = self._evaluate(node)
        if isinstance(value, bool):
            return pd.Series(value, index=self._columns.index)
        if not (isinstance(value, pd.Series) and pd.api.types.is_bool_dtype(value)):
            raise TypeError(f"{self._unparse(node)} is not a condition")
        return value

    def _evaluate_number(self, node: ast.expr) -> Any:
        value = self._evaluate(node)
        if isinstance(value, list) or _is_text(value):
            raise TypeError(f"{self._unparse(node)} is not numeric")
        return value.astype(float) if isinstance(value, pd.Series) else np.float64(value)

    def _evaluate_literal(self, node: ast.expr) -> Any:
        value = self._evaluate(node)
        if isinstance(value, pd.Series | list):
            raise TypeError(f"{self._unparse(node)} is not a single value")
        return value

    def _get_column(self, name: str, *, as_text: bool) -> pd.Series:
        names = [*self._columns, *self._metadata]
        candidates = [name] if name in names else [other for other in names if _fold(other) == _fold(name)]
        if len(candidates) != 1:
            listed_names = ", ".join(" ".join(other.split()) for other in names)
            raise ConfigError(
                f"--where: {name!r} does not identify a column. Put text in quotes. "
                f"The columns are: {listed_names}."
            )
        if candidates[0] in self._columns:
            return self._columns[candidates[0]]
        texts = self._metadata[candidates[0]]
        return texts if as_text else infer_column_type(texts)

    def _unparse(self, node: ast.expr) -> str:
        return re.sub(
            r"_quoted_column_\d+", lambda name: f"`{self._quoted_names.get(name[0])}`", ast.unparse(node)
        )

    def _make_unsupported_error(self, node: ast.expr) -> ConfigError:
        return ConfigError(
            f"--where: {self._unparse(node)} is not allowed, because a filter can only compare. "
            "Use comparisons, arithmetic, and, or, not, in, .isna(), .between() or .str.contains()."
        )


def _fold(name: str) -> str:
    """Normalize a column name: spreadsheet headers contain line breaks, and Python applies NFKC."""
    return "".join(unicodedata.normalize("NFKC", name).split())


def _is_text(value: Any) -> bool:
    if isinstance(value, list):
        return any(isinstance(item, str) for item in value)
    return pd.api.types.is_string_dtype(value) if isinstance(value, pd.Series) else isinstance(value, str)


def _is_missing(value: Any) -> Any:
    if not isinstance(value, pd.Series):
        return np.False_
    return value.isna() | (value == "") if _is_text(value) else value.isna()


def _match_values(column: pd.Series, values: Any) -> pd.Series:
    """Return which cells equal a literal, or one of a list of literals."""
    values = values if isinstance(values, list) else [values]
    numbers = [float(value) for value in values if not isinstance(value, str)]
    if not _is_text(column):
        return column.astype(float).isin(numbers)
    matches = column.isin([value for value in values if isinstance(value, str)])
    if numbers:
        # In a column that mixes numbers with text such as "unknown", the numbers still match.
        cells = column.where(column.str.fullmatch(_NUMBER_PATTERN)).astype(float)
        matches |= cells.fillna(column.str.lower().map(_BOOLEAN_TEXTS).astype(float)).isin(numbers)
    return matches


def infer_column_type(texts: pd.Series) -> pd.Series:
    """Convert a column whose non-empty cells are all numbers, or all True or False."""
    filled = texts[texts != ""]
    if filled.empty:
        return texts
    if filled.str.fullmatch(_NUMBER_PATTERN).all():
        return filled.astype(float).reindex(texts.index)
    booleans = filled.str.lower().map(_BOOLEAN_TEXTS)
    return booleans.astype("boolean").reindex(texts.index) if booleans.notna().all() else texts
