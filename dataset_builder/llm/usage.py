"""Requests and tokens, as a table."""

from tabulate import tabulate

from dataset_builder.llm.client import Client

_COLUMNS = ("stored", "requests", "input_tokens", "output_tokens")


def usage_table(client: Client) -> str:
    rows = [[name, *(counts[key] for key in _COLUMNS)] for name, counts in client.usage.items()]
    total = [sum(counts[key] for counts in client.usage.values()) for key in _COLUMNS]
    headers = ["prompt", "stored replies", "requests", "input tokens", "output tokens"]
    table = tabulate([*rows, ["total", *total]], headers, intfmt=",")
    if len(client.answered_by) > 1:
        shares = ", ".join(f"{count:,} from {name!r}" for name, count in client.answered_by.items())
        table += (
            f"\n\nThe replies mix models: {shares}. "
            "For one model's alone, run again with its own --model name or a new --out."
        )
    if not client.dry_run:
        return table
    return (
        f"Dry run for {client.endpoint.model}: nothing was sent or written.\n\n{table}\n\n"
        "Tokens are estimates, and so are requests that depend on earlier replies. "
        "A reasoning model also bills its thinking."
    )
