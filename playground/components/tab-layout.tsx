import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { useAutoScroll } from "../hooks/use-auto-scroll.ts";
import { CodeDialog, type CodeProps } from "./code-dialog.tsx";
import { Composer, type ComposerProps } from "./composer.tsx";
import { Fields } from "./fields.tsx";
import { Icon } from "./icon.tsx";
import { ModelPicker } from "./model-picker.tsx";
import { EmptyState, ErrorMessage, Examples } from "./status.tsx";

interface TabLayoutProps extends ComposerProps {
  curl: CodeProps;
  isEmpty: boolean;
  onClear(): void;
  /** The results. */
  children: ComponentChildren;
}

/** The layout of every tab that generates: a model picker, the results, a composer and the parameters. */
export function TabLayout({ curl, isEmpty, onClear, children, ...composer }: TabLayoutProps) {
  const { settings, request } = composer;
  const [showsCurl, showCurl] = useState(false);
  // Applies only in a narrow window: a wide one always shows the fields.
  const [showsFields, showFields] = useState(false);
  const results = useAutoScroll();
  function clear() {
    request.clear();
    onClear();
  }
  return (
    <div class="tab-layout">
      <div class="toolbar">
        <ModelPicker {...settings} />
        <div class="actions">
          <button type="button" class="button" onClick={clear}>
            <Icon name="add" />
            <span class="wide-only">New</span>
          </button>
          <button type="button" class="button" onClick={() => showCurl(true)}>
            <Icon name="terminal" />
            <span class="wide-only">curl</span>
          </button>
          <button
            type="button"
            class="button fields-toggle"
            aria-label="Parameters"
            aria-expanded={showsFields}
            onClick={() => showFields(!showsFields)}
          >
            <Icon name="sliders" />
          </button>
        </div>
      </div>
      <div class="results" ref={results}>
        <div class="column">
          {isEmpty && (
            <EmptyState icon={settings.id} title={settings.title}>
              <p>{settings.hint}</p>
              <Examples prompts={settings.examples} onPick={composer.onText} />
            </EmptyState>
          )}
          {children}
          <ErrorMessage message={request.error} />
        </div>
      </div>
      <div class="column composer-area">
        <Composer {...composer} />
      </div>
      <aside class={showsFields ? "fields shown" : "fields"} aria-label="Parameters">
        <h2>Parameters</h2>
        <Fields {...settings} />
      </aside>
      {showsCurl && <CodeDialog {...curl} onClose={() => showCurl(false)} />}
    </div>
  );
}
