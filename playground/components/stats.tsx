// The small print under a result.

import type { Reply } from "../api/text.ts";

/** A blank model is the server's default. */
export function ModelName({ model }: { model: unknown }) {
  return <span class="stat model">{String(model || "The server's default model")}</span>;
}

export function ReplyStats({ model, reply, ended }: { model?: unknown; reply: Reply; ended: boolean }) {
  const { tokens, tokensPerSecond, firstTokenSeconds, finishReason } = reply;
  return (
    <p class="stats">
      {tokensPerSecond !== undefined && <span class="stat speed">{tokensPerSecond.toFixed(1)} tokens/s</span>}
      {firstTokenSeconds !== undefined && (
        <>
          <span class="stat">{tokens === 1 ? "1 token" : `${tokens} tokens`}</span>
          <span class="stat">first in {firstTokenSeconds.toFixed(2)} s</span>
        </>
      )}
      {finishReason === "length" && <span class="stat">reached the token limit</span>}
      {ended && !finishReason && <span class="stat">stopped</span>}
      {model !== undefined && <ModelName model={model} />}
    </p>
  );
}

export function JobStats({ model, seconds }: { model: unknown; seconds?: number }) {
  return (
    <p class="stats">
      {seconds !== undefined && <span class="stat">{seconds.toFixed(seconds < 1 ? 2 : 1)} s</span>}
      <ModelName model={model} />
    </p>
  );
}

/** Values by their names. A name with no value is left out. */
export function DescriptionList({
  class: style,
  values,
}: {
  class: string;
  values: Record<string, string | 0 | undefined>;
}) {
  return (
    <dl class={style}>
      {Object.entries(values)
        .filter(([, value]) => value)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}
