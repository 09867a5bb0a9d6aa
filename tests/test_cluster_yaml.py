"""cluster.yaml, checked offline: by Ray's own validation, and against botocore's description of EC2."""

import json
import shlex
import subprocess
from importlib import resources
from pathlib import Path

import jsonschema
import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

TEXT = (Path(__file__).parents[1] / "cluster.yaml").read_text()


@pytest.fixture
def config():
    """With Ray's defaults filled in, since those are what is unsafe."""
    return prepare_config(yaml.safe_load(TEXT))


def start_options(commands):
    from ray.scripts.scripts import start

    arguments = shlex.split(commands[-1].partition("ray start")[2])
    return start.make_context("start", arguments).params


def test_ray_accepts_the_file(config):
    schema = json.loads((resources.files("ray.autoscaler") / "ray-schema.json").read_text())
    jsonschema.validate(yaml.safe_load(TEXT), schema)
    validate_config(config)
    assert config["provider"].keys() <= schema["properties"]["provider"]["properties"].keys()


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("auth_mode:", "authmode:"),
        ("head_node_type: head", "head_node_type: x"),
        ("min_workers: 0", "min_workers: 9"),
    ],
)
def test_rays_validation_would_notice_a_mistake(right, wrong):
    with pytest.raises((ValueError, jsonschema.ValidationError)):
        validate_config(prepare_config(yaml.safe_load(TEXT.replace(right, wrong))))


def test_each_node_is_a_well_formed_request_to_ec2(config):
    from botocore.session import get_session
    from botocore.validate import validate_parameters

    request = get_session().get_service_model("ec2").operation_model("RunInstances").input_shape
    for node in config["available_node_types"].values():
        validate_parameters(node["node_config"] | {"MinCount": 1, "MaxCount": 1}, request)
        assert node["node_config"]["InstanceType"] in request.members["InstanceType"].enum


def test_nothing_is_open_to_the_world(config):
    assert config["auth_mode"] == "token"
    assert "0.0.0.0" not in json.dumps(config)
    assert "::/0" not in json.dumps(config)
    assert start_options(config["head_start_ray_commands"])["dashboard_host"] == "127.0.0.1"
    for node in config["available_node_types"].values():
        # For a node without a group, Ray makes one that admits SSH from anywhere.
        assert node["node_config"]["SecurityGroupIds"]
        assert node["node_config"]["MetadataOptions"] == {"HttpTokens": "required"}


def test_trials_run_on_spot_gpus_that_scale_from_zero(config):
    head, worker = (config["available_node_types"][name] for name in ("head", "gpu"))
    assert head["resources"] == {"CPU": 0}
    assert start_options(config["head_start_ray_commands"])["num_cpus"] == 0
    assert "InstanceMarketOptions" not in head["node_config"]
    assert worker["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert (worker["resources"]["GPU"], worker["min_workers"]) == (1, 0)
    assert worker["max_workers"] == config["max_workers"]


@pytest.mark.parametrize("role", ["head", "worker"])
def test_every_node_installs_the_mounted_wheel_with_pinned_versions_and_reports_no_usage(config, role):
    commands = config[f"{role}_setup_commands"]
    installs = [shlex.split(command) for command in commands if "pip install" in command]
    assert installs
    for words in installs:
        assert "~/capsweep/dist/capsweep-*.whl" in words
        assert "--no-deps" in words or words[words.index("-c") + 1] in config["file_mounts"]
    assert "~/capsweep/dist" in config["file_mounts"]
    assert start_options(config[f"{role}_start_ray_commands"])["disable_usage_stats"]
    subprocess.run(["bash", "-n"], input="\n".join(commands), text=True, check=True)
