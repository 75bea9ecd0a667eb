"""Temporary repositories, in which the host's git works on objects without the user's config or the agent's."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from murmur.workspace.git.files import read_regular_text, write_git_file
from murmur.workspace.git.folder_setup import make_git_folder
from murmur.workspace.git.program import Git
from murmur.workspace.git.repository import Repository


def scratch_repository(folder: Path, repository: Repository, stores: Sequence[Path]) -> Git:
    """Creates a bare repository like the user's, which can read these object stores."""
    make_git_folder(folder, repository, [("core.bare", "true")])
    write_git_file(folder / "objects" / "info" / "alternates", "".join(f"{store}\n" for store in stores))
    if shallow := read_regular_text(repository.common / "shallow"):
        write_git_file(folder / "shallow", shallow)
    return repository.git.isolated(folder)


def commits_among(git: Git, ids: Iterable[str]) -> dict[str, str]:
    """Maps each id to the commit that it names, itself or through a tag. Ids that name none are left out."""
    asked = list(ids)
    answers = git.text("cat-file", "--batch-check=%(objectname)", feed=(f"{each}^{{commit}}" for each in asked))
    return {each: answer for each, answer in zip(asked, answers.splitlines(), strict=True) if answer.isalnum()}
