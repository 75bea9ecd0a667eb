"""Prices and budgets."""

import pytest

from tests.support.project import bash
from tests.support.providers import Anthropic
from tests.tools.kits import built_in, hosted, section

PRICES = {"input": 3.0, "output": 15.0, "cached": 0.3, "cache_write": 3.75}


def test_each_call_is_priced_by_the_providers_counts_and_with_no_prices_there_is_no_cost(project):
    with Anthropic([bash("seq 2000"), bash("true"), "Done.", "Done."]) as provider:
        hosted(project, provider, inference={"pricing": PRICES})
        costs = [each["cost_usd"] for each in project.run().events("inference")]
        assert "cost:" in section(project, "Tokens")
        hosted(project, provider)
        assert "cost_usd" not in project.run().event("inference")
        assert "cost" not in section(project, "Tokens")
    rates = {"input": 3, "output": 15, "cache_read_input": 0.3, "cache_creation_input": 3.75}
    billed = [sum(usage[f"{name}_tokens"] * rate for name, rate in rates.items()) / 1e6 for usage in provider.usages]
    assert costs == pytest.approx(billed[:3])
    assert provider.usages[2]["cache_read_input_tokens"]


@pytest.mark.parametrize(("budget", "calls"), [({"tokens": 2000}, 2), ({"usd": 0.005}, 2), ({"seconds": 2}, 1)])
def test_a_budget_stops_the_task_before_its_next_model_call_even_a_summary(project, budget, calls):
    first = "sleep 2" if "seconds" in budget else "seq 2000"
    with Anthropic([bash(first), bash("true"), "Never."]) as provider:
        rules = {"pricing": PRICES, "budget": budget}
        hosted(project, provider, built_in("hook-compact"), inference=rules, context={"max_tokens": 2000})
        done = project.mur("run", "--task", "Go.")
    assert (done.returncode, len(provider.requests)) == (1, calls)
    assert done.stdout.endswith("status:  budget_exhausted\n")
    assert f"raise inference.budget.{next(iter(budget))}" in done.stderr
    assert project.sessions()[0].event("task_end")["exit_status"] == "budget_exhausted"
