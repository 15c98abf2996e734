import { useEffect, useMemo, useRef } from "preact/hooks";
import { type Download, progressOf } from "../../api/models.ts";
import { Choice } from "../../components/choice.tsx";
import { Composer } from "../../components/composer.tsx";
import { ClearButton, ResultCard } from "../../components/result-card.tsx";
import { JobStats } from "../../components/stats.tsx";
import { Waiting } from "../../components/status.tsx";
import { TabLayout } from "../../components/tab-layout.tsx";
import { DOWNLOAD_POLL_MS, useConnection } from "../../hooks/use-connection.ts";
import { type Running, useRequest } from "../../hooks/use-request.ts";
import { usePolling, useResource } from "../../hooks/use-resource.ts";
import { type TabSpec, useSettings } from "../../hooks/use-settings.ts";
import { useCollection, useStorage } from "../../hooks/use-storage.ts";
import { newRecord, type Stored } from "../../storage/collection.ts";
import { callsOf, type Question, score } from "./score.ts";

const COMMON = {
  title: "Rank texts against a query",
  placeholder: "Write a query",
  examples: ["Who keeps the lighthouse?", "When does the boat leave?"],
  fields: [],
};

const RERANKER: TabSpec = {
  ...COMMON,
  id: "rerank",
  hint: "A reranker reads the query together with each text, and scores how well that text answers it.",
  kinds: ["rerank"],
  suggestions: ["cross-encoder/ms-marco-MiniLM-L6-v2"],
};

const EMBEDDER: TabSpec = {
  ...COMMON,
  id: "embedding",
  hint: "An embedder turns each text into a vector. The score is the cosine between it and the query's.",
  kinds: ["embedding"],
  suggestions: ["sentence-transformers/all-MiniLM-L6-v2"],
};

const EXAMPLE_TEXTS = [
  "Her brother sells clocks in the old town.",
  "The ferry sails at six every morning.",
  "A retired sailor looks after the lighthouse.",
  "The lamp can be seen from twenty miles away.",
];

interface Ranking extends Stored, Question {
  scores: number[];
  seconds: number;
}

export function RankingTab() {
  const { defaults } = useConnection();
  const hasOnlyEmbedder = defaults?.embedding !== undefined && defaults.rerank === undefined;
  const [kind = hasOnlyEmbedder ? "Embedder" : "Reranker", setKind] = useStorage("ranking.kind");
  const [reranker, embedder] = [useSettings(RERANKER), useSettings(EMBEDDER)];
  const settings = kind === "Embedder" ? embedder : reranker;
  const request = useRequest(settings);
  const rankings = useCollection<Ranking>("ranking");
  const [query = "", setQuery] = useStorage("ranking.query");
  const [texts = "", setTexts] = useStorage("ranking.texts");

  const documents = texts.split("\n").filter((line) => line.trim() !== "");
  const method = settings === embedder ? "embedding" : "rerank";
  const question: Question = { method, model: settings.params.model, query, documents };

  const send = () =>
    request.start("loading the model and scoring", async (client, signal) => {
      const startedAt = Date.now();
      const scores = await score(client, question, signal);
      rankings.add({ ...newRecord(), ...question, scores, seconds: (Date.now() - startedAt) / 1000 });
    });
  function clear() {
    request.clear();
    void rankings.delete(rankings.items);
  }
  function pickExample(example: string) {
    setQuery(example);
    if (documents.length === 0) setTexts(EXAMPLE_TEXTS.join("\n"));
  }

  // A ranking can have thousands of rows, which typing must not draw again.
  const cards = useMemo(
    () =>
      rankings.items.map((item) => <RankingCard key={item.id} {...item} onDelete={() => rankings.delete([item])} />),
    [rankings.items],
  );
  const textsField = (
    <textarea
      class="second"
      rows={3}
      dir="auto"
      aria-label="Texts"
      placeholder="The texts to rank, one on each line"
      value={texts}
      onInput={(event) => setTexts(event.currentTarget.value)}
    />
  );
  const ready = query.trim() !== "" && documents.length > 0;
  const composer = { label: "Query", placeholder: settings.placeholder, text: query, onText: setQuery, ready };
  return (
    <TabLayout
      settings={settings}
      request={request}
      code={() => ({ calls: callsOf(question) })}
      actions={<ClearButton count={rankings.items.length} onClear={clear} />}
      composer={
        <Composer request={request} onSend={send} more={textsField} {...composer}>
          <Choice label="Kind of model" options={["Reranker", "Embedder"]} value={kind} onChange={setKind} />
        </Composer>
      }
      isEmpty={rankings.isLoaded && rankings.items.length === 0 && !request.running}
      draft={{ text: query, onText: pickExample }}
    >
      {cards}
      {request.running && <Progress model={settings.model.trim()} {...request.running} />}
    </TabLayout>
  );
}

/** These routes do not stream, so the page asks how far the model's download is. */
function Progress({ model, status, startedAt }: Running & { model: string }) {
  const path = `/playground/download?${new URLSearchParams({ model })}`;
  const download = useResource<Partial<Download>>(useConnection().client, path);
  usePolling(download, DOWNLOAD_POLL_MS);
  const { doneBytes = 0, totalBytes = 0 } = download.data ?? {};
  const text = doneBytes < totalBytes ? `mirroring ${model}: ${progressOf({ doneBytes, totalBytes })}` : status;
  return <Waiting status={text} startedAt={startedAt} />;
}

function RankingCard({ onDelete, ...ranking }: Ranking & { onDelete(): void }) {
  const { query, documents, scores, model, seconds } = ranking;
  const list = useRef<HTMLOListElement>(null);
  // The results follow their end, and a ranking is read from its start.
  useEffect(() => void list.current?.parentElement?.scrollIntoView(), []);
  const rows = documents.map((text, index) => ({ text, index, value: scores[index] }));
  // A cosine or a probability is drawn against 0 and 1, and logits against each other.
  const [min, max] = [Math.min(0, ...scores), Math.max(1, ...scores)];
  return (
    <ResultCard
      caption={query}
      details={<JobStats model={model} seconds={seconds} />}
      code={{ calls: callsOf(ranking) }}
      onDelete={onDelete}
    >
      <ol class="ranking" ref={list}>
        {rows
          .sort((a, b) => b.value - a.value)
          .map(({ text, index, value }) => (
            <li key={index}>
              <p dir="auto">{text}</p>
              <span class="bar" style={{ "--share": (value - min) / (max - min) }} />
              <span class="stat">{value.toFixed(3)}</span>
            </li>
          ))}
      </ol>
    </ResultCard>
  );
}
