"""All that the daemon has said that it stored, to be found again after every kill."""

import hashlib


class Belongings:
    def __init__(self, daemon):
        self._daemon = daemon
        self._digests = {}
        self._aliases = set()
        self._keys = []
        self._number = None
        self._replies = {}

    def digest(self, model):
        (file,) = self._daemon.get(f"/models/{model}")["files"]
        return hashlib.sha256((self._daemon.models / file["path"]).read_bytes()).hexdigest()

    def note_model(self, name, digest=None):
        self._digests[name] = digest or self.digest(name)

    def store_more(self, number):
        """One of each kind of change, acknowledged a moment before the daemon is killed."""
        daemon, name = self._daemon, f"kept-{number}"
        daemon.configure(max_tools=1000 + number)
        daemon.set("embedder", max_tokens=1000 + number)
        daemon.admin.put(f"/aliases/{name}", json={"model": "embedder"}).raise_for_status()
        key = daemon.admin.post("/keys", json={"name": name}).raise_for_status().json()["key"]
        self._number = number
        self._aliases.add(name)
        self._keys.append((name, key))

    def ask(self, prompt):
        """Note a reply that may have come from the disk cache. Returns whether it did."""
        answer = self._daemon.complete("llama", prompt).raise_for_status().json()
        self._replies.setdefault(prompt, set()).add(answer["choices"][0]["text"])
        return answer["usage"]["prompt_tokens_details"]["cached_tokens"] > len(prompt) // 4

    def audit(self):
        daemon = self._daemon
        assert not (daemon.home / "damaged").exists(), "The database was damaged."
        assert {name: self.digest(name) for name in daemon.listed()} == self._digests
        embedder = daemon.get("/models/embedder")
        assert set(embedder["aliases"]) == self._aliases
        assert embedder["settings"]["max_tokens"] == 1000 + self._number
        assert daemon.get("/config")["max_tools"] == 1000 + self._number
        assert {key["name"] for key in daemon.get("/keys")} == {name for name, _ in self._keys}

    def audit_keys_and_replies(self):
        """Last of all, since it turns the cache off and strangers away."""
        daemon = self._daemon
        daemon.configure(cache=False)
        daemon.unload_all()
        for prompt, replies in self._replies.items():
            assert not self.ask(prompt), "The cache is not off."
            assert len(replies) == 1, f"The cache has changed a reply: {replies}"
        daemon.configure(require_keys=True)
        for _, key in self._keys:
            daemon.http.get("/v1/models", headers={"x-api-key": key}).raise_for_status()
