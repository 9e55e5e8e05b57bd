"""RCV1's own list of topics, `rcv1.topics.hier.orig`."""

import re
from pathlib import Path

from htc_gym.io.taxonomies.draft import Draft
from htc_gym.io.text import filled_lines, line_error
from htc_gym.taxonomy import check_label_count

_LINE = re.compile(r"parent:\s+(\S+)\s+child:\s+(\S+)(?:\s+child-description:\s*(.*))?")


def read_lyrl2004(path: Path, text: str) -> Draft:
    """Read lines such as `parent: Root  child: CCAT  child-description: CORPORATE/INDUSTRIAL`."""
    draft = Draft(path)
    for line, content in filled_lines(path, [text]):
        if not (match := _LINE.fullmatch(content)):
            raise line_error(path, line, f"expected `parent: A child: B`, but found {content[:60]!r}")
        if match[2] != "Root":
            draft.edges.append(("" if match[1] == "None" else match[1], match[2]))
            draft.describe(match[2], match[3] or "")
            check_label_count(len(draft.names))
    return draft
