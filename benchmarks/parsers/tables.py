"""Markdown tables."""


def print_table(title: str, head: list[str], rows: list[list[str]]) -> None:
    print(f"\n### {title}\n")
    for row in (head, ["---"] + ["--:"] * (len(head) - 1), *rows):
        print(f"| {' | '.join(row)} |", flush=True)
