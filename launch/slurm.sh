#!/usr/bin/env bash
# Runs a command on all the GPUs of a Slurm job, with assist-jax on PATH and a folder that all nodes share:
#   sbatch --nodes=2 --ntasks-per-node=8 --gpus-per-node=8 launch/slurm.sh pipeline --recipe=gpu --input=multiwoz24.zip
# Each node needs the same number of GPUs. Without a task for each of them, one task a node drives them all.
# Two minutes before its time is up the job saves; submit it again to go on. A preempted job saves and is requeued.
# A command that cannot use several hosts, such as study or audit, runs as one task.
# Compiled programs are kept in $JAX_COMPILATION_CACHE_DIR, or else in xla_cache/ in the current folder.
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
options=(--cpus-per-task="${SLURM_CPUS_PER_TASK:-8}")
case "$1" in
  embed | train | label | evaluate | pipeline | predict)
    set -- "$@" --coordinator=auto
    # On Slurm, JAX gives each task one GPU unless it is told otherwise, and sbatch's default is one task a node.
    if ((gpus = ${SLURM_GPUS_ON_NODE:-0})); then
      tasks=1
      if [[ $SLURM_TASKS_PER_NODE =~ ^([0-9]+)(\(x[0-9]+\))?$ ]] && ((BASH_REMATCH[1] >= gpus)); then
        tasks=$gpus
      else
        JAX_LOCAL_DEVICE_IDS="$(seq -s, 0 $((gpus - 1)))"
        export JAX_LOCAL_DEVICE_IDS
      fi
      options+=(--ntasks-per-node="$tasks" --ntasks=$((tasks * SLURM_JOB_NUM_NODES)))
    fi
    ;;
  *) options+=(--nodes=1 --ntasks=1) ;;
esac
# Only the first task writes the cache, so it must be in a folder that all nodes read.
export JAX_COMPILATION_CACHE_DIR="${JAX_COMPILATION_CACHE_DIR:-$PWD/xla_cache}"

# srun answers SIGTERM by killing its tasks, so this shell takes the signal and has Slurm deliver it to the tasks.
trap 'signalled=1; scancel --signal=TERM "$SLURM_JOB_ID" || true' TERM
srun "${options[@]}" assist-jax "$@" &
step=$! signalled=1
while ((signalled)); do # A signal interrupts the wait, while the tasks are still saving.
  signalled=0 status=0
  wait "$step" || status=$?
done
exit "$status"
