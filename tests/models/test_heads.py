import pytest
import torch
from safetensors.torch import load_file, save_file

from gametape.errors import GametapeError
from gametape.models.values.heads import TokenHeads, TurnHeads, apply_polyak_update, create_target
from gametape.models.values.normalization import Standardizer
from tests.support import perturb_parameters


def test_values_have_one_element_per_head_and_row_in_fp32():
    heads, state = TurnHeads(8, 4), torch.randn(5, 8).bfloat16()
    assert heads.compute_q(state, state).shape == heads.compute_v(state).shape == (2, 5)
    assert heads.compute_advantage(state, state).shape == (5,)
    assert heads.compute_v(state).dtype == torch.float32


def test_token_heads_have_fewer_parameters_than_the_vocabulary_size():
    heads, embeddings = TokenHeads(8, 4, 2, 2), torch.randn(1000, 8)
    q = heads.compute_q(torch.randn(5, 8), torch.randint(1000, (5, 3)), embeddings)
    assert q.shape == (2, 5, 3)
    assert sum(p.numel() for p in heads.parameters()) < 1000


def test_targets_are_buffers_and_a_small_polyak_rate_updates_them():
    heads = TurnHeads(8, 4)
    target = create_target(heads)
    assert not list(target.parameters())
    target.v_net.bias.fill_(1.0)
    apply_polyak_update(target, heads, 0.001)
    assert target.v_net.bias.flatten().tolist() == pytest.approx([0.999] * 2)
    assert heads.v_net.bias.abs().sum() == 0


def test_standardisation_does_not_amplify_noise_in_constant_features():
    standardizer, sample = Standardizer(8), torch.randn(1, 8)
    standardizer.fit_statistics(sample)
    assert standardizer(sample.bfloat16()).abs().max() < 0.5


def test_heads_reload_exactly_and_invalid_files_are_rejected(tmp_path):
    path, heads, state = tmp_path / "heads", perturb_parameters(TurnHeads(8, 4)), torch.randn(5, 8)
    heads.state_norm.fit_statistics(state)
    heads.save(path)
    assert torch.equal(TurnHeads.load(path).compute_q(state, state), heads.compute_q(state, state))

    weights = {name: value for name, value in load_file(path).items() if name != "v_net.weight"}
    save_file(weights, tmp_path / "partial", {"shape": '{"width": 8, "hidden": 4}'})
    for heads_class, name in ((TurnHeads, "partial"), (TurnHeads, "absent"), (TokenHeads, "heads")):
        with pytest.raises(GametapeError, match="cannot load"):
            heads_class.load(tmp_path / name)


def test_whitening_amplifies_a_small_component_relative_to_a_large_one(tmp_path):
    torch.manual_seed(0)
    large, small = torch.randn(2, 500, 1)
    samples = 30 * large * torch.randn(96).sign() + small * torch.randn(96)

    def measure_small_variance_fraction(heads):
        heads.state_norm.fit_statistics(samples)
        heads.save(tmp_path / "heads")
        features = TurnHeads.load(tmp_path / "heads").state_norm(samples)
        return (small.T @ features / small.norm()).square().sum() / features.square().sum()

    assert measure_small_variance_fraction(TurnHeads(96, 4)) < 0.02
    assert measure_small_variance_fraction(TurnHeads(96, 4, whiten=True)) > 0.15
