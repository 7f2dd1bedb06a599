"""Edit every architecture that transformers can build small: `python -m tests.sweep FOLDER`.

FOLDER keeps the models and each one's outcomes, so a second run goes on where the first stopped.
It exits with 1 if any edit changed a model's outputs.
"""

import argparse
import json
import os
import re
import resource
import shutil
import signal
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"  # Some default configurations ask the hub for a backbone.

import torch
import transformers

from tests.sweep.edits import EDITS, try_edits
from tests.sweep.merges import MERGES, try_merges
from tests.sweep.small_models import CannotBuildError, architectures, save_small

_MOST_CPU_SECONDS, _MOST_BYTES = 20, 8 << 30
_VERDICTS = ("equal", "refused", "different")


class _OutOfTime(BaseException):
    """No Exception, because transformers and the builder catch those and go on."""


def _stop(*_):
    raise _OutOfTime


def _sweep_one(name, folder, edits):
    model = folder / name
    signal.setitimer(signal.ITIMER_PROF, _MOST_CPU_SECONDS)
    try:
        if not (model / "tokenizer_config.json").exists():
            save_small(name, model)
        with tempfile.TemporaryDirectory() as scratch:
            outcomes = try_edits(name, model, Path(scratch), [e for e in edits if e in EDITS])
            return outcomes | try_merges(name, model, Path(scratch), edits)
    except (CannotBuildError, _OutOfTime, MemoryError) as error:
        shutil.rmtree(model, ignore_errors=True)
        return {"build": ["not built", str(error)[:300] or type(error).__name__]}
    except Exception as error:  # noqa: BLE001 - it is reported
        return {"crash": ["different", repr(error)]}
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _report(results):
    built = {name: each for name, each in results.items() if "build" not in each}
    print(f"transformers {transformers.__version__}: {len(built)} of {len(results)} classes built")
    for edit in (*EDITS, *MERGES):
        counts = Counter(each[edit][0] for each in built.values() if edit in each)
        print(f"{edit:12}", *(f"{counts[verdict]:5} {verdict}" for verdict in _VERDICTS))
    different = [
        f"{name}, {edit}: {detail}"
        for name, each in built.items()
        for edit, (verdict, detail) in each.items()
        if verdict == "different"
    ]
    print(*different, sep="\n")
    return bool(different)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="a regular expression for the classes' names")
    parser.add_argument("--again", nargs="+", default=[], choices=[*_VERDICTS, "not built"])
    parser.add_argument(
        "--edits", nargs="+", default=[], choices=[*EDITS, *MERGES], help="to make again"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    signal.signal(signal.SIGPROF, _stop)
    (arguments.folder / "outcomes").mkdir(parents=True, exist_ok=True)
    results = {}
    for name in filter(re.compile(arguments.only).search, architectures()):
        file = arguments.folder / "outcomes" / f"{name}.json"
        known = json.loads(file.read_text()) if file.exists() else None
        if known is None or any(verdict in arguments.again for verdict, _ in known.values()):
            file.write_text(json.dumps({"crash": ["different", "the process died"]}))
            known = _sweep_one(name, arguments.folder, [*EDITS, *MERGES])
        elif arguments.edits and "build" not in known:
            known |= _sweep_one(name, arguments.folder, arguments.edits)
        file.write_text(json.dumps(known))
        print(name, *(verdict for verdict, _ in known.values()), file=sys.stderr)
        results[name] = known
    return _report(results)


if __name__ == "__main__":
    sys.exit(main())
