"""Learn a block's shape from burn-in, and hand it to the proposals that tune themselves."""

import numpy as np

from pyfh.errors import TooLargeError
from pyfh.mcmc._density import Density
from pyfh.mcmc._frame import Frame, shrunken_root
from pyfh.mcmc._proposals import Axes, Student, Walk
from pyfh.mcmc._steps import Metropolis
from pyfh.mcmc.mixture import Mixture

MOST_TUNED = 200


class Tuner:
    """What all chains have learnt about one block, at one temperature.

    A pilot first finds the block's place, scales and correlations. The kernel's own proposals
    then take over, and are refitted after each window of draws.
    """

    def __init__(self, block: tuple[int, ...], density: Density, starts: np.ndarray) -> None:
        if len(block) > MOST_TUNED:
            raise TooLargeError(
                f"A kernel can tune at most {MOST_TUNED} parameters together, not {len(block):,}. "
                "Use SingleVariable(), smaller blocks, or a RandomWalk with its cov given."
            )
        self.block, self.size = list(block), len(block)
        self.centre = starts[0, self.block]
        width = (density.upper - density.lower)[self.block]
        guess = np.where(np.abs(self.centre) > 1e-100, np.abs(self.centre), 1)
        self.frame = Frame.diagonal(0.1 * np.minimum(guess, width))
        self.pilot = Axes(self.size, len(starts))
        self.pilot.reshape(self.frame)
        self.turns = 0.0  # the block's expected updates in an iteration
        self.steps: list[Metropolis] = []
        self.walks: list[Walk] = []
        self.students: list[Student] = []

    def add_walk(self, acceptance: float) -> Walk:
        """A walk tuned to `acceptance`; with 0 it keeps the scale that suits a Gaussian."""
        walk = Walk(self.size, len(self.pilot.state))
        walk.acceptance = acceptance
        walk.state[:, 0] = 2.38 / np.sqrt(self.size)
        walk.reshape(self.frame)
        self.walks.append(walk)
        return walk

    def add_student(self, df: float) -> Student:
        guess = Mixture.single(self.centre, self.frame.root, df)
        student = guess.compiled(len(self.pilot.state))
        self.students.append(student)
        return student

    def give_pilot(self, share: float) -> None:
        for step in self.steps:
            step.pilot_share = share

    def steer_pilot(self, draws: np.ndarray, iterations: int) -> bool:
        """Turn the pilot to the principal axes of (chain, draw, ...); say if little changed."""
        scales = self.pilot.scales
        logs = np.log(scales)
        typical = np.exp(logs.mean(axis=0))
        ess = len(draws) * iterations * self.turns / self.size / 4
        covariance = self._within(draws) / np.outer(typical, typical)
        root = shrunken_root(covariance, ess)
        frame = self.frame.transformed(root * typical)
        if frame is not self.frame:
            scales[:] = np.exp(logs.mean(axis=1, keepdims=True) - logs.mean())
        self.frame = frame
        self.pilot.reshape(frame)
        return bool(np.square(root).sum(axis=1).max() < 1.5 * (1 + np.sqrt(self.size / ess)) ** 2)

    def refit(self, draws: np.ndarray, ess: np.ndarray, last: bool) -> None:
        """Fit the proposals to a window's draws, whose coordinates have effective sizes `ess`."""
        typical = max(float(ess[self.block].mean()), 4)
        self.frame = self.frame.transformed(shrunken_root(self._within(draws), typical))
        self.pilot.reshape(self.frame)
        for walk in self.walks:
            walk.state[:, 0] = np.exp(np.log(walk.state[:, 0]).mean())
            walk.state[:, 1] = 0
            # The last scale must go with the shape for which it was tuned.
            if not (last and walk.acceptance):
                walk.reshape(self.frame)
        for student in self.students:
            # Fitted in the frame, so that the noise in its shape can be shrunk.
            origin, df = draws[0, -1, self.block], student.mixture.df
            z = (draws[..., self.block].reshape(-1, self.size) - origin) @ self.frame.inverse
            t = Mixture.fit(z, np.ones(len(z)), df)
            root = self.frame.transformed(shrunken_root(t.roots[0].T @ t.roots[0], typical)).root
            student.reshape(Mixture.single(origin + t.means[0] @ self.frame.root, root, df))

    def freeze(self) -> None:
        self.give_pilot(0)
        for walk in self.walks:
            walk.acceptance = 0

    def _within(self, draws: np.ndarray) -> np.ndarray:
        """The covariance within chains, in the frame's coordinates."""
        points = draws[..., self.block]
        points -= points[:, :1].copy()
        z = (points - points.mean(axis=1, keepdims=True)) @ self.frame.inverse
        z = z.clip(-1e50, 1e50)
        each = z.mT @ z / max(z.shape[1] - 1, 1)
        # A chain adrift on a plateau must not set the shape for the rest.
        traces = np.einsum("kii->k", each) + 1e-100
        most = 4 * np.sort(traces)[len(traces) // 2]
        return np.einsum("k,kij->ij", np.minimum(1, most / traces) / len(each), each)
