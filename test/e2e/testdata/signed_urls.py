"""Uses the SDK's signed URLs as they are, and with each of their parts changed."""

from pathlib import Path

import httpx
from e2b import Sandbox

box, other = Sandbox.create(), Sandbox.create()
with httpx.Client(trust_env=False) as client:

    def refused(url: str, method: str = "GET", sandbox: str = "") -> str:
        response = client.request(method, url, headers={"E2b-Sandbox-Id": sandbox})
        assert response.status_code == 401, (url, response.text)
        return response.text

    # Without a machine too, `user` is an account of its own.
    assert box.commands.run("echo $USER", user="user", cwd="~").stdout == "user\n"
    stored = client.post(box.upload_url("~/a b", "user", 600), files={"file": ("elsewhere", b"mine")}).json()
    assert Path(stored[0]["path"]).parts[-2:] == ("user", "a b"), stored
    other.files.write("~/a b", "theirs", user="user")
    url = box.download_url("~/a b", "user", 600)
    assert client.get(url).text == "mine"
    assert client.get(url, headers={"E2b-Sandbox-Id": box.sandbox_id}).text == "mine"
    assert client.get(other.download_url("~/a b", "user")).text == "theirs"

    refused(url, "POST")
    refused(url, sandbox=other.sandbox_id)
    refused(box.upload_url("~/a b", "user"))
    refused(url.replace("a%20b", "c"))
    refused(url.replace("username=user", "username=root"))
    refused(url.replace("signature_expiration=", "signature_expiration=9"))
    refused(url.partition("&signature_expiration")[0])
    refused(url.replace("/files", "/folders"), sandbox=box.sandbox_id)
    assert "already expired" in refused(box.download_url("~/a b", "user", -5))
    # These two have the same signed text.
    signature = httpx.URL(box.download_url("x:write:0")).params["signature"]
    refused(str(httpx.URL(url).copy_with(params={"path": "x", "username": "0:read:", "signature": signature})), "POST")

    # The signature covers no body, so a body names no path.
    unnamed = client.request("GET", box.download_url("", "user"), files={"path": (None, b"~/a b")})
    assert unnamed.status_code == 400, unnamed.text

    # A URL for the default user does not become another's by a header.
    box.files.write("~/a b", "the default user's")
    assert client.get(box.download_url("~/a b"), auth=("user", "")).text == "the default user's"
    box.kill()
    refused(url)
print("done")
