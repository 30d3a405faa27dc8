"""The CPU's kernels against torch's own."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from interv.models.attention import cached_keys
from interv.models.kernels import frozen_product, once_for_each_row
from interv.models.kv_cache import reserved_cache

seeded = settings(derandomize=True, deadline=None, max_examples=60)


@seeded
@given(
    st.lists(st.integers(0, 11), min_size=16, max_size=40), st.sampled_from([torch.float32, torch.bfloat16])
)
def test_each_distinct_row_is_multiplied_once(which, dtype):
    torch.manual_seed(0)
    x, seen = torch.randn(12, 70, dtype=dtype)[which][None], []

    def product(rows):
        seen.append(rows.shape[:-1].numel())
        return 3 * rows[..., :5]

    assert torch.equal(once_for_each_row(product, x), 3 * x[..., :5])
    assert seen == [len(set(which))]


@seeded
@given(st.integers(0, 19), st.integers(0, 199))
def test_rows_that_differ_in_one_bit_stay_apart(row, column):
    x = torch.ones(20, 200)
    x[row, column] = torch.nextafter(x[row, column], torch.tensor(2.0))
    assert torch.equal(once_for_each_row(torch.clone, x), x)


def test_rows_with_the_same_values_in_another_order_stay_apart():
    assert torch.equal(once_for_each_row(torch.clone, torch.eye(64)), torch.eye(64))


def test_equal_rows_each_keep_their_own_gradient():
    x = torch.ones(20, 8, requires_grad=True)
    once_for_each_row(torch.square, x).sum().backward()
    assert torch.equal(x.grad, torch.full_like(x, 2))


@seeded
@given(
    heads=st.integers(1, 3),
    groups=st.integers(1, 4),
    queries=st.integers(1, 3),
    positions=st.integers(3, 40),
    mask=st.sampled_from([None, "bool", "float"]),
    scale=st.sampled_from([None, 0.7]),
)
def test_attention_equals_torchs(heads, groups, queries, positions, mask, scale):
    torch.manual_seed(positions)
    keys, values = torch.randn(3, heads, positions, 8), torch.randn(3, heads, positions, 6)
    query, seen = torch.randn(3, heads * groups, queries, 8), torch.rand(3, 1, queries, positions) < 0.7
    seen[..., -1] = True
    masks = {None: None, "bool": seen, "float": torch.randn(seen.shape).masked_fill(~seen, -torch.inf)}
    options = {"attn_mask": masks[mask], "scale": scale, "enable_gqa": True}
    expected = F.scaled_dot_product_attention(query, keys, values, **options)
    # What is reserved and not yet written may hold anything.
    space, reserved = F.pad(keys.mT, (0, 5), value=torch.nan), F.pad(values, (0, 0, 0, 7), value=torch.nan)
    found = F.scaled_dot_product_attention(
        query, cached_keys(space.contiguous(), positions), reserved[:, :, :positions], **options
    )
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_cache_holds_what_was_written_as_it_grows_and_loses_rows(dtype):
    torch.manual_seed(0)
    (keys, values), [layer] = torch.randn(2, 4, 2, 50, 8, dtype=dtype), reserved_cache(1, 50).layers
    layer.update(keys[:, :, :3], values[:, :, :3])
    for end in range(4, 51):
        if end == 20:
            layer.batch_select_indices(kept := torch.tensor([3, 1]))
            keys, values = keys[kept], values[kept]
        found = layer.update(keys[:, :, end - 1 : end], values[:, :, end - 1 : end])
        assert torch.equal(found[0], keys[:, :, :end]) and torch.equal(found[1], values[:, :, :end])


def test_a_frozen_product_has_the_plain_ones_value_and_gradient():
    torch.manual_seed(0)
    weight, x = torch.randn(24, 50), torch.randn(2, 7, 24, requires_grad=True)
    found, expected = frozen_product(weight)(x), x @ weight
    torch.testing.assert_close(found, expected)
    gradients = (torch.autograd.grad(y.log_softmax(2)[..., 3].sum(), x) for y in (found, expected))
    torch.testing.assert_close(*gradients)
