import math

import pytest
import torch

from normlab.probe.layers import AttentionLayers
from normlab.probe.spectral import spectral_norms
from normlab.probe.statistics.attention import attn_first_token

CPU = torch.device("cpu")


def with_spectrum(values, columns):
    u, v = (torch.linalg.qr(torch.randn(size, len(values)))[0] for size in (len(values), columns))
    return u * values @ v.T


@pytest.mark.parametrize("rows", [1, 16, 128, 129, 400])
def test_spectral_norms_equal_a_float64_svd(rows):
    torch.manual_seed(rows)
    columns = 2 * rows
    spectra = [torch.ones(rows), torch.eye(rows)[0], 0.5 ** torch.arange(rows), torch.linspace(1, 0.99, rows)]
    random = torch.randn(rows, columns)
    matrices = [random, 1e20 * random, 1e-25 * random, torch.ones(rows, columns), torch.eye(rows, columns)]
    matrices = torch.stack([*matrices, 0 * random, *(with_spectrum(values, columns) for values in spectra)])
    expected = torch.linalg.svdvals(matrices.double())[:, 0]
    for found in (spectral_norms(matrices, CPU), spectral_norms(matrices.mT, CPU)):
        torch.testing.assert_close(found.double()[:-1], expected[:-1], rtol=2e-5, atol=0)
        # Values that crowd under the largest are the hardest to tell from it.
        assert found[-1].item() == pytest.approx(expected[-1].item(), rel=2e-4)


@pytest.mark.parametrize("rows", [4, 200])
def test_a_matrix_that_is_not_finite_has_no_spectral_norm_and_spoils_no_other(rows):
    matrices = torch.ones(3, rows, rows)
    matrices[0, 0, 0], matrices[1, 0, 0] = math.nan, math.inf
    assert spectral_norms(matrices, CPU).tolist() == pytest.approx(
        [math.nan, math.nan, rows], rel=1e-5, nan_ok=True
    )


def test_the_first_token_is_the_first_real_one_under_padding_on_the_left():
    real = torch.tensor([[False, False, True, True]])
    allowed = (real[:, None, None, :] | torch.eye(4, dtype=torch.bool)).tril()
    logits = torch.zeros(1, 1, 2, 4, 4).masked_fill(~allowed, -math.inf)
    assert attn_first_token(AttentionLayers([None], logits, real)).item() == pytest.approx((1 + 1 / 2) / 2)
