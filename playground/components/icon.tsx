/** SVG paths to stroke, in a 24 by 24 view box. */
const PATHS = {
  chat: "M7 4h10a4 4 0 0 1 4 4v5a4 4 0 0 1-4 4h-5l-5 4v-4a4 4 0 0 1-4-4V8a4 4 0 0 1 4-4Z",
  completion: "M4 6h16M4 12h16M4 18h7M15 16v4",
  image: "M6 4h12a3 3 0 0 1 3 3v10a3 3 0 0 1-3 3H6a3 3 0 0 1-3-3V7a3 3 0 0 1 3-3ZM3 16l5-5 9 9M15.5 9.5h.1",
  speech: "M4 10v4M8 7v10M12 3v18M16 8v8M20 11v2",
  video: "M6 5h12a3 3 0 0 1 3 3v8a3 3 0 0 1-3 3H6a3 3 0 0 1-3-3V8a3 3 0 0 1 3-3ZM10 9v6l5-3Z",
  transcription: "M12 3a3 3 0 0 1 3 3v5a3 3 0 0 1-6 0V6a3 3 0 0 1 3-3ZM5.5 11a6.5 6.5 0 0 0 13 0M12 17.5V21",
  embedding: "M4 4v16h16M4 20 14 7M4 20l15-7",
  rerank: "M9 20V5h6v15M9 10H3v10h18v-6h-6",
  server: "M4 6a8 3 0 0 0 16 0A8 3 0 0 0 4 6v12a8 3 0 0 0 16 0V6M4 12a8 3 0 0 0 16 0",
  key: "M11 13a4.5 4.5 0 1 0-6.4 6.4A4.5 4.5 0 0 0 11 13l9-9M17 7l3 3",
  book: "M12 7c-2-2-5-2-9-2v13c4 0 7 0 9 2 2-2 5-2 9-2V5c-4 0-7 0-9 2v13",
  code: "M8 7l-5 5 5 5M16 7l5 5-5 5",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13M10 11v5M14 11v5",
  edit: "M4 20l1-5L16 4l4 4L9 19ZM13.5 6.5l4 4",
  history: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18ZM12 7.5V12l3 2",
  compare: "M6 4h12a3 3 0 0 1 3 3v10a3 3 0 0 1-3 3H6a3 3 0 0 1-3-3V7a3 3 0 0 1 3-3ZM12 4v16",
  upload: "M12 15V4M7 8l5-5 5 5M5 20h14",
  previous: "M14 7l-5 5 5 5",
  next: "M10 7l5 5-5 5",
  sliders: "M4 8h9M17 8h3M4 16h3M11 16h9M13 8a2 2 0 1 0 4 0 2 2 0 0 0-4 0M7 16a2 2 0 1 0 4 0 2 2 0 0 0-4 0",
  send: "M12 19V5M6 11l6-6 6 6",
  stop: "M8 8h8v8H8ZM10 10h4v4h-4ZM12 11v2",
  add: "M12 5v14M5 12h14",
  close: "M6 6l12 12M18 6 6 18",
  chevron: "M7 10l5 5 5-5",
  copy: "M11 9h7a2 2 0 0 1 2 2v7a2 2 0 0 1-2 2h-7a2 2 0 0 1-2-2v-7a2 2 0 0 1 2-2ZM4 14V7a3 3 0 0 1 3-3h7",
  done: "M5 13l4 4L19 7",
  refresh: "M19.5 14a7.7 7.7 0 1 1-1.7-7L20 9.5M20 4v5.5h-5.5",
  save: "M12 4v11M7 11l5 5 5-5M5 20h14",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg class="icon" viewBox="0 0 24 24" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}

export function Flame() {
  return (
    <svg class="flame" viewBox="0 0 24 24" aria-hidden="true">
      <path d="M13 1c.5 5.5 7 8 7 14a8 8 0 0 1-16 0C4 9 11 7 13 1Z" />
      <path class="core" d="M12.3 12c.3 2.3 3.2 3.3 3.2 5.7a3.5 3.5 0 0 1-7 0c0-2.4 3-3.2 3.8-5.7Z" />
    </svg>
  );
}
