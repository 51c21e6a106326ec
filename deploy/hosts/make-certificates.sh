#!/bin/sh
# Create the TLS keys of one cluster, in a new directory that only you can read. They expire in a year.
#
#   deploy/hosts/make-certificates.sh ~/.retinatex-tls
#
# Copy the directory to the same path on every host. `. KEY_DIRECTORY/tls.sh` makes Dask, and so
# retinatex, use the keys and refuse unencrypted connections. Anyone who has the keys can run code on
# the cluster.
set -eu
umask 077
mkdir "${1:?KEY_DIRECTORY is required: a new directory for the keys}"
cd "$1"

key_options="-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
openssl req -x509 $key_options -days 365 -subj "/CN=retinatex authority" -keyout ca.key -out ca.pem
openssl req -new $key_options -subj "/CN=retinatex" -keyout key.pem |
    openssl x509 -req -days 365 -set_serial 1 -CA ca.pem -CAkey ca.key -out cert.pem
rm ca.key # Without it, no further certificate can be signed.

key_directory=$(pwd | sed "s/'/'\\\\''/g")
{
    echo "export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True"
    printf "export DASK_DISTRIBUTED__COMM__TLS__%s='%s'\n" CA_FILE "$key_directory/ca.pem"
    for role in CLIENT SCHEDULER WORKER; do
        printf "export DASK_DISTRIBUTED__COMM__TLS__%s='%s'\n" \
            "${role}__CERT" "$key_directory/cert.pem" "${role}__KEY" "$key_directory/key.pem"
    done
} >tls.sh
