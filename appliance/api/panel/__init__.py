"""The owner's pages, under /admin. Their templates, styles and scripts are in web/."""
