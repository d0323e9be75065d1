"""The routes of this dialect."""

from appliance.api.openai import chat, completions, models

ROUTES = [*chat.ROUTES, *completions.ROUTES, *models.ROUTES]
