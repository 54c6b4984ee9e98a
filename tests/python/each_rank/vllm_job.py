"""The vLLM plug-in, in front of the engine's classes or of stand-ins for them."""

import os
from functools import cache, partial
from importlib import import_module
from pkgutil import resolve_name
from types import SimpleNamespace
from unittest import mock

import engines
import pytest
import torch
import torch.distributed as dist
from engines import BF16, EVERYONE, HIDDEN, IS_REAL, SIZES, check, passed
from place import DEVICE, ON_GPU, RANK, WORLD, of_all, same, total, values
from torch.fx.experimental.proxy_tensor import make_fx

import qreduce
from qreduce.serving._group import groups
from qreduce.serving._joining import join
from qreduce.serving.vllm import register

stand_in = None if IS_REAL else import_module("vllm_stand_in")
state = import_module("vllm.distributed.parallel_state")
import_module("vllm.ir.ops")
FP8 = torch.float8_e4m3fn
# A whole configuration needs a model.
CONFIG = import_module("vllm.config.vllm")._current_vllm_config = SimpleNamespace(
    speculative_config=None,
    scheduler_config=SimpleNamespace(max_num_seqs=8),
    compilation_config=SimpleNamespace(mode=3),
    parallel_config=SimpleNamespace(
        use_ubatching=False,
        all2all_backend=None,
        cpu_distributed_timeout=None,
        effective_cpu_distributed_timeout=None,
        distributed_timeout_seconds=None,
    ),
    use_cumem_cudagraph_pool=False,
)


class Output:
    def get_output(self):
        return "tokens"


class QuantFusionPass:
    pass


class PassManager:
    def configure(self, config):
        self.passes = [QuantFusionPass()]


# Both need a model runner or compiled kernels, so they are stand-ins even beside the real engine.
engines.module("vllm.v1.worker.gpu.async_utils", AsyncOutput=Output)
engines.module("vllm.compilation.passes.pass_manager", PostGradPassManager=PassManager)
QUANTIZERS = {
    "static_scaled_fp8_quant": "Tensor! result, Tensor input, Tensor scale",
    "dynamic_per_token_scaled_fp8_quant": (
        "Tensor! result, Tensor input, Tensor! scale, Tensor? scale_ub"
    ),
    "per_token_group_fp8_quant": (
        "Tensor input, Tensor! output_q, Tensor! output_s, int group_size, float fp8_max, "
        "bool scale_ue8m0"
    ),
}
kernels = torch.library.Library("_C", "FRAGMENT")
for name, parameters in QUANTIZERS.items():
    if not hasattr(torch.ops._C, name):
        kernels.define(f"{name}({parameters}) -> ()")
        kernels.impl(name, lambda *_: None, "Meta")


@cache
def group(name="tp"):
    register()
    if IS_REAL:
        state.set_custom_all_reduce(False)
    return state.init_model_parallel_group(EVERYONE, 0, "gloo", group_name=name)


def checker(coordinator):
    def run(what, call, inputs, expect, **options):
        comm = groups[coordinator.unique_name].comm
        check(what, comm, call, inputs, expect, coordinator.graph_capture, **options)

    return run


def serves_collectives():
    tp = group()
    print("communicator:", *(kind.__name__ for kind in type(tp.device_communicator).__mro__[:-1]))
    checker(tp)(
        "all-reduce",
        tp.all_reduce,
        lambda seed: [values(8, HIDDEN, seed=seed, **BF16)],
        lambda seed: total(8, HIDDEN, seed=seed, **BF16),
    )
    checker(tp)(
        "all-gather",
        tp.all_gather,
        lambda seed: [values(9, 4, seed=seed)],
        lambda seed: torch.cat(of_all(9, 4, seed=seed), -1),
    )
    checker(tp)(
        "reduce-scatter",
        partial(tp.reduce_scatter, dim=0),
        lambda seed: [values(WORLD, 4, seed=seed)],
        lambda seed: total(WORLD, 4, seed=seed)[RANK : RANK + 1],
    )
    if not IS_REAL:
        assert tp.all_reduce(values(4).cfloat()) == "vLLM"
        assert group("dcp").all_reduce(values(4)) == "vLLM"


def serves_experts():
    dp = group("dp")
    checker(dp)(
        "the experts' all-gather",
        lambda rows: [x.float() for x in dp.all_gatherv([rows, rows.to(FP8)], 0, SIZES)],
        lambda seed: [engines.own_rows(engines.all_rows(seed)).clone()],
        lambda seed: [engines.all_rows(seed), engines.all_rows(seed).to(FP8).float()],
    )
    checker(dp)(
        "the experts' reduce-scatter",
        lambda rows: dp.reduce_scatterv(rows, 0, SIZES),
        lambda seed: [values(sum(SIZES), 8, seed=seed)],
        lambda seed: engines.own_rows(total(sum(SIZES), 8, seed=seed)),
    )
    # Rank 0 is idle.
    sizes, out = [0] + [2] * (WORLD - 1), values(2 * (RANK > 0), 8)
    dp.device_communicator.reduce_scatterv_into_output(values(sum(sizes), 8), out, 0, sizes)
    same(out, total(sum(sizes), 8).split(sizes)[RANK])


def serves_a_pipeline():
    if ON_GPU:
        return
    pp, entries = group("pp"), {"hidden": values(300, HIDDEN, rank=0), "none": values(0), "n": 3}
    if RANK == 0:
        pp.send_tensor_dict(entries, 1)
        pp.send(values(5))
    else:
        same(pp.recv_tensor_dict(0), entries)
        same(pp.recv(torch.Size([5]), torch.float32), values(5, rank=0))
    assert groups[pp.unique_name].comm.info.messages >= 4
    passed("a pipeline's messages")


def fusion_pass():
    platform = resolve_name("vllm.platforms:current_platform")
    manager = resolve_name(platform.get_pass_manager_cls())()
    manager.configure(CONFIG)
    ours, theirs = manager.passes
    assert isinstance(theirs, QuantFusionPass)

    def run(graph):
        with resolve_name("vllm.compilation.passes.inductor_pass").pass_context(
            SimpleNamespace(end=64)
        ):
            ours(graph)

    return run


def rewritten(model, *inputs):
    group()
    traced = make_fx(model, tracing_mode="fake")(*inputs)
    fusion_pass()(traced.graph)
    traced.graph.eliminate_dead_code()
    traced.graph.lint()
    traced.recompile()
    return traced


def layer(partials, residual, weight):
    sums = torch.ops.vllm.all_reduce(partials, group_name=group().unique_name)
    return torch.ops.vllm_ir.fused_add_rms_norm(sums, residual, weight, 1e-6)


def fuses_norms():
    def gemmas(partials, residual, weight):
        return layer(partials, residual, weight.float() + 1.0)

    def shares_the_sum(partials, residual, weight):
        sums = torch.ops.vllm.all_reduce(partials, group_name=group().unique_name)
        return sums, torch.ops.vllm_ir.fused_add_rms_norm(sums, residual, weight, 1e-6)

    for what, model, offset in (("the fused norm", layer, 0), ("Gemma's norm", gemmas, 1)):
        fused = rewritten(model, *engines.norm_inputs(0))
        assert "vllm" not in fused.code
        expect = partial(engines.normed, offset=offset)
        checker(group())(what, fused, engines.norm_inputs, expect, compare=engines.same_norm)
    assert "qreduce" not in rewritten(shares_the_sum, *engines.norm_inputs(0)).code


def fuses_fp8():
    def model(name, scales_a_row, keeps_normed, partials, residual, weight, scale):
        normed, sums = layer(partials, residual, weight)
        codes, scales = torch.empty_like(normed, dtype=FP8), scale.new_empty(4, scales_a_row)
        given = [
            dict(result=codes, scale=scale),
            dict(result=codes, scale=scales, scale_ub=None),
            dict(output_q=codes, output_s=scales, group_size=128, fp8_max=448.0, scale_ue8m0=False),
        ][list(QUANTIZERS).index(name)]
        _, codes, *dynamic = torch.ops.higher_order.auto_functionalized(
            getattr(torch.ops._C, name).default, input=normed, **given
        )
        factors = dynamic[0].repeat_interleave(HIDDEN // scales_a_row, 1) if dynamic else scale
        return normed if keeps_normed else None, sums, codes.float() * factors

    def compare(found, expected):
        torch.testing.assert_close(found[2].double(), expected[0], rtol=0.07, atol=1e-3)
        engines.same_norm((expected[0] if found[0] is None else found[0], found[1]), expected)

    def inputs(seed):
        return *engines.norm_inputs(seed), torch.tensor([0.05], device=DEVICE)

    for form in zip(QUANTIZERS, (0, 1, HIDDEN // 128), (False, False, True), strict=True):
        fused = rewritten(partial(model, *form), *inputs(0))
        assert "auto_functionalized" not in fused.code
        checker(group())(f"the norm with {form[0]}", fused, inputs, engines.normed, compare=compare)


def compiles():
    name = group().unique_name
    options = {"post_grad_custom_post_pass": fusion_pass(), "enable_auto_functionalized_v2": False}

    @torch.compile(fullgraph=True, options=options)
    def model(partials, residual, weight):
        def named_layer(partials):
            sums = torch.ops.vllm.all_reduce(partials, group_name=name)
            return torch.ops.vllm_ir.fused_add_rms_norm(sums, residual, weight, 1e-6)

        first = named_layer(partials)
        normed, _ = named_layer(first[0])
        codes = torch.empty_like(normed, dtype=FP8)
        scales = normed.new_empty((normed.shape[0], 1), dtype=torch.float32)
        torch.ops._C.dynamic_per_token_scaled_fp8_quant(codes, normed, scales, None)
        return first, normed, codes, scales

    for tokens in (4, 6):
        inputs = engines.norm_inputs(0, tokens)
        for rows in inputs[:2]:
            torch._dynamo.mark_dynamic(rows, 0)
        # The quantizer has no kernel here, so this runs only if it was fused.
        first, normed, codes, scales = model(*inputs)
        engines.same_norm(first, engines.normed(0, tokens=tokens))
        torch.testing.assert_close(codes.float() * scales, normed.float(), rtol=0.08, atol=1e-3)
    passed("the fused norm under Inductor")


def is_lossy(tokens):
    error = engines.error_of(group().all_reduce(values(tokens, HIDDEN)), total(tokens, HIDDEN))
    assert error < 0.02
    return error > 0


def quantizes_prefill():
    assert is_lossy(9) and not is_lossy(8)

    def forward_pass(run):
        with resolve_name("vllm.forward_context:override_forward_context")(SimpleNamespace()):
            return run()

    fused = rewritten(layer, values(64, HIDDEN), values(64, HIDDEN), values(HIDDEN))
    engines.check_feedback(fused, forward_pass)


def quantizes_decoding():
    assert is_lossy(1)


def is_invariant():
    assert not is_lossy(64)
    inputs = engines.norm_inputs(0, 64)
    alone = inputs[0][:1], inputs[1][:1], inputs[2]
    same(rewritten(layer, *alone)(*alone)[0], rewritten(layer, *inputs)(*inputs)[0][:1])


def keys_the_cache():
    key = resolve_name("vllm.envs:environment_variables")["QREDUCE_SERVE"]
    before = key()
    group("dp").destroy()
    assert key() != before


def leaves_all():
    assert group().all_reduce(values(4)) == "vLLM"
    assert group("dp").all_gatherv(values(4)) == "vLLM"


def does_not_fit():
    stand_in.Communicator.all_reduce = lambda self, input_, out=None: "vLLM"
    leaves_all()


def lacks_a_device():
    if RANK == 1:
        refusal = qreduce.DeviceError("its GPU is lost")
        mock.patch("qreduce.serving._joining.Communicator", side_effect=refusal).start()
    leaves_all()


def loses_a_worker_at_the_start():
    peers = dist.new_group()
    if RANK == 1:
        peers.get_group_store().wait(["connected"])
        os._exit(0)
    peers.get_group_store().set("connected", "")
    with pytest.raises(RuntimeError) as failure:
        join(peers, DEVICE, "tp")
    assert not isinstance(failure.value, dist.DistStoreError), "it waited out the store's timeout"


def loses_a_worker():
    tp = group()
    assert Output().get_output() == "tokens"
    engines.lose_a_worker(tp, Output().get_output)


engines.run_cases(globals())
