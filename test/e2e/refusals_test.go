//go:build linux

package e2e

import (
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

// A refusedClient's script prints what its program says about a refusal by a.example.
type refusedClient struct{ program, script string }

func pythonClient(code string) refusedClient {
	return refusedClient{"clients-python", "clients-python - <<'END'\n" + code + "\nEND"}
}

func nodeClient(code string) refusedClient {
	return refusedClient{"clients-node", "clients-node <<'END'\n" + code + "\nEND"}
}

// expectReasons runs each client in a sandbox that allows nothing. Each must show the reason and the way out, times times.
func expectReasons(t *testing.T, times int, clients map[string]refusedClient) {
	for name, c := range clients {
		t.Run(name, func(t *testing.T) {
			needProgram(t, c.program)
			w := hostWorld(t)
			got := w.run("", "exec 2>&1\n"+c.script)
			t.Log(got.stdout)
			for _, part := range []string{"reason: no rule allows it", "help: http://postern.internal"} {
				if strings.Count(got.stdout, part) < times {
					t.Errorf("%q is not printed %d times", part, times)
				}
			}
		})
	}
}

func TestGitAndNpmShowWhyTheyAreRefused(t *testing.T) {
	expectReasons(t, 1, map[string]refusedClient{
		"git": {"git", "git clone https://a.example/acme/site"},
		"npm": {"npm", "npm view --no-update-notifier --registry https://a.example/ left-pad"},
	})
}

func TestPinnedClientsShowWhyTheyAreRefused(t *testing.T) {
	const gh = "GH_HOST=a.example GH_ENTERPRISE_TOKEN=none GH_NO_UPDATE_NOTIFIER=1 GH_TELEMETRY=0 gh "
	expectReasons(t, 1, map[string]refusedClient{
		"gh api":        {"gh", gh + "api repos/acme/site >/dev/null"},
		"gh release":    {"gh", gh + "release download v1 -R acme/site"},
		"gh issue list": {"gh", gh + "issue list -R acme/site"},
		"gh repo list":  {"gh", gh + "repo list acme"},
		"git lfs": {"git-lfs", `git init -q r; cd r; git remote add origin https://a.example/acme/site
			echo a >f; git-lfs push --object-id origin $(git-lfs clean <f | sed -n 's/oid sha256://p')`},
		"yarn": {"yarn-classic", "echo {} >package.json; yarn-classic add --registry https://a.example/ left-pad"},
		"mcp in Python": pythonClient(`
import anyio, mcp
async def main():
    async with mcp.Client("https://a.example/mcp") as client:
        await client.list_tools()
anyio.run(main)`),
		"mcp in TypeScript": nodeClient(`
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
const transport = new StreamableHTTPClientTransport(new URL("https://a.example/mcp"));
await new Client({ name: "a", version: "1" }).connect(transport).catch((e) => console.log(e.message));`),
	})
	expectReasons(t, 3, map[string]refusedClient{
		"models in TypeScript": nodeClient(`
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import { GoogleGenAI } from "@google/genai";
const url = "https://a.example", apiKey = "none", model = "m", show = (e) => console.log(e.message);
await new Anthropic({ baseURL: url, apiKey }).messages.create({ model, max_tokens: 1, messages: [] }).catch(show);
await new OpenAI({ baseURL: url + "/v1", apiKey }).chat.completions.create({ model, messages: [] }).catch(show);
await new GoogleGenAI({ apiKey, httpOptions: { baseUrl: url } }).models.generateContent({ model, contents: "a" }).catch(show);`),
	})
	expectReasons(t, 10, map[string]refusedClient{"boto3": pythonClient(`
import boto3, botocore
session = boto3.Session("none", "none", region_name="us-east-1")
def call(service, operation, config=None, **arguments):
    try: getattr(session.client(service, endpoint_url="https://a.example", config=config), operation)(**arguments)
    except botocore.exceptions.ClientError as e: print(service, e)
call("s3", "get_object", Bucket="b", Key="<&>")
call("s3", "put_object", Bucket="b", Key="k", Body=b"a" * 100000)
call("s3", "list_objects_v2", botocore.config.Config(signature_version=botocore.UNSIGNED), Bucket="b")
call("sts", "get_caller_identity")
call("ec2", "describe_regions")
call("route53", "list_hosted_zones")
call("dynamodb", "list_tables")
call("sqs", "list_queues")
call("lambda", "list_functions")
call("cloudwatch", "list_metrics")`)})
}

func TestPinnedGuardAgainstPrivateAddressesTakesAChosenRange(t *testing.T) {
	client := nodeClient(`
import { get } from "node:https";
import { useAgent } from "request-filtering-agent";
const url = "https://a.example/";
get(url, { agent: useAgent(url) }, (response) => response.pipe(process.stdout)).on("error", (e) => console.log(e.message));`)
	needProgram(t, client.program)
	w := hostWorld(t)
	origin := w.https("a.example", fixture.OK)
	w.expect(w.run("--allow a.example", client.script), 0, "198.18.1.0", "is not allowed")
	w.write("public.yaml", "address_range: 11.0.0.0/16\n")
	w.expect(w.run("--allow a.example --config public.yaml", client.script), 0, "ok\n")
	want.Equal(t, origin.Lines(), []string{"GET /"})
}
