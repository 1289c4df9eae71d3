"""Stand-ins for the servers of W&B and the Hugging Face Hub, on a loopback port."""

import gzip
import hashlib
import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        status, content, headers = self.server.answer(unquote(urlsplit(self.path).path), body)
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content * (self.command != "HEAD"))

    do_GET = do_HEAD = do_POST = do_PUT = respond

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def fence(self):
        """Environment variables under which a request to any other host ends here too, and fails."""
        values = {"http_proxy": self.url, "https_proxy": self.url, "no_proxy": "127.0.0.1"}
        return values | {name.upper(): value for name, value in values.items()}

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class Wandb(_Server):
    """Keeps each run's project, rows and summary. After `down_after` runs have begun, it answers only 503."""

    def __init__(self):
        super().__init__()
        self.projects, self.rows, self.summaries = {}, defaultdict(list), {}
        self.deleted, self.down_after = set(), None

    def answer(self, path, body):
        if len(self.projects) == self.down_after:
            return 503, {}, {}
        if path.endswith("/file_stream"):
            run, files = path.split("/")[-2], json.loads(body).get("files") or {}
            self.rows[run] += map(json.loads, files.get("wandb-history.jsonl", {}).get("content", []))
            for line in files.get("wandb-summary.json", {}).get("content", []):
                self.summaries[run] = json.loads(line)
        return self._graphql(**json.loads(body)) if path == "/graphql" else (200, {}, {})

    def _graphql(self, query, variables=None, **_):
        data = {
            "viewer": {"id": "1", "entity": "me", "username": "me", "flags": "{}", "teams": {"edges": []}}
        }
        if "upsertBucket" in query:
            run = variables.get("name") or variables["id"]
            if run in self.deleted:
                message = f"run {run} was previously created and deleted; try a new run id"
                return 409, {"errors": [{"message": message}]}, {}
            name = self.projects.setdefault(run, variables.get("project"))
            project = {"id": "1", "name": name, "entity": {"id": "1", "name": "me"}}
            data = {
                "upsertBucket": {"bucket": {"id": run, "name": run, "project": project}, "inserted": True}
            }
        elif "RunResumeStatus" in query and (run := variables["name"]) in self.projects:
            rows = self.rows[run]
            bucket = {
                **{"id": run, "name": run, "config": "{}", "wandbConfig": '{"t": 1}', "tags": []},
                **{
                    "logLineCount": 0,
                    "eventsLineCount": 0,
                    "eventsTail": "[]",
                    "historyLineCount": len(rows),
                },
                "historyTail": json.dumps([json.dumps(row) for row in rows[-1:]]),
                "summaryMetrics": json.dumps(self.summaries.get(run, {})),
            }
            data = {"model": {"id": "1", "name": self.projects[run], "bucket": bucket}}
        elif "createRunFiles" in query:
            files = [{"name": name, "uploadUrl": f"{self.url}/upload"} for name in variables["files"]]
            data = {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
        return 200, {"data": data}, {}


class Hub(_Server):
    """One data set, `lab/text`, with the files of each revision. It first answers with each of `hiccups`."""

    def __init__(self, revisions):
        super().__init__()
        self.revisions, self.hiccups = revisions, []

    @staticmethod
    def commit(revision):
        return hashlib.sha1(revision.encode()).hexdigest()

    def answer(self, path, body):
        if self.hiccups:
            return self.hiccups.pop(0), {}, {}
        if "/lab/text" not in path:
            return 404, {}, {"X-Error-Code": "RepoNotFound"}
        action, asked, name = [*path.partition("/lab/text")[2].split("/", 3)[1:], "", "", ""][:3]
        found = [one for one in self.revisions if (asked or "main") in (one, self.commit(one))]
        if not found:
            return 404, {}, {"X-Error-Code": "RevisionNotFound"}
        files, commit = self.revisions[found[0]], self.commit(found[0])
        listing = [{"type": "file", "path": key, "size": len(files[key]), "oid": commit} for key in files]
        if action in ("", "revision"):
            return 200, {"id": "lab/text", "sha": commit}, {}
        if action == "paths-info":
            return 200, [entry for entry in listing if entry["path"].encode() in body], {}
        if action == "tree" and not name:
            return 200, listing, {}
        if name not in files:
            return 404, {}, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
        return 200, files[name], {"X-Repo-Commit": commit, "ETag": hashlib.sha1(files[name]).hexdigest()}
