"""Validates the Kubernetes manifests against upstream schemas. Other tests run the remaining targets."""

from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import pytest
import yaml

from retinatex.execution.connection import SCHEDULER_TIMEOUT_VARIABLE
from retinatex.execution.worker_monitor import WORKER_TIMEOUT_VARIABLE

MANIFEST_DIRECTORY = Path(__file__).parents[2] / "deploy" / "kubernetes"
OPERATOR_SCHEMA = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds/daskcluster.yaml"


def load_manifest(name):
    return yaml.safe_load((MANIFEST_DIRECTORY / name).read_text())


def forbid_unknown_fields(schema):
    """Return a strict copy of `schema`, because Kubernetes would silently drop a misspelt field."""
    if not isinstance(schema, dict):
        return schema
    if "properties" in schema:
        fields = {name: forbid_unknown_fields(field) for name, field in schema["properties"].items()}
        return {"additionalProperties": False, **schema, "properties": fields}
    return {keyword: forbid_unknown_fields(value) for keyword, value in schema.items()}


@pytest.mark.parametrize("name", ["job.yaml", "network-policy.yaml"])
def test_plain_resources_pass_the_kubernetes_schemas(name):
    validator = pytest.importorskip("kubernetes_validate", reason="needs: pip install kubernetes-validate")
    validator.validate(load_manifest(name), "1.33", strict=True)


def test_the_cluster_passes_the_operators_schema():
    jsonschema = pytest.importorskip("jsonschema", reason="needs: pip install jsonschema")
    try:
        definition = Path(distribution("dask-kubernetes").locate_file(OPERATOR_SCHEMA))
    except PackageNotFoundError:
        pytest.skip("needs: pip install --no-deps dask-kubernetes")
    [version] = yaml.load(definition.read_bytes(), yaml.CSafeLoader)["spec"]["versions"]
    cluster = load_manifest("cluster.yaml")
    assert cluster["apiVersion"] == f"kubernetes.dask.org/{version['name']}"
    schema = forbid_unknown_fields(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    jsonschema.Draft4Validator(schema).validate(cluster["spec"])


def test_the_job_waits_for_its_scheduler_and_its_workers():
    [container] = load_manifest("job.yaml")["spec"]["template"]["spec"]["containers"]
    timeouts = {variable["name"]: float(variable["value"]) for variable in container["env"]}
    assert timeouts[SCHEDULER_TIMEOUT_VARIABLE] >= 600
    assert timeouts[WORKER_TIMEOUT_VARIABLE] >= 600


def test_the_batch_script_leaves_the_memory_option_to_the_user():
    script = (MANIFEST_DIRECTORY.parent / "slurm" / "one-node.sbatch").read_text()
    assert "#SBATCH --mem" not in script  # Slurm refuses --mem together with --mem-per-cpu.


def test_the_network_policy_selects_the_cluster_and_allows_the_job():
    cluster = load_manifest("cluster.yaml")
    policy = load_manifest("network-policy.yaml")["spec"]
    assert cluster["spec"]["scheduler"]["service"]["type"] == "ClusterIP"
    assert policy["podSelector"]["matchLabels"] == {"dask.org/cluster-name": cluster["metadata"]["name"]}
    job_labels = load_manifest("job.yaml")["spec"]["template"]["metadata"]["labels"]
    job_selector = {"podSelector": {"matchLabels": job_labels}}
    assert {"from": [job_selector], "ports": [{"port": 8786}]} in policy["ingress"]
    assert all(rule["from"] for rule in policy["ingress"])
