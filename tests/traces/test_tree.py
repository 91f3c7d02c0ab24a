from array import array
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from cascade.traces.block_ids import ids_from_tree, tree_from_ids
from cascade.traces.tree import NO_NODE, compact_tree


def build(prompts, tokens_per_id):
    packed = [array("q", ids).tobytes() for ids, _ in prompts]
    return tree_from_ids(packed, [tokens for _, tokens in prompts], tokens_per_id)


def as_lists(tree):
    return tree.parent.tolist(), tree.blocks.tolist(), tree.leaf.tolist()


def test_nodes_split_only_where_prompts_part_or_end():
    tree = build([([1, 2, 3, 4], 64), ([1, 2, 9], 48), ([1], 16), ([7], 15), ([1, 2, 3, 4, 5], 70)], 16)
    assert as_lists(tree) == ([NO_NODE, 0, 1, 1], [1, 1, 2, 1], [2, 3, 0, NO_NODE, 2])
    starts, nodes = tree.paths()
    assert (starts.tolist(), nodes.tolist()) == ([0, 3, 6, 7, 7, 10], [0, 1, 2, 0, 1, 3, 0, 0, 1, 2])


def test_equal_ids_after_different_prefixes_are_different_blocks():
    assert as_lists(build([([1, 5], 32), ([2, 5], 32)], 16)) == ([NO_NODE, NO_NODE], [2, 2], [0, 1])


def test_compacting_drops_unused_and_empty_nodes_and_joins_runs():
    tree = compact_tree(parent=[3, 3, 0, 4, NO_NODE, 0], blocks=[0, 9, 5, 2, 1, 7], leaf=[5, 2])
    assert as_lists(tree) == ([NO_NODE, 0, 0], [3, 7, 5], [1, 2])


@st.composite
def prompt_sets(draw):
    size = draw(st.sampled_from([8, 16, 24, 64]))
    prompts = []
    for tokens in draw(st.lists(st.integers(1, 5 * size), min_size=1, max_size=10)):
        count = draw(st.sampled_from([-(-tokens // size), tokens // size, 0]))
        prompts.append((draw(st.lists(st.sampled_from([-1, 256]), min_size=count, max_size=count)), tokens))
    return prompts, size


def numbered(prompts):
    """Prompts as lists of blocks, with each block named by the order in which it first appears."""
    numbers = {}
    return [[numbers.setdefault(block, len(numbers)) for block in blocks] for blocks in prompts]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(prompt_sets())
def test_tree_matches_a_token_by_token_reference(case):
    prompts, size = case
    expected = []
    for request, (ids, tokens) in enumerate(prompts):
        text = [ids[at // size] if at // size < len(ids) else f"own {request}" for at in range(tokens)]
        expected.append([tuple(text[:end]) for end in range(16, tokens + 1, 16)])
    tree = build(prompts, size)
    lengths = [tokens for _, tokens in prompts]
    exported = list(ids_from_tree(tree, lengths))

    assert numbered(ids[: tokens // 16] for ids, tokens in zip(exported, lengths, strict=True)) == numbered(
        expected
    )
    assert as_lists(build(list(zip(exported, lengths, strict=True)), 16)) == as_lists(tree)
    children = Counter(tree.parent.tolist())
    for node, (parent, blocks) in enumerate(zip(tree.parent, tree.blocks, strict=True)):
        assert parent < node
        assert blocks >= 1
        assert children[node] >= 2 or node in tree.leaf
