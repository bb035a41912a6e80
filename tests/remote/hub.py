"""A stand-in for the Hub, which sends large files from a second server, by signed URLs."""

import hashlib
import json
import re
from urllib.parse import quote, unquote

from .servers import Response, Web, files_under

TOKEN = "hf_Secret0Token"
SIGNATURE = "Secret0Signature"
LARGE = (".safetensors", ".bin", ".pt")
ROUTES = {
    "api": re.compile(r"/api/(\w+s)/([^/]+/[^/]+)/(revision|tree)/([^/]+)/?(.*)"),
    "file": re.compile(r"/(?:(datasets|spaces)/)?([^/]+/[^/]+)/(resolve)/([^/]+)/(.*)"),
}


def refusal(status, code):
    return Response(status, '{"error": "no"}', {"X-Error-Code": code})


class Storage(Web):
    """Where large files lie. `expire` voids the URLs that were signed so far."""

    epoch = 0

    def signed(self, data):
        url = self.put(hashlib.sha256(data).hexdigest(), data)
        return f"{url}?Signature={SIGNATURE}{self.epoch}"

    def expire(self):
        self.epoch += 1

    def answer(self, request):
        if request.query.get("Signature") != f"{SIGNATURE}{self.epoch}":
            return Response(403, f"<Error>{request.target}</Error>")
        return super().answer(request)


class Hub(Web):
    """`private` and `gated` hold names of repositories. `page_size` cuts the listings."""

    def __init__(self, storage):
        self.storage = storage
        self.commits = {}
        self.revisions = {}
        self.private = set()
        self.gated = set()
        self.terms_accepted = False
        self.page_size = 1000
        super().__init__()

    def commit(self, path, name="org/model", revision="main", kind="models"):
        """Makes a local folder the revision's content. Returns the commit's hash."""
        files = {key: file.read_bytes() for file, key in files_under(path, "")}
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[commit] = files
        self.revisions.setdefault((kind, name), {}).update({revision: commit, commit: commit})
        return commit

    def asked(self, route):
        return [request for request in self.requests if f"/{route}/" in request.target]

    def answer(self, request):
        path = request.target.partition("?")[0]
        if path.startswith("/api/resolve-cache/"):
            commit, _, key = unquote(path).removeprefix("/api/resolve-cache/").partition("/")
            name = request.query["name"]
            return self.refuse(request, name, True) or self.serve(
                request, self.commits[commit][key]
            )
        match = ROUTES["api"].fullmatch(path) or ROUTES["file"].fullmatch(path)
        if not match:
            return Response(404)
        kind, name, route, revision, key = (unquote(part or "") for part in match.groups())
        revisions = self.revisions.get((kind or "models", name))
        if revisions is None:
            return refusal(404 if "Authorization" in request.headers else 401, "RepoNotFound")
        if refused := self.refuse(request, name, route == "resolve"):
            return refused
        if revision not in revisions:
            return refusal(404, "RevisionNotFound")
        commit = revisions[revision]
        if route == "revision":
            return Response(200, json.dumps({"id": name, "sha": commit}))
        if route == "tree":
            return self.tree(request, self.commits[commit], key)
        return self.resolve(name, commit, key)

    def refuse(self, request, name, is_file):
        login = request.headers.get("Authorization")
        if login not in (None, f"Bearer {TOKEN}"):
            return Response(401, "", {"X-Error-Message": f"Invalid credentials: {login}"})
        if name in self.private and not login:
            return refusal(401, "RepoNotFound")
        if name in self.gated and is_file and not (login and self.terms_accepted):
            return refusal(403 if login else 401, "GatedRepo")
        return None

    def tree(self, request, files, folder):
        prefix = folder and f"{folder}/"
        entries = {}
        for key in filter(lambda key: key.startswith(prefix), files):
            names = key[len(prefix) :].split("/")
            depth = len(names) if request.query.get("recursive") == "true" else 1
            for path in (prefix + "/".join(names[:count]) for count in range(1, depth + 1)):
                kind, size = ("file", len(files[key])) if path == key else ("directory", 0)
                entries[path] = {"type": kind, "path": path, "size": size, "oid": "0" * 40}
        if folder and not entries:
            return refusal(404, "EntryNotFound")
        start = int(request.query.get("cursor", 0))
        end = start + self.page_size
        query = f"recursive={request.query.get('recursive', 'false')}&cursor={end}"
        link = f'<{self.url}{request.target.partition("?")[0]}?{query}>; rel="next"'
        page = json.dumps(list(entries.values())[start:end])
        return Response(200, page, {"Link": link if end < len(entries) else None})

    def resolve(self, name, commit, key):
        data = self.commits[commit].get(key)
        if data is None:
            return refusal(404, "EntryNotFound")
        if key.endswith(LARGE):
            return Response(302, "", {"Location": self.storage.signed(data)})
        return Response(
            307, "", {"Location": f"/api/resolve-cache/{commit}/{quote(key)}?name={name}"}
        )
