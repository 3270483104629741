"""What each machine cost, by AWS's spot data feed or an estimate, and what on-demand would have."""

import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from spotwright.catalog import catalog_for
from spotwright.clouds import Cloud, facts
from spotwright.errors import InputError
from spotwright.output.wording import some
from spotwright.prices.book import MAX_USD_PER_HOUR, PriceBook, price_of
from spotwright.report.history import Machine
from spotwright.report.lines import Document, Reader

_FIELDS = "Timestamp UsageType Operation InstanceID MyBidID MyMaxPrice MarketPrice Charge Version"
_NEEDED = ("Timestamp", "InstanceID", "MarketPrice", "Charge")
_USD = re.compile(r"(\d{1,4}(?:\.\d+)?) USD", re.ASCII)
ANY_TYPE = "*"
_GIVEN = re.compile(r"(?:([^=]+)=)?\$?(\d*\.?\d+)(?:/\$?(\d*\.?\d+))?", re.ASCII)
_END_LAG_SECONDS = 300
"""A controller sees a machine's end some time after the billing stops."""

Given = Mapping[str, tuple[float, float | None]]
"""The user's own on-demand and spot prices, by type."""


@dataclass(slots=True)
class Bill:
    usd: float = 0
    seconds: float = 0
    """How much of the machine's life the feed has covered so far."""


def read_feed(documents: Iterable[Document], hosts: Container[str], reader: Reader) -> dict[str, Bill]:
    """The feed covers the whole account, so only `hosts` are kept."""
    bills: dict[str, Bill] = {}
    seen: set[tuple[str, str, float]] = set()
    for name, stream in documents:
        fields = _FIELDS.split()
        for number, line in reader.lines(name, stream):
            if line.startswith("#Fields:"):
                fields = line.split()[1:]
            if line.startswith("#"):
                continue
            cells = [cell.strip() for cell in line.split("\t")]
            row = dict(zip(fields, cells, strict=False))
            when, host, *amounts = (row.get(field, "") for field in _NEEDED)
            price, charge = (_USD.fullmatch(amount) for amount in amounts)
            if len(cells) > len(fields) or not (host and price and charge):
                reader.reject(name, number, "is not a row of the spot data feed, with tabs and prices in USD")
                continue
            usd, hourly = float(charge[1]), float(price[1])
            if host in hosts and (when, host, usd) not in seen:
                seen.add((when, host, usd))
                bill = bills.setdefault(host, Bill())
                bill.usd += usd
                bill.seconds += 3600 * (usd / hourly if usd and hourly else 1)
    return bills


class Rate(NamedTuple):
    cloud: Cloud
    region: str
    on_demand: float | None
    spot: float | None
    unknown_market: float | None = None
    """Only the user can say what such a machine cost."""


class MachineCost(NamedTuple):
    """Of a machine's whole life."""

    usd: float | None
    billed: float = 0
    free: bool = False


def parse_prices(texts: Iterable[str]) -> Given:
    given = {}
    for text in texts:
        found = _GIVEN.fullmatch(text.strip())
        if not found or not all(0 < float(usd) <= MAX_USD_PER_HOUR for usd in found.groups()[1:] if usd):
            raise InputError(
                f"`{text}` is not an hourly price.",
                "write dollars as 0.80, g6.xlarge=0.80, or with a spot price, g6.xlarge=0.80/0.25",
            )
        given[(found[1] or ANY_TYPE).strip().lower()] = float(found[2]), float(found[3]) if found[3] else None
    return given


@dataclass
class Pricing:
    book: PriceBook | None = None
    given: Given = field(default_factory=dict)
    regions: Mapping[Cloud, str | None] = field(default_factory=dict)
    """By cloud, for machines whose events do not name a region."""
    bills: Mapping[str, Bill] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._rates: dict[tuple[str | None, str | None], Rate] = {}
        self._origins: dict[str, set[str]] = {}

    def rate(self, machine: Machine) -> Rate:
        key = machine.machine_type, machine.region
        if key not in self._rates:
            self._rates[key] = self._find(machine)
        return self._rates[key]

    def cost(self, host: str, machine: Machine, seconds: float) -> MachineCost:
        rate = self.rate(machine)
        if bill := self.bills.get(host):
            rest = seconds - bill.seconds  # The feed comes hours late.
            later = bill.usd * rest / bill.seconds if bill.usd else (rate.spot or 0) * rest / 3600
            return MachineCost(bill.usd + (later if rest > _END_LAG_SECONDS else 0), bill.usd, not bill.usd)
        if machine.market == "spot" and machine.taken and rate.cloud == "aws" and seconds < 3600:
            return MachineCost(0, free=True)
        known = rate.spot if machine.market == "spot" else rate.on_demand
        hourly = known if machine.market else rate.unknown_market
        return MachineCost(None if hourly is None else hourly * seconds / 3600)

    def notes(self) -> list[str]:
        said = [
            f"Estimated from {origin}: {some(sorted(types), 8)}."
            for origin, types in sorted(self._origins.items())
        ]
        used = {(name or "").lower() for name, _ in self._rates}
        if unused := self.given.keys() - used - {ANY_TYPE}:
            said.append(f"No machine had a type that --price names: {some(sorted(unused), 8)}.")
        return said

    def _find(self, machine: Machine) -> Rate:
        cloud, name = machine.cloud, machine.machine_type or ""
        region = machine.region or self.regions.get(cloud) or facts(cloud).report_region
        price = price_of(cloud, region, name, self.book) if name else None
        if given := self.given.get(name.lower()) or self.given.get(ANY_TYPE):
            on_demand, spot = given
            if spot is None and price:
                spot = on_demand * price.spot / price.on_demand
            origin = "--price, with the usual spot discount where it gives none"
            self._origins.setdefault(origin, set()).add(name or "machines of no known type")
            return Rate(cloud, region, on_demand, spot, on_demand)
        if price is None:
            return Rate(cloud, region, None, None)
        if self.book and self.book.entries(cloud, region, name):
            origin = f"the price book, for {region}"
        else:
            origin = f"reference prices ({catalog_for(cloud).price_note}), for {region}"
        self._origins.setdefault(origin, set()).add(name)
        return Rate(cloud, region, price.on_demand, price.spot)
