"""Small files in the shapes of published classifications. Each is read right, or refused with flags that do so."""

import json
from pathlib import Path

import pytest

from htc_gym.io.taxonomies import read_taxonomy
from tests.helpers import succeed
from tests.io.samples import save, workbook
from tests.io.taxonomies.trees import details, offered_shapes, read, shape, warnings_in

CASES = Path(__file__).parent / "cases"
DEEP = "Farming(Crops(Cereals, Fruit)), Mining(Coal)"
SIC = """Description,SECTION,Division,Group,Class,Sub Class,Most disaggregated level,Level headings
Farming,A,na,na,na,na,A,SECTION
Crops,A,01,na,na,na,01,Division
Cereals,A,01,011,na,na,011,Group
Rice,A,01,011,0112,na,01120,Class
Mining,B,na,na,na,na,B,SECTION
Coal,B,05,na,na,na,05,Division
Coal,B,05,051,na,na,051,Group
Coal,B,05,051,0510,na,0510,Class
Deep mines,B,05,051,0510,05101,05101,Sub Class
"""
IPTC = [
    ["Media Topics, as of May"],
    [
        *("NewsCode-URI", "NewsCode-QCode (flat)", "Level1/NewsCode", "Level2/NewsCode", "Level3/NewsCode"),
        *("Level4/NewsCode", "RetiredDate", "Name (de)", "Name (en-US)", "Definition (en-US)", "Wikidata mapping"),
    ],
    ["http://x.org/01", "m:01", "m:01", None, None, None, None, "Hof", "Farming", "About farms", "Q1"],
    ["http://x.org/22", "m:22", None, "m:22", None, None, None, "Anbau", "Crops", "About crops", "Q2"],
    ["http://x.org/23", "m:23", None, None, "m:23", None, "2021-01-05", "Alt", "Old", "Do not use", None],
    ["http://x.org/24", "m:24", None, None, None, "m:24", None, "Korn", "Cereals", "About grain", "Q4"],
    ["http://x.org/25", "m:25", None, None, "m:25", None, None, "Obst", "Fruit", "About fruit", "Q5"],
    ["http://x.org/02", "m:02", "m:02", None, None, None, None, "Berg", "Mining", "About mines", "Q6"],
    ["http://x.org/26", "m:26", None, "m:26", None, None, None, "Kohle", "Coal", "About coal", "Q7"],
]
NAMES = ["Farming", "Crops", "Cereals", "Fruit", "Mining", "Coal"]


def coded(header, codes, form="{},{}"):
    """The tree of `DEEP` under a header, with these codes."""
    return header + "".join("\n" + form.format(*pair) for pair in zip(codes.split(), NAMES, strict=True)) + "\n"


def gpc_node(code, title, *children):
    return {"Level": 1, "Code": code, "Title": title, "Definition": "", "Active": True, "Childs": children}


SURE = {
    "sic.csv": (SIC, "Farming(Crops(Cereals(Rice))), Mining(Coal(Coal(Coal(Deep mines))))"),
    "iptc.xlsx": (workbook(IPTC), DEEP),
    "nace.csv": (
        "Order,Level,Code,Parent,Description,This item includes,Reference to ISIC Rev. 4\n"
        "3981,1,A,,Farming,All of it.,A\n3982,2,01,A,Crops,,01\n3983,3,01.1,01,Cereals,,011\n"
        "3984,3,01.2,01,Fruit,,012\n3985,1,B,,Mining,,B\n3986,2,05,B,Coal,,05\n",
        DEEP,
    ),
    "nace-levels.csv": (
        "Section,Division,Group,Activity\nA,,,Farming\n,01,,Crops\n,,01.1,Cereals\n,,01.2,Fruit\nB,,,Mining\n,05,,Coal\n",
        DEEP,
    ),
    "finest-first.csv": (
        "Group,Division,Section,Title\n,,A,Farming\n,01,A,Crops\n011,01,A,Cereals\n012,01,A,Fruit\n,,B,Mining\n,05,B,Coal\n",
        DEEP,
    ),
    "with-counts.csv": (
        "Code,Title,Level,Count\n1,Farming,1,\n11,Crops,2,\n111,Cereals,3,\n112,Fruit,3,40\n2,Mining,1,50\n21,Coal,2,70\n",
        DEEP,
    ),
    "isic.txt": (coded('"Code","Description"', "A 01 011 012 B 05", '"{}","{}"'), DEEP),
    "us-soc.xlsx": (
        workbook(
            [
                ["Bureau of Work"],
                ["The 2018 structure"],
                [],
                ["Major Group", "Minor Group", "Broad Group", "Detailed Occupation"],
                ["11-0000", None, None, None, "Farming"],
                [None, "11-1000", None, None, "Crops"],
                [None, None, "11-1010", None, "Cereals"],
                [None, None, None, "11-1011", "Rice"],
                ["13-0000", None, None, None, "Mining"],
                [None, "13-1000", None, None, "Coal"],
            ]
        ),
        "Farming(Crops(Cereals(Rice))), Mining(Coal)",
    ),
    "uk-soc.csv": (
        "SOC2020 Major Group,SOC2020 Sub-Major Group,SOC2020 Minor Group,SOC2020 Group Title\n"
        "1,,,Farming\n,11,,Crops\n,,111,Cereals\n,,112,Fruit\n2,,,Mining\n,21,,Coal\n",
        DEEP,
    ),
    "unspsc.csv": (
        "Segment,Segment Title,Family,Family Title,Class,Class Title\n"
        "10000000,Farming,10100000,Crops,10101500,Cereals\n10000000,Farming,10100000,Crops,10101600,Fruit\n"
        "11000000,Mining,11100000,Coal,,\n",
        DEEP,
    ),
    "gpc.csv": (
        "SegmentCode,SegmentTitle,SegmentDefinition,FamilyCode,FamilyTitle,BrickCode,BrickTitle\n"
        "70000000,Farming,,70010000,Crops,10001674,Cereals\n70000000,Farming,,70010000,Crops,10001682,Fruit\n"
        "68000000,Mining,,68040000,Coal,,\n",
        DEEP,
    ),
    "gpc.json": (
        json.dumps(
            {
                "LanguageCode": "EN",
                "Schema": [
                    gpc_node(70, "Farming", gpc_node(71, "Crops", gpc_node(5, "Cereals"), gpc_node(6, "Fruit"))),
                    gpc_node(68, "Mining", gpc_node(69, "Coal"), gpc_node(9, "Old") | {"Active": False}),
                ],
            }
        ),
        DEEP,
    ),
    "coicop.csv": (coded("code,title,intro", "01 01.1 01.1.1 01.1.2 02 02.1", "{},{},"), DEEP),
    "icd.csv": (coded("code;title", "A00-B99 A00 A00.0 A00.1 C00-D48 C15", "{};{}"), DEEP),
    "jel.csv": (coded("Code,Description", "A A1 A10 A11 B B1"), DEEP),
    "mesh.txt": (coded("", "A01 A01.111 A01.111.5 A01.111.7 A02 A02.3", "{1};{0}").lstrip(), DEEP),
    "foreign.csv": (coded("Kode;Wort", "01 011 0111 0112 02 021", "{};{}"), DEEP),
    "repeated.csv": (
        "Title,L1,L2,L3\nFarming,A,A,A\nCrops,A,A1,A1\nCereals,A,A1,A11\nFruit,A,A1,A12\nMining,B,B,B\nCoal,B,B1,B1\n",
        DEEP,
    ),
}
ASKED = {
    "anzsco.xlsx": (
        workbook(
            [
                ["Table 5: groups and occupations"],
                ["Major Group"],
                [None, "Minor Group"],
                [None, None, "Occupation", None, "Skill Level"],
                [1, "Farming"],
                [None, 11, "Crops"],
                [None, None, 111, "Cereals", 1],
                [None, None, 112, "Fruit", 2],
                [2, "Mining"],
                [None, 21, "Coal"],
            ]
        ),
        DEEP,
    ),
    "cpv.csv": (
        coded(
            "CODE,DE,EN,FR", "30000000-9 30100000-0 30110000-3 30120000-6 31000000-6 31100000-7", "{0},de{1},{1},fr{1}"
        ),
        DEEP,
    ),
    "unspsc-list.csv": (coded("Code,Title", "10000000 10100000 10101000 10101100 11000000 11100000"), DEEP),
    "soc-list.csv": (coded("OCC_CODE,OCC_TITLE", "11-0000 11-1000 11-1010 11-1020 13-0000 13-1000"), DEEP),
    "dewey.txt": (coded("", "000 010 011 012 100 110", "{} {}").lstrip(), DEEP),
    "dewey.csv": (coded("Class,Caption", "000 010 011 012 100 110"), DEEP),
    "msc.tsv": (coded("code\ttext\tdescription", "00-XX 00Axx 00A05 00A30 01-XX 01-01", "{0}\t{1}\t{1}"), DEEP),
    "with-notes.csv": (coded("Code,Title", "1 11 111 112 2 21") + "Crown copyright applies,\n", DEEP),
    "naf.csv": (
        "id_1,libelle_1,id_2,libelle_2,id_3,libelle_3\nA,Farming,01,Crops,01.1,Cereals\nA,Farming,01,Crops,01.2,Fruit\n"
        "B,Mining,05,Coal,,\n",
        DEEP,
    ),
    "icd-chapters.csv": (
        "code,title,chapter\nA00,Cereals,Farming\nA01,Fruit,Farming\nC15,Coal,Mining\n",
        "Farming(Cereals, Fruit), Mining(Coal)",
    ),
    "worded-depths.csv": (
        "Level,Ref,Title\nSector,x7,Farming\nGroup,k2,Crops\nUnit,p9,Cereals\nUnit,b4,Fruit\nSector,c1,Mining\nGroup,d8,Coal\n",
        DEEP,
    ),
    "russian.csv": (
        "\u041a\u043e\u0434;\u0420\u043e\u0434;\u0418\u043c\u044f\n7;;Farming\n3;7;Crops\n9;3;Cereals\n4;3;Fruit\n8;;Mining\n2;8;Coal\n",
        DEEP,
    ),
}


@pytest.mark.parametrize("name", SURE)
def test_a_plain_classification_needs_no_flag(tmp_path, name):
    content, expected = SURE[name]
    assert shape(read(tmp_path, name, content)) == expected


@pytest.mark.parametrize("name", ASKED)
def test_another_is_refused_with_the_flags_that_read_it(tmp_path, name):
    content, expected = ASKED[name]
    assert expected in offered_shapes(save(tmp_path, name, content))


def test_documents_use_the_codes_of_level_columns(tmp_path):
    sic = read(tmp_path, "a.csv", SIC)
    assert sic.labels == ["A", "01", "011", "0112", "B", "05", "051", "0510", "05101"]
    assert sic.names[sic.find("01120")] == "Rice"
    topics = read(tmp_path, "a.xlsx", workbook(IPTC), language="de")
    assert topics.names[topics.find("m:24")] == topics.names[topics.find("http://x.org/24")] == "Korn"
    assert details(topics, "m:24") == ("About grain", ())
    goods = read(tmp_path, "a.csv", SURE["unspsc.csv"][0])
    assert [goods.names[goods.find(code)] for code in ("10100000", "10101600")] == ["Crops", "Fruit"]


@pytest.mark.parametrize("word", ["na", "NA", "N/A", "n.a.", "-", "\u2014", "NULL", "None", "nan", "#N/A", "."])
def test_a_stand_in_for_an_empty_level_is_no_label(tmp_path, word):
    content = (CASES / "levels-na.csv").read_text().replace(",na", f",{word}")
    assert shape(read(tmp_path, "a.csv", content)) == "Farming(Crops(Cereals, Fruit)), Mining(Coal(Hard coal))"
    content = f"l1,l2,l3\nShoes,Boots,Rain\nShoes,Sandals,{word}\nBags,{word},{word}\n"
    assert shape(read(tmp_path, "a.csv", content)) == "Shoes(Boots(Rain), Sandals), Bags"


def test_a_word_that_may_be_a_label_is_not_taken_for_an_empty_level(tmp_path):
    assert shape(read(tmp_path, "a.csv", "l1,l2\nNA,Canada\nEU,Spain\n")) == "NA(Canada), EU(Spain)"
    assert shape(read(tmp_path, "a.csv", "l1,l2\nEU,ES\nNA,CA\n")) == "EU(ES), NA(CA)"
    path = save(tmp_path, "a.csv", "l1,l2\nAllergy,Nuts\nAllergy,None\n")
    assert offered_shapes(path)[:2] == ["Allergy(Nuts)", "Allergy(Nuts, None)"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("levels-staircase.csv", "sport(ball games(tennis, other)), weather(storms(gales, other))"),
        ("wide-code-list.csv", "Managers(Shop managers, Hotel managers), Drivers(Bus drivers, Lorry drivers)"),
        ("comments.obo", "root(heart), valve"),
        ("instantial.ttl", "A(B, C)"),
    ],
)
def test_reported_files(name, expected):
    assert shape(read_taxonomy(CASES / name)) == expected


def test_padded_codes_are_asked_about():
    assert offered_shapes(CASES / "padded-codes.csv") == [
        "Philosophy(Metaphysics(Ontology)), Religion(Theology)",
        "Philosophy, Metaphysics, Ontology, Religion, Theology",
    ]


def test_obo_values_end_at_comments_and_modifiers_and_other_links_are_reported(tmp_path, caplog):
    assert read_taxonomy(CASES / "comments.obo").find("X:9") == 1
    assert "1 part_of" in warnings_in(caplog)
    names = [r"a \! b ! note", r"a\Wb\, \{c=d\}", "N-{2-[x]}amide", "Yahoo! mail", 'c {a="!", b="}"} ! note']
    content = "".join(f'[Term] ! x\nid: X\\:{n}! y\nname: {name}\nis_a: R{{a="b"}}\n' for n, name in enumerate(names))
    taxonomy = read(tmp_path, "a.obo", content + "[Term]\nid: R\n[Typedef]\nid: part_of\nname: part of\n")
    assert taxonomy.names == ["a ! b", "a b, {c=d}", "N-{2-[x]}amide", "Yahoo! mail", "c", "R"]
    assert taxonomy.edges[0] == ("R", "X:0")


@pytest.mark.parametrize("sign", ["\uff1e", " \uff1e ", "\uff1a\uff1a", "\uff0f", "\uff5c"])
def test_a_full_width_sign_is_read_as_its_plain_form_is(tmp_path, sign):
    content = "鞋\n鞋>靴子\n鞋>凉鞋\n包\n包>背包\n".replace(">", sign)
    assert shape(read(tmp_path, "a.txt", content)) == "鞋(靴子, 凉鞋), 包(背包)"


def test_inspect_reads_data_as_documents():
    facts = json.loads(succeed("inspect", CASES / "zh-levels.csv", "--json").stdout)
    assert (facts["documents"], facts["labels"]) == (8, 6)
