import random

import pytest

from riskflock.errors import RiskflockError
from riskflock.study.params import MAX_FILE_BYTES, read_params
from riskflock.study.settings import load_settings

TABLE_SECTION = "table: {path: cohort.csv, outcome: y}\n"


def write_params(directory, text):
    path = directory / "params.yaml"
    path.write_text(text, "utf-8")
    return path


def chain_aliases(template, count):
    lines = [f"a{n}: &a{n} " + template.replace("ALIAS", f"*a{n - 1}") for n in range(1, count)]
    return "\n".join(["a0: &a0 [x]", *lines])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (chain_aliases("[" + "ALIAS, " * 9 + "]", 12), "more than 200,000 values"),
        (chain_aliases("[ALIAS]", 2000), "more than 20 levels"),
        ("seed: " + "[" * 2000 + "]" * 2000, "more than 20 levels"),
        ("".join(f"{' ' * n}a:\n" for n in range(1000)), "more than 20 levels"),
        ("table: &t {filters: *t}", r"\*t contains itself"),
        ("seed: *unknown", "line 1: this is not valid YAML"),
        ("seed: !!int x", "not valid YAML"),
        ("seed: !!bool x", "not valid YAML"),
        ("seed: " + "9" * 5000, "not valid YAML"),
        ("#" * (MAX_FILE_BYTES + 1), "at most 1,000,000 bytes"),
    ],
    ids=range(10),
)
def test_a_file_past_a_limit_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(RiskflockError, match=message):
        load_settings(write_params(tmp_path, text))


@pytest.mark.parametrize("name", ["2024-13-45", "2024-01-05"])
def test_a_value_that_resembles_a_date_is_text(tmp_path, name):
    assert load_settings(write_params(tmp_path, f"name: {name}\n{TABLE_SECTION}")).name == name


def test_an_alias_within_the_limits_is_expanded(tmp_path):
    path = write_params(tmp_path, "bp: &shared {epochs: 7}\nssa-bp: {<<: *shared, population: 9}")
    assert read_params(path)["ssa-bp"] == {"epochs": 7, "population": 9}


def test_a_corrupted_file_gives_settings_or_a_riskflock_error(tmp_path):
    generator = random.Random(0)
    text = f"name: a\n{TABLE_SECTION}steps: {{pca: true}}\nmodels:\n  bp: {{alpha: [0.1, 1]}}\n"
    tokens = [*"[]{}:,-?'\"\n\t\0", "&a ", "*a", "!!set ", "!!binary ", "<<: ", "%YAML 1.9\n", "~"]
    refusal_count = 0
    for _ in range(300):
        index = generator.randrange(len(text))
        corrupted = text[:index] + generator.choice(tokens) + text[index + generator.randrange(4) :]
        try:
            load_settings(write_params(tmp_path, corrupted))
        except RiskflockError:
            refusal_count += 1
    assert 0 < refusal_count < 300
