"""Prints what `mur prune` removes."""

from murmur.errors import MurError
from murmur.upkeep.prune import prune_leftovers
from murmur_cli.terminal import one_line, say, show_error, show_notice
from murmur_cli.wording import size


def clear_up(*, dry_run: bool) -> int:
    sizes, has_failed = [], False
    for result in prune_leftovers(show_notice, dry_run=dry_run):
        if isinstance(result, MurError):
            show_error(result)
            has_failed = True
        else:
            say(f"{result.kind:<12} {'?' if result.size is None else size(result.size):>9}  {one_line(result.name)}")
            sizes.append(result.size)
    if sizes:
        total = size(sum(filter(None, sizes))) + (" or more" if None in sizes else "")
        say(f"{'Would remove' if dry_run else 'Removed'} {len(sizes)}, freeing {total}.")
    elif not has_failed:
        say("Nothing to remove.")
    return int(has_failed)
