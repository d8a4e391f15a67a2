"""Uses the stock SDK with E2B_DOMAIN alone, and prints what a port answers."""

import httpx
from e2b import Sandbox

sandbox = Sandbox.create()
sandbox.files.write("/tmp/page", "served")
sandbox.commands.run("python3 -m http.server -d /tmp 8000", background=True)
sandbox.commands.run("until curl -s localhost:8000; do sleep 0.1; done")
url = f"https://{sandbox.get_host(8000)}/page"
token = {"E2B-Traffic-Access-Token": sandbox.traffic_access_token or ""}
print(url.replace(sandbox.sandbox_id, "ID"))
print(httpx.get(url).status_code, httpx.get(url, headers=token).text)
sandbox.kill()
