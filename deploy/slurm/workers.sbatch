#!/bin/bash
# Lends cores to a Whet daemon until the time limit: one worker for each task.
#
#   export WHET_SERVER=HOST:7461 WHET_CA=~/whet/cert.pem WHET_TOKEN_FILE=~/whet/worker.token
#   sbatch --ntasks 8 --constraint icelake workers.sbatch
#
# --cpus-per-task must be at least the --threads of the jobs that the workers are to take.
#
#SBATCH --job-name=whet-workers
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=1
#SBATCH --hint=nomultithread
#SBATCH --mem-per-cpu=2G
#SBATCH --time=4:00:00
#SBATCH --signal=TERM@60
#SBATCH --requeue
set -euo pipefail

: "${WHET_SERVER:?set it to the HOST:PORT of the daemon}"

# A worker uses the cores that it is bound to. One that fails leaves the others running.
exec srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --cpu-bind=cores --kill-on-bad-exit=0 --wait=0 \
  whet worker
