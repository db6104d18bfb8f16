"""A Gaussian-process prior over values, fitted to how the logged returns vary."""

import torch
from torch import Tensor, nn

from gametape.models.values.heads import Whitener

MAX_FIT_PAIRS, FIT_STEPS = 800, 60


class Kernel(nn.Module):
    """A linear term for each view, and two smooth ones in which the views interact."""

    def __init__(self, vectors: Tensor) -> None:
        super().__init__()
        view_count, _, width = vectors.shape
        self._norms = [Whitener(width) for _ in range(view_count)]
        for norm, view in zip(self._norms, vectors, strict=True):
            norm.fit_statistics(view)
        self.log_linear = nn.Parameter(torch.full((view_count,), -3.0))
        self.log_rates = nn.Parameter(torch.tensor([[-2.5], [-0.5]]).repeat(1, view_count))
        self.log_heights = nn.Parameter(torch.full((2,), -1.5))
        self.log_noise = nn.Parameter(torch.tensor(-1.0))

    @property
    def noise(self) -> Tensor:
        """The variance of one return around the value of its pair."""
        return self.log_noise.exp() + 1e-3

    def scale_features(self, vectors: Tensor) -> Tensor:
        """Whiten each view, so that a logged vector has a norm of about 1."""
        scaled = [norm(view) for norm, view in zip(self._norms, vectors, strict=True)]
        return torch.stack(scaled) / vectors.shape[2] ** 0.5

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return self._combine_terms(*compare_points(a, b))

    def fit_hyperparameters(
        self, points: Tensor, means: Tensor, counts: Tensor, scatter: Tensor
    ) -> None:
        """Maximise the marginal likelihood of each pair's mean return and squared deviations."""
        subset = torch.randperm(len(means), generator=torch.Generator().manual_seed(0))[
            :MAX_FIT_PAIRS
        ]
        points, means, counts, scatter = (
            points[:, subset],
            means[subset],
            counts[subset],
            scatter[subset],
        )
        products, distances = compare_points(points, points)
        optimizer = torch.optim.Adam(self.parameters(), lr=0.15, betas=(0.8, 0.95))
        for _ in range(FIT_STEPS):
            with torch.enable_grad():
                covariance = self._combine_terms(products, distances) + torch.diag(
                    self.noise / counts
                )
                # The gradient of y'K⁻¹y + log|K| with respect to K, which is cheaper in closed
                # form.
                inverse = torch.linalg.cholesky(covariance.detach().double()).cholesky_inverse()
                weights = inverse @ means.double()
                between = (covariance * inverse.addr_(weights, -weights).float()).sum()
                within = scatter.sum() / self.noise + (counts - 1).sum() * self.noise.log()
                (between + within).backward()
            optimizer.step()
            optimizer.zero_grad()
        self.requires_grad_(False)

    def _combine_terms(self, products: Tensor, distances: Tensor) -> Tensor:
        smooth = torch.tensordot(-self.log_rates.exp(), distances, 1).exp_()
        linear = torch.tensordot(self.log_linear.exp(), products, 1)
        return 1 + linear + torch.tensordot(self.log_heights.exp(), smooth, 1)


def compare_points(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Return, per view, the pairwise inner products and squared distances of `a` and `b`."""
    products = a @ b.mT
    squares = a.square().sum(2)[:, :, None] + b.square().sum(2)[:, None]
    return products, squares.sub_(products, alpha=2).clamp_(min=0)
