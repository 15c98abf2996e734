// The playground in a real browser, served by the real app, over a backend that says exactly what a test needs.

import { execFileSync } from "node:child_process";
import { getRequestListener } from "@hono/node-server";
import { onTestFinished } from "vitest";
import { FolderVideoStore } from "../../../layers/background/folder-video-store.ts";
import { scratchFolders } from "../scratch.js";
import { browserPages, button, waitForVisible } from "./browser.js";
import { listen } from "./listen.js";
import { findProgram } from "./programs.js";
import { DELTA, FINISH, playing, scriptedApp } from "./scripted-app.js";

export const TIMEOUTS = { streamHeadersMs: 0, coldStartMs: 60_000, keepAliveMs: 20 };

/** Call at the top of a test file. `playground` takes a scripted app's options, and then a page's, with its `tab`. */
export function scriptedPages() {
  const newFolder = scratchFolders();
  const open = browserPages();
  async function playground(options, { tab = "chat", ...pageOptions } = {}) {
    const videoStore = new FolderVideoStore(newFolder());
    const { app, jobs } = scriptedApp({ timeouts: TIMEOUTS, videoStore, ...options });
    const { url, close } = await listen(getRequestListener(app.fetch));
    onTestFinished(close);
    return { page: await open(`${url}/#${tab}`, pageOptions), jobs, app };
  }
  return { playground, open, newFolder };
}

export const saying = (text) => playing({ ...DELTA, text }, FINISH);

export const messagesOf = ({ prompts }) => prompts[0].messages;

export const textsOf = (page, selector) => page.getByRole("region").locator(selector).allTextContents();

/** Waits until the chat shows this many turns, and none is being answered. */
export const answered = (page, turns = 1) =>
  waitForVisible(
    button(page, "Answer again")
      .and(page.locator("[aria-disabled=false]"))
      .nth(turns - 1),
  );

/** Presses the button that a dialog asks for before it deletes. */
export const confirm = (page) => page.locator("dialog .danger").click();

const made = (words) => execFileSync(findProgram("ffmpeg"), `-v error -f lavfi -i ${words} -`.split(" "));

/** A type and its bytes, for each kind of job that makes a file. */
export const MEDIA_FILES = {
  image: ["image/png", made("testsrc=s=96x64 -frames 1 -f apng")],
  speech: ["audio/mpeg", made("sine=d=30 -ar 8000 -f mp3")],
  video: ["video/mp4", made("testsrc=s=96x64:d=1 -pix_fmt yuv420p -movflags empty_moov -f mp4")],
};
