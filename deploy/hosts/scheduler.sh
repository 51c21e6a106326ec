#!/bin/sh
# Start the scheduler, on this host's address in the cluster's network.
#
#   deploy/hosts/scheduler.sh ~/.retinatex-tls 10.0.0.1 [options of dask scheduler]
#
# Start workers with worker.sh, and submit a job:
#
#   . ~/.retinatex-tls/tls.sh
#   retinatex evaluate /nfs/textures --store /nfs/store --scheduler tls://10.0.0.1:8786
set -eu
. "${1:?KEY_DIRECTORY is required: the output of make-certificates.sh}/tls.sh"
host=${2:?HOST is required: the address to listen on}
shift 2

# The same as in worker.sh, because either end can close a connection.
export DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP="${DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP:-120s}"

# The dashboard has no authentication, so it binds to loopback: ssh -L 8787:127.0.0.1:8787 HOST
exec dask scheduler --protocol tls --host "$host" --port 8786 --dashboard-address 127.0.0.1:8787 "$@"
