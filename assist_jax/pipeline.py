"""Runs all of ASSIST: embed, aux, label, primary, evaluate. Finished stages are skipped.

assist-jax pipeline --input=turns.csv --clean_ids=checked.txt
assist-jax pipeline --recipe=demo
assist-jax pipeline --input=multiwoz2.4

What no flag or recipe sets is chosen from the corpus and the device, and --dry_run shows it. The defaults that
--helpfull gives are the paper's, which hold for a run that names aux_dst, star or som_dst.
"""

from assist_jax import commands
from assist_jax.options import SplitOptions, TableOptions
from assist_jax.runs.api import dry_run, fit
from assist_jax.runs.tables import plan_table, scores_table

OWN_FLAGS: commands.FlagGroups = {
    "The corpus": "input clean_ids train dev test noisy_dev schema columns blank_rows",
    "The run": "run_dir recipe data dry_run max_steps overwrite json",
    "The method": "encoder init_model alpha rounds pseudo_labels finetuned batch_size seed stage_flags",
    "Extending": "plugins",
    **commands.STAGE_FLAGS,
    "Making splits": SplitOptions,
    "Reading files": TableOptions,
    **commands.HOST_FLAGS,
}


def main() -> None:
    """Prepares the corpus if one is given, runs the stages, and prints the closing table."""
    flags = commands.given_flags()
    if flags.pop("dry_run", False):
        commands.show(dry_run(**flags), plan_table)
    else:
        commands.show(fit(**flags).scores, scores_table)


if __name__ == "__main__":
    commands.run(main, many_hosts=True, own_flags=OWN_FLAGS)
