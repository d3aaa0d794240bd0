"""Ranks suspect labels, writes a page to review them on, and applies the review.

assist-jax audit --recipe=cpu --split=train --out=suspects.jsonl --report=review.html
assist-jax audit --recipe=cpu --split=train --apply=decisions.jsonl
"""

import json
from pathlib import Path
from typing import Any

from assist_jax import cli
from assist_jax.auditing.corpora import Audited
from assist_jax.auditing.fixes import apply_fixes, read_decisions
from assist_jax.config import RunConfig
from assist_jax.corpus.dialogue import count_turns
from assist_jax.errors import UserError
from assist_jax.reports.review import audit_table, write_review
from assist_jax.runtime.console import log


def main() -> None:
    """Finds suspects; or with --apply, writes the corrected corpus."""
    config, flags = cli.run_config(), cli.FLAGS
    split = flags.split if flags["split"].present else None
    if cli.own_input():
        audited = Audited.of_file(str(flags.input), split, cli.table_options())
    else:
        audited = Audited.of_folder(Path(cli.required("data", "DIR, or --input=FILE")).expanduser(), split or "train")
    outputs = {flag: Path(str(flags[flag].value)).expanduser() for flag in ("out", "report") if flags[flag].value}
    for flag, path in outputs.items():
        audited.check_output(flag, path, *([Path(flags.apply).expanduser()] if flags.apply else []))
    if flags.apply:
        account = _apply(audited, Path(flags.apply).expanduser(), outputs.get("out", audited.beside), config.overwrite)
        shown = "Wrote {out}: {fixes} fix(es) changed {labels} label(s)".format(**account)
    else:
        account = _find(audited, config, outputs)
        shown = audit_table(account)
    print(json.dumps(account, indent=1) if flags.json else shown)


def _apply(audited: Audited, file: Path, out: Path, overwrite: bool) -> dict[str, Any]:
    decisions = read_decisions(file)
    dialogues, labels = apply_fixes(audited.dialogues, decisions)
    audited.write_corrected(out, dialogues, overwrite)
    return {"out": str(out), "fixes": sum(d.value != d.label for d in decisions), "labels": labels}


def _find(audited: Audited, config: RunConfig, outputs: dict[str, Path]) -> dict[str, Any]:
    if any(path.is_dir() for path in outputs.values()) or len({p.resolve() for p in outputs.values()}) < len(outputs):
        raise UserError("--out and --report must each name a file of its own")
    from assist_jax.auditing.models import audit_models
    from assist_jax.auditing.suspects import find_suspects, worth_cleaning, write_suspects
    from assist_jax.runs.opening import open_run
    from assist_jax.runtime.devices import Devices, keep_compilations
    from assist_jax.storage.buckets import local_model
    from assist_jax.trackers.model import Model

    keep_compilations()
    if cli.FLAGS.model:
        with local_model(cli.FLAGS.model) as folder:
            models, clean = [Model.load(folder)], []  # type: ignore[var-annotated]
    else:
        with open_run(config, exclusive=False) as run:
            models, clean = audit_models(run)
    suspects = find_suspects(models, audited.dialogues, clean, Devices())
    account = {
        "corpus": audited.title,
        "dialogues": len(audited.dialogues),
        "turns": count_turns(audited.dialogues),
        "suspects": len(suspects),
        "calibrated": bool(clean),
        "expected_errors": round(sum(suspect.score for suspect in suspects), 1),
        "top": [suspect._asdict() for suspect in suspects[:10]],
        "clean_next": worth_cleaning(suspects),
    }
    if "out" in outputs:
        write_suspects(outputs["out"], suspects)
    if "report" in outputs:
        most = cli.scoring_config().report_dialogues
        write_review(outputs["report"], account, suspects, audited.dialogues, models[0].schema.values, most)
    log.info(f"wrote {' and '.join(map(str, outputs.values()))}" if outputs else "--out and --report list all suspects")
    return account


if __name__ == "__main__":
    cli.run(main)
