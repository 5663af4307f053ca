"""A report from saved results."""

from pathlib import Path

from prescient_fast.errors import UserError
from prescient_fast.files import read_json, write_json
from prescient_fast.report.writing import RESULTS, draw_report, write_files
from prescient_fast.study.results import Results
from prescient_fast.study.statistics import merge_runs


def redraw(paths: list[Path], out: Path | None = None) -> tuple[Results, Path]:
    """Merge the runs in `paths` and draw their report. Returns the results and the report's folder."""
    files = [path / RESULTS if path.is_dir() else path for path in paths]
    if out is None and len(files) > 1:
        raise UserError("merging runs needs --out, a folder for the merged report")
    try:
        results = merge_runs([run for file in files for run in read_json(file)["runs"]])
        drawn = draw_report(results)
    except UserError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        names = " or ".join(map(str, files))
        raise UserError(f"{names} does not hold a whole run's results ({error!r})") from error
    if out is not None and [file.resolve() for file in files] != [(out / RESULTS).resolve()]:
        _check_free(out, results, files)
        write_json(out / RESULTS, results)
    write_files(drawn, out or files[0].parent)
    return results, out or files[0].parent


def _check_free(folder: Path, results: Results, inputs: list[Path]) -> None:
    """Nothing may be lost: the folder is empty, or holds an earlier merge of some of these runs."""
    if (folder / RESULTS).exists():
        earlier = read_json(folder / RESULTS).get("runs", [None])
        is_input = any(file.samefile(folder / RESULTS) for file in inputs)
        if is_input or any(run not in results["runs"] for run in earlier):
            raise UserError(f"{folder} holds other results: choose another --out")
    elif folder.is_dir() and any(folder.iterdir()):
        raise UserError(f"{folder} is not empty: choose another --out")
