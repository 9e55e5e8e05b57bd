from htc_gym.server import triage_worker as sorting
from htc_gym.utils import limits
from tests.server.servers import sheet


def test_a_text_past_the_limit_is_refused_by_its_id(server):
    body = {"texts": ["w1", "w" * (limits.TEXT_CHARACTERS + 1)], "ids": ["short", "long"]}
    reply = server.post("/v1/predict", json=body)
    assert reply.status_code == 422
    assert "document 'long'" in reply.json()["detail"]


def test_a_job_is_sorted_alike_in_batches_of_few_characters(server, monkeypatch):
    content = sheet(20)[0]
    expected = server.results(server.bring(content)["id"])
    sizes = []
    sort = sorting.sort

    def counted(served, documents, precision):
        sizes.append(len(documents))
        return sort(served, documents, precision)

    monkeypatch.setattr(sorting, "sort", counted)
    monkeypatch.setattr(sorting, "_MOST_CHARACTERS", 1)
    assert server.results(server.bring(content)["id"]) == expected
    assert sizes == [1] * 20
