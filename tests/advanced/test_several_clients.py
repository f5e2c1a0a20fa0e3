"""The servers of several clients: crowds, clients that die, and clients that misbehave."""
import json
import re
import signal

import pytest
from crowds import crowd, rogue, shell
from lessons.harness import meet, serve

from verbslab import catalog


def await_qps(lab, count):
    """Until the server has that many connected."""
    script = f"until [ $(rdma resource show qp | grep -c 'RC.*RTS') = {count} ]; do sleep 0.2; done"
    assert lab.server.run(["sh", "-c", script], timeout=90).status == 0


def footprint(lab):
    """The server's open descriptors and its mapped memory, once it has no client."""
    await_qps(lab, 0)
    script = ("sleep 1; cd $(dirname $(grep -lx many_clients /proc/[0-9]*/comm))"
              " && ls fd | wc -l && grep -E 'VmSize|VmPin' status")
    return lab.server.run(["sh", "-c", script]).stdout


def test_cm_echo_rejects_one_client_and_serves_the_next(lab):
    server = serve(lab, ["cm_echo", "-s", "1k", "--clients", "2"])
    refused = lab.client.run(["cm_echo", "-s", "1025", lab.server.address])
    assert refused.status == 1 and "rejected us: it takes at most 1024 bytes" in refused.stderr
    assert lab.client.run(["cm_echo", "-s", "1", "-n", "5", lab.server.address]).status == 0
    assert server.wait().status == 1 and "1 of 2 clients did not finish" in server.wait().stderr


@pytest.mark.slow
def test_cm_echo_outlives_a_killed_client(lab):
    server = serve(lab, ["cm_echo", "--clients", "2"])
    doomed = lab.client.start(["cm_echo", "-n", "100000000", lab.server.address])
    await_qps(lab, 1)
    doomed.signal(signal.SIGKILL)
    assert lab.client.run(["cm_echo", "-n", "5", lab.server.address]).status == 0
    assert "1 of 2 clients did not finish" in server.wait().stderr


@pytest.mark.long
@pytest.mark.lab(device="siw")
def test_cm_echo_and_its_twin_on_iwarp(lab):
    assert crowd(lab, ["cm_echo", "-n", 50], 3)[0][0]["iters"] == 150
    _, refused = meet(lab, ["cm_echo", "-s", "1k"], ["cm_echo", "-s", "2k"])
    assert refused.status == 1 and "it takes at most 1024 bytes" in refused.stderr, refused
    twin = catalog.find("cm_echo_broken")
    result = twin.conditions.run(lab, twin.name)
    assert twin.failed_as_expected(result, "siw"), result


@pytest.mark.long
@pytest.mark.parametrize("kernel", [pytest.param(series, marks=pytest.mark.lab(kernel=series))
                                    for series in ("6.1", "6.12")])
def test_64_at_once_and_half_of_them_killed(lab, kernel):
    """The clients are held until all 64 are connected."""
    server = serve(lab, ["many_clients", "--clients", "64", "--json"])
    held = rogue(lab, "many_clients", "    uint32_t received = 0;\n",
                 '    uint32_t received = 0;\n    while (access("/tmp/go", F_OK) != 0)\n'
                 "        sleep(1);\n")
    lab.client.check(["rm", "-f", "/tmp/go"])
    survivors, doomed = (
        shell(lab.client, f"for i in {{1..32}}; do {held} -e -n {count} --timeout 100 "
                          f"{lab.server.address} & done; wait") for count in (150, 10 ** 9))
    await_qps(lab, 64)
    lab.client.check(["sh", "-c", "touch /tmp/go; sleep 2"])
    doomed.signal(signal.SIGKILL)
    result = survivors.wait(120)
    assert result.stdout.count("ok, 150 round trips, every byte verified") == 32, result
    assert doomed.wait().stderr == ""
    assert server.wait().status == 1 and "32 of 64 clients did not" in server.wait().stderr


@pytest.mark.long
def test_after_500_clients_the_server_is_as_it_was(lab):
    """With 16 buffers, a leak of one in thirty clients would starve the last."""
    def come_and_go(count):
        """One process for them all, because starting a process is slow in the lab."""
        again = rogue(lab, "many_clients", "client(&own)",
                      f"({{ for (int i = 0; ok && i < {count}; i++) "
                      "run.done = 0, ok = client(&own) && vl_close(&own, &error); ok; })")
        result = lab.client.run([again, "-e", "-n", "2", lab.server.address], timeout=300)
        assert result.status == 0, result

    server = serve(lab, ["many_clients", "-r", "16", "--clients", "502"])
    come_and_go(1)  # libibverbs and malloc set themselves up for the first
    before = footprint(lab)
    come_and_go(500)
    assert "VmSize" in before and footprint(lab) == before
    come_and_go(1)
    assert server.wait().status == 0


@pytest.mark.slow
def test_the_limit_event_brings_in_the_reserve(lab):
    alone, together = (crowd(lab, ["many_clients", "-r", buffers, "-n", 30, "--ack-timeout", 17],
                             clients)[0][0] for buffers, clients in ((64, 1), (4, 4)))
    assert alone["buffers"] == 16 and together["buffers"] > 1


@pytest.mark.slow
def test_eight_clients_end_on_the_exact_total(lab):
    (server, *clients), _ = crowd(lab, ["atomics", "-n", 105, "--consumer-delay", 5000], 8)
    assert server["iters"] == 840 and server["verified"]
    assert sum(client["lock_refusals"] for client in clients) > 0


@pytest.mark.long
def test_a_dead_lock_holder_is_reported(lab):
    server = serve(lab, ["atomics", "--clients", "2"])
    dies = rogue(lab, "atomics", "pause_for(run.options.consumer_delay);", "raise(SIGKILL);")
    assert lab.client.run([dies, "-n", "1", lab.server.address]).status == 128 + signal.SIGKILL
    waiter = lab.client.run(["atomics", "-n", "1", "--timeout", "2", lab.server.address])
    assert waiter.status == 1 and "holder has not let go" in waiter.stderr
    assert "2 of 2 clients did not finish" in server.wait().stderr


def test_kv_store_meets_torn_reads_and_returns_none(lab):
    (_, *clients), _ = crowd(lab, ["kv_store", "-n", 20, "-s", 1001, "--consumer-delay", 10000], 3)
    assert all(client["verified"] and client["gets"] >= 40 for client in clients)
    assert sum(client["torn_reads"] for client in clients) > 0


@pytest.mark.long
@pytest.mark.parametrize("lesson, old, new, complaint", [
    ("kv_store", "ends->put->key = htobe64(key);", "ends->put->key = htobe64(KEYS);", "the key 16"),
    ("kv_store", "ends, ends->put, entry_bytes)", "ends, ends->put, 9)", "a message has 9 bytes"),
    ("cm_echo", "post_send(run.size)", "post_send(9)", "a message has 9 bytes"),
    ("many_clients", "post_send(link->qp, 1, run.size)", "post_send(link->qp, 1, run.size + 1)",
     "a client has gone without a goodbye"),
], ids=["key", "short PUT", "short echo", "long request"])
def test_a_client_that_misbehaves_harms_no_other(lab, lesson, old, new, complaint):
    server = serve(lab, [lesson, "--clients", "2"])
    assert lab.client.run([rogue(lab, lesson, old, new), lab.server.address]).status == 1
    good = lab.client.run([lesson, "-n", "5", "--json", lab.server.address])
    assert good.status == 0 and json.loads(good.stdout)["verified"], good
    assert re.search(f"(?s){complaint}.*1 of 2 clients", server.wait().stderr), server.wait()
