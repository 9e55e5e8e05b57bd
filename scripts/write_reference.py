"""Writes docs/api.md from the docstrings of the public names. A test fails if that page is out of date.

python scripts/write_reference.py
"""

import argparse
import importlib
import inspect
import re
import textwrap
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
MODULES = (
    "htc_gym",
    "htc_gym.envs",
    "htc_gym.llm",
    "htc_gym.offline",
    "htc_gym.review",
    "htc_gym.sb3",
    "htc_gym.wrappers",
)
# Hooks that the package or a library calls. A program has no need to, and they may change.
NOT_PUBLIC = {
    "decide_batch",
    "choose_questions",
    "decide_after",
    "decide_with_reviewer",
    "make_actor",
    "config_for_refit",
    "transform_split",
    "network",
    "reader",
    "observer",
    "held_out",
    "transform_with_ranking",
    "updated",
    "uses_belief",
    "apply",
}
SECTION_TITLE = re.compile(r"^(Args|Attributes|Returns|Raises|Example):\n", re.MULTILINE)
DOCTEST = re.compile(r"^ *>>> .*(\n.+)*", re.MULTILINE)


def public_objects() -> dict[str, object]:
    """The public classes and functions, by their dotted names."""
    objects = {}
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            value = getattr(module, name)
            if not inspect.ismodule(value):
                objects[f"{module.__name__}.{name}"] = value
    return objects


def documented_members(owner: object) -> dict[str, object]:
    """The public methods and properties that a class defines with a docstring. A function has none."""
    if not inspect.isclass(owner):
        return {}
    members = {}
    for name in vars(owner):
        added_by_sklearn = name.endswith("_request")
        if name.startswith("_") or name in NOT_PUBLIC or added_by_sklearn:
            continue
        member = getattr(owner, name)
        is_method_or_property = inspect.isroutine(member) or isinstance(member, property)
        if is_method_or_property and member.__doc__:
            members[name] = member
    return members


def signature(name: str, value: object) -> str:
    """The name with its parameters and their defaults. The annotations are left out, since Args explains them."""
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return name
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(value).parameters.values()
        if parameter.name != "self"
    ]
    return name + str(inspect.Signature(parameters))


def as_list(section: str) -> str:
    """Turn the `name: meaning` entries of a docstring's section into a Markdown list."""
    section = re.sub(r"^ +", "  ", section, flags=re.MULTILINE)
    return re.sub(r"^([\w*, ]+?):", r"- `\1`:", section, flags=re.MULTILINE)


def as_code_block(example: re.Match[str]) -> str:
    return f"```pycon\n{textwrap.dedent(example[0])}\n```"


def as_markdown(docstring: str) -> str:
    """Turn the sections of a Google-style docstring into lists, and its examples into code blocks."""
    parts = SECTION_TITLE.split(inspect.cleandoc(docstring))
    text = parts[0]
    for title, section in zip(parts[1::2], parts[2::2], strict=True):
        section = textwrap.dedent(section)
        if title in ("Args", "Attributes", "Raises"):
            section = as_list(section)
        text = f"{text.strip()}\n\n**{title}**\n\n{section}"
    return DOCTEST.sub(as_code_block, text).strip()


def reference() -> str:
    parts = [
        "# API reference",
        "`scripts/write_reference.py` writes this page from the docstrings, whose examples the tests run.",
    ]
    for name, value in public_objects().items():
        short_name = name.rpartition(".")[2]
        parts += [f"## {name}", f"`{signature(short_name, value)}`", as_markdown(value.__doc__)]
        for member_name, member in documented_members(value).items():
            parts += [f"### `{signature(member_name, member)}`", as_markdown(member.__doc__)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    PAGE.write_text(reference(), encoding="utf-8")
