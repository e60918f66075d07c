"""Reading a formula. formulaic parses it, and nothing in it is ever evaluated as code."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn

from ridgekit.tables.names import Header
from ridgekit.tables.roles import Roles
from ridgekit.terms.blocks import FUNCTIONS, Factor

KNOTS, FEWEST_KNOTS, MOST_KNOTS = 10, 3, 200
MOST_CROSSED = 10_000
_CALL = re.compile(r"([\w.]+)\((.*)\)", re.DOTALL)
_KNOTS = re.compile(r"(.*),\s*k\s*=\s*(\d{1,9})\s*", re.DOTALL)
_DOT = re.compile(r"(?<![\w.`])\.(?![\w.`])")
_KNOWN = f"The functions are {', '.join(FUNCTIONS)}, C, s and free, and s takes only k=."
_INSTEAD = {
    "|": "For (1 | g) write g, or C(g) if g holds numbers. For (0 + x | g) write x:g.",
    "^": "For a curve write s(x), and for an interaction a:b or a*b.",
    "**": "For a curve write s(x), and for an interaction a:b or a*b.",
    "/": "For b nested in a, write a + a:b. For a ratio, add it to the table as a column.",
    "in": "For b nested in a, write a + a:b.",
}


class Wanted(NamedTuple):
    """One term of a formula: a product of factors, or with `knots`, a curve of one."""

    factors: tuple[Factor, ...]
    knots: int = 0
    is_free: bool = False

    @property
    def name(self) -> str:
        name = ":".join(factor.name for factor in self.factors)
        return f"s({name})" if self.knots else name

    @property
    def key(self) -> tuple[frozenset[Factor], bool]:
        return frozenset(self.factors), bool(self.knots)


@dataclass(frozen=True)
class Formula:
    """A formula's targets, and once it has met the table, its terms.

    Attributes:
        named: The predictors that it names, as against those that come with a dot.
    """

    text: str
    targets: tuple[Factor, ...]
    terms: tuple[Wanted, ...] = ()
    named: frozenset[str] = frozenset()

    @classmethod
    def of(cls, text: Any) -> Formula:
        if not isinstance(text, str):
            raise ValueError(f"formula must be text, such as 'y ~ s(x) + g', not {text!r}.")
        reader = _Reader()
        left = reader.terms(_sides(text)[0])
        if not left or reader.categorical or any(t != Wanted(t.factors[:1]) for t in left):
            raise ValueError(f"The left of the formula must be like y, log(y) or a + b: {text!r}.")
        targets = tuple(term.factors[0] for term in left)
        if len({target.column for target in targets}) < len(targets):
            raise ValueError(f"The formula has the same column twice as a target: {text!r}.")
        return cls(text, targets)

    @property
    def has_dot(self) -> bool:
        return bool(_DOT.search(self.text))

    def resolved(self, header: Header, roles: Roles) -> tuple[Formula, Roles]:
        """Spell the names as the header does, and choose the predictors."""
        reader = _Reader(header, roles.spelt(header).features or [])
        if not (terms := reader.terms(_sides(self.text)[1])):
            raise ValueError(f"The formula has no predictor: {self.text!r}.")
        used = list(dict.fromkeys(factor.column for term in terms for factor in term.factors))
        if ignored := {n for name in roles.ignore for n in used if n == header.spelling(name)}:
            raise ValueError(f"Column {ignored.pop()!r} is both ignored and in the formula.")
        if both := reader.categorical & reader.alone:
            name = both.pop()
            raise ValueError(
                f"The formula has both {name} and C({name}). Use a copy of the column."
            )
        targets = tuple(t._replace(column=header.spelling(t.column)) for t in self.targets)
        categorical = [*roles.categorical, *reader.categorical]
        formula = Formula(self.text, targets, tuple(terms), frozenset(reader.named))
        return formula, replace(roles, features=used, categorical=categorical)


def _tree(text: str) -> Any:
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultOperatorResolver
    from formulaic.parser.algos import tokenize, tokens_to_ast

    try:
        tokens = list(tokenize(text))
        for token in tokens:
            if token.token == "." and token.kind is token.Kind.VALUE:
                token.kind = token.Kind.NAME
            if token.kind is token.Kind.OPERATOR and "|" in token.token:
                _refuse("|")
        return tokens_to_ast(tokens, DefaultOperatorResolver())
    except FormulaicError as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"The formula cannot be read at {text!r}: {reason}") from None


def _sides(text: str) -> list[Any]:
    tree = _tree(text)
    if not (hasattr(tree, "operator") and tree.operator.symbol == "~" and len(tree.args) == 2):
        raise ValueError(f"The formula must have a target, then ~, then the terms: {text!r}.")
    return list(tree.args)


def _refuse(symbol: str) -> NoReturn:
    raise ValueError(f"A formula cannot have {symbol} here. {_INSTEAD.get(symbol, '')}".strip())


def _no_intercept() -> NoReturn:
    raise ValueError("A formula cannot have - 1 or + 0: rk.fit always fits an intercept.")


@dataclass
class _Reader:
    """Expands a tree into terms, and notes how each column is named.

    Attributes:
        others: The columns that a dot stands for.
        categorical, alone: Those named within C(), and those that are a term without it.
    """

    header: Header | None = None
    others: list[str] = field(default_factory=list)
    named: set[str] = field(default_factory=set)
    categorical: set[str] = field(default_factory=set)
    alone: set[str] = field(default_factory=set)

    def terms(self, node: Any, is_outermost: bool = True) -> list[Wanted]:
        # A long sum leans left, and would be too deep to recurse into.
        steps, found = [], dict[Any, Wanted]()
        while hasattr(node, "operator") and node.operator.symbol in "+-" and len(node.args) == 2:
            steps.append((node.operator.symbol, node.args[1]))
            node = node.args[0]
        for symbol, part in [("+", node), *reversed(steps)]:
            if symbol == "-" and getattr(part, "token", None) == "1":
                _no_intercept()
            some = self._part(part)
            is_bare = hasattr(part, "token") and part.kind is part.Kind.NAME and part.token != "."
            if is_outermost and is_bare and symbol == "+":
                self.alone.add(some[0].factors[0].column)
            for term in some:
                if symbol == "-":
                    found.pop(term.key, None)
                elif (old := found.setdefault(term.key, term)).knots != term.knots:
                    raise ValueError(f"The formula has {term.name!r} twice, with different k.")
                else:
                    found[term.key] = old._replace(is_free=old.is_free or term.is_free)
        return list(found.values())

    def _part(self, node: Any) -> list[Wanted]:
        if not hasattr(node, "operator"):
            return self._token(node)
        symbol, args = node.operator.symbol, node.args
        if symbol == "-" and len(args) == 1:
            return _refuse("a leading -") if self._part(args[0]) else _no_intercept()
        if symbol in "+-":
            return self.terms(node if len(args) == 2 else args[0], False)
        if symbol not in (":", "*"):
            _refuse(symbol)
        left, right = map(self._part, args)
        if len(left) * len(right) > MOST_CROSSED:
            raise ValueError(
                f"The interaction '({left[0].name} + ...):({right[0].name} + ...)' makes "
                f"{len(left) * len(right):,} terms, past the limit of {MOST_CROSSED:,}."
            )
        crossed = [_crossed(one, other) for one in left for other in right]
        return crossed if symbol == ":" else left + right + crossed

    def _token(self, token: Any) -> list[Wanted]:
        text = token.token
        if token.kind is token.Kind.PYTHON:
            return self._call(text)
        if token.kind is token.Kind.VALUE:
            if text not in ("0", "1"):
                raise ValueError(f"{text} is not a term. If it is a column, write it in backticks.")
            return [] if text == "1" else _no_intercept()
        if text == ".":
            return [Wanted((Factor(name),)) for name in self.others]
        self.named.add(name := self.header.spelling(text) if self.header else text)
        return [Wanted((Factor(name),))]

    def _call(self, text: str) -> list[Wanted]:
        call = _CALL.fullmatch(text)
        if not call or call[1] not in (*FUNCTIONS, "C", "s", "free"):
            hint = " For a factor, write C(g)." * ("factor" in text)
            raise ValueError(f"The term {text!r} has an unknown function. {_KNOWN}{hint}")
        function, inner, knots = call[1], call[2], KNOTS
        if function == "s" and (option := _KNOTS.fullmatch(inner)):
            inner, knots = option[1], int(option[2])
        try:
            tree = _tree(inner)
        except ValueError as error:
            raise ValueError(f"The term {text!r} is not understood. {_KNOWN} {error}") from None
        if tree and function == "free":
            return [term._replace(is_free=True) for term in self.terms(tree, False)]
        terms = self._token(tree) if hasattr(tree, "token") and tree.token != "." else []
        if len(terms) != 1 or terms[0] != Wanted(terms[0].factors[:1]):
            hint = " For log(x + 1) write log1p(x)." * (function == "log")
            raise ValueError(f"In the term {text!r}, {function} must be of one column.{hint}")
        factor = terms[0].factors[0]
        if function == "C":
            if factor.functions:
                raise ValueError(f"In the term {text!r}, C must be of a column as it stands.")
            self.categorical.add(factor.column)
            return terms
        if function != "s":
            return [Wanted((factor._replace(functions=(*factor.functions, function)),))]
        if not FEWEST_KNOTS <= knots <= MOST_KNOTS:
            raise ValueError(f"In the term {text!r}, k must be {FEWEST_KNOTS} to {MOST_KNOTS}.")
        return [Wanted((factor,), knots)]


def _crossed(one: Wanted, other: Wanted) -> Wanted:
    if one.knots or other.knots:
        raise ValueError(
            f"The term '{one.name}:{other.name}' crosses a curve, which cannot be fitted. "
            "For a slope in each level, write x:g."
        )
    factors = tuple(dict.fromkeys(one.factors + other.factors))
    return Wanted(factors, 0, one.is_free and other.is_free)
