"""Under `torch.compile`, tensors have the strides and share the memory that they do in eager PyTorch."""

import warnings

import pytest
import torch

import ascend_sim
import tilelang_ascend as tla


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()


def grid():
    return torch.arange(1.0, 25.0).reshape(6, 4)


def layouts(tensors):
    addresses = [x.untyped_storage().data_ptr() for x in tensors]
    return [
        (x.stride(), x.storage_offset(), addresses.index(x.untyped_storage().data_ptr())) for x in tensors
    ]


def check(function, *calls):
    """Each call makes arguments from a fresh grid. Returns the launches and the warnings."""
    compiled = torch.compile(function, backend="ascend", fullgraph=True)
    with ascend_sim.record() as launches, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for arguments in calls:
            ours, theirs = grid(), grid()
            actual, expected = [*compiled(*arguments(ours)), ours], [*function(*arguments(theirs)), theirs]
            torch.testing.assert_close(actual, expected, rtol=0, atol=0)
            assert layouts(actual) == layouts(expected)
    return launches, [str(x.message) for x in caught if x.category is tla.KernelWarning]


def related_results(x):
    y = x * 2
    return (
        y,
        y[1:, ::2],
        y.t(),
        y[2].expand(3, 4),
        x[1],
        x.clone(),
        x.t() + 1,
        y.diagonal(1),
        y.unfold(0, 2, 1),
    )


def updated_views(x):
    y = x * 2
    row = y[1]
    y[:, ::2] += 1
    y.t()[0].mul_(3)
    x[1:].sub_(y[:-1])
    return row, y, x[2], x.t()


@pytest.mark.parametrize("function", [related_results, updated_views], ids=lambda x: x.__name__)
def test_results_share_memory_as_in_eager_mode(function):
    launches, messages = check(function, lambda x: [x[:4]], lambda x: [x[2:]])
    assert len(launches) and not messages


def test_as_strided_reads_the_storage_of_the_base():
    def function(x):
        y = x * 2
        return (
            y[:, ::2].as_strided((3, 4), (4, 1)) + 1,
            y[1:].as_strided((2, 2), (4, 1), 1) + 1,
            x[:, :2].as_strided((2, 3), (4, 1)) + 1,
            x.as_strided((2, 3), (1, 2), 1) + 1,
            (x.t() + 1).as_strided((5,), (2,)),
            torch.diagonal_copy(x),
        )

    launches, _ = check(function, lambda x: [x[:4]], lambda x: [x[2:]])
    assert len(launches)


def test_inputs_may_overlap_and_repeat_elements():
    _, messages = check(lambda a, b, c: [a * b + c], lambda x: [x[:4], x[1:5].t(), x[0].expand(4, 4)])
    assert not messages


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("apart_first", [True, False])
def test_an_update_reaches_an_overlapping_argument(mode, apart_first):
    def function(a, b):
        a.add_(100)
        return [a + b]

    calls = [lambda x: [x[:3], x[3:]], lambda x: [x[:3], x[1:4]], lambda x: [x[:3], x[2:5]]]
    with mode():
        launches, messages = check(function, *(calls if apart_first else calls[1:]))
    assert bool(len(launches)) == apart_first
    assert "shares memory with another" in messages[0]


def test_an_update_through_as_strided_reaches_past_the_view():
    def function(x):
        x[:, :2].as_strided((2, 3), (4, 1)).add_(100)
        return [x.as_strided((4,), (1,), 0) + 1]

    _, messages = check(function, lambda x: [x[2:]])
    assert "as_strided" in messages[0]


def test_updates_before_the_call_do_not_count_as_the_graphs():
    def updated(x):
        x.add_(1)
        return [x[:4], x[1:5]]

    launches, messages = check(lambda a, b: [a + b], updated)
    assert len(launches) and not messages
