import json
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import botocore.session
import pytest

from spotwright.prices import aws, azure
from spotwright.prices.book import find_book

SIZED = {"machines": {"vcpus": 4}, "size": 4}


def product(name, usd):
    rate = {"unit": "Hrs", "pricePerUnit": {"USD": f"{usd:.10f}"}}
    terms = {"OnDemand": {"SKU.TERM": {"priceDimensions": {"SKU.TERM.RATE": rate}}}}
    return json.dumps({"product": {"attributes": {"instanceType": name}}, "terms": terms})


def change(zone, usd, hour):
    return (
        f"<item><instanceType>m5.large</instanceType><availabilityZone>{zone}</availabilityZone>"
        f"<spotPrice>{usd}</spotPrice><timestamp>2026-01-01T0{hour}:00:00.000Z</timestamp></item>"
    )


def meter(sku, usd, **fields):
    return {
        "armSkuName": "Standard_D2s_v5",
        "armRegionName": "eastus2",
        "skuName": sku,
        "meterName": sku,
        "productName": "Virtual Machines Dsv5 Series",
        "retailPrice": usd,
        "currencyCode": "USD",
        "type": "Consumption",
        "unitOfMeasure": "1 Hour",
        "effectiveStartDate": "2024-01-01T00:00:00Z",
        "isPrimaryMeterRegion": True,
    } | fields


@pytest.fixture
def clouds(serve, monkeypatch, write_stack):
    """Both clouds' APIs, with one item on each page. `faults` are answered first."""
    state = SimpleNamespace(
        products=[product("m5.large", 0.1), product("c5.large", 0.09), product("p5.48xlarge", 0)],
        changes=[
            change("eu-west-1a", 0.02, 5),
            change("eu-west-1a", 0.09, 1),
            change("eu-west-1b", 0.04, 2),
            change("eu-west-1-dub-1a", 0.09, 2),
        ],
        meters=[
            meter("D2s v5", 0.096),
            meter("D2s v5 Spot", 0.02),
            meter("D2s v5 Spot", 0.5, effectiveStartDate="2023-01-01T00:00:00Z"),
            meter("D2s v5 Spot", 0.5, effectiveStartDate="2999-01-01T00:00:00Z"),
            meter("D2s v5 Spot", 0.5, effectiveEndDate="2024-02-01T00:00:00Z"),
            meter("D2s v5 Low Priority", 0.5),
            meter("D2s v5", 0.5, productName="Virtual Machines Dsv5 Series Windows"),
            meter("D2s v5", 0.5, productName="Dsv5 Series Cloud Services"),
            meter("D2s v5", 0.5, type="DevTestConsumption"),
            meter("D2s v5", 500, type="Reservation"),
            meter("Dsv5 Type1", 5, armSkuName="Dsv5_Type1"),
        ],
        faults={"pricing": [], "ec2": [], "azure": []},
        asked={"pricing": [], "ec2": [], "azure": []},
        waits=[],
    )

    def answer(request):
        api = "azure" if not request.body else "pricing" if "X-Amz-Target" in request.headers else "ec2"
        state.asked[api].append(request)
        if state.faults[api]:
            return state.faults[api].pop(0)
        if api == "pricing":
            at = int(json.loads(request.body).get("NextToken", 0))
            more = {"NextToken": str(at + 1)} if state.products[at + 1 :] else {}
            return 200, json.dumps({"PriceList": state.products[at : at + 1], **more}), {}
        if api == "ec2":
            at = int(parse_qs(request.body).get("NextToken", [0])[0])
            body = f"<spotPriceHistorySet>{''.join(state.changes[at : at + 1])}</spotPriceHistorySet>"
            body += f"<nextToken>{at + 1 if state.changes[at + 1 :] else ''}</nextToken>"
            return 200, f"<DescribeSpotPriceHistoryResponse>{body}</DescribeSpotPriceHistoryResponse>", {}
        at = int(parse_qs(urlsplit(request.path).query).get("$skip", [0])[0])
        link = f"{state.url}/?$filter=a eq 'b'&$skip={at + 1}" if state.meters[at + 1 :] else None
        return 200, json.dumps({"Items": state.meters[at : at + 1], "NextPageLink": link}), {}

    state.url = serve(answer)
    monkeypatch.setenv("AWS_ENDPOINT_URL", state.url)
    monkeypatch.setenv("SPOTWRIGHT_AZURE_PRICES_URL", state.url)
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=state.waits.append))
    # One loader, because each new one reads EC2's large model again.
    monkeypatch.setattr("botocore.session.create_loader", lambda *_: LOADER)
    write_stack(name="orange", region="eu-west-1", pools={"a": SIZED})
    path = write_stack(name="blue", pools={"a": SIZED | {"cloud": "azure"}})
    path.write_text(path.read_text() + "  azure-native:location: East US 2\n")
    return state


LOADER = botocore.session.get_session().get_component("data_loader")


def test_both_clouds_through_paging_and_throttling(clouds, run_cli):
    clouds.faults["pricing"] = [(400, '{"__type": "ThrottlingException"}', {})]
    clouds.faults["azure"] = [(429, "", {"Retry-After": 7}), (200, "{", {"Content-Length": 99})]
    result = run_cli("prices", "refresh")
    assert result.status == 0, result.err
    assert {sheet.region: sheet.prices for sheet in find_book(Path()).sheets} == {
        "eu-west-1": {"c5.large": {"on_demand": 0.09}, "m5.large": {"on_demand": 0.1, "spot": 0.03}},
        "eastus2": {"Standard_D2s_v5": {"on_demand": 0.096, "spot": 0.02}},
    }
    assert clouds.waits == [7, 4]
    first = clouds.asked["pricing"][0]
    assert "/eu-central-1/pricing/" in first.headers["Authorization"]
    assert {each["Field"]: each["Value"] for each in json.loads(first.body)["Filters"]} == {
        "operatingSystem": "Linux",
        "tenancy": "Shared",
        "capacitystatus": "Used",
        "preInstalledSw": "NA",
        "marketoption": "OnDemand",
        "regionCode": "eu-west-1",
    }
    assert "StartTime" in parse_qs(clouds.asked["ec2"][0].body)
    assert (
        "armRegionName eq 'eastus2'" in parse_qs(urlsplit(clouds.asked["azure"][0].path).query)["$filter"][0]
    )


def test_one_stack_renews_only_its_region(clouds, run_cli):
    run_cli("prices", "refresh")
    clouds.products = [product("m5.large", 0.11)]
    clouds.meters = []
    assert run_cli("prices", "refresh", "orange").status == 0
    orange, blue = find_book(Path()).sheets
    assert (orange.prices, blue.region) == ({"m5.large": {"on_demand": 0.11, "spot": 0.03}}, "eastus2")


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        ("products", [], "0 on-demand prices"),
        ("changes", [], "0 spot prices"),
        ("products", [product("m5.large", 70)], "times the catalog's"),
        ("products", ["{}"], "documented form"),
        ("pricing", [(400, '{"__type": "AccessDeniedException"}', {})], "pricing:GetProducts"),
        ("ec2", [(200, "Sign in to the proxy", {})], "AWS gave no prices"),
        ("meters", [meter("D2s v5", 0.1), meter("D2s v5 Spot", 0.3)], "3 times on-demand"),
        ("meters", [meter("D2s v5", -1)], "costs $-1"),
        ("meters", [meter("D2s v5", 0.1, currencyCode="EUR")], "EUR"),
        ("azure", [(503, "", {})] * azure.ATTEMPTS, "HTTP 503"),
        ("azure", [(200, "<html>", {})], "documented form"),
    ],
)
def test_any_failure_keeps_the_old_book(clouds, run_cli, book_path, key, value, said):
    run_cli("prices", "refresh")
    before = book_path.read_bytes()
    clouds.products[0] = product("m5.large", 0.12)
    (clouds.faults if key in clouds.faults else vars(clouds))[key] = value
    result = run_cli("prices", "refresh")
    assert (result.status, book_path.read_bytes()) == (1, before)
    assert said in result.err


def test_an_answer_that_lost_most_types_is_refused(clouds, run_cli):
    clouds.meters.extend(meter("D", 0.2, armSkuName=f"Standard_D4{s}_v5") for s in ("s", "as"))
    run_cli("prices", "refresh", "blue")
    del clouds.meters[2:]
    assert "where the book has 3" in run_cli("prices", "refresh", "blue").err


def test_azure_is_followed_to_no_other_server_and_not_for_ever(clouds, serve, run_cli):
    visits = []
    other = serve(lambda request: visits.append(request) or (200, "{}", {}))

    def page(link):
        return 200, json.dumps({"Items": [], "NextPageLink": link}), {}

    for faults, said in (
        ([page(other)], "another host"),
        ([(302, "", {"Location": other})], "HTTP 302"),
        ([page(clouds.url)] * 2, "do not end"),
    ):
        clouds.faults["azure"] = faults
        assert said in run_cli("prices", "refresh", "blue").err
    assert visits == []
    assert azure._origin("https://example.com:443/a") == azure._origin("https://example.com/b")


def test_the_price_list_is_asked_only_where_it_has_an_endpoint():
    session = botocore.session.get_session()
    asked = set(map(aws.pricing_region, session.get_available_regions("ec2")))
    assert asked <= set(session.get_available_regions("pricing"))
    assert len(asked) == 3


def test_a_refresh_covers_the_runners_other_regions(clouds, write_stack, run_cli, tmp_path):
    github = {"app_id": 1, "regions": ["us-west-2"]}
    stack = write_stack(name="ci", runners={"r": {"machines": {"vcpus": 2}}}, github=github)
    assert run_cli("prices", "refresh", stack).status == 0
    assert [sheet.region for sheet in find_book(tmp_path).sheets] == ["us-east-2", "us-west-2"]
