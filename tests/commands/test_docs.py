import re
from pathlib import Path

from scripts import settings_reference

ROOT = Path(__file__).parents[2]


def test_the_settings_page_is_up_to_date():
    assert settings_reference.PAGE.read_text() == settings_reference.page(), "run `make docs`"


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
