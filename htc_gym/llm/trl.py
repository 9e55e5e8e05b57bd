"""Prompts, a reward function and a tool environment for TRL's `GRPOTrainer`. None of them imports TRL."""

from typing import Any

from htc_gym.envs.env import HTCEnv
from htc_gym.envs.task import Source, Task, task_settings
from htc_gym.envs.text import TextInterface
from htc_gym.utils.errors import InputError

_ONE_TURN_INSTRUCTIONS = "Reply with the name of every label that applies, one a line."
_TOOL_INSTRUCTIONS = "Use the tools, and end your turn when you have finished."


class TextTask:
    """A split of a task, in the shapes that TRL's `GRPOTrainer` takes.

    For one turn, train on `Dataset.from_list(task.rows())` with `reward_funcs=task.reward`. For several turns, in which
    the model can also ask, use `rows(turns=True)` and `environment_factory=task.environment`.

    Args:
        data: An env id, an env definition, a corpus folder or a file.
        split: "train", "dev" or "test".
        choices: How many labels a prompt lists, as in `TextInterface`.
        **settings: The task's settings. The encoder only orders the labels in a prompt, and "index" is the cheapest.

    Raises:
        InputError: If the data or a setting cannot be used, or the documents are vectors.

    Example:
        >>> from htc_gym.llm import TextTask
        >>> task = TextTask("HTC-Synthetic-v0", split="dev", encoder="index")
        >>> sorted(task.rows()[0])
        ['document', 'prompt']
        >>> task.reward(["no such label"], document=[0])
        [0.0]
    """

    def __init__(self, data: Source, /, split: str = "train", choices: int = 100, **settings: Any) -> None:
        self._task = Task.of(task_settings(data, settings))
        self._split = split
        self._choices = choices
        self._env = self._new_env()

    def rows(self, turns: bool = False) -> list[dict[str, Any]]:
        """Return a row for each document, with a chat `prompt` and the `document`'s number. No row holds gold labels.

        Args:
            turns: Whether the rows are for `environment`, which adds the document to an empty prompt itself.
        """
        rows = []
        for document in range(len(self._task.split(self._split))):
            content = ""
            if not turns:
                prompt, _ = self._env.reset(options={"document": document})
                content = _with_instructions(prompt, _ONE_TURN_INSTRUCTIONS)
            rows.append({"prompt": [{"role": "user", "content": content}], "document": document})
        return rows

    def reward(self, completions: list[Any], **columns: Any) -> list[float]:
        """Play each completion's lines as an episode, and return what each earned. A line that is invalid is skipped.

        Args:
            completions: Texts, or lists of chat messages.
            **columns: The rows' other columns, of which `document` is used.

        Raises:
            InputError: If there is no `document` column.
        """
        if "document" not in columns:
            raise InputError("the reward needs the `document` column of TextTask.rows(). Keep it in the data set")
        rewards = []
        for completion, row in zip(completions, columns["document"], strict=True):
            replies = [line for line in _text_of(completion).splitlines() if line.strip()]
            self._env.reset(options={"document": row})
            step_rewards = []
            for reply in replies:
                _, reward, _, _, _ = self._env.step(reply)
                step_rewards.append(reward)
            _, final_reward, _, _, _ = self._env.truncate()
            rewards.append(sum(step_rewards) + final_reward)
        return rewards

    def environment(self) -> "Filing":
        """Return a new environment, whose tools file a label and, where the task has `ask`, ask about one."""
        if self._task.config.ask is None:
            return Filing(self._new_env())
        return FilingWithQuestions(self._new_env())

    def _new_env(self) -> TextInterface:
        # An invalid line or tool call is skipped, however many there are.
        return TextInterface(HTCEnv(self._split, task=self._task), self._choices, patience=None)


class Filing:
    """An environment for TRL, in which a model files labels by calling a tool.

    TRL offers every public method but `reset` and `get_reward` to the model, described by its docstring.
    """

    def __init__(self, env: TextInterface) -> None:
        self._env = env
        self._earned = 0.0

    def reset(self, document: int, **_: Any) -> str:
        self._earned = 0.0
        # Seeded by the document, so that the episodes that GRPO compares meet the same wrong answers.
        prompt, _ = self._env.reset(seed=document, options={"document": document})
        return _with_instructions(prompt, _TOOL_INSTRUCTIONS)

    def get_reward(self) -> float:
        _, reward, _, _, _ = self._env.truncate()
        self._earned += reward
        return self._earned

    def file(self, label: str) -> str:
        """File the document under a label and its ancestors.

        Args:
            label: The label's name.
        """
        return self._reply(f"FILE {label}")

    def _reply(self, line: str) -> str:
        # On a line of its own, a part of the tool's argument could be read as another command.
        prompt, reward, _, _, info = self._env.step(" ".join(line.splitlines()))
        self._earned += reward
        if "invalid_reply" in info:
            return info["invalid_reply"]
        # The model has the first two lines and the list of labels already. The lines between say what has changed.
        before_labels, _, _ = prompt.partition("\nLabels:\n")
        return "\n".join(before_labels.split("\n")[2:])


class FilingWithQuestions(Filing):
    """The environment where the task has `ask`."""

    def ask(self, label: str) -> str:
        """Ask a reviewer whether a label applies. Each question lowers the reward a little.

        Args:
            label: The label's name.
        """
        return self._reply(f"ASK {label}")


def _with_instructions(prompt: str, instructions: str) -> str:
    """Replace the last line of a `TextInterface`'s prompt, which says how to reply."""
    situation, _, _ = prompt.rpartition("\n")
    return f"{situation}\n{instructions}"


def _text_of(completion: str | list[dict[str, Any]]) -> str:
    """Return a completion's text. That of a chat is its last message's, which may have none."""
    if isinstance(completion, str):
        return completion
    return completion[-1].get("content") or ""
