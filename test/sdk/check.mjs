// Drives `postern serve` with the stock E2B SDK. The Go test starts the server and the origins.
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { Sandbox } from "e2b";

const call = 'curl -s -H "Authorization: Bearer $TOKEN" https://api.example/';

await assert.rejects(Sandbox.create({ apiKey: "e2b_" + "0".repeat(40) }), { name: "AuthenticationError" });
let box = await Sandbox.create({ metadata: { task: "a b&c" }, envs: { GREETING: "hello" }, timeoutMs: 600_000 });

/** @type {(command: string) => Promise<string>} */
const output = async (command) => (await box.commands.run(command)).stdout;

const blob = Uint8Array.from({ length: 1 << 20 }, (_, i) => i);
await box.files.write("/home/user/deep/blob", blob.buffer);
await box.files.rename("/home/user/deep/blob", "/home/user/moved");
assert.deepEqual(await box.files.read("/home/user/moved", { format: "bytes" }), blob);
assert.equal((await box.files.getInfo("/home/user/moved")).size, blob.length);
await box.files.remove("/home/user/moved");
const visible = (await box.files.list("/home/user")).filter((entry) => !entry.name.startsWith("."));
assert.deepEqual(visible.map((entry) => [entry.name, entry.type]), [["deep", "dir"]]);
/** @type {(name: string) => void} */
let saw = () => {};
const changed = new Promise((resolve) => (saw = resolve));
const watch = await box.files.watchDir("/home/user", (event) => saw(event.name), { recursive: true });
await box.files.write("/home/user/deep/new", "");
assert.equal(await changed, "deep/new");
await watch.stop();

assert.equal(await output("echo $GREETING"), "hello\n");
await assert.rejects(output("exit 3"), { exitCode: 3 });
const sleeper = await box.commands.run("sleep 600", { background: true });
assert.ok(await sleeper.kill());
await assert.rejects(sleeper.wait());

let screen = "";
const terminal = await box.pty.create({ rows: 30, cols: 100, onData: (data) => void (screen += Buffer.from(data)) });
await box.pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
await terminal.wait();
assert.match(screen, /30 100/);

assert.equal(await output(call), "ok\n");
assert.match(await output("curl -s https://other.example/"), /refused/);

let waiter = await box.commands.run("read line; echo still $line", { background: true, stdin: true, timeoutMs: 0 });
await waiter.disconnect();
await box.pause();
const paused = await Sandbox.list({ query: { metadata: { task: "a b&c" }, state: ["paused"] } }).nextItems();
assert.deepEqual(paused.map((info) => info.sandboxId), [box.sandboxId]);

box = await Sandbox.connect(box.sandboxId);
waiter = await box.commands.connect(waiter.pid);
await box.commands.sendStdin(waiter.pid, "here\n");
assert.equal((await waiter.wait()).stdout, "still here\n");
assert.equal(await output(call), "ok\n");
await box.kill();
assert.equal(await box.isRunning(), false);
console.log("done");
