"""Runs all of ASSIST: embed, aux, label, primary, evaluate. Finished stages are skipped.

assist-jax pipeline --input=turns.csv --clean_ids=checked.txt
assist-jax pipeline --recipe=demo
assist-jax pipeline --recipe=cpu --input=multiwoz2.4

What no flag or recipe sets is chosen from the corpus and the device, and --dry_run shows it. The defaults below are
the paper's, which hold for a run that names aux_dst, star or som_dst.
"""

from assist_jax import commands
from assist_jax.api.training import dry_run, fit
from assist_jax.reports.plan_table import plan_table
from assist_jax.reports.run_tables import scores_table

OWN_FLAGS: commands.FlagGroups = {
    "Common": "recipe input data run_dir encoder alpha baseline seed max_steps dry_run overwrite json plugins",
    **commands.STAGE_FLAGS,
    **commands.CORPUS_FLAGS,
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
