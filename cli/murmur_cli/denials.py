"""What a run says of its denials when it ends."""

from murmur.network.advice import PolicyReview
from murmur_cli.terminal import one_line, remark, styled

SHOWN = 10


def show_denials(review: PolicyReview, *, as_flags: bool = False) -> None:
    label = styled("note", "cyan")
    wanted = [entry for entry, _ in review.wanted.most_common(SHOWN)]
    if wanted:
        where = "pass" if as_flags else "add under capabilities.network.allow"
        remark(f"{label}: the network policy refused some connections. If you trust these hosts, {where}:")
    for entry in wanted:
        remark(f"  --allow '{entry}'" if as_flags else f'  - "{entry}"')
    for refusal in list(review.refused)[:SHOWN]:
        remark(f"{label}: the network policy refused {one_line(refusal)}")
    if max(len(review.wanted), len(review.refused)) > SHOWN:
        remark("  `mur policy suggest` lists more")
