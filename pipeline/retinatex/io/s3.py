"""The S3 filesystem: its retries, and unsigned requests where there are no credentials."""

from typing import Any

from botocore.exceptions import NoCredentialsError
from fsspec.asyn import sync_wrapper
from s3fs import S3FileSystem

from retinatex.io.backoff import BUSY_STATUSES, RequestFailedError, retry_request


class RetryingS3FileSystem(S3FileSystem):
    """An S3 filesystem that waits for a busy server, and reads public buckets without credentials."""

    _s3: Any
    anon: bool

    async def _call_s3(self, method: str, *option_dicts: Any, **options: Any) -> Any:
        async def send_once() -> Any:
            try:
                return await self._call_signed_or_unsigned(method, *option_dicts, **options)
            except OSError as error:
                # s3fs translates botocore's error, which has the response.
                metadata = getattr(error.__cause__, "response", {}).get("ResponseMetadata", {})
                status = metadata.get("HTTPStatusCode")
                if status in BUSY_STATUSES:
                    raise RequestFailedError(
                        f"status {status}", status, metadata.get("HTTPHeaders")
                    ) from None
                if isinstance(error, PermissionError) and self.anon:
                    message = f"{error}; no AWS credentials are in use, which allows only public access"
                    raise PermissionError(message) from error.__cause__
                raise

        return await retry_request(send_once, f"s3://{options.get('Bucket', '')}/{options.get('Key', '')}")

    call_s3 = sync_wrapper(_call_s3)

    async def _call_signed_or_unsigned(self, method: str, *option_dicts: Any, **options: Any) -> Any:
        try:
            return await super()._call_s3(method, *option_dicts, **options)
        except NoCredentialsError:
            if not self.anon:
                # s3fs creates the next client with the new setting.
                self.anon, self._s3 = True, None
        return await super()._call_s3(method, *option_dicts, **options)
