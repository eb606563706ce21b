#!/usr/bin/env bash
# ptxfarm workers as a job array. The script's arguments go to `ptxfarm worker`, but must not repeat
# the flags that it sets itself. sbatch's own options override those below:
#
#   sbatch --array=1-200 deploy/slurm/workers.sh --config farm/worker/worker.toml
#
#SBATCH --job-name=ptxfarm
#SBATCH --array=1-8
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=2G
#SBATCH --time=8:00:00
#SBATCH --signal=B:TERM@60
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=ptxfarm-%A_%a.log
set -euo pipefail

cores=${SLURM_CPUS_ON_NODE:?submit this script with sbatch}
size=(--slots "$cores")
# A tenth is left for the worker itself. No figure means the whole node.
mebibytes=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * cores))}
if [ "$mebibytes" -gt 0 ]; then
  size+=(--memory "$((mebibytes * 9 / 10))MiB")
fi

# Slurm kills a job this long after it has told it to stop.
kill_wait=$(scontrol show config | awk '$1 == "KillWait" { print $3 }')

exec ptxfarm worker "${size[@]}" \
  --name "$SLURMD_NODENAME-${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" \
  --idle-seconds "${IDLE_SECONDS:-600}" \
  --drain-seconds "$((kill_wait > 5 ? kill_wait - 5 : 0))" \
  "$@"
