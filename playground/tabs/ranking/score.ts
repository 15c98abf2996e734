import type { ApiCall } from "../../api/call.ts";
import type { ApiClient } from "../../api/client.ts";

export interface Question {
  method: "rerank" | "embedding";
  model: unknown;
  query: string;
  documents: string[];
}

export function callsOf({ method, model, query, documents }: Question): ApiCall[] {
  if (method === "rerank") return [{ path: "/v1/rerank", body: { model, query, documents } }];
  // Many embedders put one prompt before a query, and another before a document.
  return [
    { path: "/v1/embeddings", body: { model, input: query, input_type: "query" } },
    { path: "/v1/embeddings", body: { model, input: documents, input_type: "document" } },
  ];
}

/** Each document's score, in the documents' order: a reranker's own, or the cosine between two embeddings. */
export async function score(client: ApiClient, question: Question, signal: AbortSignal): Promise<number[]> {
  const calls = callsOf(question);
  if (question.method === "rerank") {
    const { results } = await client.json<{ results: { index: number; relevance_score: number }[] }>(calls[0], signal);
    return results.sort((a, b) => a.index - b.index).map(({ relevance_score }) => relevance_score);
  }
  async function embed(call: ApiCall) {
    const { data } = await client.json<{ data: { embedding: number[] }[] }>(call, signal);
    return data.map(({ embedding }) => embedding);
  }
  const [query] = await embed(calls[0]);
  return (await embed(calls[1])).map((document) => cosine(query, document));
}

function cosine(a: number[], b: number[]): number {
  const dot = a.reduce((sum, value, index) => sum + value * b[index], 0);
  return dot / (Math.hypot(...a) * Math.hypot(...b)) || 0;
}
