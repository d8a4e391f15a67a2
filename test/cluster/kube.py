"""Calls to the cluster that with-kubernetes has started, about the release named postern."""

import json
import subprocess
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Only a failure waits this long. The cluster, its guests and the tests may share two cores.
PATIENCE = 300


def run(*command: str, stdin: str = "") -> str:
    done = subprocess.run(command, check=False, input=stdin, capture_output=True, text=True, timeout=2 * PATIENCE)
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(command)} exited with {done.returncode}: {done.stderr}{done.stdout}")
    return done.stdout


def kubectl(*arguments: str, stdin: str = "") -> str:
    return run("kubectl", *arguments, stdin=stdin)


def field(resource: str, path: str) -> str:
    return kubectl("get", resource, f"--output=jsonpath={{{path}}}")


def eventually(what: str, attempt: Callable[[], T | None], patience: int = PATIENCE) -> T:
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        result = attempt()
        if result:
            return result
        time.sleep(0.5)
    raise TimeoutError(f"after {patience} s, this is still not so: {what}")


def pods(part: str) -> list[str]:
    selector = f"--selector=app.kubernetes.io/component={part}"
    return kubectl("get", "pods", selector, "--output=jsonpath={.items[*].metadata.name}").split()


def await_fleet() -> None:
    """Waits until each workload has all its pods, ready and of its newest version, and no other pod is left."""

    def is_whole() -> bool:
        items = json.loads(kubectl("get", "statefulsets,deployments,pods", "--output=json"))["items"]
        workloads = [item for item in items if item["kind"] != "Pod"]
        found = [item for item in items if item["kind"] == "Pod"]
        for pod in found:
            for container in pod["status"].get("containerStatuses", []):
                assert container["restartCount"] == 0, f"{pod['metadata']['name']} has crashed: {container}"
        return (
            all(
                w["status"].get("observedGeneration") == w["metadata"]["generation"]
                and w["status"].get("updatedReplicas") == w["status"].get("readyReplicas") == w["spec"]["replicas"]
                for w in workloads
            )
            and len(found) == sum(w["spec"]["replicas"] for w in workloads)
            and all(
                "deletionTimestamp" not in pod["metadata"]
                and any(c["type"] == "Ready" and c["status"] == "True" for c in pod["status"].get("conditions", []))
                for pod in found
            )
        )

    eventually("every pod is ready", is_whole)


def evict(pod: str) -> None:
    """Does what `kubectl drain` does to one pod."""
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    kubectl("create", f"--raw=/api/v1/namespaces/default/pods/{pod}/eviction", "-f", "-", stdin=json.dumps(eviction))


def crash(pod: str) -> None:
    """Kills a pod with no warning. No other takes its place until mend."""
    container = field(f"pod/{pod}", ".status.containerStatuses[0].containerID").removeprefix("containerd://")
    signal = ("ctr", "--namespace=k8s.io", "tasks", "kill", "--signal")
    kubectl("cordon", "node")
    # Stopped, it cannot act on the kubelet's SIGTERM. Deleted, it is not started again.
    run(*signal, "SIGSTOP", container)
    kubectl("delete", "pod", pod, "--force", "--wait=false")
    # The kubelet may have been quicker.
    subprocess.run([*signal, "SIGKILL", container], check=False, capture_output=True)


def mend() -> None:
    kubectl("uncordon", "node")
    await_fleet()
