"""How every list is cut into pages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Depends, Query
from pydantic import BaseModel, Field

T = TypeVar("T")


class Page(BaseModel, Generic[T]):
    items: list[T]
    total: int | None = Field(description="How many match in all, where that is known.")
    next: int | None = Field(description="The `cursor` of the next page. Null on the last.")


@dataclass
class Cut:
    limit: int
    cursor: int | None

    @property
    def start(self) -> int:
        return self.cursor or 0

    def of(self, rows: Sequence[T]) -> Sequence[T]:
        return rows[self.start : self.start + self.limit]

    def page(self, items: Sequence[Any], total: int) -> dict[str, Any]:
        end = self.start + self.limit
        return {"items": items, "total": total, "next": end if end < total else None}


async def _cut(
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Annotated[int | None, Query(ge=0, le=2**53, description="A page's `next`.")] = None,
) -> Cut:
    return Cut(limit, cursor)


Paging = Annotated[Cut, Depends(_cut)]
Words = Annotated[str, Query(max_length=200, description="Words to look for.")]
Exact = Annotated[str, Query(max_length=1024)]
When = Annotated[
    str | None, Query(max_length=64, description="A time, or so long ago: 24h.", examples=["7d"])
]
