"""What a run says of its denials when it ends."""

from murmur.network.advice import PolicyReview
from murmur_cli.terminal import one_line, remark, styled

SHOWN = 10


def show_denials(review: PolicyReview, *, as_flags: bool = False) -> None:
    """Prints what the network policy refused, with the entries or the `--allow` flags that would allow it."""
    label = styled("note", "cyan")
    for key, wanted in review.wanted.items():
        where = "pass" if as_flags else f"add under {key}"
        remark(f"{label}: the network policy refused some connections. If you trust these hosts, {where}:")
        for entry, _ in wanted.most_common(SHOWN):
            remark(f"  --allow '{entry}'" if as_flags else f'  - "{entry}"')
    for refusal in list(review.refused)[:SHOWN]:
        remark(f"{label}: the network policy refused {one_line(refusal)}")
    if max(map(len, [review.refused, *review.wanted.values()])) > SHOWN:
        remark("  `mur policy suggest` lists more")
