"""Draws the dev curves of several runs in one picture, against env steps and against wall time.

python scripts/plot_curves.py curves.png HiLAP=runs/hilap DQN=runs/dqn
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("picture")
    parser.add_argument("runs", nargs="+", metavar="TITLE=FOLDER", help="a run folder, or one of TensorBoard events")
    parser.add_argument("--tag", default="eval/samples_f1")
    parser.add_argument("--lowest", type=float, help="where the vertical axis starts")
    arguments = parser.parse_args()

    figure = Figure(figsize=(10, 4.4), layout="constrained")
    by_steps, by_time = figure.subplots(1, 2, sharey=True)
    for run in arguments.runs:
        title, _, folder = run.rpartition("=")
        events = Path(folder, "tensorboard")
        if not events.is_dir():
            events = Path(folder)
        points = EventAccumulator(str(events)).Reload().Scalars(arguments.tag)
        values = [point.value for point in points]
        by_steps.plot([point.step / 1e6 for point in points], values, marker=".", label=title or folder)
        by_time.plot([point.wall_time - points[0].wall_time for point in points], values, marker=".")
    by_steps.set(xlabel="Env steps, in millions", ylabel=arguments.tag, ylim=(arguments.lowest, None))
    by_time.set(xlabel="Seconds since the first evaluation")
    for axes in (by_steps, by_time):
        axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(arguments.picture, dpi=110)


if __name__ == "__main__":
    main()
