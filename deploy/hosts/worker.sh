#!/bin/sh
# Start workers on all of this host's cores. They may join and leave while a job runs.
#
#   deploy/hosts/worker.sh ~/.retinatex-tls tls://10.0.0.1:8786 [options of dask worker]
set -eu
. "${1:?KEY_DIRECTORY is required: the output of make-certificates.sh}/tls.sh"
scheduler=${2:?SCHEDULER is required: the address of the scheduler}
shift 2

# A worker exits when its connection times out. With the default of 30 s, a brief outage would end it.
export DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP="${DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP:-120s}"

exec dask worker "$scheduler" --protocol tls --nworkers auto --dashboard-address 127.0.0.1:0 "$@"
