"""Each form gives the right tree with no warning, or is refused with the flags that settle it."""

import io
import json
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from openpyxl.styles import Alignment

from htc_gym import InputError
from htc_gym.io.taxonomies import as_taxonomy, read_taxonomy
from tests.helpers import succeed
from tests.io.samples import save, workbook
from tests.io.taxonomies.trees import details, offered_shapes, read, shape, warnings_in

CASES = Path(__file__).parent / "cases"
SHOP = "Shoes(Boots, Sandals), Bags(Totes)"
DEEP = "Shoes(Boots(Winter, Rain)), Bags(Totes)"


def indented_sheet(*cells):
    book = openpyxl.Workbook()
    for row, (name, indent) in enumerate(cells, 1):
        book.active.cell(row, 1, name).alignment = Alignment(indent=indent)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("tax_indent.txt", "Shoes(Boots, Sandals), Bags(Totes, Packs)"),
        ("tax_filldown2.csv", "Shoes(Boots, Sandals), Bags(Totes, Packs)"),
        ("tax_nospace.txt", SHOP),
        ("tax_group.csv", SHOP),
        ("tax_desc.yaml", SHOP),
        ("tax_parentcatid.csv", "Shoes(Boots, Sandals)"),
        ("tax_sub123.csv", DEEP),
        ("slash-taxonomy.txt", "Science(Natural(Biology, Physics)), Arts(Music)"),
        ("annif-vocabulary.tsv", "fruit, water, rock"),
    ],
)
def test_files_as_people_keep_them(name, expected, caplog):
    taxonomy = read_taxonomy(CASES / name)
    assert shape(taxonomy) == expected
    assert not warnings_in(caplog)
    facts = json.loads(succeed("inspect", "--taxonomy", CASES / name, "--json").stdout)
    assert (facts["labels"], facts["documents"]) == (len(taxonomy), 0)


OUTLINES = [
    ("a.txt", "Shoes\n\tBoots\n\t\tWinter\n\t\tRain\nBags\n\tTotes\n", DEEP),
    ("a.txt", "Shoes\n Boots\n Sandals\nBags\n Totes\n", SHOP),
    ("a.txt", "- Shoes\n    - Boots\n    - Sandals\n- Bags\n    - Totes\n", SHOP),
    ("a.txt", "Shoes:\n* Boots\n* Sandals\n\nBags:\n* Totes\n", SHOP),
    ("a.txt", "Shoes\n•\tBoots\n•\tSandals\nBags\n•\tTotes\n", SHOP),
    ("a.txt", "Shoes\n- Boots\n-- Winter\n-- Rain\nBags\n- Totes\n", DEEP),
    ("a.txt", "Shoes\n└── Boots\n    ├── Winter\n    └── Rain\nBags\n└── Totes\n", DEEP),
    ("a.txt", "1. Shoes\n   a. Boots\n   b. Sandals\n2. Bags\n   a. Totes\n", SHOP),
    ("a.txt", "1. Shoes\n  1.1 Boots\n  1.2 Sandals\n2. Bags\n  2.1 Totes\n", SHOP),
    ("a.txt", "labels\nShoes\nBags\n", "Shoes, Bags"),
    ("a.txt", "# Ours\n- Shoes\n- Bags\n", "Shoes, Bags"),
    ("a.md", "# Shoes\n## Boots\n- Winter\n- Rain\n# Bags\n## Totes\n", DEEP),
    ("a.md", "# Our shop\n\n## Shoes\n- Boots\n- Sandals\n## Bags\n- Totes\n", SHOP),
    ("a.csv", "Shoes\n  Boots\n  Sandals\nBags\n  Totes\n", SHOP),
    ("a.csv", 'name,description\nShoes,x\n"  Boots",x\n  Sandals,\nBags,\n  Totes,\n', SHOP),
    ("a.csv", "Shoes,,\n,Boots,\n,,Winter\n,,Rain\nBags,,\n,Totes,\n", DEEP),
    ("a.csv", "level,name\n1,Shoes\n2,Boots\n3,Winter\n3,Rain\n1,Bags\n2,Totes\n", DEEP),
    ("a.xlsx", workbook([[None, "Shoes"], [None, None, "Boots"], [None, None, "Sandals"]]), "Shoes(Boots, Sandals)"),
    (
        "a.xlsx",
        workbook([["Category"], ["Shoes"], [None, "Boots"], [None, "Sandals"], ["Bags"], [None, "Totes"]]),
        SHOP,
    ),
    ("a.xlsx", workbook([["Shoes"], ["  Boots"], ["  Sandals"], ["Bags"], ["  Totes"]]), SHOP),
    (
        "a.xlsx",
        indented_sheet(("Name", 0), ("Shoes", 0), ("Boots", 1), ("Sandals", 1), ("Bags", 0), ("Totes", 1)),
        SHOP,
    ),
]
LEVELS = [
    ("a.csv", "l1,l2,l3\nShoes,Boots,Winter\n,,Rain\nBags,Totes,\n", DEEP),
    ("a.csv", "Shoes,Boots,Winter\n,,Rain\nBags,Totes,\n", DEEP),
    ("a.csv", "Main Category;Sub-category\nShoes;Boots\n;Sandals\nBags;Totes\n", SHOP),
    ("a.csv", "Parent Category,Subcategory\nShoes,Boots\nShoes,Sandals\nBags,Totes\n", SHOP),
    ("a.csv", "Kategorie;Unterkategorie\nShoes;Boots\nShoes;Sandals\nBags;Totes\n", SHOP),
    ("a.csv", "Segment,Family,Class\nShoes,Boots,Winter\nShoes,Boots,Rain\nBags,Totes,\n", DEEP),
    ("a.csv", "Category,Subcategory,Item\nShoes,Boots,Winter\nShoes,Boots,Rain\nBags,Totes,\n", DEEP),
    ("a.csv", "Subcategory 2,Subcategory 1,Category\nWinter,Boots,Shoes\nRain,Boots,Shoes\n,Totes,Bags\n", DEEP),
    ("a.csv", "```csv\nGroup,Type\nShoes,Boots\nShoes,Sandals\nBags,Totes\n```\n", SHOP),
    ("a.csv", "Area,Topic,Subtopic\nShoes,Boots,Winter\n,,Rain\nBags,Totes,\n", DEEP),
    ("a.csv", "major,major_label,minor,minor_label\n1,Shoes,11,Boots\n1,Shoes,12,Sandals\n2,Bags,21,Totes\n", SHOP),
    ("a.csv", "Category,Label\nShoes,Boots\nShoes,Sandals\nBags,Totes\n", SHOP),
    ("a.csv", "5,Shoes,,\n9,Shoes,Boots,Winter\n7,Shoes,Boots,Rain\n3,Bags,Totes,\n", DEEP),
    ("a.md", "| Group | Type |\n|---|---|\n| Shoes | Boots |\n| Shoes | Sandals |\n| Bags | Totes |\n", SHOP),
]
PATHS = [
    ("a.txt", "Shoes::Boots\nShoes::Sandals\nBags::Totes\n", SHOP),
    ("a.txt", "Shoes > Boots\nShoes>Sandals\nBags > Totes\n", SHOP),
    ("a.txt", "/Shoes/Boots\n/Shoes/Sandals\n/Bags/Totes\n", SHOP),
    ("a.txt", "Shoes\nShoes|Boots\nShoes|Sandals\nBags\nBags|Totes\n", SHOP),
    ("a.txt", "Shoes,Boots\nShoes,Sandals\nBags,Totes\nTotes,Big\n", "Shoes(Boots, Sandals), Bags(Totes(Big))"),
    ("a.txt", "Shoes -> Boots\nBoots -> Winter\nBoots -> Rain\nBags -> Totes\n", DEEP),
    ("a.txt", "# Format\n\ngid://x/a   : Shoes\ngid://x/a-1 : Shoes > Boots\n", "Shoes(Boots)"),
    ("a.csv", "id,path\n1,Shoes/Boots\n2,Shoes/Sandals\n3,Bags/Totes\n", SHOP),
    ("a.csv", "path,name\nShoes,Boots\nShoes,Sandals\nBags,Totes\n", SHOP),
    ("a.txt", "Age>60\nAge>70\nTV/Film\nFood, Drink\n<unk>\n", "Age>60, Age>70, TV/Film, Food, Drink, <unk>"),
    ("a.json", '{"a": ["a > b"], "a > b": ["a > b > c"]}', "a(a > b(a > b > c))"),
    ("a.txt", "http://a.org/x/1\nhttp://a.org/x/2\n", "http://a.org/x/1, http://a.org/x/2"),
]
CODES = [
    ("a.csv", "Code,Title\n1,Shoes\n11,Boots\n111,Winter\n112,Rain\n2,Bags\n21,Totes\n", DEEP),
    ("a.csv", "code,name\n1,Shoes\n2,Bags\n11,Boots\n12,Sandals\n21,Totes\n", SHOP),
    ("a.csv", "Code,Title\n31-33,Shoes\n311,Boots\n339,Sandals\n42,Bags\n423,Totes\n", SHOP),
    ("a.csv", "code,name\nA00-B99,Shoes\nA00-A09,Boots\nA00,Winter\nA09,Rain\nC00-C97,Bags\nC10,Totes\n", DEEP),
    ("a.csv", "Code,Description\nA,Shoes\n01,Boots\n01.1,Winter\n01.2,Rain\nB,Bags\n05,Totes\n", DEEP),
    ("a.csv", "code,name\n01,a\n01.1,b\n01.11,c\n01.2,d\n", "a(b(c), d)"),
    ("a.csv", "code,name\n1,a\n1.1,b\n1.2,c\n1.10,d\n10,e\n", "a(b, c, d), e"),
    ("a.csv", "Level,ISCO 08 Code,Title EN\n1,0,Shoes\n2,01,Boots\n2,02,Sandals\n1,1,Bags\n2,11,Totes\n", SHOP),
    ("a.csv", "ISCO08,Title\n1,Shoes\n11,Boots\n12,Sandals\n2,Bags\n21,Totes\n", SHOP),
    ("a.tsv", "01\tShoes\n0101\tBoots\n0102\tSandals\n02\tBags\n0201\tTotes\n", SHOP),
    ("a.txt", "11 - Shoes\n111 - Boots\n112 - Sandals\n21 - Bags\n211 - Totes\n", SHOP),
    ("a.json", '{"1": "Shoes", "1.1": "Boots", "1.2": "Sandals", "2": "Bags", "2.1": "Totes"}', SHOP),
    ("a.json", '[{"code": "1", "name": "Shoes"}, {"code": "1.1", "name": "Boots"}]', "Shoes(Boots)"),
    (
        "a.xlsx",
        workbook([["Code", "Title"], [11, "ShoesT"], [111, "BootsT"], [112, "Sandals"], [21, "BagsT"]]),
        "Shoes(Boots, Sandals), Bags",
    ),
    ("a.csv", "code,name\n" + "".join(f"{n},n{n}\n" for n in range(1, 13)), ", ".join(f"n{n}" for n in range(1, 13))),
    ("a.csv", "code,name\n1,low\n1.5,fair\n2,good\n2.5,high\n", "low, fair, good, high"),
    ("a.csv", "id,name\n1,a\n4,b\n7,c\n10,d\n13,e\n", "a, b, c, d, e"),
    ("a.csv", "code,name\nA,Shoes\nAA,Boots\nAB,Sandals\nB,Bags\nBA,Totes\n", SHOP),
    ("a.csv", "Kode,Wort\n01,Hut\n011,Helm\n012,Kappe\n02,Schuh\n", "Hut(Helm, Kappe), Schuh"),
    ("a.csv", "id,name\nart,Art\nartist,Artist\n", "Art, Artist"),
]
LINKS = [
    (
        "a.csv",
        "hscode,description,parent,level\n01,Shoes,T,2\n0101,Boots,01,4\n02,Bags,T,2\n0201,Totes,02,4\nT,All,T,5\n",
        "All(Shoes(Boots), Bags(Totes))",
    ),
    ("a.csv", "id,name,parents\na,A,\nb,B,\nc,C,a|b\n", "A(C), B(C)"),
    ("a.csv", "name,parent 1,parent 2\nA,,\nB,,\nC,A,B\n", "A(C), B(C)"),
    ("a.csv", "name,parent\nBoots,Shoes\nSandals,Shoes\nTotes,Bags\n", SHOP),
    ("a.csv", "id,name,children\nx,Shoes,Boots|Sandals\ny,Bags,Totes\n", SHOP),
    ("a.csv", "Topic,Parent Topic\nShoes,\nBoots,Shoes\n", "Shoes(Boots)"),
    ("a.csv", "id,name,children\na,Shoes,b|c\nb,Boots,\nc,Sandals,\n", "Shoes(Boots, Sandals)"),
    ("a.csv", "1,Shoes,\n2,Boots,1\n3,Sandals,1\n4,Bags,\n5,Totes,4\n", SHOP),
    (
        "a.parquet",
        pd.DataFrame({"id": ["a", "b"], "name": ["Shoes", "Boots"], "parent": [None, "a"]}).to_parquet(),
        "Shoes(Boots)",
    ),
    ("a.yml", "- id: a\n  name: Shoes\n  children: [a-1]\n- id: a-1\n  name: Boots\n  children: []\n", "Shoes(Boots)"),
    ("a.json", '{"a": {"name": "Shoes", "parent": null}, "b": {"name": "Boots", "parent": "a"}}', "Shoes(Boots)"),
    (
        "a.json",
        '[{"source": "Shoes", "target": "Boots"}, {"source": "Shoes", "target": "Sandals"}]',
        "Shoes(Boots, Sandals)",
    ),
    ("a.json", '{"Shoes": null, "Boots": "Shoes", "Sandals": "Shoes", "Bags": null, "Totes": "Bags"}', SHOP),
]
NESTED = [
    ("a.json", '{"Root": ["A"], "A": {"A1": ["x"]}}', "A(A1(x))"),
    (
        "a.json",
        '{"a": ["c"], "b": ["c"], "c": {"d": ["Other"], "e": ["Other"]}}',
        "a(c(d(Other), e(Other))), b(c(d(Other), e(Other)))",
    ),
    ("a.json", '{"Shoes": {"Kids": ["Other"]}, "Other": ["Misc"]}', "Shoes(Kids(Other)), Other(Misc)"),
    ("a.json", '{"s": {"name": "Shoes", "children": {"b": {"name": "Boots"}}}}', "Shoes(Boots)"),
    ("a.json", '{"name": "Ours", "version": "2", "labels": ["Shoes", "Bags"]}', "Shoes, Bags"),
    ("a.json", '[{"label": "Shoes", "children": [{"label": "Boots"}]}]', "Shoes(Boots)"),
    ("a.json", '{"nodes": [{"id": "a"}, {"id": "b"}], "links": [{"source": "a", "target": "b"}]}', "a(b)"),
    ("a.yaml", "meta: {version: 1}\ncategories:\n  Shoes: {description: '', synonyms: []}\n", "Shoes"),
    ("a.json", '{"0": "Shoes", "1": "Bags"}', "Shoes, Bags"),
    ("a.json", '{"Shoes": 0, "Bags": 1}', "Shoes, Bags"),
    (
        "a.yaml",
        "Family:\n  Parents: [Mother]\n  Description:\nWords:\n  Synonyms: [Near]\n",
        "Family(Parents(Mother), Description), Words(Synonyms(Near))",
    ),
    ("a.txt", '{"Shoes": ["Boots", "Sandals"], "Bags": ["Totes"]}', SHOP),
    ("a.txt", "format-version: 1.2\n\n[Term]\nid: a\nname: Shoes\n", "Shoes"),
]


@pytest.mark.parametrize(
    ("name", "content", "expected"), [*OUTLINES, *LEVELS, *PATHS, *CODES, *LINKS, *NESTED], ids=lambda x: str(x)[:28]
)
def test_a_form_gives_its_tree_with_no_warning(tmp_path, caplog, name, content, expected):
    assert shape(read(tmp_path, name, content)) == expected
    assert not warnings_in(caplog)


def test_a_dict_that_mixes_lists_with_nesting_has_each_label_once():
    assert as_taxonomy({"Root": ["A"], "A": {"A1": ["x"]}}).edges == [("", "A"), ("A", "A1"), ("A1", "x")]


@pytest.mark.parametrize(
    ("name", "content", "reference", "label"),
    [
        ("a.tsv", "<http://a.org/1>\tShoes\t7.1\n<http://a.org/2>\tBags\t\n", "7.1", "http://a.org/1"),
        ("a.txt", "gid://x/a : Shoes\ngid://x/a-1 : Shoes > Boots\n", "gid://x/a-1", "Shoes > Boots"),
        ("a.csv", "id,name\n7,Shoes\n8,Bags\n", "8", "Bags"),
        ("a.csv", "id,name\n7,Other\n8,Other\n", "8", "8"),
        ("a.csv", "id,code,name\n1,2,Shoes\n2,21,Boots\n", "2", "2"),
        ("a.csv", "Family Code,Family Title,Class Code,Class Title\n4,Shoes,9,Boots\n", "4", "Shoes"),
        ("a.txt", "Shoes\n  Other\nBags\n  Other\n", "Bags > Other", "Bags > Other"),
    ],
)
def test_documents_may_use_each_id_that_the_file_gives(tmp_path, name, content, reference, label):
    taxonomy = read(tmp_path, name, content)
    assert taxonomy.labels[taxonomy.find(reference)] == label


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("taxonomy.tsv", "parent\tchild\tdescription\tsynonyms\n\tShoes\tThings for feet\tFootwear | Kicks\n"),
        ("a.csv", 'code,preferredLabel,altLabels,definition\n1,Shoes,"Footwear\nKicks",Things for feet\n'),
        ("a.csv", "l1,l2,Description,Synonyms\nWear,Shoes,Things for feet,\"['Footwear', 'Kicks']\"\n"),
        ("a.json", '[{"name": "Shoes", "description": "Things for feet", "synonyms": ["Footwear", "Kicks", "Shoes"]}]'),
        ("a.yaml", "Shoes:\n  description: Things for feet\n  synonyms: [Footwear, Kicks]\n  Boots:\n"),
        (
            "a.obo",
            '[Term]\nid: a\nname: Shoes\ndef: "Things for feet" []\n'
            'synonym: "Footwear" EXACT []\nsynonym: "Kicks" RELATED []',
        ),
    ],
)
def test_labels_keep_their_descriptions_and_synonyms(tmp_path, caplog, name, content):
    assert details(read(tmp_path, name, content), "Shoes") == ("Things for feet", ("Footwear", "Kicks"))
    assert not warnings_in(caplog)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.yaml", "Shoes: things for feet\nBags: things to carry\n"),
        ("a.tsv", "Shoes\tthings for feet\nBags\tthings to carry\n"),
        ("a.csv", "Intent,Description\nShoes,things for feet\nBags,things to carry\n"),
    ],
)
def test_a_sentence_beside_a_name_is_its_description(tmp_path, name, content):
    taxonomy = read(tmp_path, name, content)
    assert (taxonomy.labels, taxonomy.descriptions) == (["Shoes", "Bags"], ["things for feet", "things to carry"])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "uri,label_de,label_en\nhttp://a.org/1,Schuhe,Shoes\nhttp://a.org/2,,Bags\n"),
        ("a.json", '[{"id": "a", "name": {"de": "Schuhe", "en": "Shoes"}}, {"id": "b", "name": {"en": "Bags"}}]'),
    ],
)
def test_language_picks_among_columns_and_keys(tmp_path, name, content):
    assert read(tmp_path, name, content).names == ["Shoes", "Bags"]
    assert read(tmp_path, name, content, language="de").names == ["Schuhe", "Bags"]
    with pytest.raises(InputError, match="unknown --language 'fi': choose from de, en"):
        read(tmp_path, name, content, language="fi")


def test_inspect_reports_labels_that_are_spelled_alike(tmp_path):
    path = save(tmp_path, "a.csv", "l1,l2\nShoes,Boots\nSHOES.,Rain\n")
    assert "2 labels differ only in case, spacing or a full stop" in succeed("inspect", "--taxonomy", path).stderr


def test_a_doubtful_sign_is_asked_about_and_the_documents_flag_settles_it_too(tmp_path):
    content = "Shoes/Boots\nShoes/Sandals\nBags/Totes\n"
    assert offered_shapes(save(tmp_path, "a.txt", content)) == [SHOP, "Shoes/Boots, Shoes/Sandals, Bags/Totes"]
    assert shape(read(tmp_path, "a.txt", content, path_separator="/")) == SHOP
    assert read(tmp_path, "a.txt", "a>b\na>c\n", path_separator="").labels == ["a>b", "a>c"]


@pytest.mark.parametrize(
    ("name", "content", "expected", "warning"),
    [
        ("a.csv", "Type,Group\nBoots,Shoes\nSandals,Shoes\n", "Boots, Sandals", "not read: 'Group'"),
        ("a.xlsx", workbook([["id", "name"], ["a", "Shoes", "x"]]), "Shoes", "not read: 'column 3'"),
        ("a.csv", "id,code,parent_code,name\n1,2,,a\n2,7,2,b\n3,1,7,c\n", "a(b(c))", "not read: 'id'"),
        ("a.csv", "id,parent,name\n1,,Shoes\n2,1,Boots\nTotal: 2,,\n", "Shoes(Boots)", "line 4: left out 'Total: 2'"),
        ("a.obo", "[Term]\nid: a\nis_a: b\n", "a", "not defined, or are obsolete: 'b'"),
    ],
    ids=lambda x: str(x)[:28],
)
def test_what_a_reading_leaves_unexplained_is_reported(tmp_path, caplog, name, content, expected, warning):
    assert shape(read(tmp_path, name, content)) == expected
    assert warning in warnings_in(caplog)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "id,name,belongs to\na,Shoes,\nb,Boots,a\n", ["Shoes(Boots)", "Shoes, Boots"]),
        ("a.csv", "Type,Group\nBoots,Shoes\nSandals,Shoes\nTotes,Bags\n", [SHOP, "Boots, Sandals, Totes"]),
        ("a.csv", "name,l1,l2\nRain,Shoes,Boots\nSnow,Shoes,Boots\n", ["Shoes(Boots)", "Shoes(Boots(Rain, Snow))"]),
        ("a.json", '[{"name": "Shoes", "kinds": [{"name": "Boots"}]}]', ["Shoes(Boots)", "Shoes"]),
        ("a.json", '[{"name": "Shoes", "topics": ["Boots"]}]', ["Shoes(Boots)", "Shoes"]),
        ("a.json", '{"Boots": "Shoes", "Totes": "Bags"}', ["Shoes(Boots), Bags(Totes)", "Boots(Shoes), Totes(Bags)"]),
        ("a.csv", "Rayon,Sorte\na,b\na,c\n", ["a(b, c)", "Rayon(Sorte), a(b, c)"]),
        ("a.csv", "b,a\nc,a\ne,d\nf,d\n", ["a(b, c), d(e, f)", "b(a), c(a), e(d), f(d)"]),
        ("a.csv", "a,b,c\nd,e,f\n", ["a(b, c), d(e, f)", "a(b(c)), d(e(f))"]),
        ("a.csv", "Shoes,12\nBags,7\n", ["Shoes, Bags", "Shoes(12), Bags(7)"]),
        ("a.csv", "code,name\n100,a\n110,b\n120,c\n200,d\n210,e\n", ["a(b, c), d(e)", "a, b, c, d, e"]),
        ("a.csv", "id,name\n1,a\n2,b\n5,c\n12,d\n17,e\n23,f\n", ["a(d, e), b(f), c", "a, b, c, d, e, f"]),
        ("a.csv", "code,name\n45,a\n4,b\n451,c\n478,d\n2,e\n29,f\n", ["b(a(c), d), e(f)", "a, b, c, d, e, f"]),
        ("a.csv", "code,name,under\n1,a,\n11,b,2\n2,c,\n21,d,1\n", ["a(b), c(d)", "a(d), c(b)"]),
        ("a.txt", "1\n1/2\n1/4\n", ["1(2, 4)", "1, 1/2, 1/4"]),
        ("a.tsv", "Our words\n<x:1>\tShoes\n<x:2>\tBags\n", ["Shoes, Bags"]),
        ("a.csv", "Our shop\nShoes,Boots\n,Rain\n", ["Shoes(Boots, Rain)", "Our shop, Shoes(Boots, Rain)"]),
        ("a.csv", "code,name\n11,a\n111,b\n1111,c\n3111,d\n", ["a(b(c)), d"]),
        ("a.xlsx", workbook([["name"], ["Shoes"]], [["name"], ["Bags"]]), ["Shoes", "Bags"]),
        ("a.csv", "level,name\n1,a\n1,b\n2,c\n", ["a, b(c)", "a, b, c"]),
        ("a.csv", "l1,l2,l3\nShoes,,Winter\n", ["Shoes(Winter)"]),
        ("a.csv", "id,parent,name\n1,,Shoes\n1,,Bags\n", ["Bags"]),
        ("a.csv", "id,parent,name\nshoes,,Shoes\nboots,shoos,Boots\n", ["Shoes, shoos(Boots)"]),
        ("a.csv", "code,name\n1,Shoes\n,Note\n1.1,Boots\n", ["Shoes(Boots)"]),
        ("a.txt", "Shoes\n Bags\nHats\nTents\n", ["Shoes(Bags), Hats, Tents", "Shoes, Bags, Hats, Tents"]),
        ("a.txt", "name\nShoes\nBags\n", ["Shoes, Bags", "name, Shoes, Bags"]),
        ("a.csv", "I. Shoes\nA. Boots\nC. Sandals\nII. Bags\n", ["Shoes(Boots, Sandals), Bags"]),
        ("a.csv", "1. Shoes\nBoots\n2. Bags\nTotes\n", ["1. Shoes(Boots), 2. Bags(Totes)"]),
        ("a.csv", "SHOES\nBoots\nSandals\nCAMPING\nTents\n", ["SHOES(Boots, Sandals), CAMPING(Tents)"]),
        ("a.csv", "Shoes\nBoots\n\nBags\nTotes\n\nHats\nCaps\n", ["Shoes(Boots), Bags(Totes), Hats(Caps)"]),
        ("a.csv", "Boots,Shoes\nSandals,\nTotes,Bags\n", ["Shoes(Boots), Sandals, Bags(Totes)"]),
        ("a.csv", "Shoes,Boots,new\n,Sandals,checked\nBags,Totes,checked\n", [SHOP]),
        ("a.csv", "Shoes,Bags,Hats\nBoots,Totes,Caps\nSandals,,\n", [f"{SHOP}, Hats(Caps)"]),
    ],
    ids=lambda x: str(x)[:28],
)
def test_a_file_with_no_single_reading_is_refused_with_flags_for_each(tmp_path, name, content, expected):
    assert set(expected) <= set(offered_shapes(save(tmp_path, name, content)))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xml", '<?xml version="1.0"?>\n<tree><node name="a"/></tree>', "root <tree>, not RDF/XML"),
        ("a.txt", "<html>\n<body>Shoes</body>\n</html>", "not RDF/XML"),
        ("a.txt", "Shoes\n<b>Boots</b>\n<b>Rain</b>\n", "look like markup"),
        ("a.csv", 'name\n"{""a"": 1}"\n"{""b"": 2}"\n', "look like JSON"),
        ("a.csv", "name\n=A1\n=UPPER(B2)\n", "look like formulas"),
        ("a.dot", 'digraph {\n"a" -> "b";\n"b" -> "c";\n}\n', "look like"),
        ("a.toml", '[shoes]\nid = "s"\nname = "Shoes"\n', "unknown format"),
        ("a.txt", "ex:b skos:broader ex:a .\nex:c skos:broader ex:a .\n", "unknown format"),
        ("a.txt", "__label__a some words\n__label__b other words\n", "Give the file as DATA"),
        ("a.txt", "These boots kept my feet dry all week.\nThe bag came apart on the first day.\n", "look like text"),
        ("a.csv", "code,title\n" + "".join(f"{n % 2},text {n}\n" for n in range(9)), "looks like documents"),
        ("a.txt", "Shoes\n    Boots\n  Sandals\n", "line 3: 'Sandals' lines up with no label"),
        ("a.txt", "1 - Shoes\n2 - Shoes > Boots\nShoes > Rain\n", "line 3: expected an id and a path"),
        ("a.csv", "id,parent,name\n1,2,a\n2,1,b\n,,c\n", "cycle"),
        ("a.csv", "id,parent\n1,\n2,2\n", "cycle: 2 -> 2"),
        ("a.json", '{"Shoes": ["Boots"], "Shoes": ["Rain"]}', "the key 'Shoes' comes twice"),
        ("a.json", '[{"id": "a", "name": "Shoes"}, {"id": "a", "name": "Bags"}]', "is both 'Shoes' and 'Bags'"),
        ("a.yaml", "Shoes\n  Boots\nBags\n", "one long text"),
    ],
    ids=lambda x: str(x)[:28],
)
def test_a_file_that_is_no_taxonomy_is_refused(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path, name, content)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("I. Shoes\nA. Boots\n1. Winter\n2. Rain\nII. Bags\nA. Totes\n", DEEP),
        ("1. Shoes\n(a) Boots\n(b) Sandals\n2. Bags\n(a) Totes\n", SHOP),
        ("name\n1. Shoes\na) Boots\ni) Winter\nii) Rain\n2. Bags\na) Totes\n", DEEP),
        ("Shoes:\nBoots\nSandals\n\nBags:\nTotes\n", SHOP),
        ("I. s\n" + "".join(f"{mark}. {mark}\n" for mark in "ABCDEFGHI") + "II. t", "s(A, B, C, D, E, F, G, H, I), t"),
        ("1. Shoes\n2. Bags\n", "1. Shoes, 2. Bags"),
        ("E. coli\nC. elegans\nYeast\n", "E. coli, C. elegans, Yeast"),
        ("HR\nSales\nIT\nLegal\n", "HR, Sales, IT, Legal"),
        ("Shoes;A01\nBoots;A01.111\nSandals;A01.236\nBags;A02\nTotes;A02.5\n", SHOP),
    ],
)
def test_levels_that_show_without_indents(tmp_path, caplog, content, expected):
    assert shape(read(tmp_path, "a.csv", content)) == expected
    assert not warnings_in(caplog)


def test_documents_may_name_a_label_with_its_number(tmp_path):
    taxonomy = read(tmp_path, "a.txt", "I. Shoes\nA. Boots\nII. Bags\n")
    assert taxonomy.find("A. Boots") == taxonomy.find("Boots") == 1


@pytest.mark.parametrize(
    "content",
    [
        "code,title\n1.0,Shoes\n11.0,Boots\n12.0,Sandals\n2.0,Bags\n21.0,Totes\n",
        "id,parent,name\n1.0,,Shoes\n11.0,1.0,Boots\n12.0,1.0,Sandals\n2.0,,Bags\n21.0,2.0,Totes\n",
    ],
)
def test_whole_numbers_saved_with_a_point_are_the_same_ids(tmp_path, content):
    taxonomy = read(tmp_path, "a.csv", content)
    assert (shape(taxonomy), taxonomy.labels[1], taxonomy.find("11.0")) == (SHOP, "11", 1)


@pytest.mark.parametrize("content", ["id\n1.0\n2.0\n", "parent,child,name\n,1.0,Poor\n,2.0,Good\n"])
def test_scores_keep_their_points(tmp_path, content):
    assert read(tmp_path, "a.csv", content).labels == ["1.0", "2.0"]


def test_a_no_break_space_is_a_space(tmp_path):
    taxonomy = read(tmp_path, "a.txt", "Foot\u00a0wear > Rain\u00a0boots\nFoot wear > Sandals\n")
    assert taxonomy.labels == ["Foot wear", "Foot wear > Rain boots", "Foot wear > Sandals"]
    assert taxonomy.find("Rain\u00a0boots") == taxonomy.find("Foot\u00a0wear > Rain boots") == 1
    # A stored run keeps the ids that it has.
    stored = as_taxonomy(["Foot\u00a0wear"])
    assert stored.labels[stored.find("Foot wear")] == "Foot\u00a0wear"
