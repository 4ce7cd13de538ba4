"""A Redis primary, its replica and a Sentinel on loopback, for tests and benchmarks. Every method blocks."""

import contextlib
import shutil
import tempfile
import time
from pathlib import Path

import redis

from kedge.processes.supervisor import ProcessGroup
from tests.fleet import REDIS_SERVER, free_port, wait_for

NAME = "kedge"
SERVER = """
bind 127.0.0.1
port {port}
save ""
appendonly yes
appendfsync no
repl-diskless-sync-delay 0
client-output-buffer-limit pubsub 512mb 0 0
user copier on >copier ~* &* +@all
masteruser copier
masterauth copier
"""
# It never decides by itself that the primary is down, which on a busy machine it would do at any moment.
SENTINEL = f"""
bind 127.0.0.1
port {{port}}
sentinel monitor {NAME} 127.0.0.1 {{primary}} 1
sentinel down-after-milliseconds {NAME} 600000
"""


class Server:
    def __init__(self, group, folder):
        self.port = free_port()
        self.client = redis.Redis("127.0.0.1", self.port, socket_timeout=10, decode_responses=True)
        self._group = group
        self._config = folder / str(self.port) / "redis.conf"
        self._config.parent.mkdir()

    def start(self, config, *flags):
        self._config.write_text(f"dir {self._config.parent}\n{config}")
        with self._config.with_suffix(".log").open("a") as log:
            self.process = self._group.spawn([REDIS_SERVER, self._config, *flags], {}, log)
        wait_for(lambda: self.ask("PING"))

    def kill(self):
        self.process.kill()
        self.process.wait()

    def ask(self, *command):
        """None if it refuses, or cannot be reached."""
        with contextlib.suppress(redis.RedisError):
            return self.client.execute_command(*command)
        return None


class ReplicatedRedis:
    def __init__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="kedge-"))
        self._group = ProcessGroup()
        self.primary, self.replica, self.sentinel = (Server(self._group, self._folder) for _ in range(3))
        self.url = f"redis+sentinel://127.0.0.1:{self.sentinel.port}/{NAME}"

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            undo.push(self)
            self._start(self.primary)
            self._start(self.replica)
            self.wait_for_copy()
            self.sentinel.start(SENTINEL.format(port=self.sentinel.port, primary=self.primary.port), "--sentinel")
            # It would otherwise take ten seconds to learn how a replica is.
            self.sentinel.client.execute_command("SENTINEL", "DEBUG", "INFO-PERIOD", 300)
            undo.pop_all()
        return self

    def __exit__(self, *_):
        self._group.kill()
        for server in (self.primary, self.replica, self.sentinel):
            server.client.close()
            if hasattr(server, "process"):
                server.process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)

    def restart(self, away_seconds):
        """Kill the primary and start it again. It loses nothing that it had answered."""
        self.primary.kill()
        time.sleep(away_seconds)
        self._start(self.primary)
        self.wait_for_copy()

    def cut_replication(self):
        """All that is written from now on will be lost in the next failover."""
        self.primary.client.execute_command("ACL", "SETUSER", "copier", "off")
        self.primary.client.client_kill_filter(_type="slave")

    def crash(self):
        """Kill the primary, promote the replica, and start the other again as its replica."""
        self.primary.kill()
        self._promote()
        self._start(self.replica)
        self.wait_for_copy()

    def hand_over(self, overlap_seconds):
        """Promote the replica. As under Sentinel's own timing, the old primary still takes writes for a while."""
        self._promote()
        time.sleep(overlap_seconds)
        self.replica.client.execute_command("ACL", "SETUSER", "copier", "on")
        self.replica.client.replicaof("127.0.0.1", self.primary.port)
        self.wait_for_copy()

    def wait_for_copy(self):
        """Until the replica has all that the primary has now, on its own disk too."""
        offset = self.primary.client.info("replication")["master_repl_offset"]

        def has_copy():
            state = self.replica.ask("INFO") or {}
            is_rewriting = state.get("aof_rewrite_in_progress") or state.get("aof_rewrite_scheduled")
            return state.get("master_link_status") == "up" and state["slave_repl_offset"] >= offset and not is_rewriting

        wait_for(has_copy)

    def _start(self, server):
        follow = f"replicaof 127.0.0.1 {self.primary.port}" if server is self.replica else ""
        server.start(SERVER.format(port=server.port) + follow)

    def _promote(self):
        wait_for(lambda: self.sentinel.ask("SENTINEL", "FAILOVER", NAME))  # Refused until it finds the replica fit.
        wait_for(lambda: self.sentinel.client.sentinel_master(NAME)["port"] == self.replica.port)
        self.primary, self.replica = self.replica, self.primary
