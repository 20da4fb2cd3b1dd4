import pytest

from earmark.engine.retrieval.budget import TokenBucket


def test_bucket_allows_a_burst_and_then_holds_the_rate():
    bucket = TokenBucket(100, capacity_s=40, burst_factor=6)
    spent_work = []
    for _ in range(4000):
        bucket.add_tokens(100, duration_s=0.256)
        spent_work.append(bucket.work_limit)
        bucket.spend_tokens(bucket.work_limit)
    assert spent_work[:30] == pytest.approx([6 * 25.6] * 30)
    assert sum(spent_work[100:]) == pytest.approx(3900 * 25.6, rel=0.01)


def test_bucket_with_rate_zero_allows_no_work():
    bucket = TokenBucket(100, capacity_s=40, burst_factor=6)
    bucket.add_tokens(0, duration_s=1)
    assert bucket.work_limit == 0
