"""Labels as they are shown to a person."""


def label_title(label: str, name: str) -> str:
    """A label's id, followed by its name unless the id ends in that already, as a path does."""
    return label if label.endswith(name) else f"{label} ({name})"
