// Attaches the browser's GPU, and opens a channel whenever the daemon asks for one.

import { describe, modelOf, openDevice } from "./device";
import { connect, messageOf, Outcome, pack } from "./protocol";
import { Session } from "./session";
import { onStop, showSessions, showState } from "./view";

// Nobody sees the page in the daemon's own browser, so it reports to the daemon.
const isDaemons = location.search === "?report";

class Agent {
  private readonly sessions = new Set<Session>();
  private ended = false;

  constructor(
    private readonly control: WebSocket,
    private readonly model: string,
  ) {
    control.addEventListener("message", ({ data }) => this.receive(String(data)));
    control.addEventListener("close", () =>
      this.end(
        "failed",
        "The connection to the daemon has ended. To lend this GPU again, open a new link from accelctl attach.",
      ),
    );
    onStop(() => this.stop("the button in its page was pressed"));
    addEventListener("pagehide", () => this.stop("its page was closed"));
    if (!isDaemons) setInterval(() => showSessions([...this.sessions]), 500);
  }

  private receive(message: string): void {
    const [word] = message.split(" ", 1);
    const rest = message.slice(`${word} `.length);
    if (word === "ping") this.control.send("pong");
    if (word === "refused") this.end("failed", `The daemon has refused: ${rest}.`);
    if (word === "open") this.open(rest).catch((error) => this.stop(messageOf(error)));
    if (word !== "attached") return;
    showState(
      "lending",
      `Lending ${this.model} to ${location.host}, as ${rest.replace(" ", " and ")}.`,
    );
    // A browser does not put a tab to sleep while that holds a lock.
    const closed = new Promise((resolve) => this.control.addEventListener("close", resolve));
    void navigator.locks.request("acceld", { mode: "shared" }, () => closed);
  }

  private async open(key: string): Promise<void> {
    const device = await openDevice();
    const socket = connect(`channel-${key}`);
    const session = new Session(socket, device);
    this.sessions.add(session);
    socket.addEventListener("close", () => this.sessions.delete(session));
  }

  private stop(reason: string): void {
    if (!this.ended) this.control.send(`bye ${reason}`);
    this.end("stopped", `This GPU is no longer lent: ${reason}.`);
  }

  private end(state: "stopped" | "failed", text: string): void {
    if (this.ended) return;
    this.ended = true;
    showState(state, text);
    this.control.close();
    for (const session of this.sessions) session.close();
  }
}

function greet(token: string, hello: string): WebSocket {
  const control = connect(`token-${token}`);
  control.addEventListener("open", () => control.send(hello));
  return control;
}

async function attach(token: string): Promise<void> {
  if (!/^[0-9a-f]+$/.test(token))
    throw new Error("it needs the whole link that accelctl attach prints");
  const device = await openDevice();
  const backends = "VideoDecoder" in window ? "webgpu,webcodecs" : "webgpu";
  const hello = `attach ${backends} ${await describe(device)}`;
  new Agent(greet(token, hello), modelOf(device));
  device.destroy();
}

/** The daemon starts one of its own browsers for each session. */
async function serveOneChannel(key: string): Promise<void> {
  try {
    const device = await openDevice();
    new Session(connect(`channel-${key}`), device);
  } catch (error) {
    const socket = connect(`channel-${key}`);
    socket.addEventListener("open", () => socket.send(pack([0, Outcome.Lost], messageOf(error))));
  }
}

const secret = location.hash.slice(1);
// A new link differs only after the #, so it would not load the page again.
addEventListener("hashchange", () => location.reload());
if (location.search === "?channel") {
  void serveOneChannel(secret);
} else {
  attach(secret).then(
    () => history.replaceState(null, "", location.pathname),
    (error) => {
      showState("failed", `This page cannot lend the GPU: ${messageOf(error)}.`);
      if (isDaemons) greet(secret, `bye ${messageOf(error)}`);
    },
  );
}
