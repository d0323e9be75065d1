import re

from bench import prompts


def test_the_schemas_sentences_differ_and_name_none_of_its_choices():
    sentences = [chat[-1]["content"] for chat in prompts.commands("seed", 12)]
    fields = prompts.FORM_SCHEMA["properties"].values()
    choices = " ".join(choice for field in fields for choice in field.get("enum", ()))
    named, said = (set(re.findall("[a-z]+", it.lower())) for it in (choices, " ".join(sentences)))
    assert len(set(sentences)) == 12
    assert "kitchen" in named
    assert not named & said
