"""Failures that a user can act on. Each message names the cause and the remedy."""

import errno
import re
from typing import Literal

import msgspec

Canceller = Literal["app", "owner", "rockling"]


class RocklingError(Exception):
    status = 500
    code = "internal_error"

    def __init__(
        self, message: str, *, param: str | None = None, retry_after: int | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.param = param
        self.retry_after = retry_after


class InvalidRequestError(RocklingError):
    status, code = 400, "invalid_request"


class UnsupportedError(RocklingError):
    status, code = 400, "unsupported"


class ContextLengthError(RocklingError):
    status, code = 400, "context_length_exceeded"


class BadModelError(RocklingError):
    """A model's file or template is damaged, foreign or of an unknown kind."""

    status, code = 422, "bad_model"


class UnauthorizedError(RocklingError):
    status, code = 401, "unauthorized"


class ForbiddenError(RocklingError):
    status, code = 403, "forbidden"


class NotFoundError(RocklingError):
    status, code = 404, "not_found"


class ModelNotFoundError(RocklingError):
    status, code = 404, "model_not_found"


class WrongMethodError(RocklingError):
    status, code = 405, "method_not_allowed"


class RequestTimeoutError(RocklingError):
    status, code = 408, "request_timeout"


class ConflictError(RocklingError):
    status, code = 409, "conflict"


class TooLargeError(RocklingError):
    status, code = 413, "request_too_large"


class BusyError(RocklingError):
    status, code = 429, "too_many_requests"


class HeadTooLargeError(RocklingError):
    status, code = 431, "headers_too_large"


class RequestCancelledError(RocklingError):
    status, code = 499, "request_cancelled"


class WorkerDiedError(RocklingError):
    status, code = 500, "worker_died"


class SourceError(RocklingError):
    """A hub, registry or web server did not deliver a model."""

    status, code = 502, "source_failed"


class RemoteError(RocklingError):
    """A remote model's server refused the owner's key, failed, or made no sense."""

    status, code = 502, "remote_failed"


class BadReplyError(RocklingError):
    """The model did not write what the request requires, and could not be made to."""

    status, code = 502, "invalid_model_output"


class UnavailableError(RocklingError):
    status, code = 503, "unavailable"


class UnreachableError(RocklingError):
    """A machine that a model depends on is off, asleep or cut off."""

    status, code = 503, "unreachable"


class NoMemoryError(RocklingError):
    status, code = 507, "not_enough_memory"


class DiskFullError(RocklingError):
    status, code = 507, "disk_full"


class LoopError(RocklingError):
    status, code = 508, "loop_detected"


def blames_request(error: RocklingError) -> bool:
    """Rather than the model, for which another could then answer."""
    return error.status < 500 and not isinstance(error, BusyError | BadModelError)


def relayed(words: str) -> str:
    """For a message: what a template or another server has said, which may quote the prompt."""
    return f"“{words}”"


def without_relayed(message: str) -> str:
    """A message as it may be kept."""
    return re.sub(r"(?s)“(.*”|.*)", "“…”", message)


def prompt_too_long(tokens: str, context: int) -> ContextLengthError:
    """Agents and LiteLLM know an overflow by its words, so these are Anthropic's and OpenAI's."""
    return ContextLengthError(
        f"The prompt is too long: it has {tokens} tokens, and this model's maximum context length "
        f"is {context} tokens, reply included. Shorten the prompt, or raise the setting: "
        "rockling set MODEL context=N"
    )


def remote_overflow(complaint: str) -> ContextLengthError:
    """The same phrases, ahead of what another server has said."""
    return ContextLengthError(
        f"The prompt is too long: this model's maximum context length is exceeded. {complaint}"
    )


def storage_error(error: OSError) -> RocklingError:
    """Put a failed read or write into the owner's words."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return DiskFullError(
            "The disk is full. Remove a model with `rockling rm`, or point ROCKLING_MODELS "
            "at a larger disk, and try again."
        )
    return RocklingError(
        f"Cannot use {error.filename or 'a file'}: {error.strerror or error}. "
        "Check its permissions and that its disk is mounted."
    )


class Failure(msgspec.Struct, frozen=True):
    """An error on its way between processes, or at rest in the database."""

    code: str
    message: str
    param: str | None = None

    @classmethod
    def of(cls, error: RocklingError) -> "Failure":
        return cls(error.code, error.message, error.param)

    def error(self) -> RocklingError:
        # A kind without a code of its own is private to its module, and may take other arguments.
        kinds = {kind.code: kind for kind in RocklingError.__subclasses__() if "code" in vars(kind)}
        return kinds.get(self.code, RocklingError)(self.message, param=self.param)
