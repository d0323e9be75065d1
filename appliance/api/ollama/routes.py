"""The routes of this dialect."""

from appliance.api.ollama import chat, embed, generate, library, listings

ROUTES = [*chat.ROUTES, *generate.ROUTES, *embed.ROUTES, *listings.ROUTES, *library.ROUTES]
