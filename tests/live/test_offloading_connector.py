import pytest

from support.restores import abort_restores, assert_restores
from support.served import cascade_server, wait_for


@pytest.fixture(scope="module")
def client(stock, requests, tmp_path_factory):
    folder = tmp_path_factory.mktemp("offloading")
    # At this speed a read lasts long enough to be aborted.
    disk = {"type": "ThrottledTier", "module_path": "cascade.live.throttle", "gb_s": 0.05}
    with cascade_server(
        folder,
        "BudgetOffloadingConnector",
        spec_name="TieringOffloadingSpec",
        cpu_bytes_to_use=100_000_000,
        secondary_tiers=[disk | {"root_dir": str(folder / "blocks")}],
    ) as client:
        assert client.complete(*requests["stored"]).cached_tokens == 0
        wait_for(lambda: len(list((folder / "blocks").rglob("*.bin"))) >= 20, "the blocks to reach the disk")
        yield client


@pytest.mark.parametrize(
    ("blocks", "tokens", "decision"), [(20, 320, "all"), (7, 112, "part"), (0, 0, "none")]
)
def test_from_dram_it_restores_what_the_budget_affords(client, requests, stock, blocks, tokens, decision):
    client.empty_hbm()
    assert_restores(client, requests["stored"], stock["stored"], blocks, tokens, decision)


@pytest.mark.parametrize(
    ("blocks", "tokens", "decision"), [(40, 320, "all"), (14, 112, "part"), (1, 0, "none")]
)
def test_from_disk_a_block_costs_two_hops(client, requests, stock, blocks, tokens, decision):
    client.empty_hbm(and_dram=True)
    assert_restores(client, requests["stored"], stock["stored"], blocks, tokens, decision)


def test_one_budget_is_spent_across_both_tiers(client, requests, stock):
    client.empty_hbm(and_dram=True)
    client.complete(requests["stored"][0][: 5 * 16 + 1], 1)
    client.empty_hbm()
    assert_restores(client, requests["stored"], stock["stored"], 5 + 2 * 3, (5 + 3) * 16, "part")


def test_restores_are_aborted_at_every_stage(client, requests, stock):
    abort_restores(client, requests["stored"], and_dram=True)
    assert_restores(client, requests["stored"], stock["stored"], 40, 320, "all")


def test_preempted_decodes_resume_with_the_same_text(client, requests, stock):
    replies = {name: client.later(*requests[name]) for name in ("grows", "grows too")}
    for name, reply in replies.items():
        reply.result().assert_same_as(stock[name])
    assert client.metric("vllm:num_preemptions_total") > 0
