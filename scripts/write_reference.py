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


def public_objects() -> dict[str, object]:
    modules = map(importlib.import_module, MODULES)
    found = {
        f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in sorted(module.__all__)
    }
    return {name: value for name, value in found.items() if not inspect.ismodule(value)}


def documented_members(owner: object) -> dict[str, object]:
    names = (
        [name for name in vars(owner) if name[0] != "_" and name not in NOT_PUBLIC] if inspect.isclass(owner) else []
    )
    members = {name: getattr(owner, name) for name in names}
    return {
        name: member
        for name, member in members.items()
        if (inspect.isroutine(member) or isinstance(member, property))
        and member.__doc__
        and not name.endswith("_request")  # scikit-learn adds these.
    }


def call(name: str, value: object) -> str:
    """The name with its parameters and their defaults. The annotations are left out, since Args explains them."""
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return name
    parameters = [
        p.replace(annotation=p.empty) for p in inspect.signature(value).parameters.values() if p.name != "self"
    ]
    return name + str(inspect.Signature(parameters))


def as_markdown(docstring: str) -> str:
    """Turn the sections of a Google-style docstring into lists, and its examples into code blocks."""
    text, *sections = re.split(r"^(Args|Attributes|Returns|Raises|Example):\n", inspect.cleandoc(docstring), flags=re.M)
    for title, body in zip(sections[::2], map(textwrap.dedent, sections[1::2]), strict=True):
        if title in ("Args", "Attributes", "Raises"):
            body = re.sub(r"^([\w*, ]+?):", r"- `\1`:", re.sub(r"^ +", "  ", body, flags=re.M), flags=re.M)
        text = f"{text.strip()}\n\n**{title}**\n\n{body}"
    return re.sub(
        r"^ *>>> .*(\n.+)*", lambda code: f"```pycon\n{textwrap.dedent(code[0])}\n```", text, flags=re.M
    ).strip()


def reference() -> str:
    parts = [
        "# API reference",
        "`scripts/write_reference.py` writes this page from the docstrings, whose examples the tests run.",
    ]
    for name, value in public_objects().items():
        parts += [f"## {name}", f"`{call(name.rpartition('.')[2], value)}`", as_markdown(value.__doc__)]
        for member_name, member in documented_members(value).items():
            parts += [f"### `{call(member_name, member)}`", as_markdown(member.__doc__)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    PAGE.write_text(reference(), encoding="utf-8")
