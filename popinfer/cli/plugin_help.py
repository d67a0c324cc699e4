"""Descriptions of plugins and options, generated from the code, for `popinfer plugins` and the manual."""

import ast
import inspect
import itertools
import textwrap
from annotationlib import Format, get_annotations
from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, get_args, get_origin

from popinfer.plugin import registry
from popinfer.utils.errors import PluginError, make_unknown_name_error


class OptionRow(NamedTuple):
    name: str
    default: str
    description: str


def get_attribute_docs(owner: type) -> dict[str, str]:
    """The docstring under each field of a class and its bases. pydantic's extraction slows every run."""
    docs = {}
    for base in reversed(owner.__mro__):
        if base.__module__.startswith("pydantic") or not get_annotations(base, format=Format.STRING):
            continue
        try:
            (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
        except OSError:  # a class without source code
            continue
        for pair in itertools.pairwise(ast.iter_child_nodes(definition)):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    docs[name] = inspect.cleandoc(text)
    return docs


def list_options(table: Any) -> Iterator[OptionRow]:
    """The keys that a user can set in a table or plugin class."""
    from pydantic_core import to_json  # deferred, to keep `--help` fast

    table.model_rebuild()
    docs = get_attribute_docs(table)
    for name, field in table.model_fields.items():
        if name == "plugin" or (field.exclude and field.is_required()):
            continue
        description = " ".join((field.description or docs.get(name, "")).split())
        if get_origin(field.annotation) is Literal:
            description += f" One of: {', '.join(map(str, get_args(field.annotation)))}."
        value = None if field.is_required() else field.get_default(call_default_factory=True)
        default = (
            to_json(value, fallback=repr, inf_nan_mode="constants").decode() if _is_displayable(value) else ""
        )
        yield OptionRow(
            field.alias or name, "required" if field.is_required() else default, description.strip()
        )


def _is_displayable(value: Any) -> bool:
    return value not in (None, "", [], (), {}, [{}]) and not hasattr(type(value), "model_fields")


def get_default_priors(plugin: Any) -> dict[str, str]:
    """The default priors of a plugin class with its default options, if it can be constructed with them."""
    if not hasattr(plugin, "default_priors"):
        return {}
    try:
        priors = plugin().default_priors()
    except ValueError:  # its parameters depend on options that have no default
        return {}
    return {name: "required" if prior is None else str(prior) for name, prior in priors.items()}


def list_plugins() -> list[str]:
    entries = registry.list_registrations()
    counts = Counter((entry.kind, entry.name) for entry in entries)
    width = max((len(entry.name) for entry in entries), default=0)
    lines = []
    for kind in registry.KINDS:
        lines.append(f"{kind}:")
        for entry in sorted(registry.list_registrations(kind), key=lambda entry: entry.name):
            text = f"{entry.summary} (default)" if entry.default else entry.summary
            try:
                # Built-ins are tested, and importing them all would take seconds.
                if entry.distribution != "popinfer" or counts[kind, entry.name] > 1:
                    registry.find_registration(kind, entry.name).load()
                    text += f" [{entry.distribution} {entry.version}]"
            except PluginError as error:
                text = f"BROKEN: {error}"
            lines.append(f"  {entry.name:{width}}  {text}")
    broken = registry.discover_plugins().broken
    return lines + [f"BROKEN: {source}: {reason}" for source, reason in broken.items()]


def describe_plugin(name: str) -> list[str]:
    kinds = dict.fromkeys(entry.kind for entry in registry.list_registrations() if entry.name == name)
    if not kinds:
        raise make_unknown_name_error("plugin", name, (entry.name for entry in registry.list_registrations()))
    lines = []
    for kind in kinds:
        entry = registry.find_registration(kind, name)
        plugin = entry.load()
        title = f"{name}: {kind} plugin of {entry.distribution} {entry.version}"
        lines += [title, "", inspect.getdoc(plugin) or ""]
        if rows := list(list_options(plugin)):
            lines += ["", "Options:"]
        for row in rows:
            lines.append(f"  {row.name} ({row.default or 'optional'})")
            lines += textwrap.wrap(row.description, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
        if priors := get_default_priors(plugin):
            lines += ["", "Default priors:", *(f"  {key} = {prior}" for key, prior in priors.items())]
    return lines
