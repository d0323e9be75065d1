"""The routes of this dialect."""

from appliance.api.openai import chat, completions, models, responses, retrieval

ROUTES = [*chat.ROUTES, *completions.ROUTES, *responses.ROUTES, *retrieval.ROUTES, *models.ROUTES]
