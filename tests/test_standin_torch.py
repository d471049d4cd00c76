"""The idioms of GPU tests, on whichever build of torch is installed, inside `target_scope`."""

import copy
import io
import threading

import psutil
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

import kernlane


@pytest.fixture(autouse=True)
def _hopper():
    before = torch.cuda.is_available, torch.Generator, torch.version.cuda, torch.testing.assert_close
    with kernlane.target_scope("sm_90a"):
        yield
    assert (torch.cuda.is_available, torch.Generator, torch.version.cuda, torch.testing.assert_close) == before


def test_the_gpu_describes_itself_and_scopes_nest():
    assert torch.cuda.is_available()
    with kernlane.target_scope("sm_120"):
        with pytest.raises(KeyError), kernlane.target_scope("sm_80"):
            raise KeyError(torch.cuda.get_device_capability())
        assert torch.cuda.get_device_properties("cuda").shared_memory_per_block_optin == 99 * 1024
    assert torch.cuda.get_device_capability() == (9, 0)
    with kernlane.target_scope("sm_107a"):
        gpu = torch.cuda.get_device_properties(0)
    assert gpu.shared_memory_per_block_optin == 334_848
    assert all((gpu.uuid, gpu.clock_rate, gpu.memory_clock_rate, gpu.memory_bus_width))


def test_tensors_know_where_they_are():
    host = torch.ones(3)
    x = host.cuda()
    x += 1
    on_the_device = [x, x.t(), x * 2, x.half(), host.to(x), host.type_as(x), host.to(0), x.new_empty(0)]
    on_the_device += [x.new_tensor([1]), torch.tensor([1], device="cuda"), torch.as_tensor(host, device="cuda")]
    on_the_device += [
        torch.zeros_like(x),
        torch.nn.functional.one_hot(x.long(), 3),
        copy.deepcopy(x),
        host.pin_memory().to("cuda:0", non_blocking=True),
    ]
    assert [tensor.device for tensor in on_the_device] == [torch.device("cuda", 0)] * len(on_the_device)
    assert not any(t.is_cuda for t in (host, x.cpu(), x.to("cpu", torch.half), torch.zeros(3).copy_(x)))
    assert (host.tolist(), x.tolist(), x.cuda() is x) == ([1] * 3, [2] * 3, True)


def test_the_default_device():
    with torch.device("cuda"):
        assert torch.nn.Linear(2, 2).weight.is_cuda
    assert not torch.ones(1).is_cuda


def test_a_backward_pass_and_another_thread_see_the_device():
    seen = []

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(_context, x):
            return torch.empty_like(x), torch.empty_like(x)

        @staticmethod
        def backward(_context, gradient, of_the_unused):
            seen.append(gradient.is_cuda and of_the_unused.is_cuda and not torch.ones(1).is_cuda)
            return torch.ones(gradient.shape, device=gradient.device)

    model = torch.nn.Linear(4, 4).cuda()
    Kernel.apply(model(torch.ones(2, 4, device="cuda")))[0].sum().backward()
    thread = threading.Thread(target=lambda: seen.append(torch.ones(1, device="cuda").is_cuda))
    thread.start()
    thread.join()
    assert (*seen, model.weight.grad.is_cuda) == (True, True, True)


def test_a_custom_operator_runs_its_cuda_implementation():
    @torch.library.custom_op("kernlane_tests::where", mutates_args=(), device_types="cuda")
    def where(x: torch.Tensor) -> torch.Tensor:
        return torch.full((1,), x.is_cuda, device=x.device)

    assert where(torch.ones(2, device="cuda")).item()


@pytest.mark.filterwarnings("ignore:Warning only once for all operators")
def test_a_librarys_cuda_implementation_of_an_aten_operator_runs_while_it_is_registered():
    host, x = torch.zeros(1), torch.zeros(1, device="cuda")
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("cos", lambda given: torch.full((1,), 7.0 * given.is_cuda, device=given.device), "CUDA")
        library.impl("sub.Tensor", lambda given, number: given + number, "CUDA")
        assert (x.cos().item(), host.cos().item(), (x - 2).item()) == (7, 1, 2)
    assert x.cos().item() == 1


def test_copies_stay_on_the_device_under_inference_mode():
    with torch.inference_mode():
        x = torch.ones(2, 3, device="cuda")
        copies = x.to(torch.int8), x.half(), x.T.reshape(6), x.T.contiguous(), torch.nn.functional.linear(x, x)
        assert all(each.is_cuda for each in copies)
        assert (x.cpu().half().is_cuda, copies[-1].tolist()) == (False, [[3, 3], [3, 3]])
    assert x.double().is_cuda


@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_sparse_tensors_stay_on_the_device():
    x = torch.eye(3, device="cuda")
    rows, pairs = x.to_sparse_csr(), x.to_sparse()
    assert all(each.is_cuda for each in (rows, rows.values(), rows.col_indices(), pairs.to_dense(), pairs.T))
    assert not pairs.cpu().is_cuda


def test_a_fake_tensor_may_have_a_symbol_for_its_size():
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    with FakeTensorMode(shape_env=(symbols := ShapeEnv())):
        assert torch.empty([symbols.create_unbacked_symint()], device="cuda").is_cuda


def test_the_default_device_module_is_cuda():
    assert (torch.get_device_module(), torch.get_device_module("cpu")) == (torch.cuda, torch.cpu)
    assert torch.cuda.memory_summary() == ""


def test_streams_graphs_generators_and_autocast():
    generator = torch.Generator("cuda").manual_seed(1)
    start, end, stream = torch.cuda.Event(enable_timing=True), torch.cuda.Event(), torch.cuda.Stream()
    with torch.cuda.stream(stream), torch.cuda.device(0), torch.cuda.graph(torch.cuda.CUDAGraph()):
        x = torch.randn(2, 2, device="cuda", generator=generator)
        x.record_stream(stream)
    with torch.autocast("cuda"):
        assert (x @ x).dtype is torch.float16
        assert (x @ x).softmax(0).dtype is torch.float32
        assert torch.is_autocast_enabled("cuda")
    assert (x @ x).dtype is torch.float32
    assert isinstance(generator, torch.Generator)
    assert start.elapsed_time(end) > 0


@pytest.mark.parametrize("make", [lambda: torch.cuda.default_generators[0], lambda: torch.Generator(device="cuda:0")])
def test_a_generators_state_is_a_seed_and_an_offset(make):
    state = (generator := make()).manual_seed(7).get_state()
    seed, offset = state.view(torch.int64)
    offset += 8
    generator.set_state(state)
    assert (int(seed), generator.initial_seed(), generator.get_offset()) == (7, 7, 8)
    first, state = torch.rand(2, device="cuda", generator=generator), generator.get_state()
    second = torch.rand(2, device="cuda", generator=generator)
    assert (
        torch.rand(2, device="cuda", generator=generator.set_state(state)).tolist() == second.tolist() != first.tolist()
    )
    assert len(torch.cuda.get_rng_state()) == 16 < len(torch.Generator().get_state())


def test_gradients_saved_files_and_dlpack_keep_to_their_side():
    host, x = torch.ones(2, requires_grad=True), torch.ones(2, device="cuda", requires_grad=True)
    (checkpoint(torch.sin, x, use_reentrant=False).cpu() * host + host.cuda().cpu()).sum().backward()
    assert (x.grad.is_cuda, host.grad.is_cuda) == (True, False)
    torch.save([x, host], file := io.BytesIO())
    for place, expected in {None: [True, False], "cuda": [True, True], "cpu": [False, False]}.items():
        assert [each.is_cuda for each in torch.load(io.BytesIO(file.getvalue()), place)] == expected
    assert torch.from_dlpack(x.detach()).is_cuda


def test_small_tensors_keep_their_values_and_empty_ones_are_zeros():
    lengths = torch.tensor([3, 5], device="cuda").cumsum(0)
    assert torch.empty(int(lengths[-1]), device="cuda").tolist() == [0] * 8


def test_huge_tensors_have_shapes_and_strides_but_take_no_memory():
    before = psutil.Process().memory_info().rss
    x = torch.randn(2**21, 4096, device="cuda")
    x[:1024].uniform_()
    q = torch.randn(8, 32, 4096, 128, device="cuda", dtype=torch.half)
    results = {
        "pointwise": (x * 2 + x[0]).half(),
        "transposed": x.t() + 1,
        "product": x @ torch.ones(4096, 2048, device="cuda"),
        "reduction": x.sum(1),
        "joined": torch.cat([x, x]).cpu(),
        "grown": torch.ones(2**10, device="cuda").repeat(2**22),
        "attention": scaled_dot_product_attention(q, q, q)[0, 0, 0],
    }
    assert {name: (*tensor.shape, *tensor.stride(), tensor.dtype) for name, tensor in results.items()} == {
        "pointwise": (2**21, 4096, 4096, 1, torch.half),
        "transposed": (4096, 2**21, 1, 4096, torch.float),
        "product": (2**21, 2048, 2048, 1, torch.float),
        "reduction": (2**21, 1, torch.float),
        "joined": (2**22, 4096, 4096, 1, torch.float),
        "grown": (2**32, 1, torch.float),
        "attention": (128, 1, torch.half),
    }
    assert psutil.Process().memory_info().rss - before < 2**30


def test_nor_do_gradients_an_optimiser_or_many_medium_tensors():
    before = psutil.Process().memory_info().rss
    x = torch.randn(2**15, 2**15, device="cuda", requires_grad=True)
    (x[:4].sum() + torch.nn.functional.embedding(torch.tensor([1], device="cuda"), x).sum()).backward()
    torch.optim.AdamW([x], foreach=True).step()
    kept = [torch.diag(x[0]), *(torch.ones(2048, 2048, device="cuda") for _ in range(500))]
    assert all(tensor.is_cuda for tensor in (x.grad, *kept))
    assert psutil.Process().memory_info().rss - before < 2 * 2**30


def test_a_shape_error_is_still_one_when_the_tensors_are_large():
    with pytest.raises(RuntimeError, match="size"):
        torch.ones(2**23, device="cuda") + torch.ones(2**23 + 1, device="cuda")
