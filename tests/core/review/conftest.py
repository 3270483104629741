import pytest
import yaml

from spotwright.review.compare import review_stack

REGIONS = {"aws:region": "us-east-2", "azure-native:location": "eastus2"}


@pytest.fixture
def review(tmp_path):
    def write(side, keys):
        (tmp_path / side).mkdir(exist_ok=True)
        if "repos_file" in keys:
            (tmp_path / side / keys["repos_file"]).write_text("{}")
        config = {key if ":" in key else f"spotwright:{key}": value for key, value in keys.items()}
        beside = config.pop("spotwright:beside", {})
        path = tmp_path / side / "Pulumi.ci.yaml"
        path.write_text(yaml.safe_dump({"config": REGIONS | config} | beside))
        return path

    return lambda before, after: review_stack(
        "Pulumi.ci.yaml", write("old", before), None if after is None else write("new", after)
    )
