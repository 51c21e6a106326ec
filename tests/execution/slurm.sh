#!/bin/sh
# Run both files of deploy/slurm through a real one-node Slurm, and compare with a local run.
#
#   sudo env "PATH=$PWD/.venv/bin:$PATH" tests/execution/slurm.sh
#
# Needs root, and Debian's slurm-wlm, munge and iproute2. Slurm runs in its own network, PID, mount
# and UTS namespaces, so nothing else can reach it, and it exits with this script.
set -eu
if [ "${1:-}" != inside ]; then
    exec unshare --net --uts --mount --pid --fork --mount-proc --kill-child "$0" inside
fi

checkout=$(cd "$(dirname "$0")/../.." && pwd)
work_directory=$(mktemp -d)
trap 'status=$?; [ $status = 0 ] || tail -n 30 "$work_directory"/*.log "$work_directory"/*.err "$work_directory"/*.out; rm -rf "$work_directory"' EXIT
cd "$work_directory"

hostname localhost
ip link set lo up
# Slurm resolves no IPv4 name on a machine whose only address is 127.0.0.1.
ip address add 10.9.9.1/32 dev lo
mount -t tmpfs none /run
mkdir /run/munge state spool
(umask 077 && head -c 128 /dev/urandom >munge.key)
munged --force --key-file="$work_directory/munge.key" --log-file="$work_directory/munge.log" --seed-file="$work_directory/munge.seed"

export SLURM_CONF="$work_directory/slurm.conf"
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
StateSaveLocation=$work_directory/state
SlurmdSpoolDir=$work_directory/spool
SlurmctldLogFile=$work_directory/slurmctld.log
SlurmdLogFile=$work_directory/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=2048
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=8192
PartitionName=main Nodes=localhost Default=YES
END
echo "CgroupPlugin=cgroup/v1" >cgroup.conf
slurmctld
slurmd
timeout 60 sh -c 'until [ "$(sinfo --noheader --format=%T)" = idle ]; do sleep 1; done'

PYTHONPATH=$checkout python -c 'import pathlib, tests.generated; tests.generated.write_textures(pathlib.Path("images"))'
arguments="evaluate images --recipe bf-clbp --classifier nearest --json"
retinatex $arguments --store local >local.json

timeout 300 sbatch --wait --cpus-per-task=2 --mem=3G "$checkout/deploy/slurm/one-node.sbatch" $arguments --store one-node
cp retinatex-1.out one-node.json

# The node has less memory than this, so sbatch refuses the job.
if timeout 60 python "$checkout/deploy/slurm/many_nodes.py" --cores 1 --memory 900GB --interface lo \
    -- $arguments 2>refused.err; then
    exit 1
fi
grep "sbatch failed" refused.err

# This network has no default route, so Dask needs an explicit interface.
timeout 300 python "$checkout/deploy/slurm/many_nodes.py" --jobs 2 --cores 1 --memory 2GB --interface lo \
    -- $arguments --store many-nodes >many-nodes.json
grep "Registered to: *tls://" slurm-*.out
timeout 60 sh -c 'while [ -n "$(squeue --noheader)" ]; do sleep 1; done'
test -z "$(find . -name '.dask-jobqueue*')"

# A plug-in holds its task in the first job until Slurm ends that job at its walltime.
cat >hold.py <<'END'
import os, time
def hold_first_job(image):
    job_id = os.environ.get("SLURM_JOB_ID")
    if job_id and not os.path.exists("first-job"):
        open("first-job", "w").close()
        time.sleep(3600)
    return image
END
printf '[[branches]]\nfilters = ["hold.py:hold_first_job"]\ndescriptor = "lbp"\n' >hold.toml
timeout 400 python "$checkout/deploy/slurm/many_nodes.py" --jobs 1 --cores 1 --memory 2GB --interface lo \
    --walltime 00:01:00 -- extract images --recipe hold.toml --store walltime 2>walltime.err
grep "submitting a replacement" walltime.err
grep "DUE TO TIME LIMIT" slurm-*.out

PYTHONPATH=$checkout python - <<'END'
import json
from pathlib import Path

from tests.execution.commands import assert_same_results

local = json.loads(Path("local.json").read_text())
for name in "one-node", "many-nodes":
    run = json.loads(Path(f"{name}.json").read_text())
    assert run["computed"] == 36
    assert_same_results(run, local)
    print(f"{name}: features and results equal the local run's")
END
