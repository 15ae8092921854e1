import copy

import pytest
import torch
from torch import nn

from bench import BenchError
from bench.running import hardware, work
from bench.running.plan import Options, plan
from systems import autoencoder
from systems.parts import steps
from systems.parts.adam import Adam, one_cycle
from systems.parts.convolutions import fast_convolutions, through
from systems.parts.training import train

DATA = torch.randn(6, 8, 2, 5, 5, generator=torch.Generator().manual_seed(0))


def network():
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 3, 3, bias=False), nn.BatchNorm2d(3), nn.ReLU(), nn.Conv2d(3, 2, 3)
    return fast_convolutions(nn.Sequential(*layers))


def loss(model, batch):
    return (model(batch) - 1).square().mean()


def dense():
    torch.manual_seed(0)
    layers = nn.Linear(50, 3, bias=False), nn.BatchNorm1d(3), nn.ReLU(), nn.Linear(3, 2)
    return nn.Sequential(nn.Flatten(), *layers)


def trained(adam=None, count=6, kind=network):
    train(model := kind(), loss, lambda rng: ([batch] for batch in DATA), count, adam)
    return model


def test_the_loop_is_torchs_adamw_under_one_cycle():
    model = network()
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.05, 6, cycle_momentum=False)
    for batch in DATA:
        optimiser.zero_grad()
        loss(model, batch).backward()
        optimiser.step()
        schedule.step()
    ours = trained(Adam(0.05, weight_decay=0.1, schedule=one_cycle))
    torch.testing.assert_close(ours.state_dict(), model.state_dict())
    assert not ours.training


def test_kerass_adam_adds_epsilon_before_the_bias_correction():
    model = network()
    moments = [[0, 0] for _ in model.parameters()]
    for step, batch in enumerate(DATA, 1):
        gradients = torch.autograd.grad(loss(model, batch), list(model.parameters()))
        for weights, gradient, moment in zip(model.parameters(), gradients, moments, strict=True):
            moment[:] = 0.9 * moment[0] + 0.1 * gradient, 0.999 * moment[1] + 0.001 * gradient**2
            rate = 0.01 * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
            weights.data -= rate * moment[0] / (moment[1].sqrt() + 0.01)
    torch.testing.assert_close(
        trained(Adam(0.01, eps=0.01, keras=True)).state_dict(), model.state_dict()
    )


def test_too_few_batches_are_an_error():
    with pytest.raises(BenchError, match="ran out after 6 of 7"):
        trained(count=7)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "adam", [Adam(0.05, weight_decay=0.1, schedule=one_cycle), Adam(keras=True)]
)
def test_the_traced_step_gives_the_plain_steps_weights(monkeypatch, adam, threads):
    plain, graphs = trained(adam, kind=dense), []
    monkeypatch.setattr(steps, "COMPILE_FROM", 1)
    monkeypatch.setattr("torch._inductor.compile", lambda graph, *_: graphs.append(graph) or graph)
    monkeypatch.delattr(steps, "gradients")  # so no step can be a plain one
    with hardware.threads(threads):
        torch.testing.assert_close(trained(adam, kind=dense).state_dict(), plain.state_dict())
    assert ("aten.mm." in graphs[0].code) == (threads == 1)  # two threads take half the rows each


def test_the_compiled_step_gives_the_plain_steps_weights(monkeypatch, capsys):
    plain = trained(kind=dense)
    monkeypatch.setattr(steps, "COMPILE_FROM", 1)
    monkeypatch.delattr(steps, "gradients")  # so no step can be a plain one
    with hardware.threads(2):
        torch.testing.assert_close(trained(kind=dense).state_dict(), plain.state_dict())
    assert "could not be compiled" not in capsys.readouterr().err


def test_training_goes_on_without_a_compiler(monkeypatch, capsys, tmp_path):
    plain = trained(kind=dense)
    torch.compiler.reset()
    monkeypatch.setattr(steps, "COMPILE_FROM", 1)
    absent = {"cpp.cxx": ("no-such-compiler",), "force_disable_caches": True}
    with torch._inductor.config.patch(absent):
        torch.testing.assert_close(trained(kind=dense).state_dict(), plain.state_dict())
    assert capsys.readouterr().err.count("could not be compiled") == 1


def test_recomputing_blocks_changes_neither_gradients_nor_statistics():
    kept = network()
    recomputed = copy.deepcopy(kept)
    for model, large in ((kept, False), (recomputed, True)):
        through([model[:3], model[3]], DATA[0], large).square().sum().backward()
    torch.testing.assert_close(recomputed[0].weight.grad, kept[0].weight.grad)
    torch.testing.assert_close(recomputed[1].running_var, kept[1].running_var)


@pytest.mark.parametrize("compile_from", [1, 10**9])
def test_networks_trained_together_end_as_they_would_alone(
    small, tmp_path, monkeypatch, capsys, compile_from
):
    from bench.data.dataset import Dataset
    from bench.data.editions import get_task
    from bench.plugin.tensor_files import load_tensors
    from bench.running.variants import variants

    def networks(together):
        monkeypatch.setenv("DCASE_BENCH_CACHE", str(cache := tmp_path / f"cache-{together}"))
        dataset, events = Dataset(small(), get_task("2023-dev"), 10), []
        chosen = variants(["ae-mse", "ae-mahalanobis"], {"max_steps": 9, "rate": 1e-5}, "paper")
        jobs = plan(chosen, dataset, dataset.to_run([]), [0, 1], cache, Options(0.1))
        if together:
            monkeypatch.setattr(steps, "COMPILE_FROM", compile_from)
            jobs = work._do_loops_together(jobs, torch.device("cpu"), events.append)
        work.work(jobs, "cpu", 1, events.append)
        trainings = [event.activity for event in events if getattr(event, "done", 0) == 9]
        return trainings, {f.name: load_tensors(f)[0] for f in cache.glob("stages/trained/*")}

    (four, alone), (two, stacked) = networks(False), networks(True)
    assert (four, two) == (["training"] * 4, ["training 2 networks at once"] * 2)
    assert "could not be compiled" not in capsys.readouterr().err
    for seed in (0, 1):
        torch.manual_seed(seed)
        start = autoencoder.network().state_dict()
        keys = sorted(alone, key=lambda key: (alone[key]["0.weight"] - start["0.weight"]).norm())
        for key in keys[:2]:
            # Not the hidden biases: batch norm cancels them, so their gradient is rounding error.
            for name in (name for name in start if name.endswith(("weight", "_var", "27.bias"))):
                moved = (alone[key][name] - start[name]).norm()
                assert (stacked[key][name] - alone[key][name]).norm() < 0.05 * moved
