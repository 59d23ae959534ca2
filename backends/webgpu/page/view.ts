// What the page shows. All of it is set as text.

import type { Session } from "./session";

function element(id: string): HTMLElement {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no ${id}`);
  return found;
}

export function showState(state: "lending" | "stopped" | "failed", text: string): void {
  element("state").className = state;
  element("state").textContent = text;
  element("lending").hidden = state !== "lending";
}

export function onStop(stop: () => void): void {
  element("stop").addEventListener("click", stop);
}

let shown = "";

export function showSessions(sessions: Session[]): void {
  const rows = sessions.map(({ opened, objects, launches, lastKernel, frames }) => [
    opened.toLocaleTimeString(),
    `${(objects.bytes / 2 ** 20).toFixed(1)} MiB`,
    launches.toLocaleString(),
    lastKernel,
    frames.toLocaleString(),
  ]);
  // Drawing takes time from the GPU that is being lent.
  if (shown === JSON.stringify(rows)) return;
  shown = JSON.stringify(rows);
  const body = element("sessions") as HTMLTableSectionElement;
  body.replaceChildren();
  for (const cells of rows) {
    const row = body.insertRow();
    for (const text of cells) row.insertCell().textContent = text;
  }
  element("idle").hidden = rows.length > 0;
  element("table").hidden = rows.length === 0;
}
