"""The hub client against a stand-in for the hub, in a process that can reach nothing else."""

import http.server
import os
import subprocess
import sys
import threading

import numpy as np
import safetensors.numpy

CONTENT = safetensors.numpy.save({"conv1.weight": np.arange(3.0)})
SCRIPT = """
import os, sys, time
def only_our_hub(event, args):
    if event in ("socket.connect", "socket.getaddrinfo"):
        address = args[1] if event == "socket.connect" else args
        if "http://%s:%s" % tuple(address[:2]) != os.environ["HF_ENDPOINT"]:
            print("another host:", address, flush=True)
            os._exit(9)
sys.addaudithook(only_our_hub)
time.sleep = lambda seconds: None  # between the client's tries
from bghr_jax.errors import InputError
from bghr_jax.models.pretrained import _read
for name in sys.argv[1:]:
    try:
        print(name, _read(name))
    except InputError as error:
        print(name, "refused:", repr(error))
"""


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.path, self.headers["User-Agent"]))
        if "unreachable" in self.path:
            return
        self.send_response(200)
        for header in [("ETag", "e" * 64), ("X-Repo-Commit", "c" * 40)]:
            self.send_header(*header)
        self.send_header("Content-Length", len(CONTENT))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"" if "broken" in self.path else CONTENT)


def test_only_the_weights_are_asked_for_and_failures_say_how_to_work_offline(tmp_path):
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.requests = []
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        kept = {k: v for k, v in os.environ.items() if "proxy" not in k.lower() and "HF_" not in k}
        ours = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
        command = [sys.executable, "-c", SCRIPT, "a/sound", "a/unreachable", "a/broken"]
        done = subprocess.run(command, env=kept | ours, capture_output=True, text=True)
        hub.shutdown()
    assert done.returncode == 0, done.stdout + done.stderr
    sound, *failures = done.stdout.splitlines()
    assert "array([0., 1., 2.])" in sound and len(failures) == 2
    assert all("--config.network.weights=FILE" in line for line in failures)
    assert all(path.endswith("/model.safetensors") for path, _ in hub.requests)
    assert all("agent/" not in agent for _, agent in hub.requests)
