"""Asks one prompt about many items at once, and never pays twice for a reply."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import httpx2
from pydantic import ValidationError
from tqdm import tqdm

from dataset_builder.llm.connection import Connection, Response
from dataset_builder.llm.endpoint import Endpoint
from dataset_builder.llm.prompt import Item, Prompt, Reply
from jpdates.journal import Journal

REPLIES_FILE = "replies.jsonl"
_FORMAT = ("jpdates replies", 1)


@dataclass(frozen=True)
class Failure:
    """An item that got no usable reply. The next run asks again."""

    cause: str
    detail: str = ""

    @property
    def reason(self) -> str:
        return f"request failed: {self.cause}"


NOT_ASKED = Failure("not asked in a dry run")


class Client:
    """Stores every reply in `folder` as it arrives. A dry run sends and writes nothing."""

    def __init__(
        self,
        endpoint: Endpoint,
        folder: str | Path,
        dry_run: bool = False,
        transport: httpx2.BaseTransport | None = None,
    ) -> None:
        self.endpoint = endpoint
        self.folder = Path(folder)
        self.dry_run = dry_run
        # By prompt: this run's requests and tokens, or in a dry run those still to come.
        self.usage: defaultdict[str, Counter[str]] = defaultdict(Counter)
        # The replies in use, by the name that the server gave. A local one ignores --model.
        self.answered_by: Counter[str] = Counter()
        self._transport = transport

    def ask(self, prompt: Prompt[Reply], items: Sequence[Item]) -> list[Reply | Failure]:
        """A reply or a failure for each item, in their order."""
        keys = [self._key(prompt, item) for item in items]
        results: dict[str, Reply | Failure] = {**self._stored(prompt, set(keys))}
        wanted = {key: item for key, item in zip(keys, items, strict=True) if key not in results}
        self.usage[prompt.name]["stored"] += len(results)
        if self.dry_run:
            self.foresee(prompt, list(wanted.values()))
        elif wanted:
            results |= self._request(prompt, wanted)
        return [results.get(key, NOT_ASKED) for key in keys]

    def foresee(self, prompt: Prompt[Reply], items: Sequence[Item], times: float = 1) -> None:
        """Counts requests that are not made: `times` for each of these items or their like."""
        self.usage[prompt.name].update(
            requests=round(times * len(items)),
            input_tokens=round(times * sum(map(prompt.input_tokens, items))),
            output_tokens=round(times * len(items) * prompt.reply_tokens),
        )

    def _key(self, prompt: Prompt[Reply], item: Item) -> str:
        request = [self.endpoint.host, self.endpoint.model, prompt.body(item)]
        return hashlib.sha256(json.dumps(request).encode()).hexdigest()[:32]

    def _journal(self) -> Journal:
        return Journal(self.folder / REPLIES_FILE, *_FORMAT)

    def _stored(self, prompt: Prompt[Reply], keys: set[str]) -> dict[str, Reply]:
        replies = {}
        if (self.folder / REPLIES_FILE).exists():
            for record in self._journal().records():
                if record["key"] in keys and not record["fault"]:
                    with suppress(ValidationError):
                        reply = prompt.reply_type.model_validate_json(record["content"])
                        replies[record["key"]] = reply
                        self.answered_by[record["model"] or self.endpoint.model] += 1
        return replies

    def _request(self, prompt: Prompt[Reply], items: dict[str, Item]) -> dict[str, Reply | Failure]:
        connection = Connection(self.endpoint, self._transport)
        journal = self._journal()
        journal.extend([])  # An unwritable folder must show before anything is spent.
        results: dict[str, Reply | Failure] = {}

        def request(key: str) -> Response:
            if connection.stopped.is_set():
                return Response()
            try:
                response, results[key] = _validated(
                    prompt, connection.send(prompt.body(items[key]))
                )
                journal.append({"key": key, "prompt": prompt.name, **asdict(response)})
            except BaseException:
                connection.stopped.set()
                raise
            return response

        first, *others = items
        # Leaving the pool waits for the requests under way, so replies that are paid for are kept.
        with (
            connection.sdk,
            tqdm(desc=prompt.name, total=len(items), unit="request") as progress,
            ThreadPoolExecutor(self.endpoint.concurrency) as pool,
        ):
            try:
                # One goes alone, so that a wrong key or model costs one request.
                for wave in ([first], others):
                    for future in as_completed([pool.submit(request, key) for key in wave]):
                        response = future.result()
                        self.usage[prompt.name].update(
                            requests=1,
                            input_tokens=response.input_tokens,
                            output_tokens=response.output_tokens,
                        )
                        if response.content and not response.fault:
                            self.answered_by[response.model or self.endpoint.model] += 1
                        progress.update()
            finally:
                connection.stopped.set()
        return results


def _validated(prompt: Prompt[Reply], response: Response) -> tuple[Response, Reply | Failure]:
    if response.fault:
        return response, Failure(response.fault, response.detail)
    try:
        return response, prompt.reply_type.model_validate_json(response.content)
    except ValidationError as error:
        first = error.errors()[0]
        detail = f"{'.'.join(map(str, first['loc']))} {first['msg']}".strip()
        return _validated(prompt, replace(response, fault="malformed reply", detail=detail))
