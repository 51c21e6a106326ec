#!/bin/sh
# One retinatex command on one node. It runs a worker process on each core that Slurm allocates, keeps
# within the allocated memory, and opens no port.
#
#   . .venv/bin/activate
#   sbatch --mem=32G deploy/slurm/one-node.sbatch evaluate /data/textures --store /scratch/store
#
# Options before the script's name override the ones below. A job that is requeued or resubmitted
# resumes from the chunks in the store.
#
# Request about 2 GB for each core, with --mem or --mem-per-cpu. Neither is set below, because Slurm
# refuses a job that has both.

#SBATCH --job-name=retinatex
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=16
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --output=retinatex-%j.out
#SBATCH --error=retinatex-%j.err

export RETINATEX_EXECUTOR="${RETINATEX_EXECUTOR:-processes}" # An --executor option takes precedence.
exec retinatex "$@"
