import pytest
from hypothesis import given
from hypothesis import strategies as st

from htc_gym import HTCClassifier
from htc_gym.model.syllables import UNSPACED_RUN, syllables


@pytest.mark.parametrize(
    ("names", "endings", "text"),
    [
        ("กระเป๋าเป้ รองเท้าบูท ร่มพับ", "สีดำ ราคาพิเศษ", "กระเป๋าเป้นักเรียน"),
        ("น้ำดื่ม รองเท้าบูท ร่มพับ", "สีดำ ราคาพิเศษ", "ขายน้ำดื่มเย็น"),
        ("双肩背包 登山靴 折叠雨伞", "黑色 特价促销", "学生用双肩背包大容量XL"),
        ("リュックサック ブーツ 折りたたみ傘", "の黒 が安い", "学生のリュックサックです"),
        ("ກະເປົາເປ້ ເກີບບູດ ຄັນຮົ່ມ", "ສີດຳ ລາຄາພິເສດ", "ກະເປົາເປ້ນັກຮຽນ"),
        ("ស្បែកជើង កាបូបស្ពាយ ឆ័ត្របត់", "ពណ៌ខ្មៅ តម្លៃពិសេស", "លក់ស្បែកជើងថ្មី"),
    ],
    ids=["thai", "thai-am", "chinese", "japanese", "lao", "khmer"],
)
def test_why_gives_the_telling_word_as_it_is_written(names, endings, text):
    names = names.split()
    endings = endings.split()
    model = HTCClassifier(device="cpu").fit([name + ending for ending in endings for name in names], [*"abc"] * 2)
    (found,) = model.predict_details([text], why=True)
    assert found["why"]["a"]["words"][0] == names[0]


@given(st.from_regex(UNSPACED_RUN, fullmatch=True))
def test_syllables_make_up_their_run(run):
    assert "".join(syllables(run)) == run
