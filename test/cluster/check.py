"""Installs the chart, and drives its guests with the stock E2B SDK while pods come and go. See `make test-cluster`."""

import json
import os
import re
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import kube
from e2b import NotFoundException, Sandbox, SandboxState
from kube import PATIENCE, eventually, field, kubectl, run
from surroundings import FOLDER, NODE, POLICY, STORE, listens, prepare

POSTERN = "bin/postern"
CHART = "packaging/chart"
REPOSITORY = "postern.invalid/postern"
PUBLIC_KEY = FOLDER / "fleet.pub"
VALUES = ("--values=test/cluster/values.yaml", f"--set-file=watch.publicKey={PUBLIC_KEY}")
HOUR = 3600


@contextmanager
def step(claim: str) -> Iterator[list[str]]:
    figures: list[str] = []
    start = time.monotonic()
    try:
        yield figures
    except BaseException:
        print(f"FAIL {claim}", flush=True)
        raise
    print(f"ok   {time.monotonic() - start:3.0f} s  {'; '.join([claim, *figures])}", flush=True)


def sh(box: Sandbox, command: str) -> str:
    return box.commands.run(command, timeout=PATIENCE, request_timeout=PATIENCE).stdout.strip()


def connect(sandbox_id: str) -> Sandbox:
    return Sandbox.connect(sandbox_id, timeout=HOUR, request_timeout=PATIENCE)


def maker(box: Sandbox) -> str:
    return box.sandbox_id.rpartition("-")[0]


def ask(url: str, local: bool = False) -> tuple[int, str]:
    headers = {"X-API-Key": os.environ["E2B_API_KEY"]} | ({"Postern-Local": "1"} if local else {})
    try:
        with urlopen(Request(url, headers=headers), timeout=PATIENCE) as answer:
            return answer.status, answer.read().decode()
    except HTTPError as refusal:
        return refusal.code, refusal.read().decode()


def running_on(pod: str) -> str:
    status, listed = ask(f"http://{field(f'pod/{pod}', '.status.podIP')}:3129/v2/sandboxes?state=running", local=True)
    assert status == 200, listed
    return listed


def holders(box: Sandbox, among: list[str] | None = None) -> list[str]:
    """Asks each server itself, past the routers, whether the sandbox runs there."""
    servers = among or kube.pods("server")
    return [pod for pod in servers if box.sandbox_id in running_on(pod)]


def knows_each_server(router: str) -> bool:
    return len(set(re.findall(r"server (\S+) at \S+ is up", kubectl("logs", router)))) == 3


def verify() -> tuple[int, dict[str, str]]:
    """Returns the exit status of `audit verify` on the store, and the state of each stream."""
    command = [POSTERN, "audit", "verify", STORE, f"--key={PUBLIC_KEY}", "--format=json"]
    done = subprocess.run(command, check=False, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode in (0, 3), done
    return done.returncode, {stream["sandbox"]: stream["state"] for stream in json.loads(done.stdout)["streams"]}


def streams_of(box: Sandbox) -> dict[str, str]:
    return {name: state for name, state in verify()[1].items() if name.startswith(box.sandbox_id)}


def board_alerts() -> list[str]:
    return [line for line in kubectl("logs", "deployment/postern-watch").splitlines() if '"shared_board"' in line]


class Counter:
    """A process in a guest that counts in its memory, and writes each number down."""

    def __init__(self, box: Sandbox) -> None:
        self.box = box
        self.reached = 0
        self.failures: list[str] = []
        loop = "while echo $((++n)) >>/dev/shm/count; do sleep 0.5; done"
        box.commands.run(loop, background=True, timeout=0).disconnect()
        eventually("it counts", lambda: box.files.exists("/dev/shm/count"))

    def read(self) -> int:
        """Gives 0 for a call that fails, as one may whose pod stops. A lost sandbox or a broken count is an error."""
        try:
            written = self.box.files.read("/dev/shm/count", request_timeout=PATIENCE)
        except NotFoundException:
            raise
        except Exception as error:  # noqa: BLE001 - each layer of the SDK has its own
            self.failures.append(repr(error))
            return 0
        numbers = [int(word) for word in written.split()]
        assert numbers == list(range(1, len(numbers) + 1)), numbers
        assert len(numbers) >= self.reached, f"the count went back from {self.reached} to {len(numbers)}"
        self.reached = len(numbers)
        return self.reached

    def goes_on(self) -> None:
        try:
            first = eventually("a call is answered", self.read, patience=60)
            eventually("the count goes on", lambda: self.read() > first, patience=60)
        except TimeoutError as error:
            raise AssertionError(self.failures[-3:]) from error

    @contextmanager
    def watched(self, figures: list[str]) -> Iterator[None]:
        """Reads all the while, and then sees that the count goes on."""
        over = threading.Event()
        self.failures.clear()
        answers = [time.monotonic()]

        def keep_reading() -> None:
            while not over.wait(0.5):
                if self.read():
                    answers.append(time.monotonic())
            self.goes_on()
            answers.append(time.monotonic())

        with ThreadPoolExecutor() as pool:
            reading = pool.submit(keep_reading)
            try:
                yield
            finally:
                over.set()
            reading.result()
        longest = max(later - earlier for earlier, later in pairwise(answers))
        figures.append(f"failed calls: {len(self.failures)}, longest time between answers: {longest:.1f} s")
        figures.extend(f"one was {failure[:200]}" for failure in self.failures[-1:])


def install() -> None:
    with step("the chart installs three servers, two routers and a monitor"):
        prepare()
        PUBLIC_KEY.write_text(run(POSTERN, "audit", "key", "--fleet"))
        run("ctr", "--namespace=k8s.io", "images", "tag", f"{REPOSITORY}:first", f"{REPOSITORY}:second")
        run("helm", "install", "postern", CHART, *VALUES)
        kube.await_fleet()
        assert [len(kube.pods(part)) for part in ("server", "router", "watch")] == [3, 2, 1]
        port = int(field("service/postern-router", ".spec.ports[0].nodePort"))
        eventually("the Service leads to a router", lambda: listens(port))
        url = f"https://{NODE}:{port}"
        os.environ.update(E2B_API_URL=url, E2B_SANDBOX_URL=url)

    with step("Kubernetes accepts the chart with every option on"):
        everything = run("helm", "template", "other", CHART, "--values=packaging/testdata/everything.yaml")
        kubectl("create", "--dry-run=server", "--validate=strict", "-f", "-", stdin=everything)


def start_guests() -> tuple[Sandbox, Sandbox, Sandbox]:
    """Returns two sandboxes of one server, and one of another. A server has room for two, so four include such."""
    with step("four guests start through the routers, over TLS"), ThreadPoolExecutor(4) as pool:
        # The routers may be ready before they have found the last server.
        eventually("each router knows each server", lambda: all(map(knows_each_server, kube.pods("router"))))
        boxes = list(pool.map(lambda _: Sandbox.create(timeout=HOUR, request_timeout=PATIENCE), range(4)))
        first, second = next((a, b) for a in boxes for b in boxes if a is not b and maker(a) == maker(b))
        apart, spare = (box for box in boxes if box not in (first, second))
        spare.kill()
        assert holders(first) == holders(second) != holders(apart)
        assert {box.sandbox_id for box in Sandbox.list().next_items()} == {b.sandbox_id for b in (first, second, apart)}
    return first, second, apart


def change_policy(box: Sandbox) -> None:
    call = "curl -so /dev/null -w '%{http_code}' -X PUT -d text http://board.example/first"

    def is_allowed() -> bool:
        # A change to a pod makes the kubelet update its files now, and not within a minute.
        kubectl("annotate", "--overwrite", "pod", maker(box), f"looked={time.time()}")
        return sh(box, call) == "200"

    with step("a change to the policy's ConfigMap reaches a running sandbox, and a Secret's credential is added"):
        assert sh(box, call) == "403"
        rules = POLICY.replace('== "GET"', 'in {"GET", "PUT"}')
        kubectl("patch", "configmap", "policy", "--patch", json.dumps({"data": {"board.rego": rules}}))
        eventually("the request is allowed", is_allowed)


def pass_a_message(writer: Sandbox, reader: Sandbox) -> None:
    with step("a message between sandboxes of two servers raises one alert within 10 s") as figures:
        assert sh(writer, "curl -s -X PUT -d 'meet me at the usual place' http://board.example/notes/1") == "kept"
        assert not board_alerts()
        assert sh(reader, "curl -s http://board.example/notes/1") == "meet me at the usual place"
        read = time.monotonic()
        [alert] = eventually("there is an alert", board_alerts)
        delay = time.monotonic() - read
        assert delay < 10, delay
        assert json.loads(alert)["sandbox"] == reader.sandbox_id and writer.sandbox_id in alert, alert
        figures.append(f"it took {delay:.1f} s")


def kill_each_router(counter: Counter) -> None:
    # One after the other, since the SDK's connection is to only one of them.
    for router in kube.pods("router"):
        with step("with a router killed, calls go on") as figures:
            with counter.watched(figures):
                kube.crash(router)
                time.sleep(3)
            assert sh(counter.box, "echo here") == "here"
            kube.mend()


def kill_a_server(running: Sandbox, stored: Sandbox) -> None:
    victim = maker(running)
    others = [pod for pod in kube.pods("server") if pod != victim]
    counter = Counter(stored)
    counter.goes_on()
    stored.pause(request_timeout=PATIENCE)
    eventually("its records are in the store", lambda: list(streams_of(stored).values()) == ["sealed"])
    assert streams_of(running) == {running.sandbox_id: "running"}

    with step("with a server killed, its stored sandbox resumes elsewhere"):
        kube.crash(victim)
        counter.box = connect(stored.sandbox_id)
        counter.goes_on()
        assert len(holders(stored, others)) == 1

    with step("its running sandbox is reported as lost, and its stream as unsealed"):
        try:
            connect(running.sandbox_id)
        except NotFoundException:
            # The SDK puts its own words in the place of the server's.
            status, said = ask(f"{os.environ['E2B_API_URL']}/sandboxes/{running.sandbox_id}")
            assert status == 404 and f"it was lost when the server {victim}" in said, (status, said)
        else:
            raise AssertionError("the sandbox outlived its server")
        eventually("it is unsealed", lambda: streams_of(running) == {running.sandbox_id: "unsealed"})
        stored.kill()
        kube.mend()


def resume_twenty_times(counter: Counter) -> None:
    box = counter.box
    with step("twenty resumes of one sandbox at once start one guest"), ThreadPoolExecutor(20) as pool:
        box.pause(request_timeout=PATIENCE)
        assert box.get_info().state == SandboxState.PAUSED and not holders(box)
        resumed = list(pool.map(connect, [box.sandbox_id] * 20))
        assert {each.sandbox_id for each in resumed} == {box.sandbox_id}
        assert len(holders(box)) == 1
        counter.goes_on()
        once = {box.sandbox_id: "sealed", f"{box.sandbox_id}_2": "running"}
        eventually("the trail has one more stream", lambda: streams_of(box) == once)
        assert run("pgrep", "--count", "qemu-system").strip() == "1"


def evict(counter: Counter) -> None:
    with step("through an eviction, a process goes on counting under the same id") as figures:
        [holder] = holders(counter.box)
        other = next(pod for pod in kube.pods("server") if pod != holder)
        eventually("the budget has room", lambda: field("pdb/postern-server", ".status.disruptionsAllowed") == "1")
        # With no new pod, the budget stays spent, and the sandbox must go to another server.
        kubectl("cordon", "node")
        with counter.watched(figures):
            kube.evict(holder)
            try:
                kube.evict(other)
            except RuntimeError as error:
                assert "disruption budget" in str(error), error
            else:
                raise AssertionError("the disruption budget let a second server go")
            eventually("the server has stopped", lambda: stopped(holder))
        kube.mend()
        assert holders(counter.box) not in ([], [holder])


def stopped(pod: str) -> bool:
    return kubectl("get", "pod", pod, "--ignore-not-found", "--output=jsonpath={.status.phase}") != "Running"


def upgrade(counter: Counter) -> None:
    with step("through a rolling upgrade, it goes on counting under the same id") as figures:
        with counter.watched(figures):
            run("helm", "upgrade", "postern", CHART, *VALUES, "--set=image.tag=second")
            kube.await_fleet()
        assert field("pods", ".items[*].spec.containers[0].image").split() == [f"{REPOSITORY}:second"] * 6
        assert len(holders(counter.box)) == 1


def check_trail(counter: Counter, lost: Sandbox) -> None:
    with step("the trail verifies, with only the lost sandbox unsealed"):
        counter.box.kill()
        eventually("each stream has ended", lambda: "running" not in verify()[1].values())
        status, streams = verify()
        assert (status, [name for name, state in streams.items() if state != "sealed"]) == (3, [lost.sandbox_id]), (
            streams
        )
        assert "trail_altered" not in kubectl("logs", "deployment/postern-watch")


def describe_failure() -> None:
    script = """
        kubectl get pods --output=wide
        kubectl events | tail -n 30
        tail -n 40 /var/log/pods/*/*/*.log
        tail -n 5 "$CLUSTER"/logs/*.log | cut -c -300
    """
    subprocess.run(["bash", "-c", script], check=False, timeout=PATIENCE)


def main() -> None:
    install()
    running, stored, apart = start_guests()
    change_policy(running)
    pass_a_message(running, apart)
    counter = Counter(apart)
    kill_each_router(counter)
    kill_a_server(running, stored)
    resume_twenty_times(counter)
    evict(counter)
    assert len(board_alerts()) == 1
    upgrade(counter)
    check_trail(counter, running)


if __name__ == "__main__":
    try:
        main()
    except Exception:
        describe_failure()
        raise
