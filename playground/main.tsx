import { render } from "preact";
import { App } from "./app.tsx";
import { holdsFiles } from "./components/file-drop.tsx";

// A browser would open a dropped file in place of the page.
for (const type of ["dragover", "drop"] as const) {
  addEventListener(type, (event) => holdsFiles(event) && event.preventDefault());
}

// One clip plays at a time. The event does not bubble, so it is caught on its way down.
function pauseOthers({ target }: Event) {
  for (const player of document.querySelectorAll<HTMLMediaElement>("audio, video")) {
    if (player !== target) player.pause();
  }
}
addEventListener("play", pauseOthers, { capture: true });

render(<App />, document.body);
