from manyshot.core.summary import Estimate, Setup, Spending, Traffic, Usage


def test_amounts_add_up_and_the_last_settings_stand():
    first = Spending(Setup(8, shots=2), 0.5, Traffic(2, Usage(100, 80), reused=1), checks=30)
    second = Spending(Setup(9), 0.25, Traffic(1, Usage(300, 20)), checks=31)
    total = (first + Spending() + second).as_json()
    assert (total["examples"], total["shots"], total["checks"]) == (9, 2, 61)
    assert (total["requests"], total["reused"], total["cost_usd"]) == (3, 1, 0.75)
    assert total["cached_share"] == 0.25


def test_one_unknown_cost_makes_the_total_unknown():
    assert (Spending(cost_usd=1.0) + Spending(cost_usd=None)).cost_usd is None
    assert (Estimate(cost_usd=None) + Estimate(cost_usd=1.0)).cost_usd is None


def test_a_budget_is_held_against_all_the_folds_together():
    fold = Estimate(cost_usd=0.6, traffic=Traffic(1), budget_usd=1)
    assert not fold.notes
    assert "would stop this run" in (fold + fold).notes[0]
