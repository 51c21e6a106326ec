"""Connection to a Dask scheduler, with a timeout and a diagnosis. TLS settings come from Dask's config."""

import asyncio
import logging
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from distributed import Client, Security
from distributed.comm import Comm, CommClosedError, connect
from distributed.utils import LoopRunner

from retinatex._core.text import redact_url
from retinatex.exceptions import InputError

SCHEDULER_TIMEOUT_VARIABLE = "RETINATEX_SCHEDULER_WAIT"
CONNECT_TIMEOUT_SECONDS = 5
_RECONNECT_DELAY_SECONDS = 0.1

_TLS_REMEDY = (
    "set DASK_DISTRIBUTED__COMM__TLS__CA_FILE, DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT and "
    "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY to the cluster's files"
)


@contextmanager
def connect_client(address: str) -> Iterator[Client]:
    """Connect a client to the scheduler at `address`, without making it the process's default client."""
    address = redact_url(address if "://" in address else f"tcp://{address}")
    timeout = read_timeout(SCHEDULER_TIMEOUT_VARIABLE, CONNECT_TIMEOUT_SECONDS)
    if error_message := LoopRunner().run_sync(probe_scheduler, address, timeout):
        raise InputError(f"Cannot use `scheduler={address!r}`: {redact_url(error_message)}.")
    with open_client(address) as client:
        yield client


@contextmanager
def open_client(address_or_cluster: object) -> Iterator[Client]:
    """Connect a client to a scheduler that is known to respond, and close it when the block exits."""
    client_logger = logging.getLogger("distributed.client")
    client = Client(address_or_cluster, set_as_default=False)  # `with Client(...)` would make it the default.
    try:
        yield client
    finally:
        client_logger.addFilter(_should_log_record)
        client.close()
        client_logger.removeFilter(_should_log_record)


async def probe_scheduler(address: str, timeout: float) -> str:
    """Return why a connection fails, or "". A `Client` would block forever on a port that never responds."""
    try:
        connection_args = Security().get_connection_args("client")
    except OSError as error:
        return f"the TLS files cannot be read ({error}); {_TLS_REMEDY}"
    uses_tls = address.startswith("tls://")
    if uses_tls and not connection_args["ssl_context"]:
        return f"it needs a certificate; {_TLS_REMEDY}"
    try:
        comm = await _connect_until(time.monotonic() + timeout, address, connection_args)
    except CommClosedError:
        if uses_tls:
            return f"the certificate was refused, by the scheduler or by this machine; {_TLS_REMEDY}"
        return f"it closed the connection. If it uses TLS, start the address with tls:// and {_TLS_REMEDY}"
    except OSError:
        return (
            f"no scheduler responded in {timeout:g} s. Check that it is running, that this is the address "
            "it printed (not its dashboard's), and that no firewall blocks the port. If it is still "
            f"starting, set {SCHEDULER_TIMEOUT_VARIABLE} to a longer timeout in seconds"
        )
    except Exception as error:  # Dask raises several exception classes for a malformed address.
        return f"{error}. An address looks like tls://HOST:8786, or tcp://HOST:8786 without encryption"
    await comm.close()
    return ""


async def _connect_until(deadline: float, address: str, connection_args: dict[str, Any]) -> Comm:
    """Connect in short attempts, because Dask's backoff would overshoot a scheduler that starts late."""
    while True:
        attempt = connect(address, CONNECT_TIMEOUT_SECONDS, **connection_args)
        try:
            # Dask's timeout does not cover the handshake, so a slightly longer one encloses it.
            return await asyncio.wait_for(attempt, CONNECT_TIMEOUT_SECONDS + 1)
        except OSError as error:
            if isinstance(error, CommClosedError) or time.monotonic() >= deadline:
                raise
        await asyncio.sleep(_RECONNECT_DELAY_SECONDS)


def read_timeout(variable: str, default_seconds: float) -> float:
    """Read a number of seconds from the environment variable `variable`."""
    value = os.environ.get(variable)
    if not value:
        return default_seconds
    try:
        seconds = float(value)
    except ValueError:
        seconds = math.nan
    if math.isnan(seconds) or seconds < 0:
        raise InputError(f"{variable} is {value!r}; set it to a number of seconds, or to inf.")
    return seconds


def _should_log_record(record: logging.LogRecord) -> bool:
    """Filter out the traceback that a client logs if it is closed while reconnecting to its scheduler."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))
