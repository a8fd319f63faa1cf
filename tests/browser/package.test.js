// The client as npm would deliver it, in an empty project.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import path from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";

import { WebSocket } from "ws";

import { eventually, ROOT, startServer } from "./harness.js";

const PACKAGE = path.join(ROOT, "clients/js");
const APPS = '[apps.fleet]\npublic = true\npublish = ["**"]';

/** Each expected error fails the check if the types have decayed to `any`. */
const TYPED_USE = `
import { Fanwire, FanwireError, type Cursor, type Message } from "fanwire";
import { useLiveMap } from "fanwire/react";

const fanwire = new Fanwire("/", { getToken: async () => "token" });
const subscription = fanwire.subscribe<{ kmh: number }>("a:b", { last: 1 });
export const cursor: Cursor | undefined = subscription.cursor;
subscription.on("error", (error: FanwireError) => error.code);
fanwire.subscribe("a:b", ({ ch }: Message) => ch.length);
for await (const { data } of subscription) {
  // @ts-expect-error
  data.mph;
}
// @ts-expect-error
fanwire.subscribe("a:b", { mode: "newest" });
// @ts-expect-error
subscription.on("gap", ({ reason }) => reason === "other");
// @ts-expect-error
export const speed: string | undefined = fanwire.map<number>("a:*").get("b");
// @ts-expect-error
useLiveMap<number>(fanwire, "a:*").values.get("b")?.length;
`;

test("the packed client", async (t) => {
  const project = await mkdtemp(path.join(tmpdir(), "fanwire-package-"));
  t.after(() => rm(project, { recursive: true }));
  const run = (program, args, cwd = project) =>
    promisify(execFile)(program, args, { cwd }).catch(({ stdout, stderr }) =>
      assert.fail(stdout + stderr),
    );
  const write = (name, text) => writeFile(path.join(project, name), text);

  const packed = await run("npm", ["pack", "--silent", "--pack-destination", project], PACKAGE);
  await write("package.json", '{"type":"module"}');
  await run("npm", ["install", "--offline", "--no-audit", `./${packed.stdout.trim()}`]);
  const readme = await readFile(path.join(project, "node_modules/fanwire/README.md"), "utf8");
  const [, snippet] = readme.match(/```js\n(.*?)```/s);
  const server = await startServer(t, APPS);

  await t.test("type-checks", async () => {
    await write("snippet.ts", snippet);
    await write("typed.ts", TYPED_USE);
    const options = ["--noEmit", "--strict", "--module", "nodenext", "--target", "es2022"];
    await run(path.join(ROOT, "node_modules/.bin/tsc"), [...options, "snippet.ts", "typed.ts"]);
  });

  await t.test("runs the README's snippet", async (t) => {
    assert.ok(snippet.split("\n").filter(Boolean).length <= 5);
    await write("snippet.js", snippet.replace("http://127.0.0.1:8080", server.edge));
    await server.publish("fleet:vehicles/1", "from the snapshot");
    const flags = globalThis.WebSocket ? [] : ["--experimental-websocket"];
    const node = spawn(process.execPath, [...flags, "snippet.js"], { cwd: project });
    t.after(() => node.kill());
    let printed = "";
    node.stdout.on("data", (text) => (printed += text));
    await eventually(() => assert.equal(printed, "vehicles/1 from the snapshot\n"));
    await server.kill();
    await server.start();
    await server.publish("fleet:vehicles/2", "after a restart");
    await eventually(() => assert.match(printed, /^[^\n]*\nvehicles\/2 after a restart\n$/));
  });

  await t.test("publishes and reads history through the ws package", async (t) => {
    const { Fanwire } = await import(path.join(project, "node_modules/fanwire/src/index.js"));
    const fanwire = new Fanwire(server.edge, { WebSocket, token: server.token({ sub: "ann" }) });
    t.after(() => fanwire.close());
    const { o } = await fanwire.publish("fleet:notes", { n: 1 });
    const [stored] = (await fanwire.history("fleet:notes")).messages;
    assert.deepEqual([stored.o, stored.user, stored.data], [o, "ann", { n: 1 }]);
    await assert.rejects(fanwire.history("other:notes"), { code: "not_found" });
  });
});
