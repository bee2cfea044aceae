"""The real wandb client: offline, against a fake server on loopback, and against a closed port."""

import gzip
import json
import os
import re
import signal
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from waiting import start_interruptible, wait_until

import kgenb

QUICK = dict(model="DistMult", embedding_dim=8, num_neg=5, max_epochs=6, progress=False)


class FakeWandbHandler(BaseHTTPRequestHandler):
    """The W&B endpoints that runs and sweeps use. It records every request."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        self.server.received.append((self.path, body))
        response = (
            {"data": self.handle_graphql(json.loads(body))} if self.path == "/graphql" else {}
        )
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())

    do_PUT = do_POST

    def handle_graphql(self, request):
        query, variables = request["query"], request.get("variables") or {}
        project = {"id": "p", "name": "kgenb", "entity": {"id": "e", "name": "lab"}}
        if "upsertSweep" in query:
            return {"upsertSweep": {"sweep": {"name": "s1", "project": project}}}
        if "createAgent" in query:
            return {"createAgent": {"agent": {"id": "a1"}}}
        if "agentHeartbeat" in query:
            commands = [self.server.commands.pop(0)] if self.server.commands else []
            return {"agentHeartbeat": {"commands": json.dumps(commands)}}
        if "createRunFiles" in query:
            upload_url = f"http://127.0.0.1:{self.server.server_port}/upload"
            files = [
                {"name": name, "uploadUrl": f"{upload_url}/{name}"} for name in variables["files"]
            ]
            return {"createRunFiles": {"runID": "b", "uploadHeaders": [], "files": files}}
        if "upsertBucket" in query:
            bucket = {"id": "b", "name": variables.get("name") or "", "project": project}
            return {"upsertBucket": {"bucket": bucket, "inserted": True}}
        return {"viewer": {"id": "v", "entity": "lab", "username": "lab"}}

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    server = ThreadingHTTPServer(("127.0.0.1", 0), FakeWandbHandler)
    server.received, server.commands = [], []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def run_kgenb(kgenb_command, server, tmp_path):
    def run(
        name, *arguments, port=server.server_port, status=0, while_running=lambda process: None
    ):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("WANDB")}
        environment |= {
            f"WANDB_{kind}_DIR": str(tmp_path / "home") for kind in ("CONFIG", "CACHE", "DATA")
        }
        environment |= {"WANDB_BASE_URL": f"http://127.0.0.1:{port}", "WANDB_API_KEY": "0" * 40}
        settings = [f"--{key}={value}" for key, value in QUICK.items() if key != "progress"]
        command = [*kgenb_command, name, "--data_dir=nations", "--json", *settings, *arguments]
        pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        with start_interruptible(command, cwd=tmp_path, env=environment, **pipes) as process:
            try:
                while_running(process)
                stdout, stderr = process.communicate(timeout=200)
            finally:
                process.kill()
        assert process.returncode == status, stderr
        return json.loads(stdout or "null"), stderr

    return run


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return kgenb.train("nations", out=tmp_path_factory.mktemp("plain"), **QUICK)


def get_sent_variables(server, operation):
    requests = [json.loads(body) for path, body in server.received if path == "/graphql"]
    return [request["variables"] for request in requests if operation in request["query"]]


def get_streamed_rows(server, file):
    streams = [json.loads(body) for path, body in server.received if path.endswith("file_stream")]
    chunks = [stream["files"][file] for stream in streams if file in (stream.get("files") or {})]
    return [json.loads(line) for chunk in chunks for line in chunk["content"]]


def test_one_run_is_logged_across_a_resume_and_nothing_private_is_sent(
    run_kgenb, server, expected, tmp_path
):
    run_kgenb("train", "--out=a", "--log_to_wandb", "--max_hours=1e-9", status=3)
    result, _ = run_kgenb("train", "--out=a", "--log_to_wandb")
    assert result["fingerprint"] == expected.fingerprint

    upserts = get_sent_variables(server, "upsertBucket")
    assert len({upsert["name"] for upsert in upserts if upsert.get("name")}) == 1
    assert json.loads(upserts[0]["config"])["num_neg"] == {"value": 5}
    assert [row["loss"] for row in get_streamed_rows(server, "wandb-history.jsonl")] == list(
        expected.history.loss
    )
    assert (
        get_streamed_rows(server, "wandb-summary.json")[-1]["test_mrr"] == expected.metrics["mrr"]
    )

    payload = b"".join(body for _, body in server.received).decode()
    assert str(tmp_path) not in payload and "--log_to_wandb" not in payload
    assert {upsert.get("host") for upsert in upserts} <= {"kgenb", None}
    assert not any(upsert.get("commit") or upsert.get("repo") for upsert in upserts)

    server.received.clear()
    run_kgenb("train", "--out=a", "--log_to_wandb")
    run_kgenb("train", "--out=b")
    assert not server.received and not (tmp_path / "b/wandb").exists()


@pytest.mark.slow
def test_an_offline_study_groups_its_runs_and_logs_its_table(run_kgenb, server, expected, tmp_path):
    small = "--out=s", "--groups=all", "--n_runs=2", "--workers=1"
    run_kgenb("study", *small, "--log_to_wandb", "--wandb_offline")
    assert kgenb.load_run(tmp_path / "s/runs/reference").fingerprint == expected.fingerprint
    logs = [path.read_bytes() for path in tmp_path.glob("s/**/offline-run-*/*.wandb")]
    assert len(logs) == 3 and len({re.search(rb"s-[0-9a-f]{4}", log)[0] for log in logs}) == 1
    (table,) = tmp_path.glob("s/wandb/offline-run-*/files/media/table/*")
    assert "overlap" in json.loads(table.read_bytes())["columns"]
    assert list(tmp_path.glob("s/wandb/offline-run-*/files/media/images/*.png"))
    assert not server.received


@pytest.mark.slow
def test_an_unreachable_server_falls_back_to_offline_logging(run_kgenb, expected, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result, err = run_kgenb("train", "--out=a", "--log_to_wandb", port=closed.getsockname()[1])
    assert result["fingerprint"] == expected.fingerprint and "W&B is out of reach" in err
    assert list(tmp_path.glob("a/wandb/offline-run-*/*.wandb"))


@pytest.mark.slow
def test_a_sweep_is_created_and_joined(run_kgenb, server, expected, tmp_path):
    created, _ = run_kgenb("sweep", "--grid", "lr=0.1,1e30", "--create_wandb_sweep")
    assert (
        created["sweep_id"].endswith("s1")
        and "valid_mrr" in get_sent_variables(server, "upsertSweep")[0]["config"]
    )

    for number, lr in enumerate([1e30, 0.1]):
        server.commands.append(
            {"type": "run", "run_id": f"r{number}", "args": {"lr": {"value": lr}}}
        )
    joined, _ = run_kgenb("sweep", f"--sweep_id={created['sweep_id']}", "--n_trials=2", "--out=w")
    assert (joined["counts"]["done"], joined["counts"]["failed"]) == (1, 1)
    assert kgenb.load_sweep(tmp_path / "w").pick().fingerprint == expected.fingerprint
    assert (
        get_streamed_rows(server, "wandb-summary.json")[-1]["valid_mrr"]
        == expected.valid_metrics["mrr"]
    )
    assert {u["name"] for u in get_sent_variables(server, "upsertBucket") if u.get("name")} == {
        "r0",
        "r1",
    }

    server.commands.append({"type": "run", "run_id": "r2", "args": {"model": {"value": "os:path"}}})
    _, err = run_kgenb("sweep", "--sweep_id=s1", "--n_trials=1", "--out=w", status=2)
    assert "cannot name a model of your own" in err


@pytest.mark.skipif(os.name == "nt", reason="uses POSIX signals")
@pytest.mark.parametrize("cause", ["Ctrl-C", "server"])
def test_a_stopped_trial_saves_a_checkpoint(cause, run_kgenb, server, tmp_path):
    server.commands.append({"type": "run", "run_id": "r0", "args": {"lr": {"value": 0.1}}})
    marker = tmp_path / "marker"

    def stop_trial(process):
        wait_until(lambda: list(tmp_path.glob("w/runs/*/checkpoint.safetensors")))
        marker.touch()
        if cause == "server":
            server.commands.append({"type": "stop", "run_id": "r0"})
        else:
            process.send_signal(signal.SIGINT)

    endless = "--max_epochs=1000000", "--early_stop_patience=1000000"
    _, stderr = run_kgenb(
        "sweep", "--sweep_id=s1", "--n_trials=1", "--out=w", *endless, while_running=stop_trial
    )
    (checkpoint,) = tmp_path.glob("w/runs/*/checkpoint.safetensors")
    assert checkpoint.stat().st_mtime_ns >= marker.stat().st_mtime_ns
    assert kgenb.status(tmp_path / "w").state.tolist() == ["stopped"] and "Traceback" not in stderr
    streams = [json.loads(body) for path, body in server.received if path.endswith("file_stream")]
    assert [stream["exitcode"] for stream in streams if "exitcode" in stream] == [0]
