"""Request options that all dialects spell alike."""

from collections.abc import Mapping

from appliance.api.bodies import convert
from appliance.errors import InvalidRequestError
from appliance.settings.model import Sampling, StopStrings
from appliance.units import parse_duration


def sampling_overrides(options: Mapping[str, object], within: str = "") -> dict[str, object]:
    given = {k: options[k] for k in Sampling.__struct_fields__ if options.get(k) is not None}
    checked = convert(given, Sampling, within)
    return {name: getattr(checked, name) for name in given}


def stop_strings(value: object, field: str) -> tuple[str, ...]:
    return convert([value] if isinstance(value, str) else value, StopStrings, field)


def keep_alive_seconds(value: str | float | None) -> float | None:
    try:
        return None if value in (None, "") else parse_duration(str(value))
    except ValueError as error:
        raise InvalidRequestError(
            f"`keep_alive` is not valid: {error}.", param="keep_alive"
        ) from None
