"""Real files, as their publishers wrote them."""

import json

import pytest

from htc_gym.io.taxonomies import read_taxonomy
from tests.helpers import succeed


def inspect(*arguments):
    return json.loads(succeed("inspect", *arguments, "--json").stdout)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "labels", "depth", "descriptions"),
    [
        ("stw-skos.ttl.gz", 6243, 13, 120),
        ("stw-en.tsv", 6243, 1, 0),
        ("UAT.rdf.gz", 2275, 11, 894),
        ("EDAM.owl.gz", 2419, 9, 2418),
        ("shopify-categories.txt.gz", 10595, 8, 0),
        ("shopify-animals.yml", 418, 6, 0),
        ("2022_NAICS_Descriptions.xlsx", 2125, 5, 1971),
        ("harmonized-system.csv", 6940, 4, 6940),
        ("isco-08.xlsx", 619, 4, 619),
        ("esco-isco-groups.csv.gz", 619, 4, 619),
        ("esco-occupations.csv.gz", 2942, 1, 2942),
    ],
)
def test_a_published_taxonomy_loads_with_no_flags(real_data, name, labels, depth, descriptions):
    facts = inspect("--taxonomy", real_data / "formats" / name)
    assert [facts[key] for key in ("labels", "depth", "descriptions", "documents")] == [labels, depth, descriptions, 0]


@pytest.mark.slow
def test_naics_codes_give_the_corpus_tree_and_cover_its_index(real_data):
    sheet = real_data / "formats" / "2022_NAICS_Descriptions.xlsx"
    found = read_taxonomy(sheet)
    known = read_taxonomy(real_data / "naics" / "taxonomy.tsv")
    assert set(found.edges) == set(known.edges)
    assert dict(zip(found.labels, found.names, strict=True)) == dict(zip(known.labels, known.names, strict=True))
    index = real_data / "formats" / "2022_NAICS_Index_File.xlsx"
    assert inspect(index, "--taxonomy", sheet, "--skip-unknown-labels")["documents"] == 20373


@pytest.mark.slow
@pytest.mark.parametrize(
    "given",
    [
        [],
        ["--taxonomy-id-column=conceptUri", "--taxonomy-parent-column=iscoGroup"],
        ["--taxonomy-tree=codes", "--taxonomy-parent-column=iscoGroup"],
    ],
)
def test_job_titles_resolve_against_escos_two_files(real_data, given):
    flags = [f"--taxonomy={real_data}/formats/esco-{name}.csv.gz" for name in ("isco-groups", "occupations")] + given
    facts = inspect(real_data / "formats" / "job-titles.csv.gz", *flags)
    assert [facts[key] for key in ("labels", "edges", "depth", "documents")] == [3561, 3551, 5, 15463]
