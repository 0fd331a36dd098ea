"""`home.country` as a calendar. The daemon never loads this, since the calendars are large."""

from collections.abc import Container
from datetime import date

from dayshape.errors import UserError


def public_holidays(country: str | None) -> Container[date]:
    if country is None:
        return ()
    import holidays

    code, _, region = country.upper().partition("-")
    try:
        return holidays.country_holidays(code, subdiv=region or None)
    except NotImplementedError:
        raise UserError(
            f"home.country: {country} has no calendar of holidays. Use a code such as GB, "
            "add a region as in GB-SCT, or leave the key out."
        ) from None
