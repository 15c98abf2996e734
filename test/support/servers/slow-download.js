import { startFile } from "./fake-hub.js";

/** Over the size up to which a file is copied in one step, with no progress. */
export const PADDING = Buffer.alloc(5_000_000);

/** Has a fake Hub send half of each large transfer, and then a byte at a time until `finish` is called. */
export function slowDownloads(hub) {
  const open = new Set();
  let isSlow = true;
  hub.intercept = (asked, response) => {
    if (!isSlow || !(asked.end - asked.start >= PADDING.length)) return false;
    const bytes = startFile(asked, response);
    let sent = Math.ceil(bytes.length / 2);
    response.write(bytes.subarray(0, sent));
    const timer = setInterval(() => response.write(bytes.subarray(sent, ++sent)), 10);
    const finish = () => {
      clearInterval(timer);
      response.end(bytes.subarray(sent));
    };
    open.add(finish);
    response.on("close", () => {
      clearInterval(timer);
      open.delete(finish);
    });
    return true;
  };
  return {
    connections: () => open.size,
    finish() {
      isSlow = false;
      for (const finish of open) finish();
    },
  };
}
