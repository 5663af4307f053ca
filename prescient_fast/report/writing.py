"""Writing a report into a folder, from new results or from saved ones."""

from pathlib import Path

from prescient_fast.errors import UserError
from prescient_fast.files import read_json, write_json
from prescient_fast.outputs import RECORD, Job, output_folder, written_by
from prescient_fast.report.page import PAGE, draw_report
from prescient_fast.study.results import Results
from prescient_fast.study.statistics import merge_runs

RESULTS = "results.json"


def write_report(results: Results, folder: Path, overwrite: bool = False) -> None:
    """Write `results.json` into a folder that the caller has claimed, then all that is drawn from it."""
    write_json(folder / RESULTS, results)
    _write(draw_report(results), folder, Job("report"), overwrite)


def redraw(paths: list[Path], out: Path | None = None, overwrite: bool = False) -> tuple[Results, Path]:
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
    if out is None or [file.resolve() for file in files] == [(out / RESULTS).resolve()]:
        # A folder's report follows its results.json as seeds are added. Any other file is another input.
        out, others = out or files[0].parent, [file for file in files if file.name != RESULTS]
        _write(drawn, out, Job("report", inputs=others, reads=files), overwrite)
    else:
        if not overwrite and _holds_other_runs(out / RESULTS, results):
            raise UserError(f"{out / RESULTS} holds other results: choose another --out, or pass --overwrite")
        _write(drawn, out, Job("report", reads=files), overwrite, results)
    return results, out


def _write(
    drawn: dict[str, bytes], out: Path, job: Job, overwrite: bool, results: Results | None = None
) -> None:
    stale = [name for name in written_by(out, job.command) if name != RESULTS]  # removed unless drawn again
    with output_folder(out, job, [*drawn, *stale], overwrite or _is_unrecorded_report(out, drawn)) as draft:
        for name, content in drawn.items():
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_bytes(content)
        if results:
            write_json(draft / RESULTS, results)


def _holds_other_runs(file: Path, results: Results) -> bool:
    """A merge may replace an earlier merge of some of the same runs, since that loses nothing."""
    try:
        return file.exists() and any(run not in results["runs"] for run in read_json(file)["runs"])
    except (UserError, LookupError, TypeError):
        return True


def _is_unrecorded_report(folder: Path, drawn: dict[str, bytes]) -> bool:
    """The first reports kept no record of their files. They wrote no PDF or Markdown: those are a user's."""
    if (folder / RECORD).exists() or not (folder / PAGE).is_file():
        return False
    added = any((folder / name).exists() for name in drawn if name.endswith((".pdf", ".md")))
    return not added and b"<title>Prescient language models on " in (folder / PAGE).read_bytes()
