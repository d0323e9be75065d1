from scripts import engines_reference


def test_the_table_of_engines_is_what_they_declare():
    assert engines_reference.PAGE.read_text() == engines_reference.page(), "run `make docs`"
