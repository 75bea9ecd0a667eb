"""Nothing that a release has offered goes away, and nothing is offered by accident."""

from tests.promises.surface import pinned, surface


def test_the_surface_is_the_one_that_is_pinned(project):
    offered = surface(project)
    assert not pinned() - offered, "programs rely on these"
    assert not offered - pinned(), "if these are meant to stay for good, run `python -m tests.promises.surface`"
