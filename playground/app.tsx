import { useEffect, useState } from "preact/hooks";
import { Flame, Icon } from "./components/icon.tsx";
import { KeyDialog } from "./components/key-dialog.tsx";
import { ErrorMessage, StorageWarning } from "./components/status.tsx";
import { ConnectionContext, useConnectionState } from "./hooks/use-connection.ts";
import { StorageId } from "./hooks/use-storage.ts";
import { ChatTab } from "./tabs/chat/chat.tsx";
import { CompletionTab } from "./tabs/completion.tsx";
import { ImageTab } from "./tabs/media/image.tsx";
import { SpeechTab } from "./tabs/media/speech.tsx";
import { VideoTab } from "./tabs/media/video.tsx";
import { RankingTab } from "./tabs/ranking/ranking.tsx";
import { ServerTab } from "./tabs/server/server.tsx";
import { TranscriptionTab } from "./tabs/transcription/transcription.tsx";

const TABS = [
  { id: "chat", title: "Chat", Tab: ChatTab },
  { id: "completion", title: "Completion", Tab: CompletionTab },
  { id: "rerank", title: "Rank", Tab: RankingTab },
  { id: "transcription", title: "Transcribe", Tab: TranscriptionTab },
  { id: "image", title: "Image", Tab: ImageTab },
  { id: "speech", title: "Speech", Tab: SpeechTab },
  { id: "video", title: "Video", Tab: VideoTab },
  { id: "server", title: "Server", Tab: ServerTab },
] as const;

export function App() {
  const connection = useConnectionState();
  const { storageId } = connection;
  const hash = useHash();
  const shown = TABS.find(({ id }) => hash === `#${id}`) ?? TABS[0];
  useEffect(() => {
    document.title = `${shown.title} · Pilotlight`;
  }, [shown]);

  return (
    <ConnectionContext.Provider value={connection}>
      <header class="brand">
        <Flame />
        Pilotlight
      </header>
      <nav class="tabs" aria-label="Playground">
        {TABS.map(({ id, title }) => (
          <a key={id} class="nav-item" href={`#${id}`} aria-current={id === shown.id ? "page" : undefined}>
            <Icon name={id} />
            {title}
          </a>
        ))}
      </nav>
      {/* A hidden tab stays mounted, so that its request goes on. */}
      <main>
        <StorageWarning />
        {storageId === undefined ? (
          <ErrorMessage message={connection.error} />
        ) : (
          <StorageId.Provider key={storageId} value={storageId}>
            {TABS.map(({ id, title, Tab }) => (
              <section key={id} class="tab" aria-label={title} hidden={id !== shown.id}>
                <Tab />
              </section>
            ))}
          </StorageId.Provider>
        )}
      </main>
      <footer class="nav-footer">
        <button type="button" class="nav-item" onClick={() => connection.setKeyDialogOpen(true)}>
          <Icon name="key" />
          <span class="wide-only">API key</span>
          {connection.key && <span class="indicator" role="img" aria-label="is set" />}
        </button>
        <a class="nav-item" href="/docs" target="_blank" rel="noopener">
          <Icon name="book" />
          <span class="wide-only">API reference</span>
        </a>
      </footer>
      {connection.keyDialogOpen && <KeyDialog />}
    </ConnectionContext.Provider>
  );
}

function useHash(): string {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const update = () => setHash(location.hash);
    addEventListener("hashchange", update);
    return () => removeEventListener("hashchange", update);
  }, []);
  return hash;
}
