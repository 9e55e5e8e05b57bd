"""Copies a finished benchmark's scores into the package, as those that `htc-gym benchmark --reference` shows.

htc-gym benchmark --out runs/reference --seeds 3
python scripts/write_reference_scores.py runs/reference
"""

import argparse
import json
from pathlib import Path

SHIPPED = Path(__file__).parents[1] / "htc_gym" / "evaluation" / "reference_scores.json"
OF_ONE_MACHINE = ("run", "seconds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", type=Path, help="the folder that `htc-gym benchmark` wrote")
    parser.add_argument("--out", type=Path, default=SHIPPED)
    arguments = parser.parse_args()
    text = (arguments.benchmark / "results.json").read_text(encoding="utf-8")
    results = json.loads(text, parse_float=lambda number: round(float(number), 5))
    if results["failures"]:
        parser.error(f"{len(results['failures'])} run(s) failed")
    # One run a line, so that a change shows which runs it touched.
    lines = [json.dumps({key: run[key] for key in run if key not in OF_ONE_MACHINE}) for run in results["runs"]]
    runs = ",\n".join(lines)
    arguments.out.write_text(f'{{"terms": {json.dumps(results["terms"])}, "runs": [\n{runs}\n]}}\n', encoding="utf-8")


if __name__ == "__main__":
    main()
