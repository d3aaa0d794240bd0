"""The file of pseudo labels, and the record beside it that says which model wrote it."""

from collections.abc import Sequence
from typing import Any

from assist_jax.corpus import jsonl
from assist_jax.corpus.dialogue import Dialogue, require_states
from assist_jax.corpus.readers import read_file
from assist_jax.errors import UserError
from assist_jax.runs.plan import Stage
from assist_jax.runs.provenance import data_provenance, differences
from assist_jax.runs.run import Run
from assist_jax.runs.step_limit import check_teacher
from assist_jax.runtime.console import log
from assist_jax.storage import file_digest, read_json, replacing, write_json
from assist_jax.trackers.model import read_settings

_ADVICE = "write them again with: assist-jax label --overwrite"


class PseudoLabels:
    """The labels that the model of the stage `teacher` gives a run's training set. They may not be written yet."""

    def __init__(self, run: Run, teacher: Stage) -> None:
        self._run, self._teacher = run, teacher
        self.path = run.labels_path(teacher)
        self.record_path = self.path.with_suffix(".json")

    def save(self, labels: Sequence[Dialogue], record: dict[str, Any]) -> None:
        """Stores the labels and their record."""
        self.record_path.unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)
        with replacing(self.path) as draft:  # The labels appear last, so they never stand without their record.
            jsonl.write(draft, labels)
            content = {**record, **data_provenance(self._run), "file": file_digest(draft)}
            write_json(self.record_path, "pseudo_labels", content)

    def record(self) -> dict[str, Any] | None:
        """Returns the record, with `edited` set if the labels have changed since. None if either file is missing."""
        if not (self.path.exists() and self.record_path.exists()):
            return None
        record = read_json(self.record_path, "pseudo_labels", _ADVICE, ("aux_id", "file", "agreement"))
        return record | {"edited": record["file"] != file_digest(self.path)}

    def check_current(self) -> None:
        """Refuses labels that are missing, or that are left over from other data or an earlier model."""
        model = self._run.model_folder(self._teacher)
        if not self.path.exists():
            first = "" if model.exists() else f"assist-jax train --stage={self._teacher.name}, then "
            raise UserError(f"{self.path} does not exist; run {first}assist-jax label, or pass --alpha=0")
        if model.exists():
            check_teacher(model, read_settings(model)["origin"], self._run.config.max_steps)
        record = self.record()
        if record is None or record["edited"]:
            log.warning(f"{self.path} is not as the auxiliary model wrote it, and is used as it is")
        if record is None:
            return
        if differences(record, data_provenance(self._run)):
            raise UserError(f"{self.path} was made from other data than --data={self._run.data.folder}; {_ADVICE}")
        if model.exists() and read_settings(model)["id"] != record["aux_id"]:
            raise UserError(f"{self.path} comes from an earlier auxiliary model; {_ADVICE}")

    def load(self, takes_any: bool = False) -> list[Dialogue]:
        """Returns the labels, in the order of the training set.

        Where a tracker with an open vocabulary wrote a value that is no candidate, the noisy label stands in for it,
        unless the student `takes_any` value.
        """
        record = self.record() or {}
        is_open, replaced = record.get("open_vocabulary"), 0
        by_id = {dialogue.id: dialogue for dialogue in read_file(self.path, written_as=record.get("file"))}
        labels = []
        for dialogue in self._run.dialogues("train"):
            if dialogue.id not in by_id or len(by_id[dialogue.id].turns) != len(dialogue.turns):
                raise UserError(f"{self.path} lacks dialogue {dialogue.id} or has other turns for it; {_ADVICE}")
            labels.append(by_id[dialogue.id])
            for state, noisy in zip(labels[-1].states, dialogue.states, strict=True):
                for slot, value in [pair for pair in state.items() if pair not in self._run.schema.index]:
                    if takes_any and slot in self._run.schema.values and not self._run.schema.is_closed(slot):
                        continue
                    if not is_open:
                        raise UserError(
                            f"{self.path}, dialogue {dialogue.id}: {slot}={value} is no candidate; use the "
                            "auxiliary model's --candidates and --heldout_share, or add the value with prepare --schema"
                        )
                    replaced += 1
                    del state[slot]
                    state.update({slot: noisy[slot]} if slot in noisy else {})
        if replaced:
            log.info(f"{replaced} pseudo label(s) are no candidates, and the noisy labels stand in for them")
        require_states(labels, str(self.path))
        return labels
