"""The owner's routes, under /admin/api."""
