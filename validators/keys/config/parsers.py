"""Chooses a parser by a file's name, and turns the file into a tree of texts."""

import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import count, pairwise
from typing import TYPE_CHECKING, Any

from pudica.validators.keys.config.field import (
    MAX_DEPTH,
    MAX_VALUES,
    DocumentSyntaxError,
    Node,
    Pairs,
    TooComplexError,
)

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"
TOO_MANY = f"has more than {MAX_VALUES:,} values"
_MAX_JSON5_SIZE = 32 << 10  # its parser is slow

_SUFFIXES = {
    **dict.fromkeys(["json", "jsonc", "json5", "jsonl", "ndjson", "jwk", "jwks"], "JSON"),
    **dict.fromkeys(["yaml", "yml", "kubeconfig"], "YAML"),
    **dict.fromkeys(["xml", "plist"], "XML"),
    **dict.fromkeys(["ini", "cfg", "cnf", "conf", "pypirc"], "INI"),
    **dict.fromkeys(["env", "envrc", "flaskenv"], ".env"),
    "toml": "TOML",
    "properties": "properties",
}
_STARTS = {
    "JSON": re.compile(r'\s*(?:\{\s*"|\[\s*(?:[{"]|\d+\s*,))'),
    "XML": re.compile(r"\s*<(?:\?xml|!--|!DOCTYPE|[\w:.-]+[\s>].*(?:</|/>))", re.S),
    "YAML": re.compile(r".*?^(?:apiVersion:| *- +name:) ", re.S | re.M),
}
_PEM = re.compile(r"-----BEGIN [A-Z0-9 ]{1,40}-----(?:(?!-----BEGIN).)*?-----END ", re.S)
_REFERENCE_TAGS = ("!secret", "!Ref", "!GetAtt", "!ImportValue", "!ENV", "!env_var", "!include")


def format_by_name(name: str) -> str | None:
    """Return the format of a file such as `app.yaml`, `.env.production` or `db.json.bak`."""
    suffixes = reversed(name.lower().split(".")[1:])
    return next((_SUFFIXES[suffix] for suffix in suffixes if suffix in _SUFFIXES), None)


def format_by_content(text: str) -> str | None:
    """Return the format that a text without a telling name plainly has."""
    return next((name for name, start in _STARTS.items() if start.match(text)), None)


def parse(text: str, form: str) -> Node:
    """Return the tree of a document, or raise DocumentSyntaxError or TooComplexError."""
    try:
        return _PARSERS[form](text)
    except RecursionError:
        raise TooComplexError(TOO_DEEP) from None


def join_pem_lines(text: str) -> str:
    """Put each PEM block on one line, for formats in which it is pasted without quotes."""
    return _PEM.sub(lambda block: block[0].replace("\\\n", "").replace("\n", "\\n"), text)


def _plain(value: Any) -> Node:
    """Return a parser's result with only texts as its leaves."""
    if isinstance(value, dict | Pairs):
        items = value.items if isinstance(value, Pairs) else value.items()
        return Pairs([(name, _plain(each)) for name, each in items])
    if isinstance(value, list):
        return [_plain(each) for each in value]
    return "" if value is None else str(value)


def _json(text: str) -> Node:
    decoder = json.JSONDecoder(
        object_pairs_hook=Pairs, parse_int=str, parse_float=str, strict=False
    )
    documents, end = [], 0
    try:
        # Several in a row, as in JSON Lines.
        while start := re.compile(r"\S").search(text, end):
            document, end = decoder.raw_decode(text, start.start())
            documents.append(document)
    except json.JSONDecodeError as error:
        return _json5(text, error.lineno)
    return _plain(documents[0] if len(documents) == 1 else documents)


def _json5(text: str, line: int) -> Node:
    """Read JSON with comments and trailing commas, as .NET and editors allow."""
    import json5

    if len(text) > _MAX_JSON5_SIZE:
        raise DocumentSyntaxError(line)
    hooks: Any = {"object_pairs_hook": Pairs, "parse_int": lambda digits, base=10: digits}
    try:
        return _plain(json5.loads(text, parse_float=str, **hooks))
    except ValueError:
        raise DocumentSyntaxError(line) from None


def _yaml(text: str) -> Node:
    """Build the tree from the parser's events, so that nothing is converted, run or recursed."""
    import yaml

    stack: list[tuple[str | None, list[Node]]] = [(None, [])]
    anchors: dict[str | None, Node] = {}
    try:
        events = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        for number, event in enumerate(events):
            if len(stack) > MAX_DEPTH or number > 3 * MAX_VALUES:
                raise TooComplexError(TOO_DEEP if len(stack) > MAX_DEPTH else TOO_MANY)
            node: Node
            if isinstance(event, yaml.CollectionStartEvent):
                stack.append((event.anchor, []))
                continue
            if isinstance(event, yaml.CollectionEndEvent):
                anchor, node = stack.pop()
                if isinstance(event, yaml.MappingEndEvent):
                    names = [name if isinstance(name, str) else "" for name in node[::2]]
                    node = Pairs(list(zip(names, node[1::2], strict=True)))
            elif isinstance(event, yaml.ScalarEvent):
                anchor, node = event.anchor, _yaml_scalar(event.tag, event.anchor, event.value)
            elif isinstance(event, yaml.AliasEvent):
                if any(event.anchor == unfinished for unfinished, _ in stack):
                    raise TooComplexError("has an alias that contains itself")
                if event.anchor not in anchors:
                    raise DocumentSyntaxError
                anchor, node = None, anchors[event.anchor]
            else:
                continue
            anchors[anchor] = node
            stack[-1][1].append(node)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise DocumentSyntaxError(mark.line + 1 if mark else None) from None
    documents = stack[0][1]
    if any(isinstance(document, str) and document for document in documents):
        raise DocumentSyntaxError  # any text is YAML
    return documents[0] if len(documents) == 1 else documents


def _yaml_scalar(tag: str | None, anchor: str | None, value: str) -> str:
    if tag in _REFERENCE_TAGS:
        return "${reference}"
    # An unquoted password that starts with ! or & is read as a tag or an anchor.
    return value or (tag if tag and tag.startswith("!") else f"&{anchor}" if anchor else "")


def _toml(text: str) -> Node:
    import tomllib

    # The parser's time grows with the square of a dotted key's length.
    if re.search(rf"^[ \t\[]*+(?:[\w\"' -]++\.){{{4 * MAX_DEPTH}}}", text, re.M):
        raise TooComplexError(TOO_DEEP)
    try:
        return _plain(tomllib.loads(text, parse_float=str))
    except ValueError as error:
        line = re.search(r"at line (\d+), column \d+\)$", str(error))
        raise DocumentSyntaxError(int(line[1]) if line else None) from None


def _xml(text: str) -> Node:
    from xml.etree import ElementTree

    # Expat fetches no external entity, and stops internal ones that grow a hundredfold.
    try:
        root = ElementTree.fromstring(text.lstrip())
    except (ElementTree.ParseError, ValueError) as error:
        if "<!ENTITY" in text:
            raise TooComplexError("has XML entities that are external or grow too much") from None
        raise DocumentSyntaxError(getattr(error, "position", [None])[0]) from None
    return Pairs([(_local(root.tag), _element(root))])


def _local(name: str) -> str:
    return name.rpartition("}")[2]


def _element(element: "Element") -> Node:
    text = "".join([element.text or "", *(child.tail or "" for child in element)]).strip()
    if not element.attrib and not len(element):
        return text
    if element.tag == "dict":  # of a property list, in which names and values alternate
        pairs = ((a, b) for a, b in pairwise(element) if a.tag == "key")
        return Pairs([(name.text or "", _element(value)) for name, value in pairs])
    items: list[tuple[str, Node]] = [(_local(name), v) for name, v in element.attrib.items()]
    items += [(_local(child.tag), _element(child)) for child in element]
    return Pairs([*items, ("", text)] if text else items)


def _ini(text: str) -> Node:
    import configparser

    numbers = count()

    class Parser(configparser.RawConfigParser):
        def optionxform(self, optionstr: str) -> str:
            """Number each name, so that a repeated one keeps all its values."""
            return optionstr if "\0" in optionstr else f"{optionstr}\0{next(numbers)}"

    parser = Parser(strict=False, default_section="\0")
    try:
        parser.read_string("\n".join(["[ ]", *_ini_lines(text)]))
    except configparser.Error as error:
        errors = getattr(error, "errors", None)
        raise DocumentSyntaxError(errors[0][0] - 1 if errors else None) from None
    return Pairs(
        [
            (section.strip(), Pairs([_ini_setting(*item) for item in parser.items(section)]))
            for section in parser.sections()
        ]
    )


def _ini_lines(text: str) -> Iterator[str]:
    """Yield the lines of any dialect as configparser needs them."""
    list_indent = None
    for line in join_pem_lines(text).split("\n"):
        indent, line = len(line) - len(line.lstrip()), line.strip()
        # Only under a name without a value is indentation more than looks.
        if list_indent is not None and indent > list_indent and not line.startswith("["):
            yield f" {line}"
            continue
        list_indent = indent if re.fullmatch(r"[\w. -]+[=:]", line) else None
        # Flags, and settings such as "requirepass x", get the sign that they lack.
        if line[:1] not in "[#;" and not re.match(r"[^\s=:]+(?: ?[=:]|[\w. \t-]*\s[=:])", line):
            line = "=".join([*line.split(maxsplit=1), ""][:2])
        yield line


def _ini_setting(name: str, value: str) -> tuple[str, Node]:
    """Drop quotes and a comment. A program that keeps them still holds what is left."""
    bare = re.match(r"""(["'])(.*?)\1[ \t]*(?:[;#].*)?$|()(.{8,}?)[ \t][;#]""", value)
    return name.partition("\0")[0], (bare[2] or bare[4] or "") if bare else value


def _dotenv(text: str) -> Node:
    from dotenv.parser import parse_stream

    items: list[tuple[str, Node]] = []
    for binding in parse_stream(io.StringIO(join_pem_lines(text))):
        source = binding.original.string.strip()
        if binding.key and binding.value is not None and ":" not in binding.key:
            # Docker has no comments after a value, so "a #b" may be one password.
            is_cut = len(binding.value) < 8 and re.fullmatch(r"[^=]*=[^\s'\"]+ #\S+", source)
            items.append((binding.key, source.partition("=")[2] if is_cut else binding.value))
        elif binding.error or binding.key:
            # Docker and shells take lines that this parser does not.
            line = re.fullmatch(r"(?:\w+ (?:-x )?)?([\w.-]+) ?(?:=|: )(.*)", source, re.S)
            items.append((line[1], line[2].strip("\"' ")) if line else ("", source))
    return Pairs(items)


def _properties(text: str) -> Node:
    import javaproperties

    try:
        items: Any = javaproperties.loads(join_pem_lines(text), object_pairs_hook=list)
    except ValueError:
        raise DocumentSyntaxError from None
    return Pairs([(name, re.sub(r'^"(.*)"$', r"\1", value)) for name, value in items])


_PARSERS: dict[str, Callable[[str], Node]] = {
    "JSON": _json,
    "YAML": _yaml,
    "TOML": _toml,
    "XML": _xml,
    "INI": _ini,
    ".env": _dotenv,
    "properties": _properties,
}
