#!/usr/bin/env bash
# Runs a command on a Slurm cluster, one task a GPU, with assist-jax on PATH and a folder that all nodes share:
#   sbatch --nodes=2 --ntasks-per-node=8 --gpus-per-node=8 launch/slurm.sh pipeline --recipe=gpu --input=multiwoz24.zip
# Two minutes before its time is up the job saves; submit it again to go on. A preempted job is requeued.
#SBATCH --job-name=assist-jax
#SBATCH --cpus-per-task=8
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
if [ $# -eq 0 ]; then
  echo "error: usage: sbatch [OPTIONS] launch/slurm.sh COMMAND [--flag=value ...]" >&2
  exit 2
fi
exec srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-8}" assist-jax "$@" --coordinator=auto
